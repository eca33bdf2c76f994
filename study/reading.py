"""Reads a study from a TOML file or a dictionary, and checks its keys and names."""

import json
import os
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from manymaps.errors import InputError, suggestion
from manymaps.geography.settings import Name, Settings, StateSettings
from manymaps.study.ensembles import Ensemble
from manymaps.study.faults import Place, checked
from manymaps.study.tables import expand

if TYPE_CHECKING:
    from manymaps.study.in_memory import MemoryFiles

StudySource = str | os.PathLike[str] | Mapping[str, Any]
WIDE_TOLERANCE = 0.1


class _StudyFile(Settings):
    states: dict[Name, StateSettings]
    ensembles: dict[Name, dict[str, Any]] = {}
    searches: dict[Name, dict[str, Any]] = {}


@dataclass(frozen=True)
class Study:
    """A checked study: its states' settings, and each of its ensembles and searches."""

    name: str  # of its file
    text: str
    folder: Path  # that its paths are relative to
    states: dict[str, StateSettings]
    ensembles: list[Ensemble]
    searches: list[Ensemble]
    memory: "MemoryFiles | None" = None  # the files of data that were given as Python objects

    def path(self, name: str) -> Path:
        """Return where a file that the study names is."""
        if self.memory and name in self.memory.paths:
            return self.memory.paths[name]
        return self.folder / name

    def cautions(self) -> list[str]:
        """Sentences on settings that are allowed, but are more often typing errors."""
        return [
            f"The {each} lets a district be {100 * tolerance:g}% from the ideal population. For"
            f" {tolerance:g}%, write tolerance = {tolerance / 100:g}."
            for each in (*self.searches, *self.ensembles)
            if (tolerance := each.settings.tolerance or 0) > WIDE_TOLERANCE
        ]


def read_study(source: StudySource) -> Study:
    """Read a study from a TOML file, or from a dictionary of the same shape.

    Data that a dictionary holds as Python objects are copied to files that last as long as the
    study.
    """
    if isinstance(source, Mapping):
        from manymaps.study.in_memory import MemoryFiles  # pandas is slow to import

        name, folder, memory = "study.json", Path.cwd(), MemoryFiles()
        text = json.dumps(memory.extract(source), indent=2, default=_plain)
        document = json.loads(text)
    else:
        path = Path(source).expanduser().absolute()
        name, folder, memory = path.name, path.parent, None
        try:
            text = path.read_text(encoding="utf-8-sig")
            document = tomllib.loads(text)
        except OSError as error:
            raise InputError(f"the study {source} cannot be read: {error.strerror}.") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{name} is not UTF-8 text.", "Save it as UTF-8.") from error
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{name} is not valid TOML: {error}.") from error
    tables = checked(_StudyFile, document, Place(name))

    def expanded(kind: str) -> list[Ensemble]:
        places = {table: Place(name, (kind, table)) for table in getattr(tables, kind)}
        return [
            each for table, place in places.items() for each in expand(place, document[kind][table])
        ]

    study = Study(
        name, text, folder, tables.states, expanded("ensembles"), expanded("searches"), memory
    )
    _check_names(study)
    for each in (*study.ensembles, *study.searches):
        state = study.states[each.settings.state]
        # "county" means the state's county column, whatever that is called.
        needed = {key for key in each.settings.regions() if key != "county" or not state.county}
        regions = sorted({*state.regions, *needed})
        study.states[each.settings.state] = state.model_copy(update={"regions": regions})
    return study


def with_paths(settings: StateSettings, path_of: Callable[[str], str]) -> StateSettings:
    """Return a state's settings with another path for each of its files."""
    values = settings.model_dump()
    for each in (values, *values["tables"], *values["plans"].values()):
        if isinstance(each, dict):
            each["file"] = path_of(each["file"])
    return StateSettings(**values)


def _plain(value: Any) -> Any:
    """Convert a NumPy value or a path to what JSON can hold."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise InputError(
        f"the study has an object of type {type(value).__name__} where none can be.",
        "Data in memory can be a state's `file`, a table's `file`, or one of a state's `plans`.",
    )


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, uses in Counter(names).items() if uses > 1), None)


def _check_names(study: Study) -> None:
    every = [*study.ensembles, *study.searches]
    if name := _repeated(each.name for each in every):
        raise InputError(
            f'two ensembles or searches would be called "{name}".',
            "Remove the repeated value, or rename a table.",
        )
    plans = {state: ["random", *settings.plans] for state, settings in study.states.items()}
    for each in every:
        if (state := each.settings.state) not in study.states:
            raise InputError(
                f'{each} names the state "{state}", which the study lacks.',
                suggestion(state, study.states),
            )
        if each.kind == "search":
            plans[state].append(each.name)
    for state, names in plans.items():
        if name := _repeated(names):
            raise InputError(f'state "{state}" has two plans called "{name}".', "Rename one.")
    for each in every:
        state = each.settings.state
        if unknown := [name for name in each.settings.named_plans() if name not in plans[state]]:
            raise InputError(
                f'{each} names the plan "{unknown[0]}", which state "{state}" lacks.',
                suggestion(unknown[0], plans[state]),
            )
