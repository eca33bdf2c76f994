"""Evaluates rules and goals on stored plans, in SQL, and so by other code than the chains' kernel."""

from collections.abc import Sequence

import numpy as np

from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.sampler.core.changes import Changes
from manymaps.scoring.expressions.inputs import StateInputs
from manymaps.scoring.expressions.to_sql import Queries
from manymaps.scoring.expressions.tree import Expression, inputs_of
from manymaps.scoring.measuring import Measurer, Measures


class PlanValues:
    """Evaluates some plan expressions of a state on any of its plans."""

    def __init__(self, state: State, expressions: Sequence[Expression]) -> None:
        self._measurer = Measurer.of(StateInputs(state), inputs_of(expressions))
        self._queries = Queries.of(
            {}, {str(i): each for i, each in enumerate(expressions)}, whole=False
        )

    def of(self, changes: Changes, base: Array | None = None) -> tuple[Array, Array]:
        """The step at which each plan begins, and the values as [expression, plan]. NaN is NULL."""
        measures = Measures(self._measurer, changes, base, hulls=True)
        columns = self._queries.run(measures.plans, measures.of_district, measures.of_plan)[1]
        steps = changes.first_step[measures.plans.stop - 1]
        values = np.array([column.to_numpy() for column in columns.values()], float)
        return steps, values.reshape(-1, len(steps))
