import json

import geopandas
import gerrychain
import numpy as np
import pandas as pd
import pytest
from binary_ensemble import BenDecoder, BenEncoder, encode_ben_to_xben
from helpers import cli, fingerprint, run, write_study

from manymaps import InputError
from manymaps.api.exporting import export
from manymaps.api.importing import import_plans
from manymaps.store.formats.ben_writer import write_ben
from manymaps.store.formats.ensemble_files import read_plans


@pytest.fixture
def shuffled(study, synthetic, tmp_path):
    """The state's rows, in an order that is neither the ids' nor the sampler's."""
    frame = synthetic.sample(frac=1, random_state=1, ignore_index=True)
    frame.to_parquet(tmp_path / "state.parquet")
    study["states"]["S"]["file"] = str(tmp_path / "state.parquet")
    return frame


@pytest.fixture
def results(study, shuffled, tmp_path):
    return run(study, tmp_path / "out", segment_steps=120)


def stored(results, frame):
    rows = results.sql("FROM assignments WHERE ensemble = 'e'")
    return rows.pivot(index=["chain", "step"], columns="unit", values="district")[
        frame.precinct
    ].to_numpy()


def test_ben_reads_back_plan_for_plan_in_the_inputs_order(results, shuffled, tmp_path):
    assert cli("export", tmp_path / "out", tmp_path / "e.ben").returncode == 0
    assert np.array_equal(list(BenDecoder(tmp_path / "e.ben")), stored(results, shuffled))
    with pytest.raises(InputError, match="already exists"):
        export(tmp_path / "out", tmp_path / "e.ben")


RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    "plans",
    [
        *(
            RANDOM.integers(0, 2**bits, (40, 3 + bits)).repeat(bits, axis=1)
            for bits in range(1, 17)
        ),
        RANDOM.integers(1, 3, (200, 2)),
        np.zeros((1, 1), int),
        pytest.param(np.repeat([[65_535, 2, 3]], [65_535, 140_000, 1], axis=1), id="long runs"),
        pytest.param(np.repeat([[1, 2], [2, 1]], [65_536, 65_535], axis=0), id="many repeats"),
    ],
)
def test_ben_files_are_those_of_the_library(plans, tmp_path):
    ours, theirs = tmp_path / "ours.ben", tmp_path / "theirs.ben"
    write_ben(np.array_split(plans, 3), ours)
    with BenEncoder(theirs, variant="mkv_chain") as encoder:
        for plan in plans.tolist():
            encoder.write(plan)
    assert ours.read_bytes() == theirs.read_bytes()
    assert list(BenDecoder(ours)) == plans.tolist()
    assert np.array_equal(np.concatenate(list(read_plans(theirs, plans.shape[1]))), plans)


@pytest.mark.parametrize("ending", ["ben", "xben", "jsonl"])
def test_an_imported_ensemble_is_like_our_own(study, results, tmp_path, monkeypatch, ending):
    files = [tmp_path / f"{chain}.{ending}" for chain in range(2)]
    for chain, file in enumerate(files):
        export(
            tmp_path / "out",
            plain := file.with_suffix(".ben") if ending == "xben" else file,
            chain=chain,
        )
        if ending == "xben":
            encode_ben_to_xben(plain, file)
    monkeypatch.setattr("manymaps.sampler.chain.LOG_ROWS", 150)
    monkeypatch.setattr("manymaps.store.formats.ensemble_files.BATCH_CELLS", 40_000)
    imported = import_plans(study, files, tmp_path / "other", name="e")
    for view in ("assignments", "plans", "districts", "outcomes"):
        assert fingerprint(imported, view) == fingerprint(results, view)
    pd.testing.assert_frame_equal(imported.diagnose(), results.diagnose())
    pd.testing.assert_frame_equal(imported.compare("enacted"), results.compare("enacted"))

    study["ensembles"] = {"own": study["ensembles"]["e"]}
    study["states"]["S"]["elections"]["F"] = {"gold": "gold", "blue": "blue"}
    later = run(study, tmp_path / "other").sql(
        "FROM outcomes WHERE ensemble = 'e' AND election = 'F'"
    )
    assert len(later) == 600


def test_the_unit_order_is_checked(study, results, shuffled, tmp_path):
    plans, order = stored(results, shuffled)[:5], np.argsort(shuffled.precinct.to_numpy())
    file = tmp_path / "sorted.jsonl"

    def write(plans):
        file.write_text("".join(json.dumps({"assignment": plan}) + "\n" for plan in plans))

    write(plans[:, order].tolist())
    with pytest.raises(InputError, match="another order"):
        import_plans(study, file, tmp_path / "new", name="i")
    assert not (tmp_path / "new").exists()
    (tmp_path / "ids.txt").write_text("\n".join(sorted(shuffled.precinct)))
    arguments = [file, "--out", tmp_path / "out", "--name", "i", "--order", tmp_path / "ids.txt"]
    assert cli("import", write_study(study, tmp_path / "s.toml"), *arguments).returncode == 0
    both = results.sql(
        "SELECT count(DISTINCT total_perimeter), count(*) FROM plans WHERE chain = 0 AND step = 5"
    )
    assert both.iloc[0].tolist() == [1, 2]
    for bad, message in (
        (plans[:, 1:], "399 units"),
        ([plans[0], plans[1] + 1], "plan 2 .* other districts"),
        ([*plans[:2], plans[2].clip(2)], "plan 3 .* other districts"),
    ):
        write(np.array(bad).tolist())
        with pytest.raises(InputError, match=message):
            import_plans(study, file, tmp_path / "new", name="i")


