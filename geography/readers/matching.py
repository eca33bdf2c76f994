"""Matches the rows of a table or a plan to a state's units, by id."""

import numpy as np
import pandas as pd

from manymaps.errors import InputError, counted
from manymaps.geography.columns import check_ids, refuse_rounded_ids
from manymaps.geography.messages import name_units
from manymaps.jit import Array

# The kinds of Census units, by the number of digits in their ids.
CENSUS_IDS = {5: "counties", 11: "tracts or precincts", 12: "block groups", 15: "blocks"}


def positions(ids: pd.Series, units: Array) -> Array:
    """Return each id's position in `units`, or -1 if it is not there.

    An id may differ in case, by a final ".0", or by the Census's prefix, such as "1500000US".
    """
    found = pd.Index(units).get_indexer(ids.astype(object))
    if (lost := found < 0).any():
        folded = _without_formatting(pd.Series(units)).drop_duplicates(keep=False)
        places = pd.Index(folded).get_indexer(_without_formatting(ids[lost]))
        found[lost] = np.append(folded.index, -1)[
            places
        ]  # a place of -1 takes the last, so stays -1
    return found


def _without_formatting(ids: pd.Series) -> pd.Series:
    text = ids.astype("string").str.lower()
    text = text.str.replace(r"^[0-9]{7}us|^'", "", regex=True)
    return text.str.replace(r"^([0-9]+)\.0$", r"\1", regex=True)


def row_of_each_unit(ids: pd.Series, units: Array, source: str) -> Array:
    """Return each unit's row, refusing a file that has none or several for a unit.

    The file may also have rows that match no unit.
    """
    found = positions(ids, units)
    rows = np.flatnonzero(found >= 0)
    check_ids(pd.Series(units[found[rows]], dtype=object), source)
    if len(rows) < len(units):
        others = ids[found < 0].dropna().astype(object)
        _refuse_missing(pd.Series(np.delete(units, found[rows])), others, len(units), source)
    return rows[np.argsort(found[rows])]


def _refuse_missing(missing: pd.Series, others: pd.Series, units: int, source: str) -> None:
    """Raise the error that best explains why some units have no row."""
    refuse_rounded_ids(others, source)
    lacks = f"no row for {name_units(missing)}."
    pairs = pd.merge(
        *(pd.DataFrame({"id": ids, "bare": ids.str.lstrip("0")}) for ids in (missing, others)),
        on="bare",
    )
    if len(pairs):
        ours, theirs = pairs.iloc[0][["id_x", "id_y"]]
        damaged = source if len(theirs) < len(ours) else "the state's file"
        raise InputError(
            f'the ids of {damaged} have lost their leading zeros: {source} has "{theirs}" for "{ours}".',
            f"So it has {lacks}",
            "A spreadsheet does that. Go back to the original, and import its id column as text.",
        )
    if len(others) and len(missing) > units / 2:
        raise InputError(
            f"{source} is on other units than the study's: it has {_describe_ids(others)}, and the state has"
            f" {_describe_ids(missing)}.",
            f"It has {lacks}",
            "Use a file on the state's own units, or set the state's `id` to the column it uses.",
        )
    unknown = f"It has rows that match no unit, for {name_units(others)}." if len(others) else ""
    raise InputError(f"{source} has {lacks}", unknown, "Give every unit a row.")


def _describe_ids(ids: pd.Series) -> str:
    example = ids.iloc[len(ids) // 2]
    description = f'{counted(len(ids), "id")} like "{example}"'
    if example.isdigit() and len(example) in CENSUS_IDS:
        description += f" (Census {CENSUS_IDS[len(example)]}?)"
    return description
