"""Defines `NamedPlan`, an enacted or proposed plan, and checks its labels and its contiguity."""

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
    """A plan that the user supplied or a search found, with a label for each district."""

    assignment: Array  # by unit: its district, from 0
    labels: list[str]  # by district: what the input calls it


def labelled_plan(labels: Array, units: Array, source: str) -> NamedPlan:
    """Make a plan from the district label of each unit, refusing any unit that has none.

    Districts are numbered in the labels' natural order. `source` names the plan in messages.
    """
    marks = {label for label in set(labels) if label and UNASSIGNED.fullmatch(label)}
    names = sorted(set(labels) - marks - {None}, key=_natural_order)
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


def _natural_order(label: str) -> tuple[list[tuple[int, str] | str], str]:
    """Return a sort key that puts 2 before 10, and HD 2 before HD 10."""
    key: list[tuple[int, str] | str] = []
    for place, part in enumerate(re.split(r"([0-9]+)", label.casefold())):
        if place % 2:  # the split puts the runs of digits at odd places
            digits = part.lstrip("0")
            key.append((len(digits), digits))
        else:
            key.append(part)
    return key, label


def pieces_fault(plan: NamedPlan, graph: DualGraph) -> list[str]:
    """Describe in sentences the districts that are in pieces. A contiguous plan gives none."""
    pieces = graph.pieces(plan.assignment)
    district = np.array([plan.assignment[piece[0]] for piece in pieces])
    broken = np.flatnonzero(np.bincount(district) > 1)
    if not broken.size:
        return []
    own = np.flatnonzero(district == broken[0])
    sentences = [
        f"district {plan.labels[broken[0]]} is in {len(own)} pieces.",
        f"The smallest piece has {graph.name_units(pieces[own[-1]])}.",
    ]
    if others := ", ".join(plan.labels[each] for each in broken[1:]):
        sentences.append(f"Also in pieces: {others}.")
    return sentences