def test_the_nesting_papers_own_chain(data, tmp_path):
    state = {"file": str(data / "oh/OH_house_22.json")}
    state["elections"] = {"SEN18": {"dem": "G18USSDBRO", "rep": "G18USSRREN"}}
    results = import_plans(
        {"states": {"OH": state}}, data / "oh/OH_Swap_E.chain", tmp_path, name="paper"
    )
    seats = results.sql(
        "SELECT count(*), min(seats), max(seats), round(avg(seats), 3) FROM outcomes"
    )
    assert seats.iloc[0].tolist() == [1_000_000, 14, 23, 18.187]


def test_one_plan_as_csv_and_as_polygons(results, shuffled, tmp_path):
    export(tmp_path / "out", tmp_path / "p.csv", chain=1, step=130)
    plan = pd.read_csv(tmp_path / "p.csv")
    assert plan.GEOID20.tolist() == shuffled.precinct.tolist()
    assert plan.District.tolist() == stored(results, shuffled)[429].tolist()
    expected = results.sql("FROM named_districts ORDER BY district")
    for name in ("d.geojson", "d.gpkg", "d.parquet"):
        export(tmp_path / "out", tmp_path / name, plan="enacted")
        read = geopandas.read_parquet if name.endswith("parquet") else geopandas.read_file
        shapes = read(tmp_path / name).to_crs(results.manifest.states["S"].projection)
        assert shapes.length.tolist() == pytest.approx(expected.perimeter.tolist())
        assert shapes.blue.tolist() == expected.blue.tolist()
    with pytest.raises(InputError, match="steps from 1 to 300"):
        export(tmp_path / "out", tmp_path / "q.csv", step=301)


def test_a_sampled_plan_as_a_geodataframe(results, shuffled):
    units = results.geodataframe("e", 1, 130)
    assert units.unit.tolist() == shuffled.precinct.tolist()
    assert units.district.tolist() == stored(results, shuffled)[429].tolist()
    assert units.blue.tolist() == shuffled.blue.tolist()
    assert units.contains(shuffled.to_crs(units.crs).representative_point()).all()
    districts = results.geodataframe(chain=1, step=130, dissolve=True)
    expected = results.sql("FROM districts WHERE chain = 1 AND step = 130 ORDER BY district")
    assert districts.district.tolist() == expected.district.tolist()
    assert districts.population.tolist() == expected.population.tolist()
    assert districts.area.tolist() == pytest.approx(expected["area"].tolist())
    with pytest.raises(InputError, match="give a step"):
        results.geodataframe("e")
    with pytest.raises(InputError, match="not to an ensemble"):
        results.geodataframe(step=1, plan="enacted")


def test_a_geodataframe_keeps_the_users_labels(study, shuffled, tmp_path):
    shuffled["enacted"] = [f"{10 - district}B" for district in shuffled.enacted]
    shuffled.to_parquet(tmp_path / "state.parquet")
    study["ensembles"]["e"] |= {"start": "enacted", "rules": {"frozen": ["8B"]}, "steps": 20}
    results = run(study, tmp_path / "out")
    assert results.geodataframe(plan="enacted").district.tolist() == shuffled.enacted.tolist()
    districts = results.geodataframe(plan="enacted", dissolve=True).set_index("district")
    assert districts.blue.to_dict() == shuffled.groupby("enacted").blue.sum().to_dict()
    sampled = results.geodataframe(step=20).district
    assert (sampled == "8B").tolist() == (shuffled.enacted == "8B").tolist()
    assert sampled.tolist() != shuffled.enacted.tolist()


def test_the_graph_opens_in_gerrychain_in_the_inputs_order(results, shuffled, tmp_path):
    export(tmp_path / "out", tmp_path / "graph.json")
    nodes = json.loads((tmp_path / "graph.json").read_text())["nodes"]
    assert [node["unit"] for node in nodes] == shuffled.precinct.tolist()
    partition = gerrychain.GeographicPartition(
        gerrychain.Graph.from_json(str(tmp_path / "graph.json")), "enacted"
    )
    expected = results.sql("FROM named_districts").set_index("district")
    assert partition["perimeter"] == pytest.approx(expected.perimeter.to_dict())
