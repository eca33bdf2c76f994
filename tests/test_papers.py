"""The two examples against the papers' own figures. Each long test reads what a script wrote."""

import json
import runpy
from functools import cache
from itertools import combinations, product

import networkx as nx
import pandas as pd
import pytest
from helpers import ROOT, SHARED, run

import manymaps
from manymaps.study.reading import read_study


def example(name):
    return runpy.run_path(ROOT / "examples" / name / "reproduce.py")


def reproduce(name, tmp_path_factory):
    out = tmp_path_factory.mktemp(name)
    example(name)["main"](out, SHARED)
    return out


@pytest.fixture(scope="module")
def both_lengths(data, tmp_path_factory):
    return reproduce("compactness", tmp_path_factory)


@pytest.fixture(params=["paper-length", "converged"])
def compactness(both_lengths, request):
    return both_lengths / request.param


@pytest.fixture(scope="module")
def nesting(data, tmp_path_factory):
    return reproduce("nesting", tmp_path_factory)


@pytest.mark.parametrize(("name", "counts"), [("compactness", (18, 0)), ("nesting", (20, 10))])
def test_an_example_is_a_valid_study_of_files_that_exist(data, name, counts):
    study = read_study(example(name)["study"](SHARED))
    assert (len(study.ensembles), len(study.searches)) == counts
    assert all((study.folder / state.file).is_file() for state in study.states.values())


def test_north_carolinas_edges_and_their_correlations(data, tmp_path):
    script = example("compactness")
    study = script["study"](SHARED)
    study["ensembles"]["nc"] |= {"districts": 13, "weights": "standard", "chains": 1, "steps": 1}
    results = run(study, tmp_path)
    assert script["edge_counts"](results).iloc[0].tolist() == [7529, 1303]
    table = script["edge_correlations"](results)
    assert table["ours"].tolist() == pytest.approx(table["paper"].tolist(), abs=0.03)


@pytest.mark.long
@pytest.mark.parametrize(("score", "within"), [("cut_edges", 0.06), ("polsby_popper", 0.15)])
def test_compactness_means(compactness, score, within):
    table = pd.read_csv(compactness / "means.csv").dropna().query("score == @score")
    assert len(table) == 12
    assert table["ours"].tolist() == pytest.approx(table["paper"].tolist(), rel=within)


@pytest.mark.long
def test_the_compactness_ensembles_converge_with_no_length_given(both_lengths):
    assert manymaps.status(both_lengths / "converged/results")["converged"].all()
    means = pd.read_csv(both_lengths / "converged/means.csv")
    slowest = means.query("districts == 120 and weights == 'slack' and score == 'cut_edges'")
    assert slowest["ours"].item() == pytest.approx(2176, abs=6)


@pytest.mark.long
def test_compactness_correlations(compactness):
    table = pd.read_csv(compactness / "score-correlations.csv")
    assert table["ours"].tolist() == pytest.approx(table["paper"].tolist(), abs=0.07)
    table = pd.read_csv(compactness / "polsby-popper-correlations.csv")
    r = table.set_index(["districts", "score"])["ours"]
    assert (r[120] > r[13]).all()


@pytest.mark.long
def test_compactness_rankings(compactness):
    means = pd.read_csv(compactness / "means.csv").set_index(["districts", "score", "weights"])

    def ranked(districts, score):
        by_weights = means["ours"].sort_index()[districts, score]
        return list(by_weights.sort_values(ascending="polsby" not in score).index)

    shapes = ["polsby_popper", "total_perimeter"]
    conformal = ["conformal_polsby_popper", "conformal_perimeter"]
    for districts in (13, 50, 120):
        for score in (*shapes, "cut_edges"):
            order = ranked(districts, score)
            assert (order.index("perimeter") < order.index("standard")) == (score in shapes)
    for score in (*shapes, *conformal, "conformal_linear_perimeter", "cut_edges"):
        assert set(ranked(13, score)[:2]) == {"county", "slack"}
    for score in (*shapes, *conformal):
        assert ranked(120, score)[0] == "slack"
    # Where the paper's finding on the conformal λ fails, as docs/compactness.md says.
    best = ranked(120, "conformal_linear_perimeter")[:2]
    assert set(best) == {"conformal-perimeter", "conformal-linear"}


@pytest.mark.long
def test_swap_matches_the_paper_and_the_exact_answer_from_any_start(nesting):
    table = pd.read_csv(nesting / "senate-seats.csv").query("source in ('swap', 'starts')")
    assert len(table) == 8
    assert (table[["to_paper", "to_exact"]] < 0.04).all(axis=None)
    assert pd.read_csv(nesting / "swap-mixing.csv")["repeat_rate"].between(0.75, 0.81).all()


@pytest.mark.long
def test_swap_misses_part_of_wisconsins_plans(nesting):
    missed = pd.read_csv(nesting / "swap-reach.csv", index_col=0)["share_of_plans_with_one"]
    assert missed["swap-WI_house"] > 0.3


@pytest.mark.long
def test_no_swaps_lead_from_wisconsins_enacted_map_to_23_senate_districts(data):
    """Follows only the Senate districts that hold four Assembly districts, and lets them swap
    with any other that might exist. So it reaches all that Swap can, and perhaps more."""
    graph = nx.adjacency_graph(json.loads((data / "wi/WI_house_22.json").read_text()))
    core = {node for node, name in graph.nodes("E_H_ID") if int(name) in (25, 26, 27, 59)}

    @cache
    def leaves_threes(taken):
        rest = nx.restricted_view(graph, taken, [])
        return all(len(piece) % 3 == 0 for piece in nx.connected_components(rest))

    paths = (frozenset((node, *ends)) for node in graph for ends in combinations(graph[node], 2))
    triples = set(filter(leaves_threes, paths))
    enacted = nx.utils.groups(dict(graph.nodes("E_S_ID"))).values()
    states = [{frozenset(each) for each in enacted if each & core}]
    for state in states:
        taken = frozenset().union(*state)
        for a, b in product(state, [each for each in triples if each in state or not each & taken]):
            for pair in map(set, product(a - b, b)):
                if {a ^ pair, b ^ pair} <= triples and leaves_threes(taken | b):
                    after = {each for each in state - {a, b} | {a ^ pair, b ^ pair} if each & core}
                    if after not in states:
                        states.append(after)
    assert len(states) == 44
    assert len({each for each in triples if each & core}.difference(*states)) == 23


@pytest.mark.long
def test_short_bursts_pass_every_neutral_house_map(nesting):
    table = pd.read_csv(nesting / "biased-houses.csv")
    dem, rep = (table[table["house_map"].str.startswith(party)] for party in ("dem", "rep"))
    assert len(dem) == len(rep) == 4
    assert (dem["house_seats"] > dem["usual_house_most"]).all()
    assert (rep["house_seats"] < rep["usual_house_fewest"]).all()
