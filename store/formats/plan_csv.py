"""Writes one plan as a CSV file that other tools read, never over an existing file."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from manymaps.errors import InputError

# A spreadsheet would run text that starts like a formula. A leading apostrophe keeps it text.
FORMULA = r"^(?=[=@\t\r]|[+-](?!\d+$))"


@contextmanager
def new_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` once it is written. No file is replaced."""
    target = Path(path)
    if target.exists():
        raise InputError(f"{target} already exists.", "Remove it, or choose another name.")
    if not target.parent.is_dir():
        raise InputError(f"there is no folder {target.parent}.")
    partial = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_plan_csv(plan: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write rows of `unit` and `district`, under the header that Dave's Redistricting reads."""
    ids, districts = (
        plan[column].astype(str).astype(object).str.replace(FORMULA, "'", regex=True)
        for column in ("unit", "district")
    )
    with new_file(path) as partial:
        pd.DataFrame({"GEOID20": ids, "District": districts}).to_csv(partial, index=False)
