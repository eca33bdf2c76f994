"""Stated targets on graphs small enough to list every plan, computed the slow and obvious way."""

import functools
import itertools
import math
from collections import Counter

import networkx as nx
import numpy as np
from helpers import graph_study, grid, run, sampled_plans
from oracles import connected_plans, follows

PEOPLE = [3, 1, 2, 4, 2, 0, 3, 1, 5, 2, 1, 3]
COUNTIES = "AABBAABBCCCC"
TOWNS = "ppqrsqqr.ttt"  # "." is in no town, and q lies in two counties
ZONES = "wwwxwwwxyyzz"  # w is large, so merge-split looks inside it only half the time


def small_state():
    """Twelve units of uneven population, with uneven borders, in counties and towns."""
    graph = grid(3, 4, PEOPLE.__getitem__)
    graph.add_edges_from([(0, 5), (6, 11), (5, 10)])
    for node, data in graph.nodes(data=True):
        town = None if TOWNS[node] == "." else TOWNS[node]
        data.update(county=COUNTIES[node], town=town, minority=PEOPLE[node] * (node % 4 < 2))
        data.update(zone=ZONES[node], area=1.0, boundary_node=True, boundary_perim=1.0)
    for a, b, data in graph.edges(data=True):
        data["shared_perim"] = 1.0 + (a * a + 3 * b) % 5
    return graph


def regions(graph, hierarchy):
    """For the whole, each level and the units themselves: the sets of units that are regions."""
    levels = [[frozenset(graph)]]
    for column in hierarchy:
        label = dict(graph.nodes(data=column))
        alike = nx.subgraph_view(
            graph, filter_edge=lambda a, b, label=label: label[a] and label[a] == label[b]
        )
        levels.append(
            [
                frozenset(piece)
                for region in levels[-1]
                for piece in nx.connected_components(alike.subgraph(region))
            ]
        )
    return [*levels, [frozenset([node]) for node in graph]]


def districts_of(plan):
    return [frozenset(np.flatnonzero(np.equal(plan, each)).tolist()) for each in sorted(set(plan))]


def respects(graph, plan, hierarchy):
    for level in regions(graph, hierarchy)[1:-1]:
        meetings = nx.Graph()
        for district, region in itertools.product(districts_of(plan), level):
            if district & region:
                if not nx.is_connected(graph.subgraph(district & region)):
                    return False
                meetings.add_edge(("district", district), ("region", region))
        if not nx.is_forest(meetings):
            return False
    return True


def log_trees(graph, district, hierarchy=(), weight=None):
    """By Kirchhoff's theorem, on the parts of the district in each region."""
    total = 0.0
    for coarse, fine in itertools.pairwise(regions(graph, hierarchy)):
        for region in coarse:
            parts = [part & district for part in fine if part & district & region]
            place = {unit: i for i, part in enumerate(parts) for unit in part}
            laplacian = np.zeros((len(parts), len(parts)))
            for a, b, amount in graph.subgraph(place).edges(data=weight or "none", default=1):
                if place[a] != place[b]:
                    ends = [place[a], place[b]]
                    laplacian[np.ix_(ends, ends)] += [[amount, -amount], [-amount, amount]]
            total += np.linalg.slogdet(laplacian[1:, 1:])[1]
    return total


def exact_law(
    graph, districts, tolerance, gamma=0, hierarchy=(), weight=None, energy=None, rule=None
):
    """Each allowed plan's probability. `energy` and `rule` are functions of a list of districts."""
    people = dict(graph.nodes(data="population"))
    ideal = sum(people.values()) / districts
    plans = connected_plans(
        graph, districts, lambda part: abs(sum(map(people.get, part)) - ideal) <= tolerance * ideal
    )
    law, logs = {}, {}
    for plan in plans:
        parts = districts_of(plan)
        if respects(graph, plan, hierarchy) and (rule is None or rule(parts)):
            for part in set(parts) - set(logs):
                logs[part] = log_trees(graph, part, hierarchy, weight)
            trees = (1 - gamma) * sum(map(logs.get, parts))
            law[plan] = math.exp(trees - (energy(parts) if energy else 0))
    total = sum(law.values())
    return {plan: amount / total for plan, amount in law.items()}


