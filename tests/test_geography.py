"""Measures and repairs, against direct shapely computations."""

import itertools
import tempfile
from pathlib import Path

import geopandas
import networkx as nx
import numpy as np
import pytest
import shapely
from helpers import grid, write_graph
from shapely import Polygon, box

from manymaps import DualGraph, InputError, synthetic_state
from manymaps.geography.readers.state import read_state
from manymaps.geography.repair.segments import match_segments
from manymaps.geography.repair.stretches import misaligned_among, sides_near_others
from manymaps.geography.settings import StateSettings
from manymaps.geography.synthetic import CRS
from manymaps.scoring.measures import edges_table

KM = 1000


def read(file, **settings):
    return read_state(
        StateSettings(file=str(file), **{"population": "population", **settings}), Path()
    )


def read_frame(frame, **settings):
    with tempfile.TemporaryDirectory() as folder:
        frame.to_parquet(f"{folder}/map.parquet")
        return read(f"{folder}/map.parquet", id="precinct", **settings)


def read_shapes(shapes, counties=None, **settings):
    """Shapes in km, called a, b, c, ..."""
    columns = {"precinct": list("abcdefghij"[: len(shapes)]), "population": 1, "county": counties}
    shapes = shapely.transform(shapes, lambda points: points * KM)
    frame = geopandas.GeoDataFrame(columns, geometry=shapes, crs=CRS)
    return read_frame(frame, county=counties and "county", **settings)


def by_edge(graph, values):
    return {tuple(sorted(ends)): v for ends, v in zip(graph.unit[graph.edges], values, strict=True)}


def bridges(graph):
    return sorted(
        "".join(ends) for ends, is_one in by_edge(graph, graph.is_bridge).items() if is_one
    )


def assert_measures(graph, shapes, scale=1):
    lengths, chords, outline = {}, {}, shapely.union_all(list(shapes.values())).boundary
    for a, b in itertools.combinations(sorted(shapes), 2):
        parts = shapely.get_parts(shapes[a].boundary & shapes[b].boundary)
        if lines := [part for part in parts if part.length]:
            pieces = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines)))
            lengths[a, b] = scale * shapely.length(pieces).sum()
            span = sum(np.hypot(*np.subtract(p.coords[0], p.coords[-1])) for p in pieces)
            chords[a, b] = scale * span or lengths[a, b]
    assert by_edge(graph, graph.length) == pytest.approx(lengths, rel=1e-5)
    assert by_edge(graph, graph.chord) == pytest.approx(chords, rel=1e-5)
    own = [shapes[unit] for unit in graph.unit]
    assert graph.area == pytest.approx(scale**2 * shapely.area(own), rel=1e-5)
    outer = shapely.length(shapely.intersection(shapely.boundary(own), outline))
    assert graph.outer_border == pytest.approx(scale * outer, rel=1e-5)


@pytest.mark.parametrize(
    "shapes",
    [
        pytest.param([box(0, 0, 3, 3) - box(1, 1, 2, 2), box(1, 1, 2, 2)], id="inside"),
        pytest.param(
            [box(0, 0, 3, 2) - box(1, 1, 2, 2), box(1, 1, 2, 2), box(0, 2, 3, 3)], id="two"
        ),
        pytest.param([box(0, 0, 40, 9), box(0, 9, 15, 12), box(15, 9, 31, 14)], id="T"),
        pytest.param([box(x, y, x + 1, y + 1) for x in (0, 1) for y in (0, 1)], id="corners"),
        pytest.param(
            [box(0, 0, 2, 3) - box(1, 1, 3, 2), box(2, 0, 4, 3) - box(1, 1, 3, 2)], id="lake"
        ),
    ],
)
def test_measures(shapes):
    assert_measures(read_shapes(shapes).graph, dict(zip("abcd", shapes, strict=False)), KM)


