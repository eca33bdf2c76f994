"""Choosing the two districts to redraw."""

from manymaps.jit import kernel, u32
from manymaps.sampler.graph import Graph
from manymaps.sampler.partition import Partition
from manymaps.sampler.streams import below, draw


@kernel
def cut_edge_pair(graph: Graph, plan: Partition, stream: int) -> tuple[int, int]:
    """The districts at the ends of a uniform cut edge.

    Rejection needs no list of cut edges, whose order would depend on the chain's history.
    """
    edges = len(graph.tail)
    for attempt in range(1000 * edges):  # all miss with a chance below e⁻¹⁰⁰⁰
        edge = below(draw(stream, attempt), edges)
        a, b = plan.district[graph.tail[edge]], plan.district[graph.head[edge]]
        if a != b:
            break
    return u32(a), u32(b)