def minority(district):
    return sum(PEOPLE[node] for node in district if node % 4 < 2)


def perimeter(district):
    return len(district) + nx.cut_size(small_state(), district, weight="shared_perim")


# Each case has a study's keys, and the same target for `exact_law`.
WEIGHTS = {"weights": {"name": "w", "sql": "length"}}, {"weight": "shared_perim"}
GAMMA = ({"gamma": 0.7},) * 2
ENERGY = (
    {"energy": "0.04 * sum(minority^2)"},
    {"energy": lambda parts: 0.04 * sum(minority(part) ** 2 for part in parts)},
)
RULE = (
    {"rules": {"require": ["max(minority) <= 7"]}},
    {"rule": lambda parts: max(map(minority, parts)) <= 7},
)
COUNTY, TOWN = ({"hierarchy": ["county"]},) * 2, ({"hierarchy": ["county", "town"]},) * 2
ZONE = ({"hierarchy": ["zone"]},) * 2
# The Cycle Walk keeps up a sum over cut edges as it goes, but must measure the plan for its splits.
PERIMETER = (
    {"energy": "0.002 * sum(perimeter^2)"},
    {"energy": lambda parts: 0.002 * sum(perimeter(part) ** 2 for part in parts)},
)
SPLITS = (
    {"energy": "0.5 * county_district_pairs"},
    {"energy": lambda parts: 0.5 * sum(len({COUNTIES[node] for node in part}) for part in parts)},
)
TEMPERING = {"tempering": 3}, {}
CASES = {
    "plain": [],
    "weights": [WEIGHTS],
    "gamma": [GAMMA],
    "uniform": [({"gamma": 1},) * 2],
    "energy": [ENERGY],
    "rule": [RULE],
    "county": [COUNTY],
    "town": [TOWN],
    "zone": [ZONE],
    "perimeter": [PERIMETER],
    "splits": [SPLITS],
    "tempering": [GAMMA, ENERGY, TEMPERING],
    "all": [WEIGHTS, GAMMA, ENERGY, RULE, TOWN],
    "all, tempered": [WEIGHTS, GAMMA, ENERGY, RULE, TOWN, TEMPERING],
}
# Far enough apart that stored plans are as good as independent. A ladder's rounds are 9 steps
# apart, so each stored plan also follows an offer to the top rung, where a wrong swap shows most.
METHODS = {"merge-split": {"thin": 36}, "cycle-walk": {"thin": 18, "proposals_per_pair": 6}}


def small_study(folder, method, case, **more):
    keys = {key: value for part, _ in CASES[case] for key, value in part.items()}
    keys |= {"method": method, "districts": 4, "tolerance": 0.5, **METHODS[method]}
    if "hierarchy" in keys:
        keys["thin"] = 18  # a step of merge-split then makes many proposals
    keys |= more
    return graph_study(small_state(), folder, {"county": "county", "tallies": ["minority"]}, **keys)


@functools.cache
def law_of(case):
    return exact_law(
        small_state(), 4, 0.5, **{k: v for _, part in CASES[case] for k, v in part.items()}
    )


def agreement(folder, method, case, steps):
    """The p-value that the plans of a run follow the case's law."""
    results = run(small_study(folder, method, case, steps=steps), folder / "out")
    return fit(sampled_plans(results), case)


def fit(sample, case):
    """The p-value that independent plans follow the case's law. It is 0 if one is not allowed."""
    law, steps = law_of(case), len(sample)
    if not set(sample) <= set(law):
        return 0.0
    # The test needs several expected plans in each class, so the rare ones are pooled.
    kind = {plan: plan if share * steps >= 5 else "rare" for plan, share in law.items()}
    pooled = Counter()
    for plan, share in law.items():
        pooled[kind[plan]] += share
    return follows([kind[plan] for plan in sample], pooled)