@pytest.mark.parametrize("metres", [0.02, 0.9])
def test_a_crack_that_runs_out_to_the_border_is_closed(metres):
    graph = read_shapes([box(0, 0, 1, 1), box(1 + metres / KM, 0, 2, 1), box(0, 1, 2, 2)]).graph
    assert graph.length == pytest.approx([KM] * 3, rel=1e-3)
    assert graph.outer_border.sum() == pytest.approx(8 * KM, rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_generated_maps_are_measured_and_left_alone(seed):
    frame = synthetic_state(40, 2, seed)
    state = read_frame(frame)
    assert state.repairs == []
    frame = frame.to_crs(state.graph.projection)
    assert_measures(state.graph, dict(zip(frame.precinct, frame.geometry, strict=True)))


@pytest.mark.parametrize("seed", range(6))
def test_brick_walls_keep_their_t_junctions_in_any_system(seed):
    rng = np.random.default_rng(seed)
    joints = [np.r_[0, np.sort(rng.uniform(0, 60 * KM, 3)), 60 * KM] for _ in range(4)]
    bricks = [
        box(west, row * 9 * KM, east, (row + 1) * 9 * KM)
        for row, xs in enumerate(joints)
        for west, east in itertools.pairwise(xs)
    ]
    shapes = {f"u{i}": brick for i, brick in enumerate(bricks)}
    columns = {"precinct": list(shapes), "population": 1}
    frame = geopandas.GeoDataFrame(columns, geometry=bricks, crs=CRS)
    graph = read_frame(frame.to_crs([4326, 3857][seed % 2])).graph
    assert_measures(graph, shapes)


@pytest.mark.parametrize("seed", range(8))
def test_jittered_maps_are_repaired_alike_in_any_order_and_system(seed):
    rng, frame = np.random.default_rng(seed), synthetic_state(60, 2, seed)
    clean = read_frame(frame).graph
    rings = [np.array(p.exterior.coords[:-1]) for p in frame.geometry]
    size = [0.001, 0.05, 1, 3][seed % 4]
    frame.geometry = [Polygon(ring + rng.uniform(-size, size, ring.shape)) for ring in rings]
    state = read_frame(frame)
    graph = state.graph
    assert state.repairs
    assert shapely.coverage_is_valid(shapely.from_wkb(graph.polygons))
    assert graph.area.sum() == pytest.approx(clean.area.sum(), rel=1e-4)
    assert "hole" not in state.flagged
    long = {ends for ends, length in by_edge(clean, clean.length).items() if length > KM}
    assert long <= by_edge(graph, graph.length).keys()
    assert graph.outer_border.sum() == pytest.approx(clean.outer_border.sum(), rel=0.01)
    shuffled = read_frame(frame.sample(frac=1, random_state=seed)).graph
    assert edges_table(shuffled).equals(edges_table(graph))
    degrees = read_frame(frame.to_crs(4326)).graph
    assert by_edge(degrees, degrees.length) == pytest.approx(by_edge(graph, graph.length), abs=0.05)


def detailed_map(rng):
    """Wavy borders of many sides, with some units missing, moved, dented or turned the other way."""
    corners = 256 * np.argwhere(np.ones((4, 4)))
    cells = shapely.segmentize(shapely.box(*np.c_[corners, corners + 256].T), 1)
    cells = shapely.transform(cells, lambda points: points + 9 * np.sin(points[:, ::-1] / 11))
    cells = cells[rng.random(len(cells)) < 0.8]
    for unit in rng.choice(len(cells), 3, replace=False):
        ring = shapely.get_coordinates(cells[unit])[:-1]
        ring[rng.integers(len(ring))] += rng.normal(0, rng.choice([0.003, 0.1]), 2)
        cells[unit] = Polygon(ring[:: rng.choice([1, -1])])
    islets = shapely.buffer(shapely.points(rng.uniform(-50, 1100, (4, 2))), 10, quad_segs=80)
    return np.r_[cells, islets]


@pytest.mark.parametrize("seed", range(12))
def test_skipping_far_sides_finds_the_same_faults(seed):
    rng = np.random.default_rng(seed)
    shapes = detailed_map(rng)
    segments = match_segments(shapes)
    for units in (np.arange(len(shapes)), np.flatnonzero(rng.random(len(shapes)) < 0.7)):
        for width in (0, 0.01):
            faults = shapely.coverage_invalid_edges(shapes[units], gap_width=width)
            expected = units[~shapely.is_empty(faults)]
            assert misaligned_among(segments, units, width).tolist() == expected.tolist()

    sides = segments.unshared
    lines, unit = shapely.linestrings(segments.ends(sides)), segments.unit[sides]
    a, b = shapely.STRtree(lines).query(lines, "dwithin", 3)
    near = sides_near_others(segments, 3)
    assert set(sides[a[unit[a] != unit[b]]]) <= set(near)
    assert len(near) < len(sides) / 2


@pytest.mark.parametrize("turns", [1.3, 2.4])
def test_a_short_cut_does_not_turn_a_ring_around(turns):
    angle = np.linspace(0, 2 * np.pi * turns, 200)
    middle = shapely.linestrings((5 + angle) * np.cos(angle), (5 + angle) * np.sin(angle))
    spiral = shapely.buffer(middle, 0.1, cap_style="flat", join_style="mitre")
    corners = [
        point for point in spiral.exterior.coords[1:] if np.hypot(point[0] - 5, point[1]) < 0.11
    ]
    shapes = np.array([spiral, Polygon([(5, -0.2), *corners])])
    assert not misaligned_among(match_segments(shapes), np.arange(2), 0).size


def test_only_a_side_of_exactly_two_units_is_shared():
    left, right = box(-1, 0, -0.0, 1), box(0, 0, 1, 1, ccw=False)
    assert sorted(match_segments(np.array([left, right])).across) == [-1] * 6 + [0, 1]
    for shapes in ([left, left], [left, right, right], [left, right, left, right]):
        assert (match_segments(np.array(shapes)).across == -1).all()


def test_an_overlap_does_not_double_a_border():
    state = read_shapes([box(0, 0, 2.1, 1), box(2, 0, 3, 1)])
    assert_measures(state.graph, {"a": box(0, 0, 2, 1), "b": box(2, 0, 3, 1)}, KM)
    assert state.flagged["overlap"] == ["a", "b"]


def test_a_unit_drawn_on_top_of_another_survives():
    graph = read_shapes([box(0, 0, 3, 3), box(1, 1, 2, 2)]).graph
    assert_measures(graph, {"a": box(0, 0, 3, 3) - box(1, 1, 2, 2), "b": box(1, 1, 2, 2)}, KM)


def test_a_sliver_is_closed():
    state = read_shapes([box(0, 0, 1, 1), Polygon([(1, 0), (2, 0), (2, 1), (1, 1), (1.004, 0.5)])])
    assert state.graph.length == pytest.approx([KM], rel=1e-4)
    assert state.graph.outer_border.sum() == pytest.approx(6 * KM)


def test_a_bow_tie_keeps_both_halves():
    state = read_shapes([Polygon([(0, 0), (2, 2), (2, 0), (0, 2)]), box(2, 0, 3, 2)])
    assert state.graph.area == pytest.approx([2 * KM**2] * 2)
    assert state.flagged["invalid polygon"] == state.flagged["several parts"] == ["a"]


@pytest.mark.parametrize("last", [Polygon(), None, shapely.Point(9, 9), box(5, 5, 6, 6)])
def test_empty_and_copied_shapes_are_refused(last):
    with pytest.raises(InputError, match=r"map\.parquet .* 1 unit: [cd]\."):
        read_shapes([box(0, 0, 1, 1), box(1, 0, 2, 1), box(5, 5, 6, 6), last])


ISLANDS = [box(0, 0, 1, 1), box(1, 0, 2, 1), box(2, 0, 3, 1), box(5, 0, 6, 1), box(6.5, 0, 7, 1)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, ["cd", "de"]),
        ({"counties": list("XYYXZ")}, ["ad", "de"]),
        ({"counties": list("XYZXY")}, ["ad", "be"]),
        ({"bridges": [["e", "a"], ["d", "e"], ["a", "b"]]}, ["ae", "de"]),
    ],
)
def test_islands_are_bridged(settings, expected):
    state = read_shapes(ISLANDS, **settings)
    assert bridges(state.graph) == expected
    assert sum(sentence.startswith("Bridged") for sentence in state.repairs) == 2
    rows = edges_table(state.graph).to_pandas().query("is_bridge")
    assert rows[["length", "chord", "slack"]].to_numpy().tolist() == [[0, 0, 1]] * 2


