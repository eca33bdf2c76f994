"""Labels a plan's districts after those of the reference plan, which a state's `cores` names."""

import numpy as np

from manymaps.errors import InputError
from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.jit import Array, frozen
from manymaps.sampler.core.matching import empty_matching
from manymaps.scoring.expressions.inputs import CORES, StateInputs
from manymaps.scoring.expressions.tree import Input
from manymaps.scoring.kernels.core_matches import match_plans


class CoreMatcher:
    """Matches districts to the reference plan's, so that the most people keep their district.

    That is the matching whose share of people is `core_retention`. Where several are equally good,
    the choice depends on the districts alone, and not on their numbers or on earlier plans.

    Attributes:
        labels: The reference plan's labels, and then numbers above all of those, for the districts
            that are left over where a plan has more.
    """

    def __init__(self, state: State, districts: int) -> None:
        if state.cores is None:
            raise InputError(
                "the state has no reference plan to match districts to.",
                'Add cores = "PLAN" to its table, and run the study again, which draws nothing.',
            )
        overlapping = StateInputs(state).overlapping([Input(CORES, state.cores)])
        if overlapping.reference is None:
            raise InputError(
                "districts are matched by their people, and the state has none.",
                'Give population = "COLUMN".',
            )
        self._reference = frozen(overlapping.reference, np.int64)
        self._people, self._districts = frozen(overlapping.people, np.int64), districts
        own = state.plans[state.cores].labels
        highest = max([len(own), *(int(label) for label in own if label.isdecimal())])
        self.labels = own + [str(highest + 1 + i) for i in range(districts - len(own))]
        self._matching = empty_matching(len(self.labels))

    def matches(self, plans: Array) -> Array:
        """Return each district's place in `labels`, as [plan, district].

        `plans` is [plan, unit], with districts from 0.
        """
        found = np.empty((len(plans), self._districts), np.int32)
        match_plans(frozen(plans, np.int32), self._reference, self._people, self._matching, found)
        return found

    def renumber(self, plans: Array) -> Array:
        """Return the same plans, with each unit's district given as its place in `labels`."""
        return np.take_along_axis(self.matches(plans), plans, axis=1)


def matched_plan(state: State, assignment: Array) -> NamedPlan:
    """Return one plan, whose districts count from 0, under the reference plan's labels.

    If it has fewer districts than the reference plan, the labels that none took are left out.
    """
    matcher = CoreMatcher(state, int(assignment.max()) + 1)
    used, districts = np.unique(matcher.renumber(assignment[None])[0], return_inverse=True)
    return NamedPlan(districts, [matcher.labels[each] for each in used])
