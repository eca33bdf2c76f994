"""Swap and exact sampling against enumeration, and the exact counts."""

import csv
import itertools
import json
from collections import Counter

import networkx as nx
import pandas as pd
import pytest
from helpers import SHARED, cli, fingerprint, graph_study, grid, run, sampled_plans, write_study
from oracles import connected_plans, follows

import manymaps
from manymaps import InputError

AGREE, DIFFER = 1e-3, 1e-9
HOUSES = {
    "OH": {"SEN18": ["G18USSDBRO", "G18USSRREN"], "TRES18": ["G18TREDRIC", "G18TRERSPR"]},
    "WI": {"SEN18": ["SEN18D", "SEN18R"], "AG18": ["AG18D", "AG18R"]},
}


def house_study(data, state, **ensemble):
    elections = {name: {"dem": d, "rep": r} for name, (d, r) in HOUSES[state].items()}
    file = str(data / f"{state.lower()}/{state}_house_22.json")
    return {
        "states": {
            state: {
                "file": file,
                "elections": elections,
                "plans": {"senate": "E_S_ID"},
            }
        },
        "ensembles": {"e": {"state": state, "method": "swap", "nest": 3, "seed": 1, **ensemble}},
    }


def valid_swaps(graph, plan):
    count = 0
    for u, v in itertools.combinations(graph, 2):
        after = list(plan)
        after[u], after[v] = plan[v], plan[u]
        parts = ([node for node in graph if after[node] == plan[end]] for end in (u, v))
        count += plan[u] != plan[v] and all(nx.is_connected(graph.subgraph(part)) for part in parts)
    return count


def kite():
    """Its plans have very different numbers of swaps, which a grid's do not."""
    graph = grid(2, 4)
    graph.add_edges_from([(0, 5), (1, 4), (0, 2), (0, 6)])
    return graph


