"""Stored plans are never shown beside inputs that they were not drawn on."""

import copy
import json
import re
import shutil

import geopandas
import networkx as nx
import pandas as pd
import pytest
from helpers import ROOT, graph_study, grid, run, sampled_plans

import manymaps
from manymaps import InputError, StoreError
from manymaps.scoring import engine

SEATS = {"score": "seats", "election": "E", "party": "blue"}
OVER = {"tally": "minority", "of": "population", "over": 0.1}


@pytest.fixture
def change(study, synthetic, tmp_path):
    """Gives the study's state a file in which some columns are others."""

    def replace(**columns):
        synthetic.assign(**columns).to_parquet(tmp_path / "changed.parquet")
        study["states"]["S"]["file"] = str(tmp_path / "changed.parquet")

    return replace


@pytest.mark.parametrize("left_out", [False, True])
@pytest.mark.parametrize(
    ("settings", "column", "source", "message"),
    [
        ({"maximize": SEATS}, "blue", "minority", 'the vote in "E" for "blue" has changed'),
        ({"maximize": OVER | {"score": "districts_over"}}, "minority", "gold", '"minority" has'),
        ({"minimize": "cut_edges", "weights": "county"}, "county", "enacted", "other weights"),
    ],
)
def test_a_search_is_held_to_its_inputs(
    study, change, tmp_path, left_out, settings, column, source, message
):
    study["searches"] = {"best": study["ensembles"]["e"] | {"steps": 20} | settings}
    run(study, tmp_path / "out")
    change(**{column: lambda frame: frame[source]})
    with pytest.raises(InputError, match=f'search "best" has stored plans.*{message}'):
        run(study | {"searches": {}} if left_out else study, tmp_path / "out")


def test_renaming_counties_or_rewriting_a_lambda_changes_nothing(study, change, tmp_path):
    own = study["ensembles"]["e"]
    own |= {"rules": {"max_split_counties": 30}, "weights": {"name": "w", "sql": "2 * length"}}
    run(study, tmp_path / "out")
    change(county=lambda frame: "The " + frame["county"].str[::-1])
    own |= {"steps": 310, "weights": {"name": "w", "sql": "length + length"}}
    assert len(run(study, tmp_path / "out").sql("FROM plans")) == 620


def test_a_changed_base_is_refused_while_its_ensemble_is_left_out(tmp_path):
    graph = grid(4, 6)
    for node, data in graph.nodes(data=True):
        data.update(across=node // 2, down=node // 12 * 6 + node % 6)
    study = graph_study(
        graph, tmp_path, {"plans": {"h": "across"}}, method="swap", nest=3, base="h", steps=9
    )
    run(study, tmp_path / "out")
    study["states"]["S"]["plans"] = {"h": "down"}
    study["ensembles"] = {"f": {"state": "S", "districts": 2, "tolerance": 0.1, "steps": 9}}
    with pytest.raises(InputError, match='"e" has stored plans, and the plan "h" has changed'):
        run(study, tmp_path / "out")


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(ROOT / "tests/data/format-1-rules.zip", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("a", 500, 'search "best" .* the vote in "E"'),
        ("minority", 0, 'ensemble "ruled" .* the tally "minority"'),
        ("area", 2, 'search "round" .* geometry'),
        ("city", "z", 'ensemble "surcharge" .* the column "city"'),
    ],
)
def test_a_released_store_is_held_to_its_inputs(released, column, value, message):
    graph = json.loads((released / "graph.json").read_text())
    graph["nodes"][3][column] = value
    (released / "graph.json").write_text(json.dumps(graph))
    with pytest.raises(InputError, match=message):
        run(released / "study.toml", released / "out")


def test_verify_finds_what_the_release_let_go_stale(released):
    (path,) = released.glob("out/states/*/units.parquet")
    pd.read_parquet(path).assign(a=1000, minority=1).to_parquet(path)
    stale = r'(?s)search "best" is scored on other inputs.*ensemble "ruled" is scored on other'
    with pytest.raises(StoreError, match=stale):
        manymaps.verify(released / "out")


