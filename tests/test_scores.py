"""Stored plans and their scores, against networkx and shapely."""

import math

import geopandas
import networkx as nx
import numpy as np
import pytest
import shapely
from helpers import graph_study, grid, run
from oracles import Shapes
from shapely import box

from manymaps import InputError

HULLS = ["reock", "convex_hull"]
LOCAL = "+proj=laea +lat_0=35.0 +lon_0=-80.0 +ellps=WGS84 +units=m"


def assert_scores_match(results, frame, steps, population="population", tolerance=0.05):
    state = next(iter(results.manifest.states.values()))
    shapes = Shapes(frame.to_crs(state.projection), population, "county")
    cases = [("", f"chain = 0 AND step = {step}") for step in steps]
    for prefix, where in cases + [("named_", f"plan = '{name}'") for name in state.plans]:
        plan = results.sql(f"FROM {prefix}assignments WHERE {where}").set_index("unit")["district"]
        assert sorted(plan.index) == sorted(frame.index)
        expected, districts = shapes.scores(plan)
        (scores,) = results.sql(f"FROM {prefix}plans WHERE {where}").to_dict("records")
        assert set(scores) - set(expected) <= {"ensemble", "chain", "step", "state", "plan"}
        assert {key: scores[key] for key in expected} == pytest.approx(expected, nan_ok=True)
        rows = results.sql(f"FROM {prefix}districts WHERE {where} ORDER BY district")
        for row, district in zip(rows.to_dict("records"), districts, strict=True):
            assert {key: row[key] for key in district} == pytest.approx(district, nan_ok=True)
        if not prefix:
            assert expected["max_deviation"] <= tolerance + 1e-12
            assert all(
                nx.is_connected(shapes.graph.subgraph(g))
                for g in plan.groupby(plan).groups.values()
            )


def test_scores_on_the_synthetic_state(study, synthetic, tmp_path):
    study["ensembles"]["e"] |= {"scores": HULLS, "weights": "slack"}
    results = run(study, tmp_path, segment_steps=110)
    frame = synthetic.set_index("precinct")
    assert_scores_match(results, frame, [1, 2, 110, 111, 300])

    plan = results.sql("FROM assignments WHERE chain = 1 AND step = 200").set_index("unit")
    sums = frame[["minority", "blue", "gold"]].groupby(plan["district"]).sum()
    stored = results.sql("FROM districts WHERE chain = 1 AND step = 200 ORDER BY district")
    assert stored[sums.columns].to_numpy().tolist() == sums.to_numpy().tolist()
    seats = results.sql("SELECT seats FROM outcomes WHERE chain = 1 AND step = 200")
    assert seats.iloc[0, 0] == (sums.blue > sums.gold).sum()


@pytest.mark.parametrize(("year", "unit"), [(2010, "vtd"), (2020, "GEOID20")])
def test_scores_on_north_carolina(data, tmp_path, year, unit):
    file = data / f"nc/nc_{year}_vtd.parquet"
    state = {"file": str(file), "id": unit, "population": "pop", "county": "county"}
    ensemble = {"state": "NC", "districts": 13, "tolerance": 0.05, "chains": 1, "steps": 500}
    ensemble |= {"seed": 1, "weights": "county", "scores": HULLS}
    results = run({"states": {"NC": state}, "ensembles": {"e": ensemble}}, tmp_path)
    frame = geopandas.read_parquet(file).set_index(unit)
    # Four polygons of 2020 overlap, and so have no definite border until they are repaired.
    (stored,) = (
        geopandas.read_parquet(path) for path in tmp_path.glob("states/*/polygons.parquet")
    )
    frame, stored = frame.to_crs(stored.crs), stored.set_index("unit").geometry.loc[frame.index]
    repaired = frame.hausdorff_distance(stored) + (frame.length - stored.length).abs() > 1e-6
    assert repaired.sum() <= (4 if year == 2020 else 0)
    frame.loc[repaired, "geometry"] = stored[repaired]
    assert_scores_match(results, frame, [1, 500], "pop")


def awkward_map():
    """A unit inside another, a border in two pieces, and units with no people."""
    middle = box(1, 1, 2, 2)
    units = {
        "ring": (box(3, 0, 6, 3) - box(4, 1, 5, 2), 30),
        "inside": (box(4, 1, 5, 2), 20),
        "left": (box(0, 0, 1.5, 3) - middle, 25),
        "right": (box(1.5, 0, 3, 3) - middle, 25),
        "middle": (middle, 0),
        "top": (box(0, 3, 6, 4), 40),
        "shore": (box(0, 4, 6, 5), 0),
        "sea": (box(0, 5, 6, 6), 0),
    }
    polygons = shapely.segmentize([shape for shape, _ in units.values()], 0.5)
    return geopandas.GeoDataFrame(
        {
            "population": [people for _, people in units.values()],
            "county": list("aabbaccc"),
            "empty": [1, 1, 2, 2, 2, 2, 2, 3],
        },
        geometry=shapely.transform(polygons, lambda xy: xy * 1000),
        index=list(units),
        crs=LOCAL,
    ).rename_axis("unit")


