"""Enacted and proposed plans, from a column or a file."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from manymaps.errors import InputError
from manymaps.geography.graph import DualGraph
from manymaps.geography.limits import MAX_DISTRICTS
from manymaps.geography.messages import name_units
from manymaps.jit import Array

# Districtr's -1, and the Census's ZZ for water that no district claims.
UNASSIGNED = re.compile(r"-\d+|z{2,}|unassigned", re.IGNORECASE)
NUMBERED = re.compile(r"\d+([.-]\d+|[ -]?[A-Za-z])?")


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
    words = [name for name in names if not NUMBERED.fullmatch(name)]
    if 0 < len(words) < len(names) / 2:
        stray = units[labels == words[0]]
        raise InputError(
            f'{source} numbers its districts, but has "{words[0]}" for {name_units(stray)}.',
            "Give each a district's number.",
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
