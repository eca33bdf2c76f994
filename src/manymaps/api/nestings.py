"""`nestings`, which counts the Senate plans that can be made of whole House districts."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from manymaps.errors import InputError, suggestion
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.orchestration.reconcile.states import study_state
from manymaps.sampler.nesting.counting import PASS, Nestings, find_nestings
from manymaps.scoring.scorer import make_scorer
from manymaps.store.backends.locate import folder_at
from manymaps.store.records import read_manifest
from manymaps.study.house import House, house_map, senate_size
from manymaps.study.reading import StudySource, read_study


@dataclass(frozen=True, repr=False)
class ExactNestings:
    """Every nested plan of one House map. Counts are Python integers, as they can pass 2⁶⁴."""

    _state: State
    _house: House
    _nestings: Nestings

    @cached_property
    def count(self) -> int:
        """How many nested plans there are."""
        return self._nestings.count()

    def seats(self) -> pd.DataFrame:
        """Count the nested plans by the seats that each election's first party wins.

        Returns:
            A table with the columns `election`, `seats` and `plans`.
        """
        rows = [
            (election, seats, plans)
            for election in self._state.elections
            for seats, plans in self._nestings.by_seats(self._won(election), self.count).items()
        ]
        frame = pd.DataFrame(rows, columns=["election", "seats", "plans"], dtype=object)
        return frame.astype({"seats": int})

    def extreme_plan(self, election: str, most: bool) -> pd.DataFrame:
        """Find a nested plan in which the first party wins the most seats, or the fewest.

        Args:
            election: One of the state's elections.
            most: True for the most seats, and False for the fewest.

        Returns:
            A table with the columns `unit` and `district`.
        """
        if election not in self._state.elections:
            raise InputError(
                f'there is no election "{election}".', suggestion(election, self._state.elections)
            )
        senate = self._nestings.best_plan(self._won(election) * (1 if most else -1))
        plan = {"unit": self._state.graph.unit, "district": senate[self._house.node] + 1}
        return pd.DataFrame(plan).sort_values("unit", ignore_index=True)

    def _won(self, election: str) -> Array:
        """Return 1 for each group of House districts that the first party wins, and else 0."""
        won = make_scorer(self._state, False).won(
            self._nestings.groups[1:], self._house.node, election
        )
        return np.insert(won.astype(int), PASS, 0)


def nestings(
    study: StudySource, ensemble: str | None = None, out: str | os.PathLike[str] | None = None
) -> ExactNestings:
    """Find every way to group a House map's districts into Senate districts, without sampling.

    Args:
        study: A TOML file, or a dictionary of the same shape.
        ensemble: The nested ensemble that gives the House map. It is needed if there are several.
        out: The study's results. They are needed if the House map is the plan of a search.

    Returns:
        An object that gives the exact `count`, the counts by `seats`, and extreme plans.
    """
    checked = read_study(study)
    nested = {each.name: each for each in checked.ensembles if each.settings.nest}
    if not nested:
        raise InputError(f'{checked.name} has no ensemble with method = "swap" or "exact".')
    name = next(iter(nested)) if ensemble is None and len(nested) == 1 else ensemble
    if name is None or name not in nested:
        raise InputError(
            "name one of the study's nested ensembles.", suggestion(name or "", nested)
        )
    settings = nested[name].settings
    folder = None if out is None else folder_at(out)
    state = study_state(
        checked, settings.state, folder, read_manifest(folder) if folder else None
    ).state
    if settings.base is not None and settings.base not in state.plans:
        raise InputError(
            f'the House map "{settings.base}" comes from a search.',
            "Run the study, and give its OUT.",
        )
    senate_size(nested[name], state)
    house = house_map(state, settings.base)
    return ExactNestings(
        state, house, find_nestings(house.graph, settings.nest or 0, list(house.names))
    )
