"""The House map that Senate districts are nested in."""

import logging
from dataclasses import dataclass

import numpy as np

from manymaps.errors import InputError
from manymaps.geography.order import locality_order
from manymaps.geography.plans import NamedPlan, pieces_fault
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.sampler.core.contraction import contract
from manymaps.sampler.core.graph import Graph, kernel_graph
from manymaps.study.ensembles import Ensemble

log = logging.getLogger(__name__)
MAX_UNITS = 5000  # House districts; Swap's tables grow with its square


@dataclass(frozen=True, eq=False)
class House:
    """A House map as a graph, whose nodes are its districts."""

    graph: Graph
    names: Array  # of its districts
    node: Array  # by unit of the state: its House district

    def nested(self, plan: NamedPlan, nest: int) -> Array:
        """Turn a plan on units into a plan on House districts. One that does not nest is refused."""
        senate = np.empty(len(self.names), np.uint16)
        senate[self.node] = plan.assignment
        if (apart := senate[self.node] != plan.assignment).any():
            raise InputError(f"it splits House district {self.names[self.node[apart][0]]}.")
        if (uneven := np.flatnonzero(np.bincount(senate) != nest)).size:
            held = np.count_nonzero(senate == uneven[0])
            raise InputError(
                f"district {plan.labels[uneven[0]]} has {held} House districts, not {nest}."
            )
        return senate


def house_map(state: State, base: str | None) -> House:
    """The graph of the plan `base`, or else of the state's own units."""
    edges, names, node = state.graph.edges, state.graph.unit, np.arange(len(state.graph.unit))
    if base is not None:
        plan = state.plans[base]
        if fault := pieces_fault(plan, state.graph):  # as in Wisconsin's enacted maps
            log.warning(
                'In the House map "%s", %s Senate districts keep such pieces.', base, fault[0]
            )
        node = plan.assignment.astype(np.int64)
        order = locality_order(len(plan.labels), contract(edges, node)[0])
        node, names = np.argsort(order)[node], np.array(plan.labels, object)[order]
        edges = contract(edges, node)[0]
    return House(kernel_graph(np.ones(len(names)), edges), names, node)


def senate_size(ensemble: Ensemble, state: State) -> int:
    """How many Senate districts a nested ensemble has."""
    settings = ensemble.settings
    nest = settings.nest or 1
    seats = len(state.plans[settings.base].labels if settings.base else state.graph.unit)
    refusal = f"{ensemble} cannot nest {seats:,} House districts in {nest}s"
    hint = "" if settings.base else "If the units are precincts, name the House plan as `base`."
    if seats > MAX_UNITS:
        raise InputError(f"{refusal}: the limit is {MAX_UNITS:,}.", hint)
    if seats % nest or seats == nest:
        raise InputError(f"{refusal}: they do not divide into two or more such groups.", hint)
    if settings.districts not in (0, seats // nest):
        raise InputError(
            f"{refusal} and have {settings.districts} districts: that makes {seats // nest}.",
            hint or "Leave `districts` out.",
        )
    return seats // nest
