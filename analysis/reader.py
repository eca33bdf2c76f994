"""Defines `ResultsReader`, which reads the manifest and the states of an output folder."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import duckdb

from manymaps.errors import InputError, StoreError, suggestion
from manymaps.scoring.views import Views
from manymaps.store.backends.locate import folder_at
from manymaps.store.records import Manifest, read_manifest

if TYPE_CHECKING:
    from manymaps.geography.state import State


class ResultsReader:
    """A reader of a study's output folder, OUT. `Results` extends it with queries and analyses."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self.out = folder_at(out)
        self.views()  # refuses a folder that holds no results, or damaged ones

    def __repr__(self) -> str:
        names = ", ".join(each.name for each in self.manifest.ensembles)
        return f"<Results in {self.out}: {names}>"

    @property
    def manifest(self) -> Manifest:
        """The record of the study: its settings, input hashes, repairs and library versions."""
        if (manifest := read_manifest(self.out)) is None:
            raise InputError(
                f"{self.out} holds no results.", "Give the folder that `manymaps run` had as --out."
            )
        return manifest

    def views(self) -> Views:
        """Return the definitions of the SQL views, over the shards that are committed now."""
        return Views(self.out, self.manifest)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Raise `StoreError` for a damaged shard, which DuckDB and Arrow report only as text."""
        try:
            yield
        except (duckdb.Error, OSError) as error:
            if damage := re.search(
                r"[^\n]*\.parquet (is missing\.|cannot be read[^\n]*)", str(error)
            ):
                raise StoreError(damage[0][max(damage[0].find(str(self.out)), 0) :]) from error
            raise

    def state(self, name: str) -> "State":
        """Return a state's graph, elections and named plans, as the chains saw them.

        Args:
            name: The state's name in the study.
        """
        from manymaps.store.states import read_state

        states = self.manifest.states
        if name not in states:
            raise InputError(f'there is no state "{name}".', suggestion(name, states))
        return read_state(self.out, states[name])

    def names(self, ensemble: str | None = None, state: str | None = None) -> list[str]:
        """Return the names of the ensembles.

        Args:
            ensemble: Keeps only this ensemble, which must exist.
            state: Keeps only this state's ensembles, of which there must be one.
        """
        manifest = self.manifest
        records = manifest.ensembles if ensemble is None else [manifest.ensemble(ensemble)]
        names = [record.name for record in records if state in (None, record.settings.state)]
        if state is not None and not names:
            which = "no ensemble" if ensemble is None else f'no ensemble "{ensemble}"'
            states = dict.fromkeys(record.settings.state for record in records)
            raise InputError(f'there is {which} of state "{state}".', suggestion(state, states))
        return names
