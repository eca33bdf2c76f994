"""`verify` passes what a run wrote, and names whatever has been done to it since."""

import json
import re
from hashlib import sha256

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import cli, graph_study, grid, run
from servers import fingerprints

import manymaps
from manymaps import StoreError
from manymaps.sampler.core.changes import one_plan
from manymaps.store.backends.locate import folder_at
from manymaps.store.shards import write_assignments

SHARD = "chain=1/0000000101-0000000200.parquet"


@pytest.fixture
def out(study, tmp_path):
    run(study, tmp_path / "out", segment_steps=100)
    return tmp_path / "out"


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def test_a_damaged_shard_is_named_and_can_be_mended(study, out):
    expected = fingerprints(manymaps.open(out))
    for view, folder in (("plans", "scores-*/plans"), ("assignments", "assignments")):
        (path,) = out.glob(f"ensembles/*/{folder}/{SHARD}")
        data = path.read_bytes()
        for damaged in (data[:-100], flipped(data), None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(StoreError, match=re.escape(str(path))):
                manymaps.verify(out)
        for query in (f"SELECT count(*) FROM {view}", f"FROM {view} WHERE step = 150"):
            with pytest.raises(StoreError, match=re.escape(f"{path} is missing")):
                manymaps.open(out).sql(query)
    done = cli("verify", out)
    assert (done.returncode, done.stdout, done.stderr.count(SHARD)) == (1, "", 1)

    next(out.glob("ensembles/*/assignments/chain=1/0000000001-*")).unlink()
    assert fingerprints(run(study, out)) == expected
    report = json.loads(cli("verify", out, "--replay-all", "--format", "json").stdout)[0]
    assert (report["plans"], report["shards"], report["replayed"]) == (600, 6, 6)


def test_a_chain_is_not_extended_from_an_altered_shard(study, out):
    first, last = (next(out.glob(f"ensembles/*/assignments/chain={c}/*300.parquet")) for c in "01")
    last.write_bytes(first.read_bytes().ljust(last.stat().st_size)[: last.stat().st_size])
    study["ensembles"]["e"]["steps"] = 400
    with pytest.raises(manymaps.RunError, match=r"300\.parquet has been altered"):
        run(study, out)


@pytest.mark.parametrize(
    ("pattern", "column", "error"),
    [
        (f"ensembles/*/scores-*/districts/{SHARD}", "tally blue", 1),
        (f"ensembles/*/scores-*/plans/{SHARD}", "total cut_slack", 1e-6),
        ("states/*/plans/*/outcomes.parquet", "efficiency_gap", 1e-9),
    ],
)
def test_scores_are_recomputed(out, pattern, column, error):
    (path,) = out.glob(pattern)
    table = pq.ParquetFile(path).read()
    place = table.column_names.index(column)
    pq.write_table(table.set_column(place, column, pc.add(table[column], error)), path)
    with pytest.raises(StoreError, match=f"{path.name} has other values of {column}"):
        manymaps.verify(out)


def test_what_the_views_derive_scores_from_is_checked(out):
    (path,) = out.glob(f"ensembles/*/scores-*/plans/{SHARD}")
    table = pq.ParquetFile(path).read()
    pq.write_table(table.append_column("score cut_edges", table["first_step"]), path)
    (ledger,) = out.glob("ensembles/*/ledger.json")
    edit_json(ledger, lambda document: document["derivation"]["votes"]["E"].reverse())
    with pytest.raises(StoreError, match=r"(?s)describes other scores.*values of score cut_edges"):
        manymaps.verify(out)


def test_missing_and_doubled_steps(out):
    (path,) = out.glob("ensembles/*/ledger.json")
    text = path.read_text()
    for change, message in [
        (lambda chain: chain.pop(1), "where step 101 of chain 1 is due"),
        (lambda chain: chain.insert(1, chain[1]), "where step 201 of chain 1 is due"),
        (lambda chain: chain.pop(), "complete with 200 steps of chain 1, not 300"),
    ]:
        edit_json(path, lambda ledger, change=change: change(ledger["chains"][1]))
        with pytest.raises(StoreError, match=message):
            manymaps.verify(out)
        path.write_text(text)


def test_replay_holds_plans_to_their_seed_unless_the_stream_is_older(out):
    edit_json(out / "manifest.json", lambda m: m["ensembles"][0]["settings"].update(seed=2))
    with pytest.raises(StoreError, match=r"(?s)2 faults.*not hold the plans that its seed gives"):
        manymaps.verify(out)
    edit_json(out / "manifest.json", lambda m: m["ensembles"][0].update(stream_version=-1))
    report = manymaps.verify(out).iloc[0]
    assert report["replayed"] == 0 and "another random stream" in report["skipped"]


def test_forged_plans_are_found_though_their_hash_is_right(tmp_path):
    rules = {"max_cut_edges": 6}
    study = graph_study(grid(4, 4), tmp_path, districts=2, tolerance=0, steps=1, rules=rules)
    results = run(study, tmp_path / "out")
    manymaps.verify(tmp_path / "out")
    order = results.state("S").graph.unit.astype(int)
    (path,) = tmp_path.glob("out/ensembles/*/assignments/*/*")

    def plan(rows):
        return one_plan(np.array([int(digit) for digit in rows.replace(" ", "")])[order])

    halves, other = plan("0011 0011 0011 0011"), plan("0000 0000 1111 1111")
    runs = np.r_[halves.runs[: halves.offset[1]], other.runs[other.offset[1] :]]
    overlapping = halves._replace(runs=runs, offset=np.array([*halves.offset[:2], len(runs)]))
    for changes, message in [
        (plan("0110 0110 0110 0110"), "step 1, district 1 is not contiguous"),
        (plan("0111 0111 0111 0111"), "district 1 is too large or too small"),
        (plan("0000 0101 0101 1111"), "breaks the rule max_cut_edges = 6"),
        (overlapping, "a unit is in no district, or in two"),
        (halves._replace(runs=halves.runs + 10**6), "not plans of this state"),
    ]:
        data = write_assignments(folder_at(path.parent), path.name, changes)
        entry = {"sha256": sha256(data).hexdigest(), "bytes": len(data)}
        edit_json(path.parents[2] / "ledger.json", lambda d, e=entry: d["chains"][0][0].update(e))
        with pytest.raises(StoreError, match=message):
            manymaps.verify(tmp_path / "out")


@pytest.mark.long  # compiles every sampler
def test_every_method_verifies(study, tmp_path):
    common = {"state": "S", "chains": 2, "steps": 200, "seed": 1}
    recom = common | {"districts": 4, "tolerance": 0.1}
    study["searches"] = {"house": recom | {"districts": 12, "minimize": "cut_edges"}}
    study["ensembles"] = {
        "thin": recom | {"thin": 3, "weights": "slack", "scores": ["reock"]},
        "frozen": recom
        | {"start": "enacted", "rules": {"frozen": ["2"], "max_split_counties": 30}},
        "reversible": recom | {"method": "reversible", "burn_in": 5, "steps": 3000},
        "swap": common | {"method": "swap", "nest": 3, "base": "house"},
        "exact": common | {"method": "exact", "nest": 3, "base": "house"},
    }
    run(study, tmp_path, segment_steps=90)
    report = manymaps.verify(tmp_path, replay_all=True)
    assert len(report) == 5 and report["replayed"].equals(report["shards"])
    assert not report["skipped"].any()
