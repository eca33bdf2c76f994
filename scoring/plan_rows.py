"""Turns a value for each row of changes into a value for each plan, at the cost of the change alone.

A window in SQL gives the same answers, but takes longer than drawing the plans. The views do this
as they are read, so it is plain NumPy: loading a kernel would double the time of a small query.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manymaps.sampler.core.precision import FRACTION, LARGEST_TERM
from manymaps.store.scan import Array, row_finder


@dataclass(frozen=True)
class PlanRows:
    """A segment's rows of changes, grouped by the plan that they begin. NaN is a missing value."""

    district: Array  # by row, from 0
    stop: Array  # by plan: one past its last new row. The first plan's are all its districts.

    @staticmethod
    def of(first_step: Array, district: Array) -> "PlanRows":
        """Group rows of changes by their steps."""
        ends_a_plan = np.append(first_step[1:] != first_step[:-1], True)
        return PlanRows(district.astype(np.uint16, copy=False), np.flatnonzero(ends_a_plan) + 1)

    @staticmethod
    def at(first_step: Array, district: Array, steps: Array) -> tuple["PlanRows", Array]:
        """Group just the rows that hold at some evenly spaced steps. Also return which those are."""
        holds = np.zeros(len(district), bool)
        holds[row_finder(first_step, district)(steps)] = True
        rows = np.flatnonzero(holds)
        return PlanRows.of(np.searchsorted(steps, first_step[rows]), district[rows]), rows

    @staticmethod
    def joined(parts: Sequence["PlanRows"]) -> "PlanRows":
        """Put the plans of several segments one after another."""
        if len(parts) == 1:
            return parts[0]
        before = np.cumsum([0, *(len(part.district) for part in parts)])
        stops = [part.stop + rows for part, rows in zip(parts, before, strict=False)]
        return PlanRows(np.concatenate([part.district for part in parts]), np.concatenate(stops))

    @property
    def districts(self) -> int:
        """How many districts a plan has."""
        return int(self.stop[0])

    @cached_property
    def begins(self) -> Array:
        """By row: the first plan that has it."""
        return np.repeat(np.arange(len(self.stop)), np.diff(self.stop, prepend=0))

    def total(self, values: Array) -> Array:
        """Each plan's sum over its districts; missing if any district's value is.

        Whole parts and fractions are summed apart as integers, as in `sampler/core/totals.py`.
        """
        if not (values.min() > -LARGEST_TERM and values.max() < LARGEST_TERM):
            is_known = np.abs(values) < LARGEST_TERM
            known = self.total(np.where(is_known, values, 0))
            return np.where(self.total(~is_known) > 0, np.nan, known)
        whole = values.astype(np.int64, copy=False)
        total = self._exact_total(whole).astype(float)
        if values.dtype.kind == "f":
            total += self._exact_total(((values - whole) * FRACTION).astype(np.int64)) / FRACTION
        return total

    def largest(self, values: Array) -> Array:
        """Each plan's largest value among the districts that have one.

        A row lasts for a range of plans, which two spans of a power of two cover. Each span hands
        its value on to its two halves, down to spans of one plan.
        """
        best = np.full(len(self.stop), -np.inf)  # by the first plan of a span
        known = np.where(np.isnan(values), -np.inf, values)
        for span, rows, first, second in self._spans:
            best[span:] = np.maximum(best[span:], best[:-span])
            np.maximum.at(best, first, known[rows])
            np.maximum.at(best, second, known[rows])
        return np.where(best == -np.inf, np.nan, best)

    def smallest(self, values: Array) -> Array:
        """Each plan's smallest value among the districts that have one."""
        return -self.largest(-values)

    def _exact_total(self, values: Array) -> Array:
        change = values.take(self._previous)
        change[: self.districts] = 0
        np.subtract(values, change, out=change)
        return np.cumsum(change, out=change).take(self._last_rows)

    @cached_property
    def _last_rows(self) -> Array:
        return self.stop - 1

    @cached_property
    def _previous(self) -> Array:
        """By row: the row that it replaces. Those of the first plan get any."""
        order = np.argsort(self.district, kind="stable")
        previous = np.zeros_like(order)
        previous[order[1:]] = order[:-1]
        return previous

    @cached_property
    def _ends(self) -> Array:
        """By row: the first later plan that does not have it."""
        ends = np.full(len(self.district), len(self.stop))
        ends[self._previous[self.districts :]] = self.begins[self.districts :]
        return ends

    @cached_property
    def _spans(self) -> list[tuple[int, Array, Array, Array]]:
        """For each length of span, longest first: its rows, and where their two spans begin."""
        power = (np.frexp(self._ends - self.begins)[1] - 1).astype(np.uint8)
        groups = np.split(np.argsort(power, kind="stable"), np.bincount(power).cumsum()[:-1])
        return [
            (2**i, rows, self.begins[rows], self._ends[rows] - 2**i)
            for i, rows in reversed(list(enumerate(groups)))
        ]
