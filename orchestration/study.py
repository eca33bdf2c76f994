"""A study file, read and checked."""

import json
import os
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from manymaps.errors import InputError, suggestion
from manymaps.geography.settings import Name, PlanFile, Settings, StateSettings
from manymaps.orchestration.ensembles import Ensemble, EnsembleTable, Weights, expand

StudySource = str | os.PathLike[str] | Mapping[str, Any]


class _StudyFile(Settings):
    states: dict[Name, StateSettings]
    ensembles: dict[Name, EnsembleTable] = {}


@dataclass(frozen=True)
class Study:
    name: str  # of its file
    text: str
    folder: Path  # that its paths are relative to
    states: dict[str, StateSettings]
    ensembles: list[Ensemble]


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

    ensembles = []
    for table, settings in tables.ensembles.items():
        given = document["ensembles"][table]
        ensembles += expand(table, settings, {key for key in given if isinstance(given[key], list)})
    study = Study(name, text, folder, tables.states, ensembles)
    _check_names(study)
    return study


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def _check_names(study: Study) -> None:
    for name, uses in Counter(ensemble.name for ensemble in study.ensembles).items():
        if uses > 1:
            raise InputError(
                f'{uses} ensembles would be called "{name}".',
                "Remove the repeated value, or rename a table.",
            )
    for name, state in study.states.items():
        if "random" in state.plans:
            raise InputError(f'state "{name}" has a plan called "random".', "Rename it.")
    for ensemble in study.ensembles:
        if (state_name := ensemble.settings.state) not in study.states:
            raise InputError(
                f'ensemble "{ensemble.name}" names the state "{state_name}", which the study lacks.',
                suggestion(state_name, study.states),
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
    value = json.dumps(fault["input"], ensure_ascii=False, default=str)
    shown = "" if isinstance(fault["input"], dict) else f" = {value}"
    return f"{file}: {place[-1]}{shown} in {table} is wrong: {reason.removesuffix('.')}" + (
        "" if reason.endswith("?") else "."
    )


def _model_at(place: list[str]) -> type[Settings]:
    models: dict[str, type[Settings]] = {
        "states": StateSettings,
        "ensembles": EnsembleTable,
        "plans": PlanFile,
        "weights": Weights,
    }
    return models[place[2] if len(place) > 2 else place[0]] if place else _StudyFile
