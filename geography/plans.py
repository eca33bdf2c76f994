"""Enacted and proposed plans, from a column or a file."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from manymaps.errors import InputError, listing
from manymaps.geography.columns import UnitTable
from manymaps.geography.graph import DualGraph, name_units
from manymaps.geography.limits import MAX_DISTRICTS
from manymaps.geography.matching import positions, row_of_each_unit
from manymaps.geography.sheets import Sheet, read_sheet
from manymaps.jit import Array

# Districtr's -1, and the Census's ZZ for water that no district claims.
UNASSIGNED = re.compile(r"-1|z{2,}|unassigned", re.IGNORECASE)
DISTRICT_COLUMN = re.compile(
    r"dist(rict)?([ _]?(id|no|number))?|assignment|cd(fp|\d+)?|sld[ul](st)?"
)


@dataclass(frozen=True, eq=False)
class NamedPlan:
    assignment: Array  # by unit: its district, from 0
    labels: list[str]  # by district: what the input calls it


def labelled_plan(labels: Array, units: Array, source: str) -> NamedPlan:
    """The plan that gives each unit its label. Districts are numbered in the labels' order."""
    marks = {label for label in set(labels) if label and UNASSIGNED.fullmatch(label)}
    names = sorted(set(labels) - marks - {None}, key=_natural)
    assignment = pd.Index(names, object).get_indexer(pd.Index(labels, object))
    if (missing := assignment < 0).any():
        raise InputError(
            f"{source} gives no district to {name_units(units[missing])}.",
            *(f'"{mark}" stands for no district.' for mark in sorted(marks)),
            "Assign every unit, even one where nobody lives.",
        )
    words = [name for name in names if not name.isdigit()]
    if len(words) == 1 and len(names) > 2 and (stray := labels == words[0]).sum() == 1:
        raise InputError(
            f'{source} numbers its districts, but has "{words[0]}" for {name_units(units[stray])}.',
            "Give it a district's number.",
        )
    if len(names) > MAX_DISTRICTS:
        raise InputError(
            f"{source} has {len(names):,} districts, and the limit is {MAX_DISTRICTS:,}.",
            "Check that the column holds districts.",
        )
    return NamedPlan(assignment.astype(np.uint16), names)


def _natural(label: str) -> tuple[list[tuple[int, str] | str], str]:
    """Puts 2 before 10, and HD 2 before HD 10."""
    parts = re.split(r"([0-9]+)", label.casefold())
    numbers = [(len(part.lstrip("0")), part.lstrip("0")) for part in parts]
    return [numbers[i] if i % 2 else part for i, part in enumerate(parts)], label


def read_plan(path: Path, graph: DualGraph) -> NamedPlan:
    """A CSV of unit ids and districts."""
    return plan_from_file(path, graph.unit)


def plan_from_file(
    path: Path, units: Array, id_column: str | None = None, column: str | None = None
) -> NamedPlan:
    """Headers vary and may be absent, so the ids are found by their values."""
    table = _below_title(read_sheet(path), units)
    if id_column is None:
        place = _id_place(table.frame, units)
    else:
        table.column(id_column)
        place = table.find(id_column)[0]
    ids = table.frame.iloc[:, place]
    rows = row_of_each_unit(ids, units, path.name)
    others = table.frame.iloc[:, np.arange(table.frame.shape[1]) != place]
    table = replace(table, frame=others.set_axis(ids.fillna("(no id)").astype(object)))
    column = column or _district_column(table.rows(rows))
    if len(unknown := np.setdiff1d(np.flatnonzero(table.column(column).notna()), rows)):
        raise InputError(
            f"{path.name} has ids that the state lacks, on {name_units(table.ids[unknown])}.",
            "Remove those rows, or use the map that the plan was drawn on.",
        )
    return labelled_plan(table.rows(rows).labels(column), units, path.name)


def _id_place(frame: pd.DataFrame, units: Array) -> int:
    """The column that names the most units. One with no name, as pandas's index has, comes last."""
    found = [positions(column, units) for _, column in frame.items()]
    merits = [
        (len(np.unique(places[places >= 0])), name != "", column.nunique())
        for places, (name, column) in zip(found, frame.items(), strict=True)
    ]
    return merits.index(max(merits))


def _below_title(sheet: Sheet, units: Array) -> UnitTable:
    """The header is the row above the first unit's, if it is as wide as a header must be."""
    cells = sheet.cells
    if cells.shape[1] < 2:
        raise InputError(
            f"{sheet.source} has only one column.",
            "A plan needs unit ids and districts, parted by commas, semicolons, tabs or pipes.",
        )
    wide = (cells.notna().sum(axis=1) >= 2).to_numpy()
    is_unit = positions(cells.iloc[:, _id_place(cells, units)], units) >= 0
    above = np.flatnonzero(wide[: is_unit.argmax() if is_unit.any() else wide.argmax() + 1])
    # A row with digits in every cell is a unit that the state lacks, and no header.
    above = above[~cells.iloc[above].apply(_is_data, axis=1, result_type="reduce").to_numpy(bool)]
    if above.size:
        return sheet.table(above[-1])
    names = [f"column {i + 1}" for i in range(cells.shape[1])]
    return UnitTable(cells.set_axis(names, axis=1), sheet.source)


def _is_data(row: pd.Series) -> bool:
    return bool(row.dropna().str.contains("[0-9]").all())


def _district_column(table: UnitTable) -> str:
    filled = table.frame.columns[table.frame.notna().any()]
    names = [name for name in filled if name] or list(table.frame.columns)
    likely = [name for name in names if DISTRICT_COLUMN.fullmatch(name.lower())] or names
    if len(likely) > 1:
        raise InputError(
            f"{table.source} has several columns that could be the districts: {listing(likely, 30)}.",
            f'Keep one, or name it in the study: {{ file = "{table.source}", column = "{likely[-1]}" }}.',
        )
    return likely[0]


def pieces_fault(plan: NamedPlan, graph: DualGraph) -> list[str]:
    """Sentences on the first district that is in pieces; none if the plan is contiguous."""
    pieces = graph.pieces(plan.assignment)
    district = np.array([plan.assignment[piece[0]] for piece in pieces])
    broken = np.flatnonzero(np.bincount(district) > 1)
    if not broken.size:
        return []
    own = np.flatnonzero(district == broken[0])
    others = ", ".join(plan.labels[each] for each in broken[1:])
    return [
        f"district {plan.labels[broken[0]]} is in {len(own)} pieces.",
        f"The smallest piece has {graph.name_units(pieces[own[-1]])}.",
        *([f"Also in pieces: {others}."] if others else []),
    ]
