"""Expressions mean the same in the kernel as in SQL, and what plain DuckDB and pandas say."""

import random

import duckdb
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from helpers import fingerprint, graph_study, grid, run
from scipy.optimize import linear_sum_assignment

import manymaps
from manymaps import DualGraph, InputError
from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.sampler.core.changes import one_plan
from manymaps.sampler.core.formulas import OLD, empty_values, evaluate, outdate
from manymaps.sampler.core.partition import assign, partition
from manymaps.scoring.expressions.inputs import StateInputs
from manymaps.scoring.expressions.scope import Scope
from manymaps.scoring.expressions.to_program import compile_formulas
from manymaps.scoring.expressions.tree import Level
from manymaps.scoring.plan_values import PlanValues

DISTRICTS = 4


@pytest.fixture(scope="module")
def state():
    """Small counts with many zeros, so that ties and divisions by zero are common."""
    graph, rng = grid(3, 4), np.random.default_rng(0)
    for _, node in graph.nodes(data=True):
        node.update(a=int(rng.integers(3)), b=int(rng.integers(2)), c=round(rng.random(), 1))
        node.update(area=rng.random(), boundary_perim=1.0, county="XYZ"[rng.integers(3)])
    nx.set_edge_attributes(graph, 1.5, "shared_perim")
    graph = DualGraph.from_networkx(graph, county="county", tallies=["a", "b", "c"])
    graph.regions["city"] = rng.choice(np.array(["p", "q", None]), 12)
    old = NamedPlan(np.arange(12, dtype=np.uint16) % 3, ["1", "2", "3"])
    return State(graph, {"E": {"a": "a", "b": "b"}}, {"old": old}, cores="old")


def random_plans(count):
    rng = np.random.default_rng(1)
    for _ in range(count):
        yield rng.permutation(np.r_[:DISTRICTS, rng.integers(DISTRICTS, size=12 - DISTRICTS)])


NUMBERS = ["0", "1", "2", "-1", "0.5", "2.5", "1e200", "NULL", "districts"]
OF_DISTRICT = ["a", "b", "c", "a / b", "cut_edges", "polsby_popper", "E.share", "holds('1', '2')"]
OF_PLAN = ["cut_edges", "polsby_popper", "max_deviation", "split_counties", "county_fragments"]
OF_PLAN += ["county_most_districts", "split_city", "city_district_pairs", "core_retention"]
OF_PLAN += ["E.seats", "E.efficiency_gap", "E.declination", "mean_cut_slack"]
FORMS = ["({n} + {n})", "({n} - {n})", "({n} * {n})", "({n} / {n})", "({n} % {n})", "pow({n}, {n})"]
FORMS += [
    f"{name}({{n}})"
    for name in [
        "abs",
        "sqrt",
        "ln",
        "log",
        "log2",
        "exp",
        "atan",
        "floor",
        "ceil",
        "round",
        "sign",
    ]
]
FORMS += ["greatest({n}, {n}, {n})", "least({n}, {n})", "coalesce({n}, {n})", "nullif({n}, {n})"]
FORMS += [
    "CASE WHEN {t} THEN {n} END",
    "if({t}, {n}, {n})",
    "({t})::INT",
    "({n})::INT",
    "round({n}, 1)",
]
AGGREGATES = [
    "sum({d})",
    "avg({d})",
    "min({d})",
    "max({d})",
    "count_if({c})",
    "count({d}) FILTER ({c})",
]
TESTS = [f"{{n}} {op} {{n}}" for op in ("<", "<=", "=", "<>", ">", ">=")]
TESTS += [
    "{t} AND {t}",
    "{t} OR {t}",
    "NOT {t}",
    "{n} IS NULL",
    "{n} BETWEEN {n} AND {n}",
    "{n} IN ({n}, {n})",
]


