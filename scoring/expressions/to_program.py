"""Compiles plan expressions to the programs that a chain runs on each proposal."""

from collections.abc import Sequence

import numpy as np

from manymaps.jit import Array, frozen
from manymaps.sampler.core.formulas import Formulas
from manymaps.sampler.core.program import Op
from manymaps.scoring.expressions.inputs import CORES, DISTRICTS, REGIONS, StateInputs
from manymaps.scoring.expressions.tree import (
    CONSTANT,
    INPUT,
    TOTAL,
    Expression,
    by_level,
    inputs_of,
    is_aggregate,
)


def compile_formulas(
    roots: Sequence[Expression], state: StateInputs, districts: int, base: Array | None
) -> tuple[Formulas, Array]:
    """The programs for plan expressions, and the register that will hold each one's value.

    With `base`, plans are on a House map. An input that the state lacks is NULL.
    """
    sources = inputs_of(roots)
    summing, overlapping = state.summing(sources, base), state.overlapping(sources)
    values = [np.nan] * (len(summing.scale) + 3 * len(overlapping.columns) + 1)
    of_district, of_plan = by_level(roots)
    register: dict[Expression, int] = {}
    for node in dict.fromkeys([*of_district, *of_plan]):
        place, value = None, np.nan
        if node.op == CONSTANT and node.value is not None:
            value = node.value
        elif node.op == INPUT and node.value.source == DISTRICTS:
            value = districts
        elif node.op == INPUT and node.value.source in (REGIONS, CORES):
            place = overlapping.position(node.value)
            place = None if place is None else len(summing.scale) + place
        elif node.op == INPUT:
            place = summing.position.get(node.value)
        if place is None:
            place = len(values)
            values.append(value)
        register[node] = place

    def code(nodes: list[Expression]) -> Array:
        # An operation of fewer than three operands repeats them.
        rows = [
            [node.op, register[node], *np.resize([register[each] for each in node.operands], 3)]
            for node in nodes
            if isinstance(node.op, Op)
        ]
        return frozen(np.reshape(rows, (-1, 5)), np.uint32)

    aggregates = sorted(filter(is_aggregate, of_plan), key=lambda node: node.op != TOTAL)
    links = [(register[node.operands[0]], register[node]) for node in aggregates]
    formulas = Formulas(
        terms=summing.terms,
        scale=frozen(summing.scale, np.float64),
        regions=overlapping.regions(base),
        registers=frozen(values, np.float64),
        district_code=code(of_district),
        aggregates=frozen(np.reshape(links, (-1, 2)), np.uint32),
        totals=sum(node.op == TOTAL for node in aggregates),
        plan_code=code(of_plan),
    )
    return formulas, frozen([register[root] for root in roots], np.uint32)
