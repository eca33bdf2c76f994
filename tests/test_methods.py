"""A new sampler needs one file and one registration, and everything else then serves it."""

import shutil
from pathlib import Path

import pytest
import toy_sampler
from helpers import fingerprint, graph_study, grid, run

import manymaps
from manymaps import InputError, StoreError
from manymaps.sampler.methods import METHODS
from manymaps.sampler.settings import EnsembleSettings


@pytest.fixture
def flips(tmp_path):
    settings = {"districts": 3, "tolerance": 0.3, "chains": 2, "steps": 400, "stride": 5}
    return graph_study(grid(3, 4), tmp_path, method="flip", burn_in=7, **settings)


def test_a_toy_sampler_runs_resumes_verifies_and_is_reported(flips, tmp_path, monkeypatch):
    whole, out = fingerprint(run(flips, tmp_path / "whole")), tmp_path / "out"
    run(flips | {"ensembles": {"e": flips["ensembles"]["e"] | {"steps": 101}}}, out)
    results = run(flips, out, segment_steps=110)
    assert fingerprint(results) == whole
    checked = manymaps.verify(out, replay_all=True).iloc[0]
    assert (checked["plans"], checked["replayed"], checked["skipped"]) == (800, 8, "")
    page = Path(results.report()).read_text("utf-8")
    assert toy_sampler.Flip.description in page and "How far the scan moves" in page
    assert results.sql("SELECT stride FROM ensembles").iloc[0, 0] == 5
    assert len(list(manymaps.Chain(flips))) == 400

    flips["ensembles"]["e"]["stride"] = 7
    with pytest.raises(InputError, match="drawn with stride = 5, not 7"):
        run(flips, out)
    monkeypatch.delitem(METHODS, "flip")
    assert "not registered" in manymaps.verify(out)["skipped"][0]
    assert "stride" in Path(results.report()).read_text("utf-8")


def test_saved_state_is_guarded_and_mended_like_a_shard(flips, tmp_path):
    out = tmp_path / "out"
    expected = fingerprint(run(flips, out, segment_steps=101))
    first, second, *_ = sorted(out.glob("ensembles/*/saved/chain=0/*"))
    shutil.copy(first, second)
    with pytest.raises(StoreError, match=f"saved/chain=0/{second.name} has been altered"):
        manymaps.verify(out)
    second.unlink()
    run(flips, out)
    next(out.glob("ensembles/*/ledger.json")).unlink()
    assert fingerprint(run(flips, out)) == expected
    manymaps.verify(out, replay_all=True)


def test_every_key_of_every_method_has_a_description():
    for model in (EnsembleSettings, *(method.Settings for method in METHODS.values())):
        assert [key for key, field in model.model_fields.items() if not field.description] == []
