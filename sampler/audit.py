"""Checks that stored plans are contiguous and balanced, independently of the code that drew them."""

import numpy as np

from manymaps.sampler.core.changes import Changes, one_plan
from manymaps.sampler.core.sums import make_terms, row_sums
from manymaps.sampler.problem import Problem
from manymaps.sampler.settings import EnsembleSettings
from manymaps.sampler.target.audit import level_audits


class Audit:
    """The checks for one ensemble. A district is looked at once, however long it lasts."""

    def __init__(self, settings: EnsembleSettings, problem: Problem, labels: list[str]) -> None:
        graph, self._problem, self._labels = problem.graph, problem, labels
        self._units, self._districts = len(graph.population), problem.districts
        self._levels = level_audits(settings, problem)
        # Each unit gets a random mark. Two different sets of units then have the same total of
        # marks with a chance of at most 1 in 2^40.
        marks = np.random.default_rng().integers(2**40, size=self._units)
        self._all_marks = int(marks.sum())
        edges = np.column_stack([graph.tail, graph.head]).astype(np.int64)
        # With the whole state as one county, a district's county fragments are its pieces.
        self._terms = make_terms(
            edges,
            np.array([graph.population, marks]),
            np.zeros((0, len(edges)), np.int64),
            np.zeros(self._units, np.int64),
        )

    def fault(self, changes: Changes, first_step: int, last_step: int) -> str | None:
        """What is wrong with the first plan found at fault, if any is."""
        if not self._well_formed(changes, first_step, last_step):
            return f"its rows are not plans of this state for steps {first_step:,} to {last_step:,}"
        people, marks, pieces = row_sums(self._terms, changes).T
        (least, most), frozen = self._problem.bounds, self._problem.frozen
        wrong = {
            "is not contiguous": pieces != 1,
            "is too large or too small": (people < least) | (people > most),
        }
        if frozen:
            moved = marks != row_sums(self._terms, one_plan(frozen.plan))[changes.district, 1]
            wrong["is frozen, and has changed"] = moved & frozen.districts[changes.district]
        for what, rows in wrong.items():
            if rows.any():
                step, district = changes.first_step[rows.argmax()], changes.district[rows.argmax()]
                return f"at step {step:,}, district {self._labels[district]} {what}"

        # Each row replaces its district's marks, and every whole plan must have them all.
        order = np.argsort(changes.district, kind="stable")
        follows = np.flatnonzero(np.diff(changes.district[order]) == 0)
        gained = marks.copy()
        gained[order[follows + 1]] -= marks[order[follows]]
        ends_plan = np.r_[np.diff(changes.first_step) > 0, True]
        if (uncovered := ends_plan & (gained.cumsum() != self._all_marks)).any():
            step = changes.first_step[uncovered.argmax()]
            return f"at step {step:,}, a unit is in no district, or in two"
        for column, level in self._levels.items():
            if step := level.first_breach(changes):
                return f'at step {step:,}, the plan does not respect "{column}" in the hierarchy'
        return None

    def _well_formed(self, changes: Changes, first_step: int, last_step: int) -> bool:
        """Whether the rows can be read safely, since kernels do not check their indices."""
        steps, district, offset, runs = changes
        sizes, opening = np.diff(offset), slice(self._districts)
        if not np.array_equal(district[opening], np.arange(self._districts)):
            return False
        if (sizes < 2).any() or (sizes % 2).any():
            return False
        rising = np.diff(runs) > 0
        rising[offset[1:-1] - 1] = True
        return bool(
            rising.all()
            and 0 <= runs.min() <= runs.max() <= self._units
            and district.max() < self._districts
            and (steps[opening] == first_step).all()
            and (np.diff(steps) >= 0).all()
            and steps[-1] <= last_step
        )
