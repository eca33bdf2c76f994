"""The chains with a stated target: their laws on a small graph, their starts and their records."""

import html
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from exact_laws import (
    CASES,
    METHODS,
    agreement,
    districts_of,
    log_trees,
    respects,
    small_state,
    small_study,
)
from helpers import fingerprint, graph_study, grid, run
from oracles import connected_plans

import manymaps
from manymaps import InputError, StoreError
from manymaps.sampler.core.changes import one_plan
from manymaps.sampler.core.graph import kernel_graph
from manymaps.sampler.core.partition import partition
from manymaps.sampler.methods import METHODS as REGISTERED
from manymaps.sampler.target import determinant
from manymaps.sampler.target.audit import LevelAudit
from manymaps.sampler.target.method import TargetChain
from manymaps.sampler.target.settings import target_of
from manymaps.sampler.trees.hierarchy import find_breach, nested_regions
from manymaps.sampler.trees.nested_graph import nested_graph

AGREE = 1e-3
LEVELS = ["county", "town"]


@pytest.mark.parametrize("case", ["plain", "all"])
@pytest.mark.parametrize("method", METHODS)
def test_a_chain_follows_its_target(tmp_path, method, case):
    assert agreement(tmp_path, method, case, 20_000) > AGREE


@pytest.mark.parametrize(("method", "case"), [("merge-split", "zone"), ("cycle-walk", "perimeter")])
def test_a_chain_follows_its_target_where_it_takes_a_short_cut(tmp_path, method, case):
    assert agreement(tmp_path, method, case, 10_000) > AGREE


def test_a_ladder_follows_the_target_of_its_top_rung(tmp_path):
    assert agreement(tmp_path, "merge-split", "tempering", 2_000) > AGREE


@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("method", METHODS)
def test_a_chain_follows_every_kind_of_target(tmp_path, method, case):
    assert agreement(tmp_path, method, case, 4_000 if "temper" in case else 20_000) > AGREE