@pytest.mark.parametrize(
    ("given", "message"),
    [([["a", "d"]], r"(?s)2 pieces.*1 unit: e"), ([["a", "z"]], "1 unit: z"), ([], "3 pieces")],
)
def test_given_bridges_must_do(given, message):
    with pytest.raises(InputError, match=message):
        read_shapes(ISLANDS, bridges=given)


@pytest.mark.parametrize("seed", range(5))
def test_generated_archipelagos_get_the_shortest_bridges(seed):
    corners = np.random.default_rng(seed).uniform(0, 100, (9, 2))
    shapes = shapely.buffer(shapely.points(corners), 0.8, quad_segs=[1, 100][seed % 2])
    distances = nx.from_numpy_array(shapely.distance(shapes[:, None], shapes))
    tree = nx.minimum_spanning_tree(distances)
    expected = sorted("".join(sorted(chr(97 + i) for i in edge)) for edge in tree.edges)
    assert bridges(read_shapes(shapes).graph) == expected


@pytest.mark.parametrize("seed", range(5))
def test_generated_graphs_survive_json_in_any_order(seed, tmp_path):
    rng, graph = (
        np.random.default_rng(seed),
        nx.connected_watts_strogatz_graph(30, 4, 0.3, seed=seed),
    )
    nx.set_node_attributes(graph, dict(enumerate(rng.uniform(0, 9, 30))), "population")
    nx.set_edge_attributes(graph, {edge: rng.uniform(1, 2) for edge in graph.edges}, "shared_perim")
    shuffled = nx.Graph()
    shuffled.add_nodes_from((int(n), graph.nodes[n]) for n in rng.permutation(30))
    shuffled.add_edges_from(reversed(list(graph.edges(data=True))))
    one, other = (read(write_graph(g, tmp_path / "g.json")).graph for g in (graph, shuffled))
    assert edges_table(one).equals(edges_table(other))
    assert one.population.tolist() == [graph.nodes[int(n)]["population"] for n in one.unit]
    assert by_edge(one, one.length) == {
        tuple(sorted(map(str, ends))): length for *ends, length in graph.edges(data="shared_perim")
    }


