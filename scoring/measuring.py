"""Measures a shard's districts and plans: the raw inputs that every score and rule is made from."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa

from manymaps.jit import Array
from manymaps.sampler.core.changes import Changes
from manymaps.sampler.core.contraction import in_units
from manymaps.sampler.core.sums import Terms, row_sums
from manymaps.scoring.engine import nullable
from manymaps.scoring.expressions.inputs import (
    DISTRICTS,
    HULL,
    HULL_INPUTS,
    Overlapping,
    StateInputs,
    Summing,
)
from manymaps.scoring.expressions.tree import Input
from manymaps.scoring.kernels.hulls import Hulls, row_hulls, unit_hulls
from manymaps.scoring.kernels.over_districts import plan_overlaps
from manymaps.scoring.plan_rows import PlanRows

BLOCK_SUMS = 200_000  # that are turned into columns at a time, so that they stay in the cache


@dataclass(frozen=True)
class Measurer:
    """What it takes to measure some inputs on one state, in arrays that workers can share."""

    summing: Summing
    overlapping: Overlapping
    hulls: Hulls | None

    @staticmethod
    def of(state: StateInputs, inputs: Iterable[Input]) -> "Measurer":
        """The measurer of these inputs."""
        inputs, polygons = list(dict.fromkeys(inputs)), state.state.graph.polygons
        has_hulls = polygons is not None and any(each.source == HULL for each in inputs)
        hulls = unit_hulls(np.asarray(polygons)) if has_hulls else None
        return Measurer(state.summing(inputs), state.overlapping(inputs), hulls)

    def digest(self) -> str:
        """A digest of all that the measures depend on, besides the graph and its polygons."""
        terms, overlapping = self.summing.terms, self.overlapping
        sha = sha256(repr((self.summing.position, list(overlapping.columns))).encode())
        for array in (terms.prefix, terms.edge, self.summing.scale, *overlapping.columns.values()):
            sha.update(array.tobytes())
        sha.update(b"" if overlapping.reference is None else overlapping.reference.tobytes())
        return sha.hexdigest()


class Measures:
    """The inputs of a segment's plans. One that the state lacks is a column of NULLs.

    With `base`, the changes are of House districts, and it gives each unit's.
    """

    def __init__(
        self, measurer: Measurer, changes: Changes, base: Array | None, hulls: bool
    ) -> None:
        self._measurer, self._changes, self._base = measurer, changes, base
        self.plans = PlanRows.of(changes.first_step, changes.district)
        shapes, row = (changes, slice(None)) if base is None else in_units(changes, base)
        self._sums = _sums_by_column(measurer.summing.terms, shapes)[:, row]
        self._hulls = (
            row_hulls(measurer.hulls, shapes)[:, row] if hulls and measurer.hulls else None
        )

    def has(self, source: Input) -> bool:
        """Whether a sum or a hull was measured."""
        if source in HULL_INPUTS:
            return self._hulls is not None
        return source in self._measurer.summing.position

    def of_district(self, source: Input, whole: bool = False) -> Any:
        """An input's value for each row. With `whole`, a sum stays in its fixed point."""
        summing, rows = self._measurer.summing, len(self._changes.district)
        if source.source == DISTRICTS:
            return np.full(rows, self.plans.districts)
        if source in HULL_INPUTS and self._hulls is not None:
            return self._hulls[HULL_INPUTS.index(source)]
        if (position := summing.position.get(source)) is None:
            return pa.nulls(rows, pa.float64())
        return self._sums[position] if whole else self._sums[position] / summing.scale[position]

    def of_plan(self, source: Input) -> Any:
        """An input's value for each plan."""
        if source.source == DISTRICTS:
            return np.full(len(self.plans.stop), self.plans.districts)
        if (position := self._measurer.overlapping.position(source)) is None:
            return pa.nulls(len(self.plans.stop), pa.float64())
        return nullable(self._overlaps[position])

    @cached_property
    def _overlaps(self) -> Array:
        regions = self._measurer.overlapping.regions(self._base)
        return plan_overlaps(regions, self._changes, self.plans.stop)


def _sums_by_column(terms: Terms, changes: Changes) -> Array:
    """The sums of each row's district, as [column, row]."""
    first_step, district, offset, runs = changes
    sums = np.empty((terms.prefix.shape[1] + 1, len(district)), np.int64)
    size = 1 + BLOCK_SUMS // len(sums)
    for start in range(0, len(district), size):
        rows = slice(start, start + size)
        block = Changes(first_step[rows], district[rows], offset[start : rows.stop + 1], runs)
        sums[:, rows] = row_sums(terms, block).T
    return sums