def towns(size):
    """A square of uneven people and borders, with counties of 4 by 4 and towns of 2 by 3."""
    graph = grid(size, size, lambda node: 5 + node * 7 % 11)
    for node, data in graph.nodes(data=True):
        row, column = divmod(node, size)
        data.update(county=f"{row // 4}-{column // 4}", town=f"{row // 2}-{column // 3}")
        data.update(minority=data["population"] * (row + column < size // 2))
    for a, b, data in graph.edges(data=True):
        data["shared_perim"] = 10.0 ** ((a + 2 * b) % 4)
    return graph


def in_arrays(graph, levels):
    edges = np.array(sorted(map(sorted, graph.edges)))
    weights = np.array([graph.edges[a, b]["shared_perim"] for a, b in edges.tolist()])
    arrays = kernel_graph(np.ones(len(graph)), edges).weighted(weights)
    columns = [[graph.nodes[node][level] for node in sorted(graph)] for level in levels]
    numbers = [np.array([-1 if x is None else each.index(x) for x in each]) for each in columns]
    return arrays, nested_regions(arrays, numbers)


@pytest.mark.parametrize("levels", [[], LEVELS])
def test_tree_counts_are_kirchhoffs(levels):
    graph = towns(24)
    nested = nested_graph(*in_arrays(graph, levels))
    plan = (np.arange(len(graph)) // 24 >= 7).astype(int)
    space, scale = determinant.empty_elimination(nested), np.log(1000)
    for number, district in enumerate(districts_of(plan)):
        found = determinant.log_trees(nested, partition(plan, 2), np.uint32(number), space)
        expected = log_trees(graph, district, levels, "shared_perim") - (len(district) - 1) * scale
        assert found == pytest.approx(expected, rel=1e-10)


def test_both_checks_of_a_hierarchy_agree_with_its_definition():
    graph = small_state()
    arrays, hierarchy = in_arrays(graph, LEVELS)
    audits, verdicts = [LevelAudit(arrays, region, 3) for region in hierarchy.region], set()
    for plan in map(np.array, connected_plans(graph, 3, lambda part: len(part) <= 7)[::5]):
        kept = [respects(graph, plan, LEVELS[:depth]) for depth in (1, 2)]
        first = None if all(kept) else kept.index(False)
        breach = find_breach(arrays, hierarchy, plan)
        assert (breach and breach.level) == first
        faults = [level for level, each in enumerate(audits) if each.first_breach(one_plan(plan))]
        assert min(faults, default=None) == first
        verdicts.add(breach and (breach.level, len(breach.units) > 1))
    assert verdicts >= {None, (0, False), (0, True), (1, True)}


@pytest.mark.parametrize("method", METHODS)
def test_plans_do_not_depend_on_pauses_and_the_records_are_whole(tmp_path, method):
    study = small_study(tmp_path, method, "all, tempered", steps=90, thin=2, burn_in=5)
    whole, out = run(study, tmp_path / "whole"), tmp_path / "out"
    run(study | {"ensembles": {"e": study["ensembles"]["e"] | {"steps": 31}}}, out)
    results = run(study, out, segment_steps=7)
    assert fingerprint(results) == fingerprint(whole)
    assert manymaps.verify(out, replay_all=True)["skipped"][0] == ""
    swaps = results.sql("FROM swaps")
    assert swaps.equals(whole.sql("FROM swaps"))
    assert swaps["offers"].tolist() == [10, 10] and swaps["swaps"].between(1, 10).all()
    assert 0 < swaps["round_trips"][0] <= swaps["swaps"].min()


def test_the_report_states_the_target(tmp_path):
    results = run(small_study(tmp_path, "merge-split", "all, tempered", steps=20), tmp_path / "out")
    page = html.unescape(Path(results.report()).read_text("utf-8"))
    assert "π(plan) ∝ τ(plan)^0.3 · exp(−J(plan))" in page
    for words in ("J = 0.04 * sum(minority^2)", "county, then town", 'λ "w"', "ladder of 3 rungs"):
        assert words in page


def test_verify_finds_a_plan_that_breaks_the_hierarchy(tmp_path, monkeypatch):
    study = small_study(tmp_path, "merge-split", "county", steps=50)
    prepare = TargetChain.__init__

    def without_hierarchy(self, settings, problem):
        prepare(self, settings.model_copy(update={"hierarchy": []}), problem)

    monkeypatch.setattr(TargetChain, "__init__", without_hierarchy)
    run(study, tmp_path / "out")
    with pytest.raises(StoreError, match='does not respect "county" in the hierarchy'):
        manymaps.verify(tmp_path / "out")


@pytest.mark.parametrize("frozen", [[], [3]])
@pytest.mark.parametrize("method", METHODS)
def test_random_starts_keep_the_hierarchy_and_the_rules(tmp_path, method, frozen):
    graph = towns(12)
    # Six blocks of 4 by 6, each pair of which shares a county.
    blocks = {node: node // 48 * 2 + node % 12 // 6 + 1 for node in graph}
    nx.set_node_attributes(graph, blocks, "blocks")
    rules = {"require": ["max(minority / population) > 0.72"], "frozen": frozen}
    keys = {"districts": 6, "tolerance": 0.1, "hierarchy": LEVELS, "rules": rules, "chains": 4}
    state = {"county": "county", "tallies": ["minority"], "plans": {"blocks": "blocks"}}
    start = ["random"] * 4 + ["blocks"] * len(frozen)
    study = graph_study(graph, tmp_path, state, method=method, start=start, **keys)
    study["ensembles"]["e"] |= {"burn_in": 0, "steps": 1}
    chain = manymaps.Chain(study)
    units = chain._setup.state.graph.unit.astype(int)
    plans = [chain._spec.start(number).assignment[np.argsort(units)] for number in range(4)]
    # The frozen district leaves few plans, and one of them comes up a fifth of the time.
    assert len({plan.tobytes() for plan in plans}) >= (2 if frozen else 4)
    people, minority = (
        np.array([graph.nodes[n][key] for n in graph]) for key in ("population", "minority")
    )
    unsteered = [chain._spec.method.random_start(key)[np.argsort(units)] for key in range(4)]

    def largest_share(plan):
        return (np.bincount(plan, minority) / np.bincount(plan, people)).max()

    assert frozen or min(map(largest_share, unsteered)) <= 0.72
    assert min(map(largest_share, plans)) > 0.72
    for plan in plans:
        assert respects(graph, plan, LEVELS)
        assert all(nx.is_connected(graph.subgraph(each)) for each in districts_of(plan))
        totals = np.bincount(plan, people)
        assert np.abs(totals / totals.mean() - 1).max() <= 0.1
        for label in frozen:
            assert {node for node in graph if blocks[node] == label} in districts_of(plan)


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        ("aaaabbbbbbbb", 'districts a, b form a cycle through the splits of county "A", "B"'),
        ("abbbabbbaaaa", None),
        ("bbbbbbbbbaab", 'the part of district b in county "C" is in pieces'),
    ],
)
def test_a_start_that_the_hierarchy_does_not_allow_is_refused(tmp_path, plan, reason):
    graph = small_state()
    nx.set_node_attributes(graph, dict(enumerate(plan)), "mine")
    keys = {"districts": 2, "tolerance": 0.9, "hierarchy": "county", "start": "mine"}
    state = {"county": "county", "plans": {"mine": "mine"}}
    study = graph_study(graph, tmp_path, state, method="merge-split", **keys)
    if reason is None:
        manymaps.Chain(study)
        return
    with pytest.raises(InputError, match=reason):
        manymaps.Chain(study)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"weights": {"name": "w", "sql": "10 ^ (2 * length)"}}, "Add mute = "),
        ({"tempering": 3}, "needs one of them"),
        ({"hierarchy": ["county", "county"]}, "names a column twice"),
        ({"hierarchy": ["ward"]}, "ward"),
        ({"invalid": "retry"}, "stay"),
    ],
)
def test_a_target_that_cannot_be_drawn_from_is_refused(tmp_path, keys, reason):
    with pytest.raises(InputError, match=reason):
        manymaps.Chain(small_study(tmp_path, "cycle-walk", "plain", **keys))


def test_a_target_is_the_same_whatever_draws_from_it():
    def target(method, **keys):
        keys = {"state": "S", "method": method, "districts": 4, "tolerance": 0.1} | keys
        return target_of(REGISTERED[method].Settings(**keys))

    assert target("merge-split", weights="standard") == target("cycle-walk") == target("reversible")
    assert target("merge-split", gamma=1) == target("cycle-walk", gamma=1, tempering=4, thin=9)
    assert target("recom") is None
    for keys in ({"gamma": 1}, {"energy": "cut_edges"}, {"hierarchy": "county"}, {"mute": 1}):
        assert target("merge-split", **keys) != target("merge-split")