class RandomText:
    """Fills each mark of a form with a random number, test, or either of those for a district."""

    def __init__(self, rng, depth, of_plan=True):
        self.rng, self.depth, self.of_plan = rng, depth, of_plan

    def __getitem__(self, mark):
        rng, of_plan = self.rng, self.of_plan and mark in "nt"
        below = RandomText(rng, self.depth - 1, of_plan)
        if mark in "tc":
            return f"({rng.choice(TESTS if self.depth > 0 else TESTS[:6]).format_map(below)})"
        if of_plan and rng.random() < 0.35:
            return rng.choice(AGGREGATES).format_map(RandomText(rng, 2))
        if self.depth > 0:
            return rng.choice(FORMS).format_map(below)
        return f"({rng.choice(NUMBERS + 2 * (OF_PLAN if of_plan else OF_DISTRICT))})"


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_and_the_sql_agree_on_random_expressions(state, seed):
    rng, scope = random.Random(seed), Scope(state)
    texts = [RandomText(rng, rng.randrange(4))[rng.choice("nnt")] for _ in range(100)]
    texts = list(dict.fromkeys(texts))
    trees = [scope.parse(text, Level.PLAN, "it").expression for text in texts]
    formulas, registers = compile_formulas(trees, StateInputs(state), DISTRICTS, None)
    in_sql, plan = PlanValues(state, trees), partition(next(random_plans(1)), DISTRICTS)
    values, found = empty_values(formulas, plan), []
    for assignment in random_plans(8):
        assign(plan, assignment)
        for district in range(DISTRICTS):
            outdate(values, district, OLD)
        evaluate(formulas, values, plan)
        found.append(pd.Series(values.registers[registers], texts))
        expected = pd.Series(in_sql.of(one_plan(assignment))[1][:, 0], texts)
        same = np.isclose(found[-1], expected, rtol=1e-13, atol=0, equal_nan=True)
        assert found[-1][~same].to_dict() == expected[~same].to_dict()
    assert 0.1 < np.isnan(found).mean() < 0.6 and (pd.DataFrame(found).nunique() > 1).mean() > 0.25


