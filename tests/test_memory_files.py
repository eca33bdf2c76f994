"""Units, tables and plans in memory come back from their files as the objects hold them."""

import dataclasses
import decimal
import os
import subprocess
import sys
from pathlib import Path

import geopandas
import gerrychain
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import rustworkx
import shapely

from manymaps import DualGraph, InputError, synthetic_state
from manymaps.geography.readers.files import files_of
from manymaps.geography.readers.memory import (
    is_in_memory,
    plan_as_file,
    table_as_file,
    units_as_file,
)
from manymaps.geography.readers.state import read_state
from manymaps.geography.settings import StateSettings
from manymaps.geography.synthetic import CRS

LOOK_MISSING = ["NA", "None", "nan", "null", "-", "N/A"]


@pytest.fixture
def read(tmp_path):
    def write(name, suffix, contents):
        (tmp_path / f"{name}{suffix}").write_bytes(contents)
        return f"{name}{suffix}"

    def read_objects(units, plan=None, table=None, table_id=None, translate=True, **settings):
        settings = {"population": "population", **settings}
        if plan is not None:
            file = plan_as_file(plan, settings.get("id"), units if translate else None)
            settings["plans"] = {"p": {"file": write("plan", *file)}}
        if table is not None:
            settings["tables"] = [{"file": write("table", *table_as_file(table)), "id": table_id}]
        file = write("units", *units_as_file(units))
        return read_state(StateSettings(file=file, **settings), tmp_path)

    return read_objects


def squares(index=None):
    """Six squares in a row."""
    columns = {"population": range(10, 16), "name": list("fedcba"), "district": [1, 1, 2, 2, 2, 10]}
    shapes = [shapely.box(1000 * i, 0, 1000 * i + 1000, 1000) for i in range(6)]
    frame = geopandas.GeoDataFrame(columns, geometry=shapes, crs=CRS)
    return frame if index is None else frame.set_axis(index)


def path_graph(nodes=(3, 0, 5, 1, 4, 2)):
    """A path whose node ids are not their positions, as GerryChain's own numbers are."""
    graph = nx.path_graph(nodes)
    for place, node in enumerate(graph):
        graph.nodes[node].update(population=10 + place, name="fedcba"[place])
    return graph


def awkward_grid():
    graph = nx.grid_2d_graph(2, 3)
    for place, node in enumerate(graph):
        graph.nodes[node].update(
            population=np.int32(place + 1),
            votes=np.float32(0.1) * place,
            money=decimal.Decimal("1.234"),
            area=np.float64(place + 1) / 3,
            county=[np.str_("A"), np.nan, None, pd.NA, (1, np.int64(2)), 7][place],
            nested={"total": np.int64(place), "shape": object()},
            geometry=shapely.Point(node),
            anything=object(),
            tags={"x", "y", "z"},
            array=np.arange(3),
        )
        if place:
            graph.nodes[node]["large"] = 2**60 + place
    for place, edge in enumerate(graph.edges):
        graph.edges[edge].update(shared_perim=np.float64(place + 1) / 7, anything=object())
    graph.add_edge((0, 0), (1, 2), shared_perim=0, is_bridge=np.True_)
    return graph


def by_id(state, values):
    return dict(zip(state.graph.unit, values.tolist(), strict=True))


def districts(state):
    plan = state.plans["p"]
    return by_id(state, np.array(plan.labels)[plan.assignment])


def as_text(plan):
    return {str(key): str(value) for key, value in plan.items()}


def assert_same_graph(graph, other):
    for field in dataclasses.fields(DualGraph):
        np.testing.assert_equal(getattr(graph, field.name), getattr(other, field.name), field.name)


def test_a_frame_gives_the_state_that_its_file_gives(read, tmp_path):
    frame = synthetic_state(60, 3).to_crs(4326).sample(frac=1, random_state=0)
    frame.to_parquet(tmp_path / "map.parquet")
    settings = {"id": "precinct", "county": "county", "tallies": ["blue"]}
    file = StateSettings(file="map.parquet", population="population", **settings)
    assert_same_graph(read(frame, **settings).graph, read_state(file, tmp_path).graph)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(6),
        pd.RangeIndex(2, 14, 2),
        pd.Index([5, 4, 3, 2, 1, 0]),
        pd.Index(["001", "002", "NA", "nan", 'é,"', "6"], name="GEOID"),
        pd.MultiIndex.from_product([["x", "y"], [1, 2, 3]]),
    ],
)
def test_the_index_of_a_frame_is_its_ids(read, index):
    frame = squares(index)
    state = read(frame, plan=frame["district"])
    assert as_text(by_id(state, state.graph.population)) == as_text(frame["population"])
    assert districts(state) == as_text(frame["district"])
    assert state.plans["p"].labels == ["1", "2", "10"]


