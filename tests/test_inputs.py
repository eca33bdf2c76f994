"""Files as people have them give the clean file's result, or a message with the cause."""

import json
import zipfile
from pathlib import Path

import networkx as nx
import pytest
from helpers import fingerprint, grid, run, write_graph

from manymaps import InputError
from manymaps.geography import limits
from manymaps.geography.readers import layers
from manymaps.geography.readers.state import read_state
from manymaps.geography.settings import StateSettings

IDS = ["001", "002", "010", "011"]
PLAN = "GEOID,District\n001,1\n002,1\n010,2\n011,10\n"
TABLE = 'GEOID,votes\n001,"14,519"\n002,2.5\n010,0\n011,7\n'
SAVED = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";").replace("14;", "14,"),
    "pipes": lambda text: text.replace(",", "|").replace("14|", "14,"),
    "mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n,\n"),
    "title": lambda text: "Results of 2020\n\n" + text,
    "padded title": lambda text: "Results,\n,\n" + text,
    "case": lambda text: text.swapcase(),
    "index": lambda text: "".join(f"{i or ''},{x}\n" for i, x in enumerate(text.splitlines())),
}


def read(file, folder=Path(), **settings):
    return read_state(
        StateSettings(file=str(file), **{"population": "population", **settings}), folder
    )


@pytest.fixture
def read_csv(tmp_path):
    write_graph(nx.relabel_nodes(grid(2, 2), dict(enumerate(IDS))), tmp_path / "g.json")

    def read_as(role, text, **keys):
        file = "it's [1]*.csv"
        (tmp_path / file).write_bytes(text.encode())
        if role == "plan":
            state = read("g.json", tmp_path, plans={"p": {"file": file, **keys}})
            values = [state.plans["p"].labels[each] for each in state.plans["p"].assignment]
        else:
            tables = [{"file": file, "id": "GEOID", **keys}]
            state = read("g.json", tmp_path, tables=tables, tallies=["votes"])
            values = state.graph.tallies["votes"]
        return [value for _, value in sorted(zip(state.graph.unit, values, strict=True))]

    return read_as


@pytest.mark.parametrize("saved", SAVED)
def test_csv_as_saved(read_csv, saved):
    assert read_csv("plan", SAVED[saved](PLAN)) == ["1", "1", "2", "10"]
    assert read_csv("table", SAVED[saved](TABLE)) == [14519, 2.5, 0, 7]


@pytest.mark.parametrize(
    "text",
    [
        PLAN.partition("\n")[2],
        PLAN.replace("002,1", "002,1.0").replace(",10", ",1.000e+01"),
        "District,GEOID\n10,011\n2,010\n1,002\n1,001\n",
        PLAN.replace(",", "|37|").replace("|37|D", "|COUNTYFP|D"),
        PLAN.replace("GEOID,District", "GEOID20,CD118"),
        PLAN.replace("GEOID,District", "GEOID10,plan2"),
        PLAN.replace("GEOID,District", ",district"),
        "Plan, final, v2\n" + PLAN.replace(",", ";"),
        PLAN.replace("GEOID,District", '"id-lowell-3-Council",assignment'),
    ],
)
def test_plan_layouts(read_csv, text):
    assert read_csv("plan", text) == ["1", "1", "2", "10"]


@pytest.mark.parametrize(
    ("role", "text", "message"),
    [
        *[
            ("plan", PLAN.replace(",10", f",{x}"), "no district to 1 unit: 011")
            for x in ("", "NA", "-1", "#REF!")
        ],
        ("plan", PLAN.replace("001", "1"), "leading zeros"),
        ("plan", PLAN.replace("\n0", "\n440010301001" + "0"), "other units.*blocks"),
        ("plan", PLAN.replace("001", "4.4E+14"), "spreadsheet has rounded"),
        ("plan", PLAN + "001,2\n", "more than one row for 1 unit: 001"),
        ("plan", PLAN + "999,2\n", "lacks, on 1 unit: 999"),
        ("plan", PLAN.replace(",1\n", ",a\n").replace(",2", ",A"), 'also "A" for 1 unit: 010'),
        ("plan", "", "empty"),
        ("plan", PLAN.replace(",10", ",1 or 2"), 'but has "1 or 2" for 1 unit: 011'),
        ("plan", PLAN.replace(",1\n", ",TBD\n"), 'but has "TBD" for 2 units: 001, 002'),
        ("plan", PLAN.replace(",1\n", ",-999\n"), "no district to 2 units"),
        ("plan", "id,CD116,new\n001,1,1\n002,1,2\n010,2,1\n011,2,2\n", "districts: CD116, new"),
        ("plan", "id,pop,District\n001,1,\n002,1,\n010,2,\n011,2,\n", "no district to 4"),
        ("table", TABLE.replace("2.5", '"1,46"'), "not a number for 1 unit: 002"),
        ("table", "GEOID,votes,x\n001,1,200,\n002,2,\n010,0,\n011,7,\n", "more cells"),
        ("table", TABLE + "ABSENTEE,40*\n", "match no unit: ABSENTEE"),
        ("table", "GEOID\tvotes\n" + "".join(f"{i}\t1,234\n" for i in IDS), "or a fraction"),
        ("table", TABLE.replace("011,7\n", ""), "no row for 1 unit: 011"),
        ("table", TABLE.replace(",7", ","), "is blank for 1 unit: 011"),
        ("table", TABLE.replace(",7", ",-7"), "is negative for 1 unit: 011"),
        ("table", TABLE.replace(",7", ",7 or 8"), "not a number for 1 unit: 011"),
        ("table", TABLE.replace('"', ""), "more cells than its header"),
        ("table", TABLE + "ABSENTEE,40\n", "40 of .* match no unit: ABSENTEE"),
        ("table", "GEOID;votes\n001;1.234\n002;2\n010;0\n011;7\n", "thousands or a fraction"),
    ],
)
def test_csv_faults(read_csv, role, text, message):
    with pytest.raises(InputError, match=message):
        read_csv(role, text)


