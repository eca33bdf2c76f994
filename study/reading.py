"""A study file, read and checked."""

import json
import os
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from manymaps.errors import InputError, suggestion
from manymaps.geography.settings import Name, PlanFile, Settings, StateSettings
from manymaps.study.ensembles import Ensemble, EnsembleTable, SearchTable, expand

StudySource = str | os.PathLike[str] | Mapping[str, Any]
WIDE_TOLERANCE = 0.1


class _StudyFile(Settings):
    states: dict[Name, StateSettings]
    ensembles: dict[Name, EnsembleTable] = {}
    searches: dict[Name, SearchTable] = {}


@dataclass(frozen=True)
class Study:
    name: str  # of its file
    text: str
    folder: Path  # that its paths are relative to
    states: dict[str, StateSettings]
    ensembles: list[Ensemble]
    searches: list[Ensemble]

    def cautions(self) -> list[str]:
        """Sentences on settings that are allowed, but are more often typing errors."""
        return [
            f"The {each} lets a district be {100 * tolerance:g}% from the ideal population. For"
            f" {tolerance:g}%, write tolerance = {tolerance / 100:g}."
            for each in (*self.searches, *self.ensembles)
            if (tolerance := each.settings.tolerance or 0) > WIDE_TOLERANCE
        ]


def read_study(source: StudySource) -> Study:
    """From a TOML file, or from a dictionary of the same shape."""
    if isinstance(source, Mapping):
        name, folder = "study.json", Path.cwd()
        text = json.dumps(dict(source), indent=2, default=_plain)
        document = json.loads(text)
    else:
        path = Path(source).expanduser().absolute()
        name, folder = path.name, path.parent
        try:
            text = path.read_text(encoding="utf-8-sig")
            document = tomllib.loads(text)
        except OSError as error:
            raise InputError(f"the study {source} cannot be read: {error.strerror}.") from error
        except UnicodeDecodeError as error:
            raise InputError(f"{name} is not UTF-8 text.", "Save it as UTF-8.") from error
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{name} is not valid TOML: {error}.") from error
    try:
        tables = _StudyFile.model_validate(document)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise InputError(*dict.fromkeys(_explain(name, each) for each in faults[:10])) from error

    def expanded(kind: str) -> list[Ensemble]:
        return [
            each
            for table, given in document.get(kind, {}).items()
            for listed in [{key for key in given if isinstance(given[key], list)}]
            for each in expand(table, getattr(tables, kind)[table], listed)
        ]

    study = Study(name, text, folder, tables.states, expanded("ensembles"), expanded("searches"))
    _check_names(study)
    for each in (*study.ensembles, *study.searches):
        state = study.states[each.settings.state]
        # A surcharge on `county` is on the state's county column, whatever that is called.
        needed = {
            key for key in each.settings.surcharge or () if key != "county" or not state.county
        }
        regions = sorted({*state.regions, *needed})
        study.states[each.settings.state] = state.model_copy(update={"regions": regions})
    return study


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _check_names(study: Study) -> None:
    every = [*study.ensembles, *study.searches]
    for name, uses in Counter(each.name for each in every).items():
        if uses > 1:
            raise InputError(
                f'{uses} ensembles or searches would be called "{name}".',
                "Remove the repeated value, or rename a table.",
            )
    for each in every:
        if (state := each.settings.state) not in study.states:
            raise InputError(
                f'{each} names the state "{state}", which the study lacks.',
                suggestion(state, study.states),
            )
    for state, settings in study.states.items():
        searches = [each.name for each in study.searches if each.settings.state == state]
        plans = ["random", *settings.plans, *searches]
        for name, uses in Counter(plans).items():
            if uses > 1:
                raise InputError(f'state "{state}" has two plans called "{name}".', "Rename one.")
        for each in (each for each in every if each.settings.state == state):
            for name in set(each.settings.named_plans()) - set(plans):
                raise InputError(
                    f'{each} names the plan "{name}", which state "{state}" lacks.',
                    suggestion(name, plans),
                )


def _explain(file: str, fault: Any) -> str:
    """One of pydantic's faults, in the study's own terms."""
    place = [str(part) for part in fault["loc"] if isinstance(part, str)]
    if place[2:3] == ["plans"] and len(place) > 4:
        if place[4] != PlanFile.__name__ or fault["type"] == "model_type":
            return f'{file}: {".".join(place[:4])} must be a column, or {{ file = "plan.csv" }}.'
        del place[4]
    table = f"[{'.'.join(place[:-1])}]" if len(place) > 1 else "the study"
    if fault["type"] == "extra_forbidden":
        known = _model_at(place[:-1]).model_fields
        return f'{file}: {table} has an unknown key "{place[-1]}". {suggestion(place[-1], known)}'
    if fault["type"] == "missing":
        return f'{file}: {table} needs the key "{place[-1]}".'
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    reason += "" if reason.endswith((".", "?")) else "."
    if isinstance(fault["input"], dict):
        return f"{file}: [{'.'.join(place)}] is wrong: {reason}"
    value = json.dumps(fault["input"], ensure_ascii=False, default=str)
    return f"{file}: {place[-1]} = {value} in {table} is wrong: {reason}"


def _model_at(place: list[str]) -> type[Settings]:
    """The table that a path of keys and users' names leads to."""
    model: type[Settings] = _StudyFile
    is_name = False
    for key in place:
        if not is_name and key in model.model_fields:
            kind = model.model_fields[key].annotation
            model, is_name = next(_models_in(kind), model), get_origin(kind) is dict
        else:
            is_name = False
    return model


def _models_in(kind: Any) -> Iterator[type[Settings]]:
    if isinstance(kind, type) and issubclass(kind, Settings):
        yield kind
    for part in get_args(kind):
        yield from _models_in(part)
