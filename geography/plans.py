"""Enacted and proposed plans, from a column or a file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from manymaps.errors import InputError
from manymaps.geography.columns import UnitTable
from manymaps.geography.graph import DualGraph, name_units
from manymaps.jit import Array


@dataclass(frozen=True, eq=False)
class NamedPlan:
    assignment: Array  # by unit: its district, from 0
    labels: list[str]  # by district: what the input calls it


def named_plan(labels: pd.Series, graph: DualGraph, source: str) -> NamedPlan:
    """The plan that gives each unit id its label. Districts are numbered in the labels' order."""
    labels = labels.reindex(graph.unit)
    if (missing := labels.isna().to_numpy()).any():
        raise InputError(
            f"{source} gives no district to {graph.name_units(missing)}.", "Assign every unit."
        )
    names = sorted(labels.unique(), key=_natural)
    return NamedPlan(pd.Index(names).get_indexer(labels).astype(np.uint16), names)


def _natural(label: str) -> tuple[float, str]:
    digits = len(label) - len(label.lstrip("0123456789"))
    return (int(label[:digits]) if digits else np.inf, label)


def read_plan(path: Path, graph: DualGraph) -> NamedPlan:
    """A CSV of unit ids, then districts."""
    frame = pd.read_csv(path, dtype=str)
    table = UnitTable(frame, path.name).with_ids(frame.columns[0])
    if len(unknown := table.frame.index.difference(graph.unit)):
        raise InputError(f"{path.name} has ids that the state lacks, on {name_units(unknown)}.")
    return named_plan(
        pd.Series(table.labels(frame.columns[1]), table.frame.index), graph, path.name
    )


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
