import math

import networkx as nx
import numpy as np
import pytest
from exhibits import ELECTIONS, small_study
from gerrytools.scoring import formulas
from hypothesis import given, settings
from hypothesis import strategies as st

from manymaps import DualGraph
from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.scoring.scorer import make_scorer

GERRYTOOLS = ("seats", "efficiency_gap", "mean_median", "partisan_bias", "partisan_gini")


def outcome(ours, theirs):
    """The scores of a plan in which each unit is a district."""
    graph = nx.path_graph(len(ours))
    for node in graph:
        graph.nodes[node].update(population=1, a=ours[node], b=theirs[node])
    state = State(DualGraph.from_networkx(graph, tallies=["a", "b"]), {"E": {"a": "a", "b": "b"}})
    plan = NamedPlan(np.arange(len(ours), dtype=np.uint16), list(map(str, graph)))
    return make_scorer(state, hulls=False).score_plan(plan)["outcomes"].to_pylist()[0]


def by_gerrytools(ours, theirs):
    return {name: getattr(formulas, name)(ours, theirs) for name in GERRYTOOLS}


def declination(ours, theirs):
    """From Warrington's picture: the angle at the point between the lost and the won districts."""
    shares = [a / (a + b) for a, b in zip(ours, theirs, strict=True)]
    lost, won = [s for s in shares if s < 0.5], [s for s in shares if s > 0.5]
    if not lost or not won:
        return math.nan
    below = math.atan2(0.5 - np.mean(lost), len(lost) / len(shares) / 2)
    above = math.atan2(np.mean(won) - 0.5, len(won) / len(shares) / 2)
    return 2 * (below - above) / math.pi


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([50, 80, 30, 45, 135], [50, 20, 70, 55, 165], (1, -0.26, -0.05, -0.2, 0.08)),
        ([70, 55, 40, 45, 135], [30, 45, 60, 55, 165], (2, -0.201429, -0.06, -0.1, 0.064)),
        ([40, 50, 60], [60, 50, 40], (1, 0, 0, 0, 0)),
    ],
)
def test_worked_examples(ours, theirs, expected):
    scores = outcome(ours, theirs)
    assert [scores[name] for name in GERRYTOOLS] == pytest.approx(expected, abs=1e-6)
    assert scores["declination"] == pytest.approx(declination(ours, theirs), abs=1e-12)


def test_packing_the_first_party_is_negative_and_a_sweep_has_no_declination():
    assert outcome([45, 45, 45, 90], [55, 55, 55, 10])["declination"] < -0.5
    assert outcome([55, 55, 55, 10], [45, 45, 45, 90])["declination"] > 0.5
    assert outcome([60, 70], [40, 30])["declination"] is None
    assert outcome([40, 30], [60, 70])["declination"] is None


def test_competitive_is_strictly_within_three_points_and_a_tie_is_no_seat():
    scores = outcome([47, 53, 471, 529, 50, 0], [53, 47, 529, 471, 50, 0])
    assert (scores["competitive_districts"], scores["seats"], scores["ties"]) == (3, 2, 2)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=2, max_size=7),
    st.sampled_from([1, 0.25]),
)
def test_ties_empty_districts_and_fractional_votes_follow_gerrytools(votes, unit):
    ours, theirs = (np.array(votes).T * unit).tolist()
    scores = {k: math.nan if v is None else v for k, v in outcome(ours, theirs).items()}
    with np.errstate(all="ignore"):
        expected = {name: float(value) for name, value in by_gerrytools(ours, theirs).items()}
    assert {name: scores[name] for name in expected} == pytest.approx(
        expected, abs=1e-9, nan_ok=True
    )


@pytest.mark.parametrize("election", ELECTIONS)
@pytest.mark.parametrize(
    ("prefix", "keys", "where"),
    [("", "ensemble, chain, step", "step % 7 = 0"), ("named_", "state, plan", "true")],
)
def test_sampled_and_named_plans_follow_gerrytools(synthetic_file, election, prefix, keys, where):
    results, (a, b) = small_study(synthetic_file), ELECTIONS[election].values()
    rows = results.sql(
        f"FROM (SELECT {keys}, list({a}) AS ours, list({b}) AS theirs FROM {prefix}districts"
        f" WHERE {where} GROUP BY ALL HAVING count(*) = 4) JOIN {prefix}outcomes USING ({keys})"
        " WHERE election = ?",
        [election],
    )
    ours, theirs = np.stack(rows["ours"]), np.stack(rows["theirs"])
    expected = by_gerrytools(ours, theirs)
    expected["competitive_districts"] = formulas.competitive_contests(
        ours[:, None], theirs[:, None]
    )
    expected["declination"] = list(map(declination, ours, theirs))
    for name, values in expected.items():
        np.testing.assert_allclose(rows[name].to_numpy(float), values, atol=1e-9, err_msg=name)
