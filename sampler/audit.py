"""Check stored plans against their law, with none of the code that proposed them."""

import numpy as np

from manymaps.jit import Array, frozen, kernel
from manymaps.sampler.core.changes import Changes, one_plan
from manymaps.sampler.core.partition import partition
from manymaps.sampler.core.rules import RuleState, rule_state, shortfall
from manymaps.sampler.core.sums import make_terms, row_sums
from manymaps.sampler.problem import Problem

NOT_A_PARTITION = -1


class Audit:
    """A district is looked at once, however long it lasts. `start` gives the frozen districts."""

    def __init__(self, problem: Problem, labels: list[str]) -> None:
        graph, rules, start = (
            problem.graph,
            problem.rules,
            problem.frozen.plan if problem.frozen else None,
        )
        self._bounds, self._rules, self._names = problem.bounds, rules, problem.rule_names
        self._labels = labels
        self._units, self._districts = len(graph.population), len(rules.frozen)
        # Two sets of units with the same total of random marks are the same set, but for 1 in 2^40.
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
        self._start = None if start is None else row_sums(self._terms, one_plan(start))[:, 1]

    def fault(self, changes: Changes, first_step: int, last_step: int) -> str | None:
        """What is wrong with the first plan found at fault, if any is."""
        if not self._well_formed(changes, first_step, last_step):
            return f"its rows are not plans of this state for steps {first_step:,} to {last_step:,}"
        people, marks, *_, pieces = row_sums(self._terms, changes).T
        least, most = self._bounds
        wrong = {
            "is not contiguous": pieces != 1,
            "is too large or too small": (people < least) | (people > most),
        }
        if self._start is not None:
            moved = marks != self._start[changes.district]
            wrong["is frozen, and has changed"] = moved & self._rules.frozen[changes.district]
        for what, rows in wrong.items():
            for row in np.flatnonzero(rows)[:1]:
                step, district = changes.first_step[row], self._labels[changes.district[row]]
                return f"at step {step:,}, district {district} {what}"

        ruled = rule_state(self._rules, partition(np.zeros(self._units), self._districts))
        measures = len(self._rules.measures)
        step, rule = _first_breach(
            ruled,
            frozen(changes.first_step, np.int64),
            frozen(changes.district, np.uint16),
            row_sums(self._rules.terms, changes)
            if measures
            else np.zeros((len(marks), 0), np.int64),
            marks.copy(),
            np.zeros(self._districts, np.int64),
            self._all_marks,
        )
        if step and rule == NOT_A_PARTITION:
            return f"at step {step:,}, a unit is in no district, or in two"
        return f"at step {step:,}, the plan breaks the rule {self._names[rule]}" if step else None

    def _well_formed(self, changes: Changes, first_step: int, last_step: int) -> bool:
        """Kernels do not check their indices."""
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


@kernel
def _first_breach(
    ruled: RuleState,
    steps: Array,
    district: Array,
    sums: Array,
    marks: Array,
    held: Array,
    whole: int,
) -> tuple[int, int]:
    """The first step whose plan breaks a rule, and that rule; step 0 if none does."""
    total = 0
    for row in range(len(steps)):
        total += marks[row] - held[district[row]]
        held[district[row]] = marks[row]
        for column in range(sums.shape[1]):
            ruled.sums[district[row], column] = sums[row, column]
        if row + 1 < len(steps) and steps[row + 1] == steps[row]:
            continue
        if total != whole:
            return steps[row], NOT_A_PARTITION
        for rule in range(len(ruled.rules.measures)):
            if shortfall(ruled, rule) > 0:
                return steps[row], rule
    return 0, 0