def test_scores_on_an_awkward_map(tmp_path):
    frame = awkward_map()
    frame.to_parquet(tmp_path / "map.parquet")
    state = {"file": str(tmp_path / "map.parquet"), "id": "unit", "population": "population"}
    state |= {"county": "county", "plans": {"empty": "empty"}}
    ensemble = {
        "state": "S",
        "districts": 3,
        "tolerance": 0.6,
        "steps": 25,
        "seed": 1,
        "scores": HULLS,
    }
    results = run({"states": {"S": state}, "ensembles": {"e": ensemble}}, tmp_path / "out")
    assert_scores_match(results, frame, range(1, 26), tolerance=0.6)
    sea = results.sql("FROM named_districts WHERE district = 3").iloc[0]
    assert sea.conformal_perimeter == 0
    assert math.isnan(sea.conformal_polsby_popper)


def lattice(kind):
    if kind == "square":
        return [box(x, y, x + 1, y + 1) for x in range(4) for y in range(4)]
    point = lambda x, y: (x / 2, y * 3**0.5 / 2)  # noqa: E731
    if kind == "triangular":
        return [
            shapely.Polygon([point(x - 1, y + up), point(x + 1, y + up), point(x, y + 1 - up)])
            for x in range(5)
            for y in range(4)
            for up in [(x + y) % 2]
        ]
    corners = [(2, 0), (1, 1), (-1, 1), (-2, 0), (-1, -1), (1, -1)]
    return [
        shapely.Polygon([point(3 * x + u, 2 * y + x % 2 + v) for u, v in corners])
        for x in range(4)
        for y in range(4)
    ]


@pytest.mark.parametrize(
    ("kind", "waist"), [("square", 0.7071), ("hexagonal", 0.4387), ("triangular", 1.0746)]
)
def test_waist_on_lattices(tmp_path, kind, waist):
    polygons = shapely.transform(lattice(kind), lambda xy: xy * 1000)
    geopandas.GeoDataFrame(
        {"people": 1}, range(len(polygons)), geometry=polygons, crs=LOCAL
    ).to_parquet(tmp_path / "map.parquet")
    study = {
        "states": {"S": {"file": str(tmp_path / "map.parquet"), "population": "people"}},
        "ensembles": {
            "e": {"state": "S", "districts": 2, "tolerance": 0.3, "chains": 1, "steps": 5}
        },
    }
    waists = run(study, tmp_path / "out").sql("SELECT waist FROM edges")["waist"]
    assert len(waists) > 15
    assert waists.to_numpy() == pytest.approx(waist, abs=5e-5)


def test_county_scores_on_a_path(tmp_path):
    graph = grid(1, 6)
    nx.set_node_attributes(graph, dict(enumerate("ABABCA")), "county")
    nx.set_node_attributes(graph, dict(enumerate([1, 1, 1, 2, 2, 2])), "plan")
    state = {"county": "county", "plans": {"p": "plan"}}
    results = run(
        graph_study(graph, tmp_path, state, districts=2, tolerance=0.4, steps=5), tmp_path / "o"
    )
    row = results.sql("FROM named_plans").iloc[0]
    assert (row.split_counties, row.county_district_pairs, row.county_fragments) == (2, 5, 6)
    assert row[["polsby_popper", "total_perimeter", "reock"]].isna().all()


def test_a_score_depends_on_the_plan_alone(tmp_path):
    graph, rng = grid(3, 4), np.random.default_rng(0)
    for _, node in graph.nodes(data=True):
        node.update(area=rng.random(), boundary_perim=rng.random(), d=rng.random(), r=rng.random())
    for *_, edge in graph.edges(data=True):
        edge.update(shared_perim=rng.random() + 1, chord=rng.random())
    state = {"elections": {"E": {"d": "d", "r": "r"}}}
    study = graph_study(graph, tmp_path, state, districts=4, tolerance=0, steps=3000, chains=2)
    results = run(study, tmp_path / "out", segment_steps=700)
    for view in ("plans", "outcomes"):
        distinct = results.sql(f"SELECT DISTINCT * EXCLUDE (chain, step) FROM {view}")
        assert len(distinct) == 23  # the grid's plans


def test_decimal_votes_tie_exactly(tmp_path):
    graph = grid(1, 4)
    for name, values in {"d": [0.1, 0.2, 5, 5], "r": [0.3, 0, 1, 1], "p": [1, 1, 2, 2]}.items():
        nx.set_node_attributes(graph, dict(enumerate(values)), name)
    state = {"elections": {"E": {"d": "d", "r": "r"}}, "plans": {"p": "p"}}
    results = run(
        graph_study(graph, tmp_path, state, districts=2, tolerance=0.5, steps=5), tmp_path / "o"
    )
    assert results.sql("SELECT seats, ties FROM named_outcomes").iloc[0].tolist() == [1, 1]


def test_a_tally_cannot_hide_a_score(tmp_path):
    graph = grid(2, 2)
    nx.set_node_attributes(graph, 1, "Perimeter")
    study = graph_study(graph, tmp_path, {"tallies": ["Perimeter"]}, districts=2, tolerance=0)
    with pytest.raises(InputError, match='"Perimeter" cannot be summed'):
        run(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_two_districts_are_exactly_symmetric(study, tmp_path):
    study["ensembles"]["e"]["districts"] = 2
    scores = run(study, tmp_path).sql("SELECT DISTINCT mean_median, partisan_gini FROM outcomes")
    assert scores.to_numpy().tolist() == [[0, 0]]