def test_labels_that_look_alike_are_one_district(read_csv):
    text = "GEOID,District\n001,Pe\u00f1a 1\n002,Pen\u0303a  1\n010,B\n011,B\n"
    assert read_csv("plan", text) == ["Peña 1", "Peña 1", "B", "B"]


@pytest.mark.parametrize(
    "other",
    ["O\u2019Peña-Lee", "O'Pena-Lee", "O'Peña\u2013Lee", "O'Peña-Lee\0", "\u200bO'Peña-Lee"],
)
def test_a_label_in_two_spellings_is_refused(read_csv, other):
    text = f"GEOID,District\n001,O'Peña-Lee\n002,O'Peña-Lee\n010,{other}\n011,B\n"
    with pytest.raises(InputError, match=r"and also .* for 1 unit: 010"):
        read_csv("plan", text)


def test_a_geojson_feature_is_never_skipped(synthetic, tmp_path):
    (tmp_path / "m.geojson").write_text(
        synthetic[:4].to_json(to_wgs84=True).replace('"Feature"', '"feature"', 1)
    )
    with pytest.raises(InputError, match="4 features, and only 3"):
        read(tmp_path / "m.geojson")


def test_a_title_above_a_wide_table(read_csv):
    wide = "".join(row.replace(",", ",1" * 40 + ",", 1) for row in TABLE.splitlines(True))
    assert read_csv("table", "Results\n" + wide) == [14519, 2.5, 0, 7]


def test_a_column_that_counts_rows_is_not_taken_for_the_ids(tmp_path):
    graph = grid(2, 3)
    nx.set_node_attributes(graph, {node: node + 1 for node in graph}, "ID")
    write_graph(graph, tmp_path / "g.json")
    rows = "1,1,1\n2,4,1\n3,2,2\n4,5,2\n5,3,3\n6,6,3\n"
    (tmp_path / "p.csv").write_text("OBJECTID,ID,District\n" + rows)
    state = read("g.json", tmp_path, id="ID", plans={"p": {"file": "p.csv"}})
    by_id = state.plans["p"].assignment[state.graph.unit.argsort()]
    assert by_id.tolist() == [0, 1, 2, 0, 1, 2]
    (tmp_path / "p.csv").write_text("OBJECTID,unit,District\n" + rows)
    with pytest.raises(InputError, match="two columns that could be the ids"):
        read("g.json", tmp_path, id="ID", plans={"p": {"file": "p.csv"}})


