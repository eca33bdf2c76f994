"""A run puts back the files that OUT has lost, or says why it cannot."""

import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, fingerprint, run
from servers import fingerprints

import manymaps
from manymaps import StoreError


def lose(out, pattern):
    paths = list(out.glob(pattern))
    assert paths
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    "pattern",
    [
        "ensembles/*/ledger.json",
        "*/*/weights.parquet",
        "states/*/edges.parquet",
        "states/*/plans/*/outcomes.parquet",
        "states",
        "searches/*/best.parquet",
    ],
)
def test_a_lost_file_is_made_again_without_sampling(study, tmp_path, pattern):
    study["ensembles"]["e"]["weights"] = "slack"
    study["searches"] = {"best": study["ensembles"]["e"] | {"minimize": "cut_edges", "steps": 9}}
    results = run(study, tmp_path, segment_steps=110)

    def contents():
        shards = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/*/assignments/*/*")}
        return shards, fingerprints(results), fingerprint(results, "named_outcomes")

    before = contents()
    lose(tmp_path, pattern)
    run(study, tmp_path)
    assert contents() == before
    assert manymaps.verify(tmp_path, replay_all=True)["status"][0] == "complete"
    # Counts that went with a ledger are unknown, and not zero.
    is_lost = "ledger" in pattern
    assert results.sql("FROM rejections").empty == is_lost
    assert manymaps.status(tmp_path)["cpu_seconds"].isna()[0] == is_lost


def test_a_released_store_that_has_only_its_shards_extends_as_released(tmp_path):
    shutil.unpack_archive(ROOT / "tests/data/format-1-rules.zip", tmp_path)
    for pattern in ("states", "*/*/ledger.json", "*/*/weights.parquet", "*/*/base.parquet"):
        lose(tmp_path / "out", pattern)
    study = tmp_path / "study.toml"
    study.write_text(study.read_text().replace("chains = 2\nsteps = 20", "chains = 2\nsteps = 30"))
    found = run(study, tmp_path / "out").sql("FROM assignments ORDER BY ALL")
    expected = pd.read_parquet(tmp_path / "extended.parquet").query("chain < 2 and step <= 30")
    assert found["district"].tolist() == expected["district"].tolist()


def test_what_cannot_be_made_again_is_named_and_nothing_is_lost(study, synthetic, tmp_path):
    synthetic.to_parquet(tmp_path / "state.parquet")
    study["states"]["S"]["file"] = str(tmp_path / "state.parquet")
    out = tmp_path / "out"
    run(study, out, segment_steps=100)
    lose(out, "ensembles/*/ledger.json")
    lose(out, "ensembles/*/assignments/chain=1/0000000101-*")
    with pytest.raises(StoreError, match=r"ledger\.json is missing, and so is step 101 of chain 1"):
        run(study, out)
    assert len(list(out.glob("ensembles/*/assignments/*/*"))) == 5
    lose(out, "states/*/units.parquet")
    synthetic.assign(blue=1).to_parquet(tmp_path / "state.parquet")
    with pytest.raises(StoreError, match="input files are not those that it was made from"):
        run(study, out)


def test_a_lost_shard_of_a_released_store_is_drawn_again_as_it_was_written(tmp_path):
    shutil.unpack_archive(ROOT / "tests/data/format-1.zip", tmp_path)
    path = next(tmp_path.glob("out/ensembles/*/assignments/*/*"))
    committed = path.read_bytes()
    if pq.read_metadata(path).created_by.split()[-1] != pa.__version__:
        pytest.skip("another version of pyarrow wrote it, and that is in its bytes")
    path.unlink()
    run(tmp_path / "study.toml", tmp_path / "out")
    assert path.read_bytes() == committed
