"""Saves the data that a study holds as Python objects in temporary files, which it then names.

The rest of manymaps treats those like any input files. Their names depend only on the study, so the
manifest is the same in every process, and their hashes show whether the data have changed.
"""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from manymaps.errors import InputError
from manymaps.geography.readers.memory import (
    is_in_memory,
    plan_as_file,
    table_as_file,
    units_as_file,
)
from manymaps.geography.settings import PlanFile
from manymaps.store.backends.folder import folder_name

Converter = Callable[[Any], tuple[str, bytes]]  # from an object to a file's suffix and contents


class MemoryFiles:
    """The temporary files of one study. They are deleted when this object is."""

    def __init__(self) -> None:
        self.paths: dict[str, Path] = {}  # by the name that the study now has for each

    def extract(self, study: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy of a study with a file's name in place of each object.

        A part that has the wrong shape is left as it is, for the study's checks to refuse.
        """
        if not isinstance(states := study.get("states"), Mapping):
            return dict(study)
        return {**study, "states": {name: self._state(name, each) for name, each in states.items()}}

    def _state(self, name: str, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        state = self._with_file(given, f'units of "{name}"', units_as_file)
        if "tables" in state:
            state["tables"] = self._tables(name, state["tables"])
        if isinstance(plans := state.get("plans"), Mapping):
            units = given.get("file") if is_in_memory(given.get("file")) else None
            id_column = given.get("id") if isinstance(given.get("id"), str) else None
            convert = partial(plan_as_file, id_column=id_column, units=units)
            state["plans"] = {
                key: self._entry(plan, f'plan "{key}" of "{name}"', convert)
                for key, plan in plans.items()
            }
        return state

    def _tables(self, state: str, tables: Any) -> Any:
        if not isinstance(tables, list | tuple):
            return self._table(f'table 1 of "{state}"', tables)
        return [self._table(f'table {i} of "{state}"', each) for i, each in enumerate(tables, 1)]

    def _table(self, role: str, table: Any) -> Any:
        if isinstance(table, Mapping):
            return self._with_file(table, role, table_as_file)
        return self._entry(table, role, table_as_file)

    def _entry(self, entry: Any, role: str, convert: Converter) -> Any:
        """Replace a plan or a table that is an object, or whose `file` is one."""
        if is_in_memory(entry) and not _is_misspelt_plan_file(entry):
            return {"file": self._save(entry, role, convert)}
        return self._with_file(entry, role, convert) if isinstance(entry, Mapping) else entry

    def _with_file(
        self, settings: Mapping[str, Any], role: str, convert: Converter
    ) -> dict[str, Any]:
        if not is_in_memory(settings.get("file")):
            return dict(settings)
        return {**settings, "file": self._save(settings["file"], role, convert)}

    def _save(self, value: Any, role: str, convert: Converter) -> str:
        try:
            suffix, contents = convert(value)
        except InputError as error:
            raise InputError(f"the {role} cannot be read: {error}") from error
        folder = tempfile.mkdtemp(prefix="manymaps-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        path = Path(folder, folder_name(role.replace('"', "")) + suffix)
        path.write_bytes(contents)
        self.paths[name := f"in-memory/{path.name}"] = path
        return name


def _is_misspelt_plan_file(entry: Any) -> bool:
    """Tell a dictionary such as `{"fle": "plan.csv"}` from a plan, which has two units or more."""
    if not isinstance(entry, Mapping) or len(entry) > len(PlanFile.model_fields):
        return False
    return len(entry) == 1 or any(key in PlanFile.model_fields for key in entry)
