"""Error messages for a study's wrong keys and values, in the study's own terms."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from pydantic import ValidationError

from manymaps.errors import InputError, suggestion
from manymaps.geography.settings import PlanFile, Settings

Model = TypeVar("Model", bound=Settings)
MOST_FAULTS = 10  # in one message


class Place(NamedTuple):
    """A table of a study: the study's file name, and the keys that lead to the table."""

    file: str
    keys: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"[{'.'.join(self.keys)}]" if self.keys else "the study"


def checked(model: type[Model], values: Any, place: Place) -> Model:
    """A table as its settings model, or an error that lists what is wrong with it."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        lines = (_explain(model, place, fault) for fault in faults[:MOST_FAULTS])
        raise InputError(*dict.fromkeys(lines)) from error


def unknown_key(place: Place, keys: list[str], known: Iterable[str]) -> InputError:
    """The error for keys that a table cannot have."""
    return InputError(
        *(
            f'{place.file}: {place} has an unknown key "{key}". {suggestion(key, known)}'
            for key in keys[:MOST_FAULTS]
        )
    )


def wrong_table(place: Place, reason: str) -> InputError:
    """The error for a table whose keys do not go together."""
    return InputError(f"{place.file}: {place} is wrong: {_sentence(reason)}")


def _sentence(reason: str) -> str:
    return reason if reason.endswith((".", "?")) else f"{reason}."


def _explain(model: type[Settings], place: Place, fault: Any) -> str:
    """Reword one of pydantic's faults."""
    file, within = place.file, [part for part in fault["loc"] if isinstance(part, str)]
    if within[2:3] == ["plans"] and len(within) > 4:
        if within[4] != PlanFile.__name__ or fault["type"] == "model_type":
            return f'{file}: {".".join(within[:4])} must be a column, or {{ file = "plan.csv" }}.'
        del within[4]
    path = (*place.keys, *within)
    table = Place(file, path[:-1])
    if fault["type"] == "extra_forbidden":
        return str(unknown_key(table, [path[-1]], _model_at(model, within[:-1]).model_fields))
    if fault["type"] == "missing":
        return f'{file}: {table} needs the key "{path[-1]}".'
    reason = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if isinstance(fault["input"], dict):
        return str(wrong_table(Place(file, path), reason))
    value = json.dumps(fault["input"], ensure_ascii=False, default=str)
    return f"{file}: {path[-1]} = {value} in {table} is wrong: {_sentence(reason)}"


def _model_at(model: type[Settings], keys: list[str]) -> type[Settings]:
    """The model of the table that a path of keys and users' names leads to."""
    is_name = False
    for key in keys:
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
