import csv
import io
import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from helpers import cli, run, write_study

from manymaps import InputError


def change(study, state, /, **ensemble):
    study["states"]["S"].update(state)
    study["ensembles"]["e"].update(ensemble)
    return study


@pytest.fixture
def bad_plans(synthetic, tmp_path):
    frame = synthetic.assign(pieces=synthetic.enacted, uneven=synthetic.enacted)
    frame.loc[frame.centroid.x.idxmax(), "pieces"] = 1
    frame.to_parquet(tmp_path / "plans.parquet")
    return {"file": "plans.parquet", "plans": {"pieces": "pieces", "uneven": "uneven"}}


@pytest.mark.parametrize(
    ("state", "ensemble", "message"),
    [
        (
            {"population": "populaton"},
            {},
            'no column "populaton" in plans.parquet.\n  Did you mean "population"?',
        ),
        ({}, {"tolerence": 0.1}, 'unknown key "tolerence". Did you mean "tolerance"?'),
        ({}, {"tolerance": 5}, "For 5%, write 0.05."),
        (
            {},
            {"start": "pieces"},
            "district 1 is in 2 pieces.\n  The smallest piece has 1 unit: synth",
        ),
        ({}, {"start": "uneven", "tolerance": 0.001}, "outside the tolerance of 0.1%"),
    ],
)
def test_wrong_input_exits_2_before_sampling(study, bad_plans, tmp_path, state, ensemble, message):
    path = write_study(change(study, bad_plans | state, **ensemble), tmp_path / "study.toml")
    done = cli("run", path, "--out", tmp_path / "out")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("state", "ensemble", "message"),
    [
        ({"file": "nowhere.shp"}, {}, "there is no file"),
        ({"plans": {"p": {"fle": "x"}}}, {}, 'Did you mean "file"'),
        ({"plans": {"p": 3}}, {}, "must be a column, or"),
        ({"elections": {"E": {"blue": "blue"}}}, {}, "at least 2"),
        ({}, {"state": "s"}, 'Did you mean "S"'),
        ({}, {"weights": "slak"}, 'Did you mean "slack"'),
        ({}, {"weights": {"name": "w", "sqll": "1"}}, 'Did you mean "sql"'),
        ({}, {"weights": ["slack", "slack"]}, 'would be called "e-slack"'),
        ({}, {"steps": "many"}, 'steps = "many" in .ensembles.e. is wrong'),
        ({}, {"districts": 401}, "only 400 units"),
        ({}, {"districts": 390}, "there are more in .* synthetic-"),
        ({}, {"districts": 5, "start": "enacted"}, "it has 4 districts, not 5"),
        ({}, {"start": "enactd"}, 'Did you mean "enacted"'),
    ],
)
def test_other_faults_name_their_cause(study, tmp_path, state, ensemble, message):
    with pytest.raises(InputError, match=message):
        run(change(study, state, **ensemble), tmp_path / "out")


def test_query_formats(study, tmp_path):
    run(study, tmp_path)
    query = "SELECT step, '=1+1' AS formula, 'a,\"é' AS text, '-1' AS id, reock FROM plans WHERE chain = 0"
    first = {"step": 1, "formula": "=1+1", "text": 'a,"é', "id": "-1", "reock": None}
    rows = json.loads(cli("query", tmp_path, query, "--format", "json").stdout)
    assert (len(rows), rows[0]) == (300, first)
    parquet = cli("query", tmp_path, query, "--format", "parquet", text=False).stdout
    assert pq.read_table(io.BytesIO(parquet)).to_pylist() == rows
    lines = list(csv.reader(cli("query", tmp_path, query, "--format", "csv").stdout.splitlines()))
    assert lines[:2] == [list(first), ["1", "'=1+1", 'a,"é', "-1", ""]]
    assert cli("query", tmp_path, query).stdout.split()[:6] == [*first, "1"]
    assert json.loads(cli("query", tmp_path, query + " AND false", "--format", "json").stdout) == []
    assert cli("query", tmp_path / "nothing", query).returncode == 2


def test_reading_results_loads_no_heavy_library(study, tmp_path):
    run(study, tmp_path)
    script = (
        "import sys, manymaps.cli; manymaps.open(sys.argv[1]).sql('FROM assignments LIMIT 1');"
        "print(*{'ray', 'mlflow', 'numba', 'geopandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "\n"


def test_demo_runs_beside_a_users_own_analysis_py(tmp_path):
    (tmp_path / "analysis.py").write_text("raise SystemExit('imported the wrong analysis')")
    done = subprocess.run(
        [sys.executable, "-m", "manymaps", "demo"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "synthetic" in done.stdout
    assert "steps/s" in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"analysis.py", "demo"}