def test_parts_that_pair_by_place_must_agree(synthetic, tmp_path):
    synthetic[["population", "geometry"]].to_file(tmp_path / "a.shp")
    synthetic[["population", "geometry"]][1:].to_file(tmp_path / "b.shp")
    (tmp_path / "b.dbf").replace(tmp_path / "a.dbf")
    with pytest.raises(InputError, match=f"{len(synthetic)} shapes, and {len(synthetic) - 1} rows"):
        read(tmp_path / "a.shp")
    document = nx.adjacency_data(grid(3, 4))
    document["nodes"].append(document["nodes"].pop(0))
    (tmp_path / "g.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match="only one end lists"):
        read(tmp_path / "g.json")


def test_spare_rows_and_decimal_commas(read_csv):
    assert read_csv("table", TABLE + "Total,14528.5\n")[0] == 14519
    assert read_csv("table", TABLE + "999,4\n", other_rows="ignore")[0] == 14519
    german = "GEOID;votes\n001;1.234\n002;2\n010;0\n011;7\n"
    assert read_csv("table", german, decimal=",")[0] == 1234
    assert read_csv("table", german.replace(";2", ";2,5"))[:2] == [1234, 2.5]


@pytest.mark.parametrize("suffix", ["shp", "gpkg", "geojson", "zip"])
def test_formats(synthetic, synthetic_file, tmp_path, suffix):
    path = tmp_path / f"a map #1.{suffix}"
    synthetic.to_crs(4326).to_file(path.with_suffix(".shp") if suffix == "zip" else path)
    if suffix == "zip":
        parts = list(tmp_path.iterdir())
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("__MACOSX/in/._a.shp", "litter")
            for part in parts:
                archive.write(part, f"in/{part.name}")
    graph, clean = (read(each, id="precinct").graph for each in (path, synthetic_file))
    assert graph.edges.tolist() == clean.edges.tolist()
    assert graph.length == pytest.approx(clean.length, abs=1e-3)
    assert graph.population.tolist() == clean.population.tolist()


def test_several_layers_and_no_crs(synthetic, tmp_path):
    for layer in ("old", "new"):
        synthetic.assign(population=len(layer) + (layer == "new")).to_file(
            tmp_path / "a.gpkg", layer=layer
        )
    with pytest.raises(InputError, match=r'(?s)"old", "new".*layer = '):
        read(tmp_path / "a.gpkg")
    assert set(read(tmp_path / "a.gpkg", layer="new").graph.population) == {4}
    synthetic.to_crs(3857).set_crs(None, allow_override=True).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match='crs = "EPSG'):
        read(tmp_path / "b.parquet")
    in_iowa = synthetic.set_crs(26915, allow_override=True).translate(4e5, 4.6e6).to_crs(4326)
    synthetic.set_geometry(in_iowa).to_parquet(tmp_path / "c.parquet")
    with pytest.raises(InputError, match="not in its coordinate system"):
        read(tmp_path / "c.parquet", crs="EPSG:3857")
    area = read(tmp_path / "b.parquet", crs="EPSG:3857").graph.area.sum()
    assert area == pytest.approx(synthetic.area.sum(), rel=1e-4)


def test_neighbour_lists_and_limits(tmp_path, monkeypatch):
    lists = {"OUT_OF_STATE": ["001"], "001": ["002", "OUT_OF_STATE"], "002": ["010"], "010": []}
    with zipfile.ZipFile(tmp_path / "n.zip", "w") as archive:
        archive.writestr("n.json", json.dumps(lists))
    (tmp_path / "t.csv").write_text("id,population\n010,3\n001,1\n002,2\n")
    graph = read("n.zip", tmp_path, tables=[{"file": "t.csv", "id": "id"}]).graph
    assert sorted(graph.population[graph.edges].sum(axis=1)) == [3, 5]
    monkeypatch.setattr(limits, "MAX_UNITS", 2)
    with pytest.raises(InputError, match="3 units, and the limit is 2"):
        read("n.zip", tmp_path)
    monkeypatch.setattr(layers, "MAX_UNZIPPED_BYTES", 10)
    with pytest.raises(InputError, match="unzips to"):
        read("n.zip", tmp_path)


def test_row_order_changes_no_plan_and_no_score(study, synthetic, tmp_path):
    first = run(study, tmp_path / "first")
    synthetic.sample(frac=1, random_state=0).to_parquet(tmp_path / "shuffled.parquet")
    study["states"]["S"]["file"] = str(tmp_path / "shuffled.parquet")
    second = run(study, tmp_path / "second")
    for view in ("assignments", "plans", "districts", "outcomes", "named_plans"):
        assert fingerprint(first, view) == fingerprint(second, view)


@pytest.mark.parametrize(
    ("file", "id", "population", "total", "edges"),
    [
        ("IA_counties.zip", "GEOID10", "TOTPOP", 3_046_355, [222]),
        ("DE_precincts.zip", "ID", "TOTPOP", 897_934, [1120]),
        ("VT_towns.zip", "GEOID10", "TOTPOP", 625_640, [609]),
        ("CT_precincts.zip", "PRECINCT", "TOTPOP", 3_574_097, range(2065, 2086)),
        ("RI_precincts.zip", "JOINID", "TOTPOP", 1_051_958.892138, range(1060, 1080)),
        ("Geojson_NH.v06.zip", "id", "datasets.T_20_CENS.Total", 1_377_529, [879]),
    ],
)
def test_as_found(data, file, id, population, total, edges):
    graph = read(file, data / "as-found", id=id, population=population).graph
    assert graph.population.sum() == pytest.approx(total, abs=1e-5)
    assert len(graph.edges) in edges


def test_topojson_and_blocks(data):
    tables = [{"file": "nc/nc_2020_vtd.parquet", "id": "GEOID20"}]
    keys = {"id": "GEOID20", "population": "pop", "crs": "EPSG:4269", "tables": tables}
    graph = read("as-found/NC_vtd_quantized_topo.json", data, **keys).graph
    assert (len(graph.edges), graph.population.sum()) == (7529, 10_439_388)
    keys = {"tables": [{"file": "ri_2010_block.csv", "id": "GEOID"}], "population": "pop"}
    plans = {"p": {"file": "44_RI_CD116.csv"}}
    state = read("block_contiguity.json", data / "large", plans=plans, **keys)
    assert (state.graph.population.sum(), state.plans["p"].labels) == (1_052_567, ["01", "02"])
