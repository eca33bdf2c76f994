"""Defines `UnitTable`, which reads the columns of a table as checked ids, labels and counts."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from manymaps.errors import InputError, listing, suggestion
from manymaps.geography.limits import MAX_TOTAL
from manymaps.geography.messages import name_units
from manymaps.geography.numbers import decimal_mark, read_numbers
from manymaps.jit import Array

# What R, pandas, SQL and spreadsheets write for a missing value.
NO_VALUE = r"#?n/a|<?(na|null)>?|nan|none|-?inf|[-?]|#.+[!?]"
# Accents, control characters and those of no width; then the quotes and dashes of word processors.
IGNORED_MARKS = r"[\u0300-\u036f\x00-\x1f\u00ad\u200b-\u200f\u2060\ufeff]"
PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")
ROUNDED_ID = r"\d([.,]\d+)?E\+\d+"


@dataclass(frozen=True)
class Opaque:
    """A placeholder for a value in memory that is neither a number nor text, such as a shape."""


@dataclass(frozen=True)
class UnitTable:
    """A table with a row for each unit, whose columns are checked as they are asked for."""

    frame: pd.DataFrame  # indexed by unit id
    source: str  # for messages
    delimiter: str | None = None  # of a CSV
    decimal: str | None = None  # where the study gives it
    from_memory: bool = False  # then only None and NaN are missing values, and "NA" is a label

    @property
    def ids(self) -> Array:
        """The id of each row."""
        return self.frame.index.to_numpy(object)

    def find(self, name: str) -> list[int]:
        """List the positions of the columns called `name`, as `named` matches names."""
        return named(name, self.frame.columns.tolist())  # an Index is slow to loop over

    def column(self, name: str) -> pd.Series:
        """Return the column called `name`, refusing one that is missing or ambiguous."""
        places = self.find(name)
        if not places:
            raise InputError(
                f'{self.source} has no column "{name}".',
                suggestion(name, map(str, self.frame.columns)),
            )
        column = self.frame.iloc[:, places[0]]
        if not all(column.equals(self.frame.iloc[:, other]) for other in places[1:]):
            raise InputError(
                f'{self.source} has {len(places)} columns called "{name}".', "Rename all but one."
            )
        if len(column) and isinstance(column.iloc[0], Opaque):
            raise InputError(
                f'column "{name}" of {self.source} holds objects that are not numbers or text.',
                "Convert them, or name another column.",
            )
        return column

    def rows(self, which: Array) -> "UnitTable":
        """Return the table with only the rows at the positions `which`, in that order."""
        return replace(self, frame=self.frame.iloc[which])

    def with_ids(self, name: str | None) -> "UnitTable":
        """Return the table indexed by unique text ids, from column `name` or its index."""
        ids = as_text(self.frame.index.to_series() if name is None else self.column(name))
        if (blank := np.flatnonzero(ids.isna())).size:
            holder = "the index" if name is None else f'column "{name}"'
            raise InputError(
                f"{holder} of {self.source} is blank in rows {listing(blank + 1)}.",
                "Give every unit an id.",
            )
        check_ids(ids, self.source)
        return replace(self, frame=self.frame.set_axis(pd.Index(ids.to_numpy(object), object)))

    def labels(self, name: str) -> Array:
        """Return a column of counties or districts as text, with None where there is no value."""
        labels = as_text(self.column(name))
        spellings = pd.Series(sorted(labels.dropna().unique()), dtype=object)
        if not self.from_memory:
            spellings = spellings[~spellings.str.fullmatch(NO_VALUE, case=False)]
        tidy = _tidy_labels(spellings)
        labels = labels.map(dict(zip(spellings, tidy, strict=True))).astype(object)
        self._refuse_near_duplicates(name, labels, tidy.drop_duplicates())
        return labels.to_numpy(object, na_value=None)

    def _refuse_near_duplicates(self, name: str, labels: pd.Series, distinct: pd.Series) -> None:
        """Refuse two labels that look alike, as `_plain_spelling` judges."""
        for _, alike in distinct.groupby(distinct.map(_plain_spelling)):
            if len(alike) > 1:
                rarest = labels[labels.isin(alike)].value_counts().idxmin()
                other = alike[alike != rarest].iloc[0]
                self._refuse(
                    name,
                    (labels == rarest).to_numpy(),
                    f'has "{other}", and also "{rarest}"',
                    "Spell them alike if they are one, or else rename one.",
                )

    def numbers(self, name: str) -> Array:
        """Return a column as floats, with NaN for whatever is not a number."""
        column = self.column(name).infer_objects()
        if pd.api.types.is_numeric_dtype(column):
            return column.to_numpy(np.float64, na_value=np.nan)
        text = as_text(column)
        if (decimal := self.decimal or decimal_mark(text, self.delimiter)) is None:
            example = text[text.str.contains("[.,]", na=False)]
            raise InputError(
                f'column "{name}" of {self.source} has "{example.iloc[0]}" for unit'
                f" {example.index[0]}, which could be thousands or a fraction.",
                'Give the decimal mark beside the file\'s name, as decimal = "." or decimal = ",".',
            )
        return read_numbers(text, decimal)

    def counts(self, name: str) -> Array:
        """Return a column of people or votes: integers if all are whole, never rounded."""
        values = self.numbers(name)
        if (wrong := ~np.isfinite(values)).any():
            text = as_text(self.column(name))
            blank = text.isna().to_numpy()
            self._refuse(name, blank, "is blank", "Fill them in, with 0 where there is nobody.")
            example = text[wrong].iloc[0]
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


class ColumnReader(Protocol):
    """Anything that gives checked columns by name: one table, or several that are joined."""

    @property
    def ids(self) -> Array:
        """The id of each unit."""

    def labels(self, name: str) -> Array:
        """Return a column of labels as text, with None where there is no value."""

    def counts(self, name: str) -> Array:
        """Return a column of people or votes."""


def unit_fields(
    table: ColumnReader, population: str | None, county: str | None, tallies: Sequence[str]
) -> dict[str, Any]:
    """Read the fields of a `DualGraph` that come from columns."""
    return {
        "unit": table.ids,
        "population": table.counts(population) if population else np.full(len(table.ids), np.nan),
        "county": None if county is None else table.labels(county),
        "tallies": {name: table.counts(name) for name in tallies},
    }


def _tidy_labels(spellings: pd.Series) -> pd.Series:
    """Give one spelling to the labels that mean the same, such as 1, 01 and 1.0."""
    tidy = spellings.str.normalize("NFKC").str.replace(r"\s+", " ", regex=True)
    tidy = tidy.str.replace(r"^(-?\d+)[.,]00?$", r"\1", regex=True)
    exponent = tidy.str.fullmatch(r"\d(\.\d+)?[eE]\+0\d")  # as numpy's savetxt writes them
    tidy[exponent] = [f"{float(each):.10g}" for each in tidy[exponent]]
    without_zeros = tidy.str.replace(r"^0+(\d+)$", r"\1", regex=True)
    return tidy.groupby(without_zeros).transform("first")


def _plain_spelling(label: str) -> str:
    """Drop a label's case, accents, unseen characters, curly punctuation and final full stop."""
    letters = re.sub(IGNORED_MARKS, "", unicodedata.normalize("NFD", label.casefold()))
    return letters.translate(PLAIN_PUNCTUATION).rstrip(".")


