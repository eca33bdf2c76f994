"""Studies and comparisons whose data are Python objects."""

import gc
import json
import tempfile
from importlib.metadata import version

import pandas as pd
import pytest
from helpers import fingerprint, graph_study, grid, run
from test_report import text_of

import manymaps
from manymaps.api import submit
from manymaps.store.backends.locate import folder_at
from manymaps.study.reading import read_study


@pytest.fixture
def in_memory(study, synthetic):
    """`study`, with its units, a table and a plan as objects."""
    table = pd.DataFrame(synthetic[["precinct", "minority"]])
    state = study["states"]["S"] | {
        "file": synthetic.drop(columns=["minority", "enacted"]),
        "tables": [{"file": table, "id": "precinct"}],
        "plans": {"enacted": synthetic["enacted"].copy()},
    }
    return {"states": {"S": state}, "ensembles": study["ensembles"]}


def stored_files(out):
    return {path: path.stat().st_mtime_ns for path in out.rglob("*.parquet")}


def test_objects_give_the_plans_of_files_and_resume_like_them(study, in_memory, tmp_path):
    study["ensembles"]["e"]["start"] = "enacted"
    out, state = tmp_path / "out", in_memory["states"]["S"]
    results, expected = (
        run(in_memory, out, tracking=False),
        run(study, tmp_path / "files", tracking=False),
    )
    for view in ("assignments", "districts", "named_plans"):
        assert fingerprint(results, view) == fingerprint(expected, view)
    assert tempfile.gettempdir() not in (out / "manifest.json").read_text()
    text = text_of(results.report())
    assert "data that were given in memory" in text and "Save this study" not in text

    files, manifest = stored_files(out), results.manifest
    run(in_memory, out, tracking=False)
    assert (stored_files(out), results.manifest) == (files, manifest)

    lost = out / manifest.states["S"].folder / "edges.parquet"
    contents = lost.read_bytes()
    lost.unlink()
    run(in_memory, out, tracking=False)
    assert lost.read_bytes() == contents

    with pytest.raises(manymaps.InputError, match="stands for data that were given in memory"):
        run(json.loads(manifest.study["study.json"]), out, tracking=False)
    state["file"].loc[0, "population"] += 1
    with pytest.raises(manymaps.InputError, match="the population differs"):
        run(in_memory, out, tracking=False)


def test_the_temporary_files_last_as_long_as_the_study(in_memory):
    study = read_study(in_memory)
    paths = [study.path(name) for name in study.states["S"].files()]
    gc.collect()
    assert len(paths) == 3 and all(path.is_file() for path in paths)
    del study
    gc.collect()
    assert not any(path.parent.exists() for path in paths)


def test_a_submitted_bundle_carries_the_objects(in_memory, tmp_path):
    (bundle := tmp_path / "bundle").mkdir()
    job = submit._pack(read_study(in_memory), folder_at(tmp_path / "out"), bundle)
    job |= {"out": str(tmp_path / "out"), "options": {"tracking": False}}
    (bundle / submit.JOB_FILE).write_text(json.dumps(job))
    gc.collect()
    study, out, options = submit.unpack(bundle)
    results = run(study, out, **options)
    files, manifest = stored_files(tmp_path / "out"), results.manifest
    run(in_memory, out, tracking=False)
    assert (stored_files(tmp_path / "out"), results.manifest) == (files, manifest)


def test_each_kind_of_plan_is_compared_as_the_named_one_is(tmp_path):
    gerrychain = pytest.importorskip("gerrychain")
    graph = grid(4, 4)
    plan = {node: node // 4 for node in graph}
    partition = gerrychain.Partition(gerrychain.Graph.from_networkx(graph.copy()), plan)
    study = graph_study(
        graph, tmp_path, {"plans": {"p": partition}}, districts=4, tolerance=0.0, steps=50
    )
    results = run(study, tmp_path / "out", tracking=False)  # a file of units, and a plan in memory
    expected = results.compare("p")
    assert expected.set_index("score")["value"]["cut_edges"] == 12
    for given in (plan, pd.Series(plan)[::-1], partition):
        pd.testing.assert_frame_equal(results.compare(given), expected)
    text = text_of(results.report(pd.Series(plan)))
    assert 'lan "given in memory"' in text and "--plan" not in text
    with pytest.raises(manymaps.InputError, match="15"):
        results.compare(pd.Series(plan)[:-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"file": pd.DataFrame({"a": [1]})}, 'the units of "S" cannot be read'),
        ({"tables": [pd.DataFrame({"a": [1]})]}, 'needs the key "id"'),
        ({"county": object()}, "an object of type object where none can be"),
    ],
)
def test_an_object_in_the_wrong_place_is_refused(study, change, message):
    study["states"]["S"] |= change
    with pytest.raises(manymaps.InputError, match=message):
        manymaps.check(study)


def test_the_package_knows_its_version():
    assert manymaps.__version__ == version("manymaps")
