"""A study's plans depend on its settings and inputs, and on nothing else."""

import shutil

import pytest
from helpers import fingerprint, run
from servers import fingerprints

import manymaps


@pytest.fixture
def several(study):
    """Two states and four ensembles, with more chains than CPUs."""
    study["states"]["T"] = study["states"]["S"] | {"tallies": []}
    study["ensembles"]["e"] |= {"state": ["S", "T"], "weights": ["standard", "slack"], "chains": 3}
    return study


@pytest.mark.parametrize(
    "options",
    [
        {"in_process": False, "workers": 1},
        {"in_process": False, "workers": 2, "segment_steps": 70},
        {"segment_steps": 41},
    ],
)
def test_workers_and_segments_change_nothing(several, tmp_path, options):
    expected = fingerprints(run(several, tmp_path / "a"))
    assert fingerprints(run(several, tmp_path / "b", **options)) == expected


def test_pauses_for_effort_or_a_full_log_change_nothing(study, tmp_path, monkeypatch):
    expected = fingerprints(run(study, tmp_path / "a"))
    for name, value in (("EFFORT", 30_000), ("LOG_ROWS", 90), ("LOG_RUNS", 2000)):
        with monkeypatch.context() as patch:
            patch.setattr(f"manymaps.sampler.chain.{name}", value)
            assert fingerprints(run(study, tmp_path / name)) == expected
        assert len(list((tmp_path / name).glob("ensembles/*/assignments/*/*"))) > 4


def test_the_order_of_rows_changes_nothing(several, synthetic, tmp_path):
    expected = fingerprints(run(several, tmp_path / "a"))
    synthetic.sample(frac=1, random_state=0).to_parquet(tmp_path / "shuffled.parquet")
    for state in several["states"].values():
        state["file"] = str(tmp_path / "shuffled.parquet")
    assert fingerprints(run(several, tmp_path / "b")) == expected


def test_chains_ensembles_and_seeds_differ(several, tmp_path):
    query = "SELECT DISTINCT total_perimeter FROM plans WHERE step = 1"
    first = set(run(several, tmp_path / "a").sql(query).iloc[:, 0])
    several["ensembles"]["e"]["seed"] = 2
    assert len(first | set(run(several, tmp_path / "b").sql(query).iloc[:, 0])) == 24


def test_lists_name_the_ensembles(several, tmp_path):
    names = run(several, tmp_path).sql("SELECT ensemble FROM ensembles")["ensemble"]
    assert list(names) == ["e-S-standard", "e-S-slack", "e-T-standard", "e-T-slack"]


def test_a_drawn_seed_is_recorded_and_repeats_the_run(study, tmp_path):
    del study["ensembles"]["e"]["seed"]
    first = run(study, tmp_path / "a")
    study["ensembles"]["e"]["seed"] = int(first.sql("SELECT seed FROM ensembles").iloc[0, 0])
    assert fingerprint(run(study, tmp_path / "b")) == fingerprint(first)


def test_out_can_be_moved_and_needs_no_input(study, synthetic_file, tmp_path):
    study["states"]["S"]["file"] = str(shutil.copy(synthetic_file, tmp_path / "input.parquet"))
    expected = fingerprints(run(study, tmp_path / "out"))
    (tmp_path / "input.parquet").unlink()
    moved = manymaps.open((tmp_path / "out").rename(tmp_path / "chain=9 [it's *]"))
    assert fingerprints(moved) == expected
    assert len(moved.state("S").graph.polygons) == len(moved.sql("FROM units")) == 400
    assert len(next(iter(moved.manifest.states["S"].inputs.values()))) == 64
    assert {"numba", "ray"} <= set(moved.manifest.versions)