def test_a_graph_in_pieces_is_refused_unless_bridged(tmp_path):
    graph = grid(3, 3)
    nx.set_edge_attributes(graph, 2.0, "shared_perim")
    graph.add_node("isle", population=1)
    file = write_graph(graph, tmp_path / "g.json")
    with pytest.raises(InputError, match="1 unit: isle"):
        read(file)
    assert bridges(read(file, bridges=[[0, "isle"]]).graph) == ["0isle"]

    graph.add_edge(0, "isle")
    by_hand = read(write_graph(graph, tmp_path / "g.json")).graph
    assert (bridges(by_hand), by_hand.length.sum()) == (["0isle"], 24)
    del graph.edges[3, 4]["shared_perim"]  # an inland border is no bridge
    state = read(write_graph(graph, tmp_path / "g.json"))
    assert np.isnan(state.graph.length).sum() == 1
    assert "3–4" in state.repairs[-1] or "4–3" in state.repairs[-1]


def test_networkx_round_trip():
    graph = read_shapes(ISLANDS, list("XYYXZ")).graph
    back = DualGraph.from_networkx(graph.to_networkx(), county="county")
    assert edges_table(back).equals(edges_table(graph))
    assert back.outer_border.tolist() == graph.outer_border.tolist()


def test_north_carolina(data):
    old = read(data / "nc/nc_2010_vtd.parquet", id="vtd", population="pop").graph
    assert (len(old.unit), len(old.edges)) == (2692, 7593)
    new = read(data / "nc/nc_2020_vtd.parquet", id="GEOID20", population="pop", county="county")
    edges = edges_table(new.graph).to_pandas()
    assert (len(edges), edges.crosses_county.sum()) == (7529, 1303)
    assert len(new.flagged["overlap"]) == 4