def named(name: str, names: Iterable[object]) -> list[int]:
    """List the positions of `name` in `names`: as spelled, or else in another case or spacing."""

    def folded(text: object) -> str:
        return " ".join(str(text).casefold().replace("_", " ").split())

    names = list(names)
    exact = [i for i, each in enumerate(names) if each == name]
    return exact or [i for i, each in enumerate(names) if folded(each) == folded(name)]


def check_ids(ids: pd.Series, source: str) -> None:
    """Refuse ids that occur more than once."""
    if len(repeated := ids[ids.duplicated()].unique()):
        refuse_rounded_ids(ids, source)
        raise InputError(
            f"{source} has more than one row for {name_units(repeated)}.",
            "Merge those rows, or set `id` to a column whose values are unique.",
        )


def refuse_rounded_ids(ids: pd.Series, source: str) -> None:
    """Refuse ids that a spreadsheet has turned into numbers such as 3.7E+10."""
    if len(rounded := ids[ids.str.fullmatch(ROUNDED_ID, case=False, na=False)]):
        raise InputError(
            f'a spreadsheet has rounded the ids of {source}, as in "{rounded.iloc[0]}".',
            "Go back to the original file, and import its id column as text.",
        )


def as_text(column: pd.Series) -> pd.Series:
    """Convert values to trimmed text, missing where blank. A whole number gets no ".0"."""

    def text(value: object) -> str | None:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return str(value).strip() or None

    return column.astype(object).map(text, na_action="ignore").astype(object)


def flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """Give nested values columns of their own, such as `datasets.T_20_CENS.Total`."""
    parts = [frame]
    for name, column in frame.select_dtypes(include="object", exclude="string").items():
        if any(isinstance(value, dict) for value in column):
            rows = [value if isinstance(value, dict) else {} for value in column]
            parts.append(pd.json_normalize(rows).add_prefix(f"{name}.").set_axis(frame.index))
    return pd.concat(parts, axis=1)
