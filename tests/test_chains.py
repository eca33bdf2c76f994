"""The other ReCom chains: against enumeration, and against GerryChain itself."""

import math
import random

import gerrychain
import networkx as nx
import numpy as np
import pytest
from gerrychain.proposals import ReCom
from helpers import graph_study, grid, run, sampled_plans
from oracles import canonical, connected_plans, follows, same_law

from manymaps import InputError
from manymaps.sampler.core.graph import kernel_graph
from manymaps.sampler.core.merged_pair import empty_merged_pair, merge
from manymaps.sampler.core.partition import partition
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.trees.tree import empty_tree
from manymaps.sampler.trees.wilson import empty_walk, lay_out, walk_tree

AGREE, DIFFER = 1e-3, 1e-9


def trees(graph):
    return round(nx.number_of_spanning_trees(graph))


def cut_edges(graph, plan):
    return sum(plan[a] != plan[b] for a, b in graph.edges)


@pytest.mark.parametrize("weights", [[1] * 7, [1, 5, 2, 0.5, 3, 1, 4]])
def test_wilsons_trees_follow_the_product_of_their_weights(weights):
    edges = [(0, 1), (0, 2), (0, 4), (1, 2), (1, 3), (2, 3), (3, 4)]
    graph = kernel_graph(np.ones(5), np.array(edges)).weighted(np.array(weights, float))
    merged, tree, walk = empty_merged_pair(graph), empty_tree(graph), empty_walk(graph)
    merge(graph, partition(np.array([0, 0, 0, 1, 1]), 2), 0, 1, merged)
    weighted = len(set(weights)) > 1
    lay_out(merged, walk, weighted)
    sample = []
    for i in range(20_000):
        walk_tree(merged, walk, stream_key(i), weighted, tree)
        sample.append(frozenset(tree.edges[:4].tolist()))
    every = [
        frozenset(edges.index(tuple(sorted(edge))) for edge in each.edges)
        for each in nx.SpanningTreeIterator(nx.Graph(edges))
    ]
    assert follows(sample, {each: math.prod(weights[i] for i in each) for each in every}) > AGREE
    assert not weighted or follows(sample, dict.fromkeys(every, 1)) < DIFFER


@pytest.mark.parametrize("most_cut_edges", [None, 7])
def test_reversible_recom_follows_spanning_tree_counts(tmp_path, most_cut_edges):
    graph = grid(3, 4)
    plans = connected_plans(graph, 3, lambda part: 3 <= len(part) <= 5)
    plans = [plan for plan in plans if cut_edges(graph, plan) <= (most_cut_edges or 99)]
    law = {
        plan: math.prod(trees(graph.subgraph(n for n in graph if plan[n] == d)) for d in range(3))
        for plan in plans
    }
    study = graph_study(
        graph,
        tmp_path,
        method="reversible",
        districts=3,
        tolerance=0.25,
        max_balanced_cuts=3,
        steps=15_000,
        thin=300,
        rules={"max_cut_edges": most_cut_edges} if most_cut_edges else {},
    )
    sample = sampled_plans(run(study, tmp_path / "out"))
    assert follows(sample, law) > AGREE
    assert follows(sample, dict.fromkeys(plans, 1)) < DIFFER


def test_reversible_recom_never_clips_and_burns_in_by_moves(tmp_path):
    settings = {"method": "reversible", "districts": 2, "tolerance": 0.4, "steps": 1}
    study = graph_study(grid(1, 10), tmp_path, **settings, max_balanced_cuts=4)
    with pytest.raises(InputError, match="must be at least 5"):
        run(study, tmp_path / "a")
    study["ensembles"]["e"]["max_balanced_cuts"] = 500
    (ledger,) = run(study, tmp_path / "b").views().ledgers.values()
    assert ledger.chains[0][0].moves >= 200


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"method": "reversible", "weights": "county", "cut": "weakest"},
            "does not take cut, weights",
        ),
        ({"tree": "uniform", "weights": "slack"}, "walk endless.\n  Add mute = "),
        ({"tree": "uniform", "cut": "weakest"}, 'need tree = "kruskal"'),
        ({"surcharge": {"county": 1}, "weights": "slack"}, "use one"),
        ({"surcharge": {"conty": 1}}, 'Did you mean "county"'),
    ],
)
def test_settings_that_make_no_chain_are_refused(study, tmp_path, settings, message):
    study["ensembles"]["e"] |= settings
    with pytest.raises(InputError, match=message):
        run(study, tmp_path / "out")


