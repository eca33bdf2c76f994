"""The digests by which format 1 recorded an ensemble's inputs, for bringing such records forward.

They hash the arrays that release 0.1 gave its kernels. So this file builds those very bytes, and
must not follow later changes to the rules.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from manymaps.geography.graph import DualGraph
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.sampler.core.contraction import contract
from manymaps.sampler.core.graph import kernel_graph
from manymaps.sampler.trees.cuts import surcharged
from manymaps.store.backends.folder import digest

MEASURE = np.dtype("i8, 3i8, 3f8, f8, f8, f8")  # kind, columns, scales, level, sign, bound
Column = tuple[str, Any]  # "unit" or "edge", and its values; or "county"
Measure = tuple[int, list[Column], float, int, float]


def dependencies(settings: dict[str, Any], state: State, base: Array | None) -> dict[str, str]:
    """What format 1 would record for these settings on this state."""
    graph, start = state.graph, settings["start"] or []
    starts = [start] if isinstance(start, str) else start
    arrays = {
        f'the plan "{name}" that they came from': [state.plans[name].assignment]
        for name in (settings["base"], *starts)
        if name not in (None, "random")
    }
    if rules := settings["rules"]:
        frozen = np.zeros(settings["districts"], bool)
        if "frozen" in rules:
            frozen = np.isin(state.plans[starts[0]].labels, rules["frozen"])
        measures = _rules(rules, graph) + _goals(settings, state)
        arrays["what their rules measure"] = [*_compiled(measures, graph, base), frozen]
    if surcharge := settings["surcharge"]:
        labels = {"county": graph.county} | graph.regions
        regions = {name: pd.factorize(labels[name])[0] for name in surcharge}
        units = kernel_graph(graph.population, graph.edges)
        rule = surcharged(units, regions, surcharge, settings["cut"] == "weakest")[1]
        arrays["a region of their surcharge"] = [rule.preference]
    return {what: digest(*(a.tobytes() for a in each)) for what, each in arrays.items()}


def _tallies(graph: DualGraph, *names: str) -> list[Column]:
    return [("unit", ({"population": graph.population} | graph.tallies)[name]) for name in names]


def _shape(graph: DualGraph) -> list[Column]:
    return [("unit", graph.area), ("edge", graph.length), ("unit", graph.outer_border)]


def _rules(rules: dict[str, Any], graph: DualGraph) -> list[Measure]:
    found: list[Measure] = []
    if "max_split_counties" in rules:
        counties = pd.Series(graph.county).nunique()
        found.append((1, [("county", None)], counties, -1, rules["max_split_counties"]))
    if "max_cut_edges" in rules:
        found.append((0, [("edge", np.ones(len(graph.edges)))], 0, -1, rules["max_cut_edges"]))
    for kind, key in enumerate(("min_polsby_popper", "min_district_polsby_popper"), 2):
        if key in rules:
            found.append((kind, _shape(graph), 0, 1, rules[key]))
    for rule in rules.get("districts_over", ()):
        columns = _tallies(graph, rule["tally"], rule["of"])
        found.append((4, columns, rule.get("over", 0.5), 1, rule["at_least"]))
    for units in rules.get("apart", ()):
        marks = np.bincount(pd.Index(graph.unit).get_indexer(units), minlength=len(graph.unit))
        found.append((6, [("unit", marks)], 0, -1, 0))
    return found


def _goals(settings: dict[str, Any], state: State) -> list[Measure]:
    if not (goal := settings.get("maximize") or settings.get("minimize")):
        return []
    graph, sign = state.graph, 1 if settings["maximize"] else -1
    ending = sign, -sign * np.inf
    if goal["score"] == "cut_edges":
        return [(0, [("edge", np.ones(len(graph.edges)))], 0, *ending)]
    if goal["score"] == "polsby_popper":
        return [(2, _shape(graph), 0, *ending)]
    if goal["score"] == "districts_over":
        return [(4, _tallies(graph, goal["tally"], goal["of"]), goal["over"], *ending)]
    parties = state.elections[goal["election"]]
    votes = [parties[each] for each in sorted(parties, key=lambda each: each != goal["party"])]
    return [(5, _tallies(graph, *votes), 0, *ending)]


def _compiled(measures: list[Measure], graph: DualGraph, base: Array | None) -> list[Array]:
    """The table of measures, the prefix sums by unit, the terms by edge, and the counties."""
    node = np.arange(len(graph.unit)) if base is None else base
    edges, number = contract(graph.edges, node) if measures else (graph.edges[:0], node)
    columns = [column for _, own, *_ in measures for column in own]
    order = sorted(
        range(len(columns)), key=lambda i: ("unit", "edge", "county").index(columns[i][0])
    )
    by_unit, by_edge, scales, county = [], [], np.ones(len(columns)), np.zeros(0)
    for i in order:
        over, values = columns[i]
        if over == "county":
            county = pd.factorize(graph.county)[0]
            continue
        if not np.array_equal(values, np.rint(values)):
            scales[i] = 10.0 ** math.floor(15 - math.log10(math.fsum(values)))
        whole = np.rint(values * scales[i]).astype(np.int64)
        if over == "edge":
            by_edge.append(_totals(number, whole, len(edges)))
            tail, head = (_totals(end, by_edge[-1], node.max() + 1) for end in edges.T)
        by_unit.append(head - tail if over == "edge" else _totals(node, whole, node.max() + 1))

    # The count of whole counties was the second of three sums that followed the columns.
    place = np.argsort(order) + [over == "county" for over, _ in columns]
    table, first = np.zeros(len(measures), MEASURE), 0
    for row, (kind, own, *rest) in enumerate(measures):
        used = np.resize(np.arange(first, first := first + len(own)), 3)
        table[row] = (kind, place[used], scales[used], *rest)
    prefix = np.array([np.r_[0, each.cumsum()] for each in by_unit], np.int64)
    return [table, prefix.T, np.array(by_edge, np.int64).T, county.astype(np.uint32)]


def _totals(group: Array, values: Array, groups: int) -> Array:
    """Exact sums by group, without the values whose group is -1."""
    totals = np.zeros(groups, np.int64)
    np.add.at(totals, group[group >= 0], values[group >= 0])
    return totals
