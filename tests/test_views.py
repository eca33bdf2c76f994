import re

import duckdb
import pytest
from helpers import ROOT, run

from manymaps import InputError, StoreError

SAMPLED = ("plans", "districts", "outcomes", "assignments")


@pytest.fixture
def results(study, tmp_path):
    study["ensembles"]["e"]["weights"] = ["standard", "county"]
    study["states"]["S"]["elections"]["F"] = {"gold": "gold", "blue": "blue"}
    return run(study, tmp_path, segment_steps=100)


def test_each_view_has_each_row_once(results):
    keys = ("1", "district", "election", "unit")
    for view, key, width in zip(SAMPLED, keys, (1, 4, 2, 400), strict=True):
        counts = results.sql(
            f"SELECT count(*), count(DISTINCT (ensemble, chain, step, {key})), min(chain), min(step),"
            f" max(step) FROM {view}"
        )
        assert counts.iloc[0].tolist() == [1200 * width, 1200 * width, 0, 1, 300]


def test_filters_give_what_pandas_gives(results):
    rows = results.sql("FROM districts")
    for where, expected in {
        "step = 101 AND district = 3": (rows.step == 101) & (rows.district == 3),
        "step IN (1, 250) OR polsby_popper > 0.5": rows.step.isin([1, 250])
        | (rows.polsby_popper > 0.5),
        "step <> 7 AND chain > 0 AND reock IS NULL": (rows.step != 7) & (rows.chain > 0),
        "step % 100 = 0": rows.step % 100 == 0,
    }.items():
        total = results.sql(f"SELECT sum(blue) FROM districts WHERE {where}").iloc[0, 0]
        assert total == rows.blue[expected].sum()


def test_a_filter_reads_only_its_shards_and_a_missing_shard_is_an_error(results, tmp_path):
    for path in tmp_path.glob("ensembles/**/chain=*/*.parquet"):
        if not re.search(r"county.*chain=1/0+101-", path.as_posix()):
            path.unlink()
    for view in SAMPLED:
        for steps, count in {"= 150": 1, "BETWEEN 101 AND 200": 100, "IN (101, 107)": 2}.items():
            where = f"ensemble LIKE '%county' AND chain = 1 AND step {steps}"
            assert (
                results.sql(f"SELECT count(DISTINCT step) FROM {view} WHERE {where}").iloc[0, 0]
                == count
            )
        with pytest.raises(StoreError, match=r"0000000001-0000000100\.parquet is missing"):
            results.sql(f"SELECT count(*) FROM {view}")


def test_the_documented_query_decodes_a_shard_without_manymaps(results, tmp_path):
    (query,) = re.findall(
        r"```sql\n(.*?)```", (ROOT / "docs/store.md").read_text("utf-8"), re.DOTALL
    )
    (shard,) = tmp_path.glob("ensembles/*county*/assignments/chain=1/*101-*")
    (units,) = tmp_path.glob("states/*/units.parquet")
    plain = duckdb.execute(
        query, {"shard": str(shard), "units": str(units), "step": 170}
    ).fetchall()
    ours = results.sql(
        "SELECT unit, district FROM assignments WHERE ensemble = 'e-county' AND chain = 1 AND step = 170"
    )
    assert sorted(plain) == sorted(ours.itertuples(index=False, name=None))


def test_views_exist_without_elections_or_named_plans(study, tmp_path):
    study["states"]["S"] |= {"elections": {}, "plans": {}}
    results = run(study, tmp_path)
    for query in (
        "seats FROM outcomes",
        "plan, seats FROM named_outcomes",
        "cut_edges FROM named_plans",
    ):
        assert results.sql(f"SELECT {query}").empty


def test_names_stay_text(study, synthetic, tmp_path):
    name = 'x\'; DROP "a" ../<b>'
    synthetic.rename(columns={"blue": name}).to_parquet(tmp_path / "odd.parquet")
    state = study["states"]["S"] | {
        "file": str(tmp_path / "odd.parquet"),
        "plans": {name: "enacted"},
    }
    state["elections"] = {name: {"a": name, "b": "gold"}}
    odd = {"states": {name: state}, "ensembles": {name: study["ensembles"]["e"] | {"state": name}}}
    results = run(odd, tmp_path / "out")
    assert results.sql("SELECT DISTINCT ensemble, election FROM outcomes").to_numpy().tolist() == [
        [name] * 2
    ]
    assert (
        results.sql("FROM named_districts WHERE plan = ?", [name])[name].sum()
        == synthetic.blue.sum()
    )
    assert {path.name for path in tmp_path.iterdir()} == {"odd.parquet", "out"}


def test_wrong_sql_is_an_input_error(results):
    with pytest.raises(InputError, match="The views are ensembles, plans"):
        results.sql("SELECT * FROM plan")
