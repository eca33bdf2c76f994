"""Reads a plan from a file. CSV headers vary or are absent, so ids are found by their values."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from manymaps.errors import InputError, listing
from manymaps.geography.columns import UnitTable, named
from manymaps.geography.messages import name_units
from manymaps.geography.plans import NamedPlan, labelled_plan
from manymaps.geography.readers.csv_cells import Sheet, read_sheet
from manymaps.geography.readers.matching import positions, row_of_each_unit
from manymaps.geography.readers.snapshots import is_snapshot, read_snapshot
from manymaps.jit import Array

DISTRICT_COLUMN = re.compile(
    r"dist(rict)?([ _]?(id|no|number))?|assignment|cd(fp|\d+)?|sld[ul](st|\d+)?", re.IGNORECASE
)
NEARLY_ALL = 0.9


def read_plan(
    path: Path,
    units: Array,
    state_id: str | None,
    id_column: str | None = None,
    column: str | None = None,
) -> NamedPlan:
    """Read a plan file, and match its rows to the ids in `units`.

    `state_id` is what the state's own file calls its ids. `id_column` and `column` name the plan's
    columns of ids and of districts, which are otherwise found from their names and values.
    """
    if is_snapshot(path):
        table = read_snapshot(path).table(path.name)
        ids = table.frame.index.to_series()
    else:
        table, ids = _read_csv(path, units, state_id, id_column)
    rows = row_of_each_unit(ids, units, path.name)
    table = replace(table, frame=table.frame.set_axis(ids.fillna("(no id)").astype(object)))
    column = column or _district_column(table.rows(rows))
    if len(unknown := np.setdiff1d(np.flatnonzero(table.column(column).notna()), rows)):
        raise InputError(
            f"{path.name} has ids that the state lacks, on {name_units(table.ids[unknown])}.",
            "Remove those rows, or use the map that the plan was drawn on.",
        )
    return labelled_plan(table.rows(rows).labels(column), units, path.name)


def _read_csv(
    path: Path, units: Array, state_id: str | None, id_column: str | None
) -> tuple[UnitTable, pd.Series]:
    """Split a CSV into its column of ids and a table of its other columns."""
    table = _table_below_title(read_sheet(path), units, id_column or state_id)
    if id_column is None:
        place = _id_place(table.frame, units, state_id)
        _refuse_other_ids(table, place, units, state_id)
    else:
        table.column(id_column)  # refuses a name that is missing or ambiguous
        place = table.find(id_column)[0]
    others = table.frame.iloc[:, np.arange(table.frame.shape[1]) != place]
    return replace(table, frame=others), table.frame.iloc[:, place]


def _id_place(frame: pd.DataFrame, units: Array, state_id: str | None = None) -> int:
    """Find the column that is named like the state's ids, or else holds the most of them."""
    own = named(state_id, frame.columns) if state_id else []
    merits = []
    for place, (name, column) in enumerate(frame.items()):
        found = len(set(positions(column, units)) - {-1})
        is_own = place in own and found > len(units) / 2
        merits.append((is_own, found, name != "", column.nunique()))  # pandas's index has no name
    return merits.index(max(merits))


def _counts_rows(column: pd.Series) -> bool:
    """Tell whether a column just numbers the rows, from 0 or 1."""
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    return bool(numbers[0] in (0, 1) and (np.diff(numbers) == 1).all())


def _refuse_other_ids(table: UnitTable, place: int, units: Array, state_id: str | None) -> None:
    """Refuse a file in which a second column could be the ids, and would give another plan.

    Where units are numbered, a column that merely counts the rows names them all too.
    """
    frame = table.frame
    if frame.empty or frame.shape[1] < 3 or (state_id and place in table.find(state_id)):
        return
    found, is_count = positions(frame.iloc[:, place], units), _counts_rows(frame.iloc[:, place])
    for other, (name, column) in enumerate(frame.items()):
        is_unique = column.nunique() >= NEARLY_ALL * len(frame)
        if other == place or not is_unique or DISTRICT_COLUMN.fullmatch(name):
            continue
        theirs = positions(column, units)
        is_pandas_index = name == "" and _counts_rows(column)
        names_units = (theirs >= 0).mean() >= NEARLY_ALL and not is_pandas_index
        if (is_count or names_units) and (theirs != found).any():
            raise InputError(
                f'{table.source} has two columns that could be the ids: "{frame.columns[place]}"'
                f' and "{name}".',
                "Keep only the ids and the districts, or give the state and the plan an `id`.",
            )


def _table_below_title(sheet: Sheet, units: Array, id_name: str | None) -> UnitTable:
    """Skip any title rows, and return the table under the header, if there is one.

    The header is the last row above the first unit's that is wide enough and reads like a header.
    """
    cells = sheet.cells
    if cells.shape[1] < 2:
        raise InputError(
            f"{sheet.source} has only one column.",
            "A plan needs unit ids and districts, parted by commas, semicolons, tabs or pipes.",
        )
    ids = cells.iloc[:, _id_place(cells, units)]
    wide = ((cells.notna().sum(axis=1) >= 2) | (ids.isna() & (cells.shape[1] == 2))).to_numpy()
    is_unit = positions(ids, units) >= 0
    first_unit = is_unit.argmax() if is_unit.any() else wide.argmax() + 1
    above = np.flatnonzero(wide[:first_unit])
    for row in above[::-1]:
        if _is_header(cells.iloc[row].dropna(), id_name):
            return sheet.table(row)
    names = [f"column {i + 1}" for i in range(cells.shape[1])]
    return UnitTable(cells.set_axis(names, axis=1), sheet.source)


def _is_header(row: pd.Series, id_name: str | None) -> bool:
    """Tell whether a row holds column names, rather than a unit that the state lacks."""
    is_known = row.str.fullmatch(DISTRICT_COLUMN.pattern, case=False).any()
    is_words = row.str.match("[^0-9]{2}").all() or not row.str.contains("[0-9]").all()
    return bool(is_known or is_words or (id_name and named(id_name, row)))


def _district_column(table: UnitTable) -> str:
    """Find the one column that holds the districts, or refuse if several could."""
    frame = table.frame
    filled = [name for name in frame.columns[frame.notna().any()] if name] or list(frame.columns)
    known = [name for name in frame.columns if DISTRICT_COLUMN.fullmatch(name)]
    likely = [name for name in known if name in filled] or known or filled
    if len(likely) == 1:
        # Another division into about as many parts is likely another plan.
        ours = pd.factorize(table.column(likely[0]))[0]
        for name in filled:
            theirs = pd.factorize(table.column(name))[0]
            is_alike = min(ours.max(), theirs.max()) > 0 and abs(ours.max() - theirs.max()) <= 1
            if is_alike and (ours != theirs).any() and theirs.max() + 1 < len(theirs):
                likely.append(name)
    if len(likely) > 1:
        raise InputError(
            f"{table.source} has several columns that could be the districts: {listing(likely, 30)}.",
            f'Keep one, or name it in the study: {{ file = "{table.source}", column = "{likely[-1]}" }}.',
        )
    return likely[0]
