"""Results that a release stored must open, whole, in every later one.

`data/format-N.zip` holds a small study with its input, and the OUT that format N's release made of it.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import run

import manymaps
from manymaps.sampler.streams import STREAM_VERSION
from manymaps.store.records import FORMAT

VIEWS = (
    "plans districts outcomes assignments named_plans named_districts named_outcomes units edges"
)


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    shutil.unpack_archive(Path(__file__).parent / f"data/format-{request.param}.zip", tmp_path)
    return manymaps.open(tmp_path / "out")


def test_every_view_is_whole(stored):
    rows = {view: len(stored.sql(f"FROM {view}")) for view in VIEWS.split()}
    plans = stored.sql("SELECT sum(chains * steps) FROM ensembles").iloc[0, 0]
    assert rows["plans"] == rows["outcomes"] == plans > 0
    assert rows["assignments"] == plans * rows["units"]
    assert all(rows.values())
    assert len(stored.diagnose()) and len(stored.compare("best"))


def test_the_same_stream_version_draws_the_same_plans(stored, tmp_path):
    """If a change to a sampler fails this, raise STREAM_VERSION."""
    if stored.manifest.ensembles[0].stream_version != STREAM_VERSION:
        pytest.skip("stored by a release with another random stream")
    fresh = run(tmp_path / "study.toml", tmp_path / "fresh")
    for view in ("assignments", "named_assignments"):
        query = f"FROM {view} ORDER BY ALL"
        pd.testing.assert_frame_equal(stored.sql(query), fresh.sql(query))


def test_a_stored_study_goes_on_to_the_plans_of_one_run(stored, tmp_path):
    if stored.manifest.ensembles[0].stream_version != STREAM_VERSION:
        pytest.skip("stored by a release with another random stream")
    study = tmp_path / "study.toml"
    study.write_text(study.read_text().replace("steps = 20", "steps = 30"))
    extended, fresh = run(study, tmp_path / "out"), run(study, tmp_path / "fresh")
    for view in ("assignments", "plans"):
        query = f"FROM {view} ORDER BY ALL"
        pd.testing.assert_frame_equal(extended.sql(query), fresh.sql(query))
