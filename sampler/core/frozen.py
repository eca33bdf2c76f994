"""Random start plans that leave the frozen districts as a named plan has them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from manymaps.geography.graph import components
from manymaps.jit import Array
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.core.streams import stream_key

# Draws a plan on a part of the state, from its graph, its units, its district count and a stream.
DrawPart = Callable[[Graph, Array, int, Any], Array]


class Frozen(NamedTuple):
    """The districts that no plan may change."""

    plan: Array  # a named start plan
    districts: Array  # by district: whether it is frozen


def draw_around(
    frozen: Frozen | None, graph: Graph, districts: int, stream: Any, draw: DrawPart
) -> Array:
    """A random plan in which only the districts that are not frozen are drawn afresh.

    Frozen districts can cut the rest into areas. Each area keeps the number of districts that the
    named plan gives it, since no step of a chain could change that.
    """
    if frozen is None:
        return draw(graph, np.arange(len(graph.population)), districts, stream)
    plan = frozen.plan.copy()
    free = np.flatnonzero(~frozen.districts[plan])
    rest = graph.part(free)
    area = components(len(free), np.column_stack([rest.tail, rest.head]))
    for number in range(area.max() + 1):
        units = free[area == number]
        own = np.unique(plan[units])
        if len(own) > 1:
            key = stream_key(int(stream), "area", number)
            plan[units] = own[draw(graph.part(units), units, len(own), key)]
    return plan
