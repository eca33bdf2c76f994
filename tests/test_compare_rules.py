"""A plan is checked against an ensemble's rules, state and score definitions before it is ranked."""

import numpy as np
import pandas as pd
import pytest
from exhibits import records
from helpers import cli, graph_study, grid, run, write_graph
from test_report import text_of

import manymaps

ROW, COLUMN = np.divmod(np.arange(36), 6)
PLANS = {
    "blocks": 10 * (1 + ROW // 3 * 2 + COLUMN // 3),  # which keeps every rule below
    "strips": np.arange(36) // 9,
    "uneven": np.minimum(COLUMN, 3),
    "house": ROW * 2 + COLUMN // 3,
    "tall": COLUMN * 2 + ROW // 3,
}
RULES = {
    "max_split_counties = 2": {"max_split_counties": 2},
    "max_cut_edges = 16": {"max_cut_edges": 16},
    "min_polsby_popper = 0.6": {"min_polsby_popper": 0.6},
    "min_district_polsby_popper = 0.6": {"min_district_polsby_popper": 0.6},
    "districts_over: 1 with a / population > 0.7": {
        "districts_over": {"tally": "a", "of": "population", "over": 0.7, "at_least": 1}
    },
    "apart: 0, 5": {"apart": [0, 5]},
    "frozen: 20": {"frozen": [20]},
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    import geopandas
    import shapely

    folder = tmp_path_factory.mktemp("rules")
    a = ((ROW < 3) & (COLUMN < 3)).astype(int)
    columns = PLANS | {"population": 1, "a": a, "b": 1 - a, "county": PLANS["blocks"]}
    squares = shapely.box(COLUMN, ROW, COLUMN + 1, ROW + 1)
    units = geopandas.GeoDataFrame(columns | {"id": range(36)}, geometry=squares, crs=5070)
    units.set_geometry(units.scale(1000, 1000, origin=(0, 0))).to_parquet(folder / "s.parquet")
    state = {"file": str(folder / "s.parquet"), "id": "id", "population": "population"}
    state |= {"county": "county", "tallies": ["a"], "elections": {"E": {"a": "a", "b": "b"}}}
    common = {"state": "S", "chains": 2, "steps": 200, "seed": 1}
    recom = common | {"districts": 4, "tolerance": 0.25, "start": "blocks"}
    ensembles = {f"r{i}": recom | {"rules": each} for i, each in enumerate(RULES.values())}
    ensembles["nested"] = common | {"method": "exact", "nest": 3, "base": "tall"}
    study = {"states": {"S": state | {"plans": {name: name for name in PLANS}}}}
    return run(study | {"ensembles": ensembles}, folder / "out")


def test_a_plan_that_keeps_the_rules_has_no_caveat(results):
    rows = results.compare("blocks")
    assert rows["ensemble"].nunique() == 8 and rows["broken_rules"].isna().all()
    assert not rows["forced"].any() and not rows["finding"].str.contains("rule").any()


def test_each_broken_rule_is_named_and_no_finding_rests_on_it(results, caplog):
    rows = results.compare("strips")
    rules = [*RULES, 'nest = 3 on base "tall"']
    assert rows["broken_rules"].unique().tolist() == rules
    assert all(rule in caplog.text for rule in rules)
    for row in records(rows):
        assert row["broken_rules"] in row["finding"]
        assert not row["forced"] or not {"extreme:", "lower"} & set(row["finding"].split())
    forced = set(rows[rows["forced"]][["ensemble", "score"]].itertuples(index=False, name=None))
    assert {("r0", "split_counties"), ("r1", "cut_edges"), ("r4", "seats")} < forced
    assert {("r2", "polsby_popper"), ("r3", "polsby_popper")} < forced
    assert ("r0", "seats") not in forced and ("r1", "split_counties") not in forced


def test_tolerance_and_the_size_of_a_nest(results, tmp_path, caplog):
    rows = results.compare("uneven", "r5").set_index("score")
    assert set(rows["broken_rules"]) == {"tolerance = 0.25"}
    assert rows.index[rows["forced"]].tolist() == ["max_deviation"]
    results.compare("uneven", "nested")
    assert "district 0 has 2 House districts" in caplog.text


def test_no_sampled_plan_breaks_its_own_ensembles_rules(results, tmp_path):
    for name in results.names():
        query = "SELECT unit, 9 - district FROM assignments WHERE ensemble = ? AND chain = 0"
        results.sql(query + " AND step = 200", [name]).to_csv(tmp_path / "p.csv", index=False)
        assert results.compare(tmp_path / "p.csv", name)["broken_rules"].isna().all()


def test_the_command_and_the_report_name_the_rule(results):
    printed = cli("compare", results.out, "--plan", "strips", "--ensemble", "r0").stdout
    report = text_of(results.report("strips", "r0"))
    for text in (printed, report):
        (line,) = [each for each in text.splitlines() if each.startswith("Split counties:")]
        assert "max_split_counties = 2" in line and "extreme" not in line
    (unusual,) = [
        each for each in report.splitlines() if "outside the central 95% range on" in each
    ]
    assert "count" not in unusual.lower()


@pytest.fixture(scope="module")
def two_states(tmp_path_factory):
    """Both number their 24 units from 0."""
    folder = tmp_path_factory.mktemp("two")
    common = {"districts": 2, "tolerance": 0.1, "chains": 2, "steps": 50, "seed": 1}
    study = {"states": {}, "ensembles": {}}
    for name, graph in {"wide": grid(4, 6), "long": grid(12, 2)}.items():
        file = write_graph(graph, folder / f"{name}.json")
        study["states"][name] = {"file": file, "population": "population"}
        study["ensembles"][f"of-{name}"] = common | {"state": name}
    return run(study, folder / "out")


def write_plan(path, districts):
    pd.DataFrame({"id": range(len(districts)), "district": districts}).to_csv(path, index=False)
    return path


def test_a_file_that_fits_two_states_needs_a_choice(two_states, tmp_path):
    file = write_plan(tmp_path / "halves.csv", np.arange(24) // 12)
    for command in (two_states.compare, two_states.report):
        with pytest.raises(manymaps.InputError, match="--state or --ensemble"):
            command(file)
    assert set(two_states.compare(file, state="long")["ensemble"]) == {"of-long"}
    assert set(two_states.compare(file, "of-wide")["ensemble"]) == {"of-wide"}
    done = cli("report", two_states.out, "--plan", file, "--state", "long")
    text = text_of(done.stdout.strip())
    assert "--state=long" in text and 'Ensemble "of-wide"' not in text
    with pytest.raises(manymaps.InputError, match='no ensemble "of-wide" of state "long"'):
        two_states.compare(file, "of-wide", "long")


def test_a_file_is_not_ranked_in_a_state_where_it_falls_to_pieces(two_states, tmp_path):
    file = write_plan(tmp_path / "sides.csv", np.arange(24) % 6 // 3)
    assert set(two_states.compare(file)["ensemble"]) == {"of-wide"}


@pytest.mark.parametrize(("sql", "refused"), [("1 AS cut_edges", True), ("no score", False)])
def test_a_file_is_not_set_beside_scores_of_other_definitions(tmp_path, monkeypatch, sql, refused):
    from manymaps.scoring import engine

    study, definition = (
        graph_study(grid(4, 4), tmp_path, districts=2, tolerance=0.0),
        engine.definition,
    )
    study["ensembles"]["e"]["steps"] = 50
    with monkeypatch.context() as earlier:
        earlier.setattr(
            engine, "definition", lambda name: definition(name).replace(sql, "2 AS cut_edges")
        )
        earlier.setattr(
            "manymaps.orchestration.reconcile.states.definitions_digest", lambda: "earlier"
        )
        results = run(study, tmp_path / "out")
    file = write_plan(tmp_path / "halves.csv", np.arange(16) // 8)
    if refused:
        with pytest.raises(manymaps.StoreError, match=r"other definitions.*cut_edges is stored as"):
            results.compare(file)
        run(study, tmp_path / "out")
    assert results.compare(file).set_index("score").loc["cut_edges", "below"] == 0
    assert results.compare(file).set_index("score").loc["cut_edges", "equal"] > 0