def small_state():
    graph = grid(3, 4)
    for name, labels in {"county": "aabbaabbcccb", "city": "xxxyxyyyxxyy"}.items():
        nx.set_node_attributes(graph, dict(enumerate(labels)), name)
    return graph


START = (0, 0, 0, 1, 2, 2, 2, 1, 2, 2, 1, 1)  # its pairs share 3, 1 and 2 edges
SURCHARGE = {"county": 0.5, "city": 0.3}


def our_steps(tmp_path, **settings):
    study = graph_study(
        small_state(), tmp_path, districts=3, tolerance=0.25, steps=1_500_000, **settings
    )
    results = run(study, tmp_path / "-".join(map(str, settings.values())))
    plans = results.views().scan(results.manifest.ensembles[0], "assignments")
    order = np.argsort(results.views().unit_ids("S").to_numpy(False).astype(int))
    rows = (
        plans.scanner(["district"]).to_reader().read_all()[0].to_numpy().reshape(-1, 12)[:, order]
    )
    first, second = np.triu_indices(12, 1)
    start = np.array(START)
    at_start = np.ones(len(rows), bool)
    for a, b in zip(first, second, strict=True):
        at_start &= (rows[:, a] == rows[:, b]) == (start[a] == start[b])
    return [canonical(row) for row in rows[1:][at_start[:-1]].tolist()]


def gerrychain_steps(proposal):
    start = gerrychain.Partition(
        gerrychain.Graph.from_networkx(small_state()), dict(enumerate(START))
    )
    rng, steps = random.Random(1), []
    for _ in range(1500):
        after = proposal(start, rng=rng)
        by_id = {
            after.graph.original_nx_node_id_for_internal_node_id(n): d
            for n, d in after.assignment.items()
        }
        steps.append(canonical(by_id[node] for node in range(12)))
    return steps


@pytest.mark.parametrize(
    ("theirs", "options", "ours"),
    [
        (ReCom.district_pairs_mst, {}, {}),
        (ReCom.cut_edges_mst, {}, {"pairs": "cut-edge"}),
        (ReCom.district_pairs_ust, {}, {"tree": "uniform"}),
        (ReCom.cut_edges_ust, {}, {"tree": "uniform", "pairs": "cut-edge"}),
        (ReCom.district_pairs_mst, {"region_surcharge": SURCHARGE}, {"surcharge": SURCHARGE}),
        (
            ReCom.cut_edges_mst,
            {"region_surcharge": SURCHARGE},
            {"surcharge": SURCHARGE, "pairs": "cut-edge"},
        ),
    ],
)
def test_steps_agree_with_gerrychains(tmp_path, theirs, options, ours):
    expected = gerrychain_steps(theirs("population", 4, 0.25, **options))
    sample = our_steps(tmp_path, preset="gerrychain-1.0", **ours)
    assert same_law(sample, expected) > AGREE
    if not ours:
        assert (
            same_law(our_steps(tmp_path, preset="gerrychain-1.0", pairs="cut-edge"), expected)
            < DIFFER
        )


def test_a_preset_is_recorded_as_the_settings_it_stands_for(study, tmp_path):
    study["ensembles"]["e"] |= {"preset": "gerrychain-1.0", "trees_per_pair": 7}
    row = run(study, tmp_path).sql("FROM ensembles").iloc[0]
    assert (row.pairs, row.tree, row.cut, row.trees_per_pair) == (
        "district-pair",
        "kruskal",
        "weakest",
        7,
    )


@pytest.mark.parametrize(("settings", "mean"), [({}, 688), ({"pairs": "district-pair"}, 747)])
def test_mean_cut_edges_are_frcws(data, tmp_path, settings, mean):
    ensemble = {"state": "NC", "districts": 13, "tolerance": 0.05, "preset": "frcw", "seed": 1}
    study = {
        "states": {"NC": {"file": str(data / "bench/NC.json"), "population": "pop"}},
        "ensembles": {"e": ensemble | {"chains": 1, "steps": 150_000, **settings}},
    }
    assert run(study, tmp_path).sql("SELECT avg(cut_edges) FROM plans").iloc[0, 0] == pytest.approx(
        mean, abs=10
    )