def test_an_id_column_overrides_the_index(read):
    assert set(read(squares([0] * 6), id="name").graph.unit) == set("abcdef")
    assert set(read(squares().set_index("name"), id="name").graph.unit) == set("abcdef")
    with pytest.raises(InputError, match="more than one row for 1 unit: 0"):
        read(squares([0] * 6))
    with pytest.raises(InputError, match=r"the index of .* is blank in rows 2"):
        read(squares(["a", None, "c", "d", "e", "f"]))


def test_a_frame_is_checked_like_a_file(read):
    bare = squares().set_crs(None, allow_override=True)
    with pytest.raises(InputError, match="which coordinate system"):
        read(bare)
    assert_same_graph(read(bare, crs=CRS).graph, read(squares()).graph)
    with pytest.raises(InputError, match="is blank for 1 unit: 5"):
        read(squares().assign(population=pd.array([1, 1, 1, 1, 1, None], "Int64")))
    with pytest.raises(InputError, match="has no polygon for 1 unit: 5"):
        read(squares().set_geometry([*squares().geometry[:5], None], crs=CRS))
    with pytest.raises(InputError, match="fewer than two units"):
        read(squares()[:0])


def test_a_graph_keeps_its_awkward_values(read):
    graph = awkward_grid()
    tallies = ["votes", "money", "nested.total"]
    state = read(graph, county="county", tallies=tallies, regions=["large"])
    ids, found = [str(node) for node in graph], state.graph

    def in_order(values):
        return [by_id(state, values)[each] for each in ids]

    assert in_order(found.population) == [1, 2, 3, 4, 5, 6]
    assert in_order(found.row) == [0, 1, 2, 3, 4, 5]
    assert in_order(found.area) == [(i + 1) / 3 for i in range(6)]
    assert in_order(found.county) == ["A", None, None, None, "(1, 2)", "7"]
    assert in_order(found.tallies["votes"]) == [float(np.float32(0.1) * i) for i in range(6)]
    assert in_order(found.tallies["money"]) == [1.234] * 6
    assert in_order(found.tallies["nested.total"]) == [0, 1, 2, 3, 4, 5]
    assert in_order(found.regions["large"]) == [None, *(str(2**60 + i) for i in range(1, 6))]
    lengths = dict(zip(map(frozenset, found.unit[found.edges]), found.length, strict=True))
    assert lengths == {frozenset(map(str, e)): x for *e, x in graph.edges(data="shared_perim")}
    assert found.is_bridge.tolist() == (found.length == 0).tolist()


@pytest.mark.parametrize("column", ["geometry", "anything", "tags", "array", "nested"])
def test_a_column_of_objects_is_refused_only_if_it_is_used(read, column):
    with pytest.raises(InputError, match=f'"{column}" .* not numbers or text'):
        read(awkward_grid(), county=column)


def test_a_node_attribute_called_id_is_kept(read):
    graph = path_graph()
    assert set(read(graph, id="id").graph.unit) == set("012345")
    nx.set_node_attributes(graph, dict(graph.nodes(data="name")), "id")
    assert set(read(graph, id="id").graph.unit) == set("abcdef")
    assert set(read(graph).graph.unit) == set("012345")


def test_gerrychain_graphs_give_the_bytes_of_their_networkx_graph():
    graph = awkward_grid()
    graph.add_node("island", population=0)
    expected = units_as_file(graph)
    wrapped = gerrychain.Graph.from_networkx(graph)
    partition = gerrychain.Partition(wrapped, dict.fromkeys(graph, 1))
    assert partition.graph.is_rx_graph()
    for each in (graph, wrapped, wrapped.convert_from_nx_to_rx(), partition.graph):
        assert units_as_file(each) == expected


def test_a_gerrychain_graph_made_from_rustworkx(read):
    inner = rustworkx.PyGraph()
    inner.add_nodes_from([{"population": 5}, {"population": 6}, {"population": 7}])
    inner.add_edges_from([(0, 1, {}), (1, 2, {})])
    state = read(gerrychain.Graph.from_rustworkx(inner))
    assert by_id(state, state.graph.population) == {"0": 5, "1": 6, "2": 7}


