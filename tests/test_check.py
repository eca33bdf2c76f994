import json

import pytest
import shapely
from helpers import cli, run, write_study

from manymaps import InputError
from manymaps.api.check import check


@pytest.fixture
def troubled(study, synthetic, tmp_path):
    """One unit is an island, and the enacted plan is in pieces."""
    frame = synthetic.copy()
    frame.loc[0, "geometry"] = shapely.box(-3000, 0, -2000, 1000)
    frame.loc[::7, "enacted"] = 1
    frame.to_parquet(tmp_path / "troubled.parquet")
    study["states"]["S"]["file"] = str(tmp_path / "troubled.parquet")
    return study


def test_report(study, synthetic):
    report = str(check(study))
    people = synthetic.groupby("enacted").population.sum()
    deviation = (people / people.mean() - 1).abs().max()
    assert "S: 400 units" in report
    assert f"population: {people.sum():,}" in report
    assert f"4 districts, largest deviation {deviation:.2%}, contiguous." in report


def test_command_reports_and_draws(troubled, tmp_path):
    done = cli("check", write_study(troubled, tmp_path / "s.toml"), "--map", tmp_path / "map.png")
    assert done.returncode == 0, done.stderr
    assert (done.stdout + done.stderr).count("Bridged synthetic-000000 to") == 1
    assert "not contiguous" in done.stdout
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_a_broken_plan_is_scored_but_cannot_start(troubled, tmp_path):
    results = run(troubled, tmp_path / "out")
    assert (
        len(results.sql("FROM named_plans")) == len(results.sql("FROM edges WHERE is_bridge")) == 1
    )
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert manifest["states"]["S"]["repairs"] == check(troubled).states["S"].repairs != []
    troubled["ensembles"]["e"]["start"] = "enacted"
    with pytest.raises(InputError, match="cannot start"):
        check(troubled)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"districts": 401}, "only 400 units"),
        ({"districts": 350}, "there are more in .* units: synthetic-"),
    ],
)
def test_impossible_ensembles(study, change, message):
    study["ensembles"]["e"] |= change
    with pytest.raises(InputError, match=message):
        check(study)