@pytest.mark.parametrize("name", ["over_districts.py", "hulls.py", "sums.py", "districts.sql"])
def test_the_scores_digest_covers_every_formula(monkeypatch, name):
    usual, read = engine.definitions_digest.__wrapped__(), engine.Path.read_text

    def edited(path, **options):
        return read(path, **options) + ("x" if path.name == name else "")

    monkeypatch.setattr(engine.Path, "read_text", edited)
    assert engine.definitions_digest.__wrapped__() != usual


def test_labels_survive_export(study, change, tmp_path):
    change(enacted=lambda frame: 2 * frame["enacted"], named=lambda frame: "=" + frame["county"])
    study["states"]["S"]["plans"]["named"] = "named"
    study["ensembles"]["e"] |= {"start": "enacted", "tolerance": 0.2, "rules": {"frozen": 6}}
    study["searches"] = {"best": study["ensembles"]["e"] | {"minimize": "cut_edges"}}
    results, given = run(study, tmp_path / "out"), pd.read_parquet(tmp_path / "changed.parquet")

    def exported(name, **options):
        manymaps.export(tmp_path / "out", tmp_path / name, **options)
        return tmp_path / name

    assert pd.read_csv(exported("a.csv", plan="enacted"))["District"].equals(given["enacted"])
    assert pd.read_csv(exported("b.csv", plan="named"))["District"].equals("'" + given["named"])
    for options in ({"step": 300}, {"plan": "best"}):
        drawn = pd.read_csv(exported(f"{next(iter(options))}.csv", **options))["District"]
        assert (drawn == 6).equals(given["enacted"] == 6)
    shapes = geopandas.read_file(exported("d.geojson", plan="enacted"))
    people = given.groupby("enacted")["population"].sum()
    assert shapes.set_index("district")["population"].to_dict() == people.to_dict()
    nodes = json.loads(exported("g.json").read_text())["nodes"]
    assert [node["enacted"] for node in nodes] == given["enacted"].tolist()
    labels = results.sql("SELECT label FROM named_assignments WHERE plan = 'enacted' ORDER BY unit")
    assert labels["label"].astype(int).tolist() == given["enacted"].tolist()


@pytest.mark.parametrize("other", ["blue", "BLUE"])
def test_one_column_for_both_parties_is_refused(study, other):
    study["states"]["S"]["elections"]["E"] = {"a": "blue", "b": other}
    with pytest.raises(InputError, match='"E" has the column "blue" for both parties'):
        manymaps.check(study)


def test_a_wide_tolerance_is_shown_as_a_percentage(study, tmp_path, caplog):
    usual = copy.deepcopy(study)
    study["ensembles"]["e"]["tolerance"] = 0.5
    run(study, tmp_path)
    for text in (str(manymaps.check(study)), caplog.text):
        assert re.search(r"50% from the ideal.*For 0.5%, write tolerance = 0.005", text)
    assert "from the ideal" not in str(manymaps.check(usual))


@pytest.mark.parametrize(
    "method",
    [
        {"districts": 9, "tolerance": 0.0},
        {"districts": 9, "tolerance": 0.0, "method": "reversible", "thin": 100},
        {"method": "swap", "nest": 4},
    ],
)
def test_random_starts_keep_the_frozen_districts(tmp_path, method):
    """The frozen column cuts the rest into two areas, of four districts each."""
    graph = grid(4, 9)
    nx.set_node_attributes(graph, {node: 10 * (node % 9 + 1) for node in graph}, "columns")
    settings = {"start": ["random", "p", "random"], "chains": 3, "rules": {"frozen": [50]}}
    state = {"plans": {"p": "columns"}}
    study = graph_study(graph, tmp_path, state, **settings, **method, steps=30, burn_in=0)
    results = run(study, tmp_path / "out")
    assert manymaps.verify(tmp_path / "out", replay_all=True)["skipped"][0] == ""
    for plan in sampled_plans(results):
        assert [node for node in graph if plan[node] == plan[4]] == [4, 13, 22, 31]
    firsts = sampled_plans(results, "step = 1")
    kept = [sum(len(set(plan[column::9])) == 1 for column in range(9)) for plan in firsts]
    assert kept[0] < 6 and kept[2] < 6 and firsts[0] != firsts[2]
    assert next(iter(manymaps.Chain(study))).assignment[["4", "31"]].tolist() == [5, 5]