def test_a_dual_graph_comes_back_whole(read):
    frame = synthetic_state(60, 3).sample(frac=1, random_state=0)
    frame.loc[0, "geometry"] = shapely.box(-9000, 0, -8000, 1000)
    frame["city"] = np.where(frame["enacted"] == 1, "Town", None)
    frame["share"] = frame["blue"] / 3
    settings = {
        "county": "county",
        "regions": ["city", "county", "enacted"],
        "tallies": ["share", "population", "enacted"],
    }
    graph = read(frame, id="precinct", **settings).graph
    assert graph.is_bridge.sum() == 1 and (graph.chord < graph.length).any()
    back = read(graph, **settings)
    assert_same_graph(back.graph, graph)
    assert back.repairs == []
    bare = DualGraph.from_networkx(path_graph())
    assert_same_graph(read(bare).graph, bare)


@pytest.mark.parametrize("index", [None, "key", "index"])
def test_a_table_is_joined_by_a_column_or_its_index(read, index):
    table = pd.DataFrame({"key": list("abcdef"), "votes": np.arange(6) / 7, "city": LOOK_MISSING})
    given = table if index is None else table.set_index("key")
    given = given.rename_axis(None) if index == "index" else given
    keys = {"table": given, "table_id": index or "key", "tallies": ["votes"], "regions": ["city"]}
    state = read(squares().set_index("name").rename_axis(None), **keys)
    assert by_id(state, state.graph.tallies["votes"]) == dict(table[["key", "votes"]].values)
    assert by_id(state, state.graph.regions["city"]) == dict(table[["key", "city"]].values)
    with pytest.raises(InputError, match="have none"):
        read(squares(), **keys)


@pytest.mark.parametrize("labels", [LOOK_MISSING, [2, 0, 1, 5, 3, 4], ['a,"b', "c;é"] * 3])
@pytest.mark.parametrize("graph", [path_graph, awkward_grid])
def test_every_kind_of_plan_keeps_its_labels(read, graph, labels):
    plan = dict(zip(graph(), labels, strict=True))
    assert districts(read(graph(), plan)) == as_text(plan)
    others = pd.Series(plan), dict(reversed(plan.items())), gerrychain.Partition(graph(), plan)
    assert all(plan_as_file(other) == plan_as_file(plan) for other in others)


def test_spellings_of_one_label_are_united_as_in_a_file(read):
    plan = read(squares(), dict(enumerate([1, "01", 1.0, "2 A", "2\nA", " 2 A"]))).plans["p"]
    assert plan.labels == ["01", "2 A"]


def test_labels_that_look_missing_are_kept_and_missing_ones_are_not(read):
    state = read(squares().assign(county=[*LOOK_MISSING[:5], None]), county="county")
    assert state.graph.county[np.argsort(state.graph.row)].tolist() == [*LOOK_MISSING[:5], None]
    for missing in (None, np.nan, pd.NA, -1):
        with pytest.raises(InputError, match="gives no district to 1 unit: 5"):
            read(squares(), dict(enumerate([1, 1, 1, 2, 2, missing])))
    with pytest.raises(InputError, match="no row for 1 unit: 5"):
        read(squares(), dict.fromkeys(range(5), 1))
    with pytest.raises(InputError, match="ids that the state lacks, on 1 unit: 6"):
        read(squares(), dict.fromkeys(range(7), 1))


def test_a_plan_keyed_by_node_is_translated_to_the_id_column(read):
    graph, labels = path_graph(), list("XXYYYZ")
    plan, expected = (dict(zip(keys, labels, strict=True)) for keys in (graph, "fedcba"))
    for given in (plan, expected, pd.Series(plan)):
        assert districts(read(graph, given, id="name")) == expected
    assert districts(read(squares(), pd.Series(labels), id="name")) == expected
    partition = gerrychain.Partition(graph, plan)
    assert districts(read(graph, partition, id="name", translate=False)) == expected
    named = gerrychain.Partition(nx.path_graph("fedcba"), expected)
    assert districts(read(graph, named, id="name", translate=False)) == expected
    with pytest.raises(InputError, match="on other units than the study's"):
        read(graph, plan, id="name", translate=False)
    with pytest.raises(InputError, match="which the Partition's graph lacks"):
        plan_as_file(partition, "GEOID")


def test_keys_that_fit_both_the_nodes_and_the_ids_are_refused(read):
    frame = squares().assign(number=[5, 4, 3, 2, 1, 0])
    with pytest.raises(InputError, match="could be node ids"):
        read(frame, frame["district"], id="number")
    plan = frame.set_index("number")["district"]
    assert districts(read(frame, plan, id="number")) == as_text(plan)


