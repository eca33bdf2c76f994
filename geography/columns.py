"""A table of units, and its columns as checked ids, labels and counts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from manymaps.errors import InputError, listing, suggestion
from manymaps.geography.graph import name_units
from manymaps.jit import Array

MAX_TOTAL = 1e14  # of a column, so that its sums are exact


@dataclass(frozen=True)
class UnitTable:
    frame: pd.DataFrame  # indexed by unit id
    source: str  # for messages

    def column(self, name: str) -> pd.Series:
        if name not in self.frame.columns:
            raise InputError(
                f'{self.source} has no column "{name}".',
                suggestion(name, map(str, self.frame.columns)),
            )
        return self.frame[name]

    def with_ids(self, name: str | None) -> "UnitTable":
        """The table indexed by the column `name` as text, or else by its present index."""
        ids = as_text(self.frame.index.to_series() if name is None else self.column(name))
        if (blank := np.flatnonzero(ids.isna())).size:
            raise InputError(
                f'column "{name}" of {self.source} is blank in rows {listing(blank + 1)}.',
                "Give every unit an id.",
            )
        if len(repeated := ids[ids.duplicated()].unique()):
            raise InputError(
                f"{self.source} has more than one row for {name_units(repeated)}.",
                "Merge those rows, or set `id` to a column whose values are unique.",
            )
        return UnitTable(self.frame.set_axis(ids.to_numpy(object)), self.source)

    def labels(self, name: str) -> Array:
        """A column as text, with None where it is blank."""
        return as_text(self.column(name)).to_numpy(object, na_value=None)

    def counts(self, name: str) -> Array:
        """A column of people or votes: integers if all are whole, and never rounded."""
        column = self.column(name)
        values = pd.to_numeric(column, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        if (wrong := ~np.isfinite(values)).any():
            blank = wrong.copy()
            blank[wrong] = as_text(column[wrong]).isna()
            self._refuse(name, blank, "is blank", "Fill them in, with 0 where there is nobody.")
            example = column[wrong].iloc[0]
            self._refuse(name, wrong, "is not a number", f'Correct them: one is "{example}".')
        self._refuse(name, values < 0, "is negative", "Correct them: a count is 0 or more.")
        if values.sum() > MAX_TOTAL:
            raise InputError(
                f'column "{name}" of {self.source} adds up to more than {MAX_TOTAL:.0e}.',
                "Use a larger unit of measure.",
            )
        return values.astype(np.int64) if np.array_equal(values, np.rint(values)) else values

    def _refuse(self, name: str, wrong: Array, fault: str, fix: str) -> None:
        if wrong.any():
            units = name_units(self.frame.index[wrong])
            raise InputError(f'column "{name}" of {self.source} {fault} for {units}.', fix)


def as_text(column: pd.Series) -> pd.Series:
    """Values as trimmed text, missing where blank. A whole number has no ".0"."""

    def text(value: object) -> str | None:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return str(value).strip() or None

    return column.astype(object).map(text, na_action="ignore")
