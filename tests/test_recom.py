"""ReCom's law, against a plain sort-and-union-find version."""

import random
from collections import Counter
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
from helpers import graph_study, grid, run, sampled_plans
from oracles import kruskal, recom_step, same_law

import manymaps
from manymaps import InputError
from manymaps.sampler.core.graph import Bounds, kernel_graph, population_bounds
from manymaps.sampler.core.merged_pair import empty_merged_pair, merge
from manymaps.sampler.core.partition import partition
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.trees.kruskal import draw_tree
from manymaps.sampler.trees.starts import random_plan
from manymaps.sampler.trees.tree import empty_tree

AGREE, DIFFER = 1e-3, 1e-9
LENGTH = {"name": "length", "sql": "length"}


def uneven_grid():
    graph = grid(3, 3, lambda node: (3, 1, 2, 2, 0, 3, 1, 4, 2)[node])
    for edge, weight in zip(graph.edges, (0, 1, 8, 0, 0, 2, 0, 30, 1, 0, 0.2, 5), strict=True):
        graph.edges[edge]["shared_perim"] = weight
    return graph, 0.5, (3, 9)


def uneven_wheel():
    graph = nx.wheel_graph(8)
    nx.set_node_attributes(graph, 1, "population")
    for a, b in graph.edges:
        graph.edges[a, b]["shared_perim"] = (a + b) % 3 if a else b % 2 * 4
    return graph, 0.65, (1, 4)


@pytest.fixture(scope="module", params=[(uneven_grid, 2000), (uneven_wheel, 1)])
def case(request, tmp_path_factory):
    make, trees_per_pair = request.param
    (graph, tolerance, bounds), folder = make(), tmp_path_factory.mktemp("law")
    study = graph_study(
        graph,
        folder,
        districts=3,
        tolerance=tolerance,
        weights=LENGTH,
        steps=120_000,
        trees_per_pair=trees_per_pair,
    )
    rng = random.Random(1)

    def step(plan, weight=lambda edge: graph.edges[edge]["shared_perim"], choose=None):
        return recom_step(graph, plan, *bounds, rng, weight, choose, trees_per_pair)

    return sampled_plans(run(study, folder / "out")), step


def test_plans_have_the_oracles_distribution(case):
    plans, step = case
    plan, oracle = plans[0], []
    for _ in range(24_000):
        oracle.append(plan := step(plan))
    assert same_law(plans[::20], oracle[::20]) > AGREE


def test_steps_have_the_oracles_distribution_and_no_other(case):
    plans, step = case
    for start, _ in Counter(plans).most_common(3):
        ours = [after for before, after in pairwise(plans) if before == start]
        assert same_law(ours, [step(start) for _ in range(3000)]) > AGREE
    assert same_law(ours, [step(start, weight=lambda edge: 1) for _ in range(3000)]) < DIFFER
    assert same_law(ours, [step(start, choose=lambda cuts: cuts[0]) for _ in range(3000)]) < DIFFER


@pytest.mark.parametrize("weights", [[1, 1, 1, 1, 1], [0, 0, 0, 0, 0], [5, 0, 1, 0, 2]])
def test_trees_are_kruskals_even_where_weights_tie(weights):
    edges = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3)]
    graph = kernel_graph(np.ones(4), np.array(edges)).weighted(np.array(weights, float))
    merged, tree, rng = empty_merged_pair(graph), empty_tree(graph), random.Random(2)
    merge(graph, partition(np.array([0, 0, 1, 1]), 2), 0, 1, merged)
    ours, oracle = [], []
    for i in range(6000):
        draw_tree(merged, stream_key(i), tree, False)
        ours.append(frozenset(edges[edge] for edge in tree.edges[:3]))
        rank = lambda edge: (weights[edges.index(edge)] * rng.random(), rng.random())  # noqa: E731
        oracle.append(frozenset(kruskal(edges, rank)))
    assert same_law(ours, oracle) > AGREE


def test_tolerance_is_inclusive():
    graph = kernel_graph(np.array([93, 107]), np.array([[0, 1]]))
    assert population_bounds(graph, 2, 0.07) == Bounds(93, 107)


@pytest.mark.parametrize("districts", [2, 3, 7, 25, 100])
def test_random_starts_are_valid_for_any_district_count(districts):
    state = grid(10, 10)
    graph = kernel_graph(np.ones(100), np.array(sorted(state.edges)))
    bounds = population_bounds(graph, districts, 0.1)
    for seed in range(3):
        plan = random_plan(graph, districts, bounds, stream_key(seed))
        for district in range(districts):
            units = np.flatnonzero(plan == district)
            assert bounds.least <= len(units) <= bounds.most
            assert nx.is_connected(state.subgraph(units))


def test_a_start_that_cannot_exist_is_refused_with_the_closest_found(tmp_path):
    star = nx.star_graph(3)
    nx.set_node_attributes(star, 1, "population")
    with pytest.raises(InputError, match=r"closest had a district 50\.000%"):
        run(graph_study(star, tmp_path, districts=2, tolerance=0.1), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_chain_with_no_other_plan_stops_and_says_so(tmp_path):
    with pytest.raises(InputError, match="cannot move"):
        run(graph_study(grid(1, 6), tmp_path, districts=2, tolerance=0), tmp_path / "out")


def test_a_chain_with_no_balanced_tree_stops_and_the_other_ensembles_go_on(tmp_path):
    graph = nx.wheel_graph(4)  # λ allows only the star, which has no even cut
    nx.set_node_attributes(graph, 1, "population")
    nx.set_edge_attributes(graph, {(a, b): int(a == 0) for a, b in graph.edges}, "shared_perim")
    study = graph_study(
        graph, tmp_path, districts=2, tolerance=0, weights=[LENGTH, "standard"], steps=50
    )
    with pytest.raises(InputError, match=r"e-length.*none had a balanced cut"):
        run(study, tmp_path / "out")
    statuses = manymaps.open(tmp_path / "out").sql("SELECT status, plans FROM ensembles")
    assert statuses.to_numpy().tolist() == [["failed", 0], ["complete", 50]]


def test_thinning_keeps_every_nth_plan_of_the_same_chain(tmp_path):
    study = graph_study(grid(4, 4), tmp_path, districts=4, tolerance=0, steps=600)
    every = sampled_plans(run(study, tmp_path / "every"))
    study["ensembles"]["e"] |= {"steps": 200, "thin": 3}
    assert sampled_plans(run(study, tmp_path / "thin", segment_steps=37)) == every[2::3]


def test_a_chain_without_burn_in_begins_one_step_from_its_start_plan(study, synthetic, tmp_path):
    study["ensembles"]["e"] |= {"start": "enacted", "burn_in": 0, "tolerance": 0.2}
    moved = run(study, tmp_path).sql(
        "SELECT count(DISTINCT a.district) FROM assignments a JOIN named_assignments n USING (unit)"
        " WHERE step = 1 AND a.district <> n.district GROUP BY chain"
    )
    assert len(moved) == 2
    assert moved.to_numpy().max() <= 2