def example_files():
    graph = awkward_grid()
    graph.add_edges_from(((0, 0), node) for node in {(0, 2), (1, 1)})
    for node in graph:
        graph.nodes[node].update(dict.fromkeys(set("pqrstuv"), 1))
    return [
        units_as_file(graph),
        units_as_file(squares(list("uvwxyz")).assign(anything=object())),
        units_as_file(DualGraph.from_networkx(path_graph())),
        table_as_file(squares()),
        plan_as_file({key: key for key in set("abcdef")}),
    ]


def test_another_process_writes_the_same_bytes():
    code = "import test_memory_files as t; print(t.example_files())"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    folder = Path(__file__).parent
    output = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environment)
    assert output.decode().strip() == str(example_files())


def test_every_change_changes_the_bytes():
    frame, graphs = squares(), [path_graph() for _ in range(5)]
    graphs[1].nodes[0]["population"] += 1
    graphs[2].add_edge(3, 2)
    graphs[3].edges[3, 0]["shared_perim"] = 1
    graphs[4].nodes[0]["boundary_perim"] = 1
    dual = DualGraph.from_networkx(graphs[0])
    units = [
        frame,
        frame.assign(population=frame["population"] + 1e-12),
        frame.rename(columns={"name": "other"}),
        frame.set_geometry(frame.translate(1e-9)),
        frame.set_crs(3857, allow_override=True),
        squares(range(1, 7)),
        *graphs,
        dual,
        dataclasses.replace(dual, chord=np.ones(5)),
        dataclasses.replace(dual, is_bridge=np.ones(5, bool)),
        dataclasses.replace(dual, regions={"city": dual.unit}),
    ]
    files = [units_as_file(each) for each in units]
    files += [table_as_file(each) for each in units[:3]]
    files += [plan_as_file(each) for each in ({0: 1, 1: 2}, {0: 2, 1: 1}, {0: 1, 2: 2})]
    assert len(set(files)) == len(files)


def test_data_is_told_from_settings():
    partition = gerrychain.Partition(path_graph(), dict.fromkeys(range(6), 1))
    graphs = path_graph(), partition.graph, DualGraph.from_networkx(path_graph())
    assert all(map(is_in_memory, [*graphs, partition, squares(), pd.Series([1]), {"a": 1}]))
    settings = ["map.shp", Path("map.shp"), {"file": "plan.csv", "prefix": ""}, {"id": "x"}, None]
    assert not any(map(is_in_memory, settings))


def test_anything_else_is_refused():
    assignment = gerrychain.Partition(path_graph(), dict.fromkeys(range(6), 1)).assignment
    parallel = nx.MultiGraph([(0, 1, {"shared_perim": 1}), (0, 1, {"shared_perim": 2})])
    for convert, value, message in [
        (units_as_file, pd.DataFrame(squares()), "DataFrame cannot be a state's units"),
        (units_as_file, geopandas.GeoDataFrame({"population": [1, 2]}), "no geometry column"),
        (units_as_file, nx.path_graph([object(), object()]), "ids are not numbers, text or tuples"),
        (units_as_file, parallel, "several edges between 0 and 1"),
        (table_as_file, {"a": [1]}, "dict cannot be a table"),
        (plan_as_file, [1, 2], "list cannot be a plan"),
        (plan_as_file, assignment, "Give the Partition itself"),
    ]:
        with pytest.raises(InputError, match=message):
            convert(value)


def test_light_modules_import_no_heavy_library():
    code = """if True:
        import sys
        import manymaps.geography.readers.files, manymaps.geography.settings
        assert not {"numba", "pandas"} & set(sys.modules)
        import manymaps.geography.state
        from manymaps.geography.readers import memory
        assert memory.is_in_memory({0: 1}) and memory.plan_as_file({0: 1})
        assert not {"gerrychain", "networkx", "pyproj", "shapely", "geopandas"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_files_of_a_data_set(tmp_path):
    parts = [tmp_path / f"map.{suffix}" for suffix in ("DBF", "prj", "shp", "shx")]
    others = [tmp_path / "map.csv", tmp_path / "other.dbf", tmp_path / "sub" / "file"]
    (tmp_path / "sub").mkdir()
    for path in parts + others:
        path.touch()
    assert files_of(tmp_path / "map.shp") == parts
    assert files_of(tmp_path / "map.csv") == others[:1]
    assert files_of(tmp_path) == sorted(parts + others)
