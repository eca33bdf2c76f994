"""Shards hold sums, and the views derive the scores from them."""

import gc

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import run

import manymaps
from manymaps import StoreError
from manymaps.sampler.core.changes import Changes
from manymaps.sampler.core.totals import add_term, total_value
from manymaps.scoring import derived
from manymaps.scoring.plan_rows import PlanRows
from manymaps.store.backends.locate import folder_at
from manymaps.store.shards import read_changes, run_bounds, write_assignments

VIEWS = ("plans", "districts", "outcomes")


def bytes_a_plan(results):
    stored = sum((results.out / "ensembles").sizes().values())
    return stored / results.sql("SELECT count(*) FROM plans").iloc[0, 0]


def test_a_plan_takes_few_bytes(study, tmp_path):
    study["states"]["S"]["tallies"] = []
    study["ensembles"]["e"] |= {"districts": 13, "chains": 1, "steps": 20_000}
    assert bytes_a_plan(run(study, tmp_path, tracking=False)) < 100


@pytest.mark.long
def test_a_plan_of_north_carolina_takes_at_most_130_bytes(data, study, tmp_path):
    study["states"]["S"] = {
        "file": str(data / "nc/nc_2020_vtd.parquet"),
        "id": "GEOID20",
        "population": "pop",
        "county": "county",
        "elections": {"PRE20": {"dem": "pre_20_dem_bid", "rep": "pre_20_rep_tru"}},
    }
    study["ensembles"]["e"] |= {"districts": 13, "steps": 50_000}
    assert bytes_a_plan(run(study, tmp_path, tracking=False)) <= 130


def test_lengths_of_every_size_come_back(tmp_path):
    lengths = [[0, 1], [127, 128, 1, 2**14 - 1], [2**14, 2**21 - 1, 2**21, 2**28], [2**28 - 1, 300]]
    offset, runs = np.cumsum([0, *map(len, lengths)]), np.concatenate([*map(np.cumsum, lengths)])
    changes = Changes(np.ones(4, int), np.arange(4), offset, runs)
    write_assignments(folder_at(tmp_path), "shard", changes)
    assert all(map(np.array_equal, read_changes(folder_at(tmp_path), "shard"), changes))
    stored = pq.read_table(tmp_path / "shard")["lengths"].chunk(0)
    assert stored[1].as_py().hex(" ") == "7f 81 00 01 ff 7f"
    assert run_bounds(stored[2:])[1].tolist() == runs[offset[2] :].tolist()


def test_totals_and_extremes_are_those_of_whole_plans():
    random = np.random.default_rng(1)
    # District 0 is seldom redrawn, so that rows last for very different numbers of plans.
    odds = np.array([0.01, 1, 1, 3, 3, 3, 3])
    redrawn = [
        random.choice(7, random.integers(1, 4), False, odds / odds.sum()) for _ in range(900)
    ]
    redrawn.insert(0, np.arange(7))
    district = np.concatenate(redrawn)
    first_step = np.repeat(np.arange(len(redrawn)), [*map(len, redrawn)])
    rows = PlanRows.of(first_step, district)
    values = random.normal(size=len(district)) * 10.0 ** random.integers(-3, 12, len(district))
    values[random.integers(7, len(values), 30)] = [np.nan, 1e16, -np.inf] * 10
    plans, held = [], np.zeros(7)
    for start, stop in zip([0, *rows.stop], rows.stop, strict=False):
        held[district[start:stop]] = values[start:stop]
        plans.append(held.copy())

    def as_a_chain_sums(plan):
        total = np.zeros(3, np.int64)
        for value in plan:
            add_term(total, value, 1)
        return total_value(total)

    totals = np.array([*map(as_a_chain_sums, plans)])
    assert 0.05 < np.isnan(totals).mean() < 0.95
    np.testing.assert_array_equal(rows.total(values), totals)
    np.testing.assert_array_equal(rows.largest(values), np.nanmax(plans, axis=1))
    chosen = np.arange(3, len(plans), 5)
    fewer, kept = PlanRows.at(first_step, district, chosen)
    np.testing.assert_array_equal(fewer.total(values[kept]), totals[chosen])
    np.testing.assert_array_equal(fewer.largest(values[kept]), np.nanmax(plans, axis=1)[chosen])


@pytest.fixture
def mixed(study, synthetic, tmp_path):
    """A study whose last shards have so few plans that they hold their scores."""
    synthetic.assign(tenths=synthetic.blue / 10).to_parquet(tmp_path / "state.parquet")
    study["states"]["S"] |= {"file": str(tmp_path / "state.parquet"), "regions": ["county"]}
    study["states"]["S"]["elections"] |= {
        "F": {"gold": "gold", "blue": "tenths"},
        "G": {"mean": ["E", "F"]},
    }
    study["ensembles"]["e"] |= {"districts": 12, "steps": 302, "scores": ["reock"]}
    return study


def test_a_score_is_the_same_whether_stored_derived_or_subsampled(mixed, tmp_path):
    results = run(mixed, tmp_path / "a", segment_steps=30, tracking=False)
    files = sorted(tmp_path.glob("a/ensembles/*/scores-*/plans/chain=0/*"))
    has_scores = ["score cut_edges" in pq.read_schema(file).names for file in files]
    assert has_scores == [False] * 10 + [True]
    whole = run(mixed, tmp_path / "b", tracking=False)
    for view in VIEWS:
        expected = whole.views().scan(whole.manifest.ensembles[0], view).scanner().to_reader()
        expected = expected.read_all()
        for every in (1, 7, 43):
            scan = results.views().scan(results.manifest.ensembles[0], view, every)
            wanted = expected.filter(expected["step"].to_numpy() % every == 0)
            assert scan.scanner().to_reader().read_all().equals(wanted)

    rows = results.sql("FROM outcomes ORDER BY ALL")
    for where, kept in {
        "election = 'F'": rows.election == "F",
        "election IN ('G', 'E') AND seats > 5": (rows.election != "F") & (rows.seats > 5),
        "election = 'F' OR step = 302": (rows.election == "F") | (rows.step == 302),
        "election = 'none'": rows.step < 0,
    }.items():
        found = results.sql(f"FROM outcomes WHERE {where} ORDER BY ALL")
        assert len(found) == kept.sum()
        assert found.empty or found.equals(rows[kept].reset_index(drop=True))


def test_a_scan_lets_go_of_each_shard_without_the_garbage_collector(study, tmp_path):
    """The command line seldom collects, so a cycle would make memory grow with the ensemble."""
    results = run(study, tmp_path, segment_steps=100, tracking=False)
    gc.collect()
    gc.disable()
    try:
        for view in VIEWS:
            results.sql(f"FROM {view}")
        assert not [each for each in gc.get_objects() if type(each) is PlanRows]
    finally:
        gc.enable()


def test_a_changed_formula_reaches_every_shard_and_is_not_set_beside_a_named_plan(
    mixed, tmp_path, monkeypatch
):
    results, usual = (
        run(mixed, tmp_path / "a", segment_steps=30, tracking=False),
        derived.definition,
    )
    query = "SELECT cut_edges FROM plans ORDER BY chain, step"
    before = results.sql(query)
    monkeypatch.setattr(
        derived,
        "definition",
        lambda name: usual(name).replace("(total.cut_edges / 2)", "total.cut_edges"),
    )
    pd.testing.assert_frame_equal(results.sql(query), 2 * before)
    with pytest.raises(StoreError, match="stored under other formulas"):
        manymaps.open(tmp_path / "a").sql("FROM named_plans")
