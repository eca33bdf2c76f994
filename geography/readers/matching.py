"""The rows of a table or a plan, matched to a state's units by id."""

import numpy as np
import pandas as pd

from manymaps.errors import InputError, counted
from manymaps.geography.columns import check_ids, refuse_rounded_ids
from manymaps.geography.messages import name_units
from manymaps.jit import Array

CENSUS_IDS = {5: "counties", 11: "tracts or precincts", 12: "block groups", 15: "blocks"}


def positions(ids: pd.Series, units: Array) -> Array:
    """Each id's place in `units`, or -1. Case, a ".0" and the Census's "1500000US" may differ."""
    found = pd.Index(units).get_indexer(ids.astype(object))
    if (lost := found < 0).any():
        folded = _folded(pd.Series(units)).drop_duplicates(keep=False)
        places = pd.Index(folded).get_indexer(_folded(ids[lost]))
        found[lost] = np.r_[folded.index, -1][places]
    return found


def _folded(ids: pd.Series) -> pd.Series:
    text = ids.astype("string").str.lower()
    return text.str.replace(r"^[0-9]{7}us|^'", "", regex=True).str.replace(
        r"^([0-9]+)\.0$", r"\1", regex=True
    )


def row_of_each_unit(ids: pd.Series, units: Array, source: str) -> Array:
    """Refuses a file that has no row, or several, for a unit. It may have other rows too."""
    found = positions(ids, units)
    rows = np.flatnonzero(found >= 0)
    check_ids(pd.Series(units[found[rows]], dtype=object), source)
    if len(rows) < len(units):
        others = ids[found < 0].dropna().astype(object)
        _refuse_missing(pd.Series(np.delete(units, found[rows])), others, len(units), source)
    return rows[np.argsort(found[rows])]


def _refuse_missing(missing: pd.Series, others: pd.Series, units: int, source: str) -> None:
    refuse_rounded_ids(others, source)
    lacks = f"no row for {name_units(missing)}."
    pairs = pd.merge(
        *(pd.DataFrame({"id": ids, "bare": ids.str.lstrip("0")}) for ids in (missing, others)),
        on="bare",
    )
    if len(pairs):
        ours, theirs = pairs.iloc[0][["id_x", "id_y"]]
        loser = source if len(theirs) < len(ours) else "the state's file"
        raise InputError(
            f'the ids of {loser} have lost their leading zeros: {source} has "{theirs}" for "{ours}".',
            f"So it has {lacks}",
            "A spreadsheet does that. Go back to the original, and import its id column as text.",
        )
    if len(others) and len(missing) > units / 2:
        raise InputError(
            f"{source} is on other units than the study's: it has {_kind(others)}, and the state has"
            f" {_kind(missing)}.",
            f"It has {lacks}",
            "Use a file on the state's own units, or set the state's `id` to the column it uses.",
        )
    unknown = f"It has rows that match no unit, for {name_units(others)}." if len(others) else ""
    raise InputError(f"{source} has {lacks}", unknown, "Give every unit a row.")


def _kind(ids: pd.Series) -> str:
    example = ids.iloc[len(ids) // 2]
    census = CENSUS_IDS.get(len(example)) if example.isdigit() else None
    return f'{counted(len(ids), "id")} like "{example}"' + (
        f" (Census {census}?)" if census else ""
    )