@pytest.mark.parametrize(
    "text",
    [
        "sum(a / nullif(b, 0)) + avg(a / nullif(b, 0)) * min(a / nullif(b, 0)) - max(c % 0.25)",
        "count_if(a > b OR NOT a / nullif(b, 0) <= 1) + count(nullif(a, 2)) + count(*) FILTER (b = 1)",
        "sum(CASE a WHEN 1 THEN 5 WHEN 2 THEN 7 END) + max(greatest(nullif(a, 1), b)) ^ 2",
        "sum(round(a / 2) + (a / 2)::INT + ceil(-a / 3) + sign(a - b) + log(a + 1) + round(a / 3, 1))",
        "sum((a IN (1, NULL))::INT) + count_if(a NOT BETWEEN 1 AND 2) + sum(nullif(a, a))",
        "count_if((a > nullif(b, 1) AND a > 1) IS NULL) - sum(if(a > b, -2 ^ 2, sqrt(c)))",
        "count(true) FILTER (a > 3) + (min(true) FILTER (a > 3))::INT",
        "(max(true) FILTER (a > 99))::INT",
    ],
)
def test_an_expression_means_what_it_does_in_duckdb(state, text):
    values = PlanValues(state, [Scope(state).parse(text, Level.PLAN, "it").expression])
    for plan in random_plans(10):
        sums = pd.DataFrame(state.graph.tallies).groupby(plan).sum().round(9)
        (expected,) = duckdb.from_df(sums).aggregate(text).fetchall()[0]
        found = values.of(one_plan(plan))[1][0, 0]
        assert found == pytest.approx(np.nan if expected is None else expected, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "count_if(aa > 1)",
            r'no column "aa".\n    count_if\(aa > 1\)\n {13}\^\n  Did you mean',
        ),
        ("a > 1", "a value for each district"),
        ("sum(split_city)", "the whole plan"),
        ("count_if(a > avg(a))", "ranges over all districts"),
        ("1 + random()", r"cannot call random.\n.*\n {8}\^"),
        ("(SELECT 1)", "a subquery is not among"),
        ("sum(a) OVER ()", "a window is not among"),
        ("count(DISTINCT a)", "plain arguments"),
        ("1; DROP TABLE plans", "one expression"),
        ("cut_edges +", "syntax error"),
        ("count_if(a)", "true or false"),
        ("'cut_edges'", "not text"),
        ("sum(c.round(1))", r"write round\(x\), and not x.round\(\)"),
        ("round(1.55, 0.5)", "whole number of digits"),
        ("sum($a)", "cannot have a parameter"),
        (" ", "it is empty"),
        ("1 + \udce9", "not Unicode"),
        ("1e999", "too large"),
        ("seats", 'as in "E".seats'),
        ("F.seats", 'no election "F"'),
        ("E.mean_median", "It can use seats"),
        ("sum(holds('x'))", "units that the state lacks: x"),
        ("1" + " + 1" * 101, "nests more than 100"),
        ("(" * 4000 + "1" + ")" * 4001, "is wrong"),
        ("greatest(1" + ", 1" * 4000 + ")", "the limit is 10,000"),
        (f"greatest({str(list(range(1500)))[1:-1]})", "more than 2,000 operations"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_what_is_outside_the_subset_is_refused_at_its_place(state, text, message):
    with pytest.raises(InputError, match=message):
        Scope(state).parse(text, Level.PLAN, "it")


@pytest.fixture
def measured(study, synthetic, tmp_path):
    """A study with each kind of score, and its units."""
    units = synthetic.assign(blue2=synthetic.blue + 300, gold2=synthetic.gold // 2)
    units["city"] = (units.centroid.x // 60_000).map("city {}".format).where(units.minority > 1500)
    units["old"] = (units.centroid.y // 90_000).astype(int) + 10
    units.to_parquet(tmp_path / "units.parquet")
    state = study["states"]["S"]
    state |= {"file": str(tmp_path / "units.parquet"), "regions": ["city"], "cores": "old"}
    state["plans"]["old"] = "old"
    state["elections"] |= {"F": {"gold": "gold2", "blue": "blue2"}, "ALL": {"mean": ["E", "F"]}}
    state["district_scores"] = {"share": "minority / population", "high": "share > 0.25"}
    state["scores"] = {"highs": "count_if(high)", "spread": 'max(share) - min("ALL".share) + highs'}
    return units.set_index("precinct")


def by_pandas(units, plan):
    sums = units.select_dtypes("number").groupby(plan).sum()
    share = sums.minority / sums.population
    blue, gold = sums.blue + sums.blue2, sums.gold + sums.gold2
    cities, counties = (plan.groupby(units[column]).nunique() for column in ("city", "county"))
    people = pd.crosstab(plan, units.old, units.population, aggfunc="sum").fillna(0).to_numpy()
    return {
        "highs": (share > 0.25).sum(),
        "spread": share.max() - (blue / (blue + gold)).min() + (share > 0.25).sum(),
        "split_city": (cities > 1).sum(),
        "city_district_pairs": cities.sum(),
        "city_most_districts": cities.max(),
        "county_most_districts": counties.max(),
        "core_retention": people[linear_sum_assignment(-people)].sum() / people.sum(),
        "mean_seats": ((sums.blue > sums.gold).sum() + (sums.blue2 > sums.gold2).sum()) / 2,
        "seats": (blue > gold).sum(),
    }


def test_each_new_score_is_what_pandas_and_scipy_give(study, measured, tmp_path):
    common = study["ensembles"]["e"] | {"chains": 1, "steps": 60, "tolerance": 0.2}
    study["searches"] = {"house": common | {"districts": 12, "minimize": "cut_edges"}}
    study["ensembles"] = {
        "e": common | {"districts": [2, 7]},
        "nested": {
            "state": "S",
            "method": "swap",
            "nest": 2,
            "base": "house",
            "chains": 1,
            "steps": 60,
        },
    }
    results = run(study, tmp_path / "out", segment_steps=35)
    for prefix, keys in (("", ["ensemble", "chain", "step"]), ("named_", ["state", "plan"])):
        scores = results.sql(
            f"FROM {prefix}plans JOIN {prefix}outcomes USING ({', '.join(keys)}) WHERE election = 'ALL'"
        ).set_index(keys)
        where = "" if prefix else "WHERE step % 4 = 0"
        for key, rows in results.sql(f"FROM {prefix}assignments {where}").groupby(keys):
            expected = by_pandas(measured, rows.set_index("unit")["district"])
            assert scores.loc[key, list(expected)].to_dict() == pytest.approx(expected, rel=1e-12)
    districts = results.sql("FROM districts")
    assert districts["share"].equals(districts["minority"] / districts["population"])
    assert districts["high"].equals((districts["share"] > 0.25).astype("int64"))
    cities = results.sql("SELECT unit, city FROM units").set_index("unit")["city"]
    assert cities.dropna().to_dict() == measured["city"].dropna().to_dict()


def test_a_score_added_later_draws_nothing_and_takes_part_like_any_other(study, measured, tmp_path):
    state, out = study["states"]["S"], tmp_path / "out"
    before = fingerprint(run(study | {"states": {"S": state | {"scores": {}}}}, out))
    shards = {path: path.stat().st_mtime_ns for path in out.glob("*/*/assignments/*/*")}
    results = run(study, out)
    assert fingerprint(results) == before
    assert shards == {path: path.stat().st_mtime_ns for path in out.glob("*/*/assignments/*/*")}
    for rows in (results.diagnose(), results.compare("enacted")):
        assert {"highs", "spread", "core_retention", "split_city", "mean_seats"} <= set(
            rows["score"]
        )
    assert manymaps.verify(out)["skipped"][0] == ""


@pytest.mark.parametrize(
    "rule",
    [
        "highs >= 2 AND spread < 2.1",
        "split_city <= 4 OR city_most_districts = 1",
        "core_retention > 0.62",
        "county_most_districts <= 2 AND abs(E.efficiency_gap) < 0.1",
    ],
)
def test_a_required_expression_holds_from_a_steered_start_and_bites(
    study, measured, tmp_path, rule
):
    query = f"SELECT avg(({rule})::INT) FROM plans JOIN outcomes E USING (chain, step)"
    query += " WHERE election = 'E'"
    assert run(study, tmp_path / "free").sql(query).iloc[0, 0] < 0.7
    study["ensembles"]["e"] |= {"rules": {"require": rule}, "burn_in": 0}
    results = run(study, tmp_path / "ruled")
    assert results.sql(query).iloc[0, 0] == 1
    assert results.sql("SELECT count(DISTINCT total_perimeter) FROM plans").iloc[0, 0] > 300
    assert fingerprint(run(study, tmp_path / "again", segment_steps=70)) == fingerprint(results)


def test_a_rule_is_held_to_the_definitions_of_the_scores_that_it_names(study, measured, tmp_path):
    study["ensembles"]["e"]["rules"] = {"require": "highs >= 1"}
    run(study, tmp_path / "out")
    study["states"]["S"]["district_scores"]["high"] = "share > 0.35"
    with pytest.raises(InputError, match='the definition of the district score "high" has changed'):
        run(study, tmp_path / "out")


def test_null_breaks_a_rule_and_regions_count_on_a_base(tmp_path):
    graph = grid(4, 6)
    for node, data in graph.nodes(data=True):
        data.update(
            house=node // 2,
            county=(node + 1) % 6 // 2,
            a=int(node in (0, 3, 5, 9, 16, 18, 23)),
        )
    state = {"plans": {"house": "house"}, "county": "county", "tallies": ["a"]}
    rules = {"max_split_counties": 3, "require": ["county_district_pairs <= 11", "1 / min(a) > 0"]}
    study = graph_study(graph, tmp_path, state, method="swap", nest=3, base="house", steps=3000)
    worst = "SELECT max(county_district_pairs), min(a) FROM plans JOIN districts USING (step)"
    assert run(study, tmp_path / "free").sql(worst).iloc[0].tolist() == [12, 0]
    study["ensembles"]["e"]["rules"] = rules
    assert run(study, tmp_path / "ruled").sql(worst).iloc[0].tolist() == [11, 1]
    assert manymaps.verify(tmp_path / "ruled")["skipped"][0] == ""


@pytest.mark.parametrize(
    ("state", "ensemble", "message"),
    [
        ({"scores": {"Cut_Edges": "1"}}, {}, 'cannot be called "Cut_Edges"'),
        (
            {"district_scores": {"x": "y", "y": "1"}},
            {},
            'score "x" is wrong: there is no column "y"',
        ),
        ({"scores": {"seats": "E.seats"}}, {}, 'cannot be called "seats"'),
        ({"cores": "enactd"}, {}, 'Did you mean "enacted"'),
        ({"elections": {"M": {"mean": ["E"]}}}, {}, "not an election above it"),
        ({}, {"rules": {"require": "cut_edges"}}, "true or false"),
        ({}, {"rules": {"require": "reock > 0.2"}}, "too slow"),
        ({"county": None}, {"rules": {"require": "split_counties < 9"}}, "every unit's county"),
    ],
)
def test_wrong_scores_and_rules_are_refused_before_sampling(study, state, ensemble, message):
    study["states"]["S"] |= state
    study["ensembles"]["e"] |= ensemble
    with pytest.raises(InputError, match=message):
        manymaps.check(study)