@pytest.mark.parametrize(("graph", "nest"), [(grid(3, 3), 3), (grid(3, 4), 3), (kite(), 2)])
def test_swap_weighs_plans_by_their_swaps_and_stay_is_uniform(tmp_path, graph, nest):
    plans = connected_plans(graph, len(graph) // nest, lambda part: len(part) == nest)
    by_swaps = {plan: nest * len(graph) + 2 * valid_swaps(graph, plan) for plan in plans}
    uniform = dict.fromkeys(plans, 1)
    assert len(graph) != 9 or Counter(by_swaps.values()) == {33: 8, 35: 2}
    for invalid, law, other in (("retry", by_swaps, uniform), ("stay", uniform, by_swaps)):
        settings = {
            "method": "swap",
            "nest": nest,
            "invalid": invalid,
            "steps": 200_000,
            "thin": 60,
        }
        sample = sampled_plans(run(graph_study(graph, tmp_path, **settings), tmp_path / invalid))
        assert follows(sample, law) > AGREE
        assert follows(sample, other) < DIFFER


def test_exact_plans_are_uniform_and_independent(tmp_path):
    graph = grid(3, 4)
    plans = connected_plans(graph, 4, lambda part: len(part) == 3)
    study = graph_study(graph, tmp_path, method="exact", nest=3, steps=100_000)
    sample = sampled_plans(run(study, tmp_path / "out"))
    assert follows(sample, dict.fromkeys(plans, 1)) > AGREE
    assert follows(sample, {plan: 36 + 2 * valid_swaps(graph, plan) for plan in plans}) < DIFFER
    pairs = list(zip(sample[::2], sample[1::2], strict=True))
    assert follows(pairs, dict.fromkeys(itertools.product(plans, plans), 1)) > AGREE


def test_counts_and_draws_past_64_bits(tmp_path):
    """A ladder's domino tilings are Fibonacci numbers, and a golden share begin with a rung."""
    study = graph_study(grid(2, 120), tmp_path, method="exact", nest=2, steps=4000)
    fibonacci = [1, 1]
    while len(fibonacci) <= 120:
        fibonacci.append(sum(fibonacci[-2:]))
    assert manymaps.nestings(study).count == fibonacci[120] > 2**64
    plans = sampled_plans(run(study, tmp_path / "out"))
    for end in (0, 119):
        rungs = [plan[end] == plan[end + 120] for plan in plans]
        assert follows(rungs, {True: float(fibonacci[119]), False: float(fibonacci[118])}) > AGREE


@pytest.mark.parametrize(
    ("rows", "columns", "nest", "count"),
    [(3, 3, 3, 10), (3, 4, 3, 23), (6, 6, 3, 80_092), (8, 8, 2, 12_988_816)],
)
def test_grid_counts(tmp_path, rows, columns, nest, count):
    study = graph_study(grid(rows, columns), tmp_path, method="swap", nest=nest)
    assert manymaps.nestings(study).count == count


def test_wisconsin_digit_for_digit_and_its_extreme_plans(data, tmp_path):
    study = house_study(data, "WI", steps=10)
    path = write_study(study, tmp_path / "wi.toml")
    files = ["--fewest", tmp_path / "few.csv", "--most", tmp_path / "most.csv"]
    done = cli("nestings", path, "--ensemble", "e", "--format", "json", *files)
    with (SHARED / "reference/nesting_exact_wi.csv").open() as file:
        expected = [row | {"seats": int(row["seats"])} for row in csv.DictReader(file)]
    assert json.loads(done.stdout) == expected
    assert "76,891,516,563,608,260" in done.stderr
    study["states"]["WI"]["plans"] = {
        n: {"file": str(tmp_path / f"{n}.csv")} for n in ("few", "most")
    }
    study["ensembles"]["e"]["start"] = ["few", "most"]  # which checks that they are nested
    seats = run(study, tmp_path / "out").sql(
        "SELECT seats FROM named_outcomes WHERE election = 'SEN18'"
    )
    assert sorted(seats["seats"]) == [12, 27]


@pytest.mark.parametrize("state", HOUSES)
def test_swap_reproduces_the_papers_seats(data, tmp_path, state):
    results = run(house_study(data, state, start="senate", steps=1_000_000), tmp_path)
    ours = results.sql("SELECT election, seats, count(*) / 4e6 AS share FROM outcomes GROUP BY ALL")
    paper = pd.read_csv(SHARED / "reference/nesting_swap_seats.csv").query("state == @state")
    ours, paper = (each.set_index(["election", "seats"])["share"] for each in (ours, paper))
    assert (ours.sub(paper, fill_value=0).abs().groupby("election").sum() / 2 < 0.04).all()
    (ledger,) = results.views().ledgers.values()
    assert 0.75 < 1 - sum(chain[-1].moves for chain in ledger.chains) / (4 * 1_003_300) < 0.81


@pytest.fixture
def on_a_house_map(study):
    """The House map is a search's plan."""
    chain = {"state": "S", "chains": 2, "seed": 1}
    study["searches"] = {
        "house": chain | {"districts": 12, "tolerance": 0.1, "steps": 200, "minimize": "cut_edges"}
    }
    study["ensembles"]["e"] = chain | {
        "method": "swap",
        "nest": 3,
        "base": "house",
        "steps": 400,
        "scores": ["reock"],
    }
    return study


@pytest.mark.parametrize("method", ["swap", "exact"])
def test_a_nested_plan_on_a_base_scores_as_the_same_plan_on_units(on_a_house_map, tmp_path, method):
    on_a_house_map["ensembles"]["e"]["method"] = method
    results = run(on_a_house_map, tmp_path / "out")
    where = "WHERE chain = 1 AND step = 333"
    plan = results.sql(f"SELECT unit, district FROM assignments {where}")
    house = results.sql(
        "SELECT unit, district AS house FROM named_assignments WHERE plan = 'house'"
    )
    assert plan.merge(house).groupby("district")["house"].nunique().tolist() == [3] * 4
    plan.to_csv(tmp_path / "plan.csv", index=False)
    on_a_house_map["states"]["S"]["plans"]["copy"] = {"file": str(tmp_path / "plan.csv")}
    run(on_a_house_map, tmp_path / "out")
    for view in ("plans", "districts", "outcomes"):
        sampled = results.sql(f"SELECT * EXCLUDE (ensemble, chain, step) FROM {view} {where}")
        named = results.sql(f"FROM named_{view} WHERE plan = 'copy'")
        pd.testing.assert_frame_equal(sampled, named[sampled.columns], check_exact=True)
    assert fingerprint(run(on_a_house_map, tmp_path / "b", segment_steps=33)) == fingerprint(
        results
    )
    assert manymaps.nestings(on_a_house_map, out=tmp_path / "out").count > 1


def labelled(graph, plan=None):
    nx.set_node_attributes(graph, 1, "population")
    nx.set_node_attributes(graph, dict(enumerate(plan or [1] * len(graph))), "plan")
    return graph


@pytest.mark.parametrize(
    ("graph", "settings", "message"),
    [
        (labelled(nx.path_graph(7)), {}, "cannot nest 7 House districts in 3s"),
        (labelled(nx.star_graph(5)), {}, "House district . cannot be covered"),
        (labelled(nx.star_graph(5)), {"method": "exact"}, "House district . cannot be covered"),
        (labelled(nx.cycle_graph(9)), {}, "has a valid swap, so Swap cannot move"),
        (labelled(nx.cycle_graph(9), [1, 1, 1, 2, 2, 2, 3, 3, 3]), {"start": "p"}, "no valid swap"),
        (labelled(grid(2, 3), [1, 1, 1, 1, 2, 2]), {"start": "p"}, "has 4 House districts, not 3"),
        (labelled(grid(2, 3), [1, 2, 1, 2, 1, 2]), {"start": "p"}, "is in pieces"),
        (labelled(grid(2, 3)), {"tolerance": 0.1}, "does not take tolerance"),
        (labelled(grid(30, 30)), {"method": "exact"}, 'too large for exact(.|\n)*"swap"'),
    ],
)
def test_what_cannot_nest_is_refused_with_the_reason(tmp_path, graph, settings, message):
    study = graph_study(
        graph, tmp_path, {"plans": {"p": "plan"}}, **{"method": "swap", "nest": 3, **settings}
    )
    with pytest.raises(InputError, match=message):
        run(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()
