"""Results that a release stored must open, whole, in every later one.

`data/format-N.zip` holds a small study with its input, and the OUT that format N's release made of it.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import run

import manymaps
from manymaps.sampler.core.streams import STREAM_VERSION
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


@pytest.fixture
def with_rules(tmp_path):
    """Format 1 with every rule, a surcharge, uniform trees, searches, a `base` and an import.

    Beside OUT are its scores, and the plans that the release drew for 4 chains of 200 steps.
    """
    shutil.unpack_archive(Path(__file__).parent / "data/format-1-rules.zip", tmp_path)
    return tmp_path


def assert_as_released(results, view, file):
    expected = pd.read_parquet(file)
    found = results.sql(f"SELECT {', '.join(expected.columns)} FROM {view} ORDER BY ALL")
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, check_categorical=False)


def test_a_released_store_opens_verifies_and_reports(with_rules):
    results = manymaps.open(with_rules / "out")
    for view in ("plans", "outcomes"):
        assert_as_released(results, view, with_rules / f"{view}.parquet")
    checked = manymaps.verify(results.out.root, replay_all=True).query("ensemble != 'theirs'")
    assert len(checked) == 6 and checked["replayed"].equals(checked["shards"])
    assert not checked["skipped"].any()
    page = Path(results.report(plans="enacted")).read_text("utf-8")
    assert all(f"{name}" in page for name in results.names())
    assert "rules: <code>frozen: 4</code>" in page and "maximize <code>seats for b in E" in page
    assert "split_city" not in page  # which it has no column for


def extend(folder):
    study = folder / "study.toml"
    longer = study.read_text().replace("chains = 2\nsteps = 20", "chains = 4\nsteps = 200")
    study.write_text(longer)
    return run(study, folder / "out")


def test_a_released_store_extends_with_the_releases_plans(with_rules):
    results = extend(with_rules)
    assert_as_released(results, "assignments", with_rules / "extended.parquet")
    assert manymaps.verify(results.out.root)["plans"].sum() == 6 * 800 + 20


def test_derived_scores_are_those_that_the_release_stored(with_rules):
    """A run brings the store forward, and every score is then derived from sums."""
    results = manymaps.open(with_rules / "out")
    views = ("plans", "districts", "outcomes")
    stored = {view: results.sql(f"FROM {view} ORDER BY ALL") for view in views}
    assert not any(ledger.derivation for ledger in results.views().ledgers.values())
    run(with_rules / "study.toml", with_rules / "out")
    assert all(ledger.derivation for ledger in results.views().ledgers.values())
    assert not list(with_rules.glob("out/ensembles/*/scores-*/outcomes"))
    for view, expected in stored.items():
        found = results.sql(f"SELECT {', '.join(expected.columns)} FROM {view} ORDER BY ALL")
        if view == "outcomes":  # atan's last digit differs between machines
            pd.testing.assert_series_equal(found.pop("declination"), expected.pop("declination"))
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
