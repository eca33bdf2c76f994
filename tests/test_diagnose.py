import json
import sys
import warnings

import networkx as nx
import numpy as np
import pytest
from exhibits import by_chain, nested_study, records, small_study
from helpers import cli, graph_study, grid, run
from scipy import signal, stats

import manymaps
from manymaps.analysis import draws
from manymaps.analysis.diagnostics import convergence, mixing
from manymaps.analysis.diagnostics.convergence import verdict

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)
    import arviz

# Its compiled variance takes one pass, and loses a spread that is small beside the mean.
arviz.Numba.disable_numba()


@pytest.fixture
def results(synthetic_file):
    return small_study(synthetic_file)


def by_arviz(values):
    with np.errstate(all="ignore"):
        return {
            "rhat": float(arviz.rhat(values)),
            "ess_bulk": float(arviz.ess(values, method="bulk")),
            "ess_tail": float(arviz.ess(values, method="tail")),
            "mcse": float(np.squeeze(arviz.mcse(values))),
        }


def autoregressive(memory, steps, chains=4, seed=0):
    return signal.lfilter(
        [1], [1, -memory], np.random.default_rng(seed).normal(size=(chains, steps))
    )


SERIES = {
    "independent": autoregressive(0, 1000),
    "slow, of odd length": autoregressive(0.995, 3001),
    "alternating": autoregressive(-0.9, 500),
    "tied": np.rint(autoregressive(0.9, 2000) / 3),
    "tied fractions": np.rint(autoregressive(0.9, 2000)) * 0.0137,
    "rare": (autoregressive(0.9, 2000) > 6).astype(float),
    "two values, evenly": np.tile([0.0, 0, 1, 1], (4, 25)),
    "apart": autoregressive(0.5, 400) + np.arange(4)[:, None],
    "unequally spread": autoregressive(0.5, 400) * np.arange(1, 5)[:, None],
    "large and close": 1e9 + autoregressive(0.9, 400),
    **{f"{steps} steps": autoregressive(0.5, steps, seed=steps) for steps in range(4, 14)},
}


@pytest.mark.parametrize("name", SERIES)
def test_statistics_agree_with_arviz(name):
    values = SERIES[name]
    ours = mixing.mixing(values) | {"mcse": mixing.mcse(values)}
    assert ours == pytest.approx(by_arviz(values), rel=1e-3)


def assert_agrees_with_arviz(results, ensemble, ranks=(None, 1, 3)):
    """Returns how many scores were tied, and how many constant."""
    tied = constant = 0
    for row in records(results.diagnose(ensemble)):
        if row["rank"] not in ranks:
            continue
        values = by_chain(
            results, ensemble, *(row[k] for k in ("score", "election", "rank", "every"))
        )
        ours = {name: row[name] for name in ("rhat", "ess_bulk", "ess_tail", "mcse")}
        if np.ptp(values) == 0:
            constant += 1
            assert set(ours.values()) == {None} and row["converged"] is None
        elif not np.isnan(values).any():
            tied += len(np.unique(values)) < 20
            theirs = by_arviz(values)
            assert ours == pytest.approx(theirs, rel=0.01), row
            assert ours["rhat"] == pytest.approx(theirs["rhat"], abs=1e-6)
            size = min(theirs["ess_bulk"], theirs["ess_tail"])
            assert row["converged"] == (theirs["rhat"] <= 1.01 and size >= 400)
    return tied, constant


def test_recom_agrees_with_arviz(results):
    tied, constant = assert_agrees_with_arviz(results, "long")
    assert tied and constant


@pytest.mark.parametrize("method", ["swap", "exact"])
def test_nested_plans_agree_with_arviz(synthetic_file, method):
    tied, constant = assert_agrees_with_arviz(nested_study(synthetic_file), method)
    assert tied and constant


def test_arviz_finds_the_same_rhat_in_the_exported_draws(results):
    data = results.to_arviz("short", shares=["Z", "A", "sweep", "minority/population"])
    sizes = {"chain": 3, "draw": 150, "election": 3, "share": 4, "rank": 4}
    assert isinstance(data, arviz.InferenceData) and dict(data.posterior.sizes) == sizes
    with np.errstate(all="ignore"):
        rhat = arviz.rhat(data)
    compared = set()
    for row in records(results.diagnose("short", ["minority/population"])):
        name, where = row["score"], {"election": row["election"]} if row["election"] else {}
        if row["rank"]:
            name, where = "ranked_share", {"share": row["election"] or name, "rank": row["rank"]}
        values = data.posterior[name].sel(where)
        assert float(values.mean()) == pytest.approx(row["mean"])
        if row["rhat"] is not None and not values.isnull().any():
            assert float(rhat[name].sel(where)) == pytest.approx(row["rhat"], abs=1e-6), row
            compared.add(name)
    assert {"cut_edges", "reock", "efficiency_gap", "ranked_share"} <= compared


def test_exported_draws_are_numbered_by_their_steps(results):
    assert "ranked_share" not in results.to_arviz("short").posterior
    posterior = results.to_arviz("long", ["A"], every=700).posterior
    assert posterior["draw"].values.tolist() == list(range(700, 12_001, 700))
    gaps = by_chain(results, "long", "efficiency_gap", "A", every=700)
    assert np.array_equal(posterior["efficiency_gap"].sel(election="A"), gaps)
    ranked = by_chain(results, "long", "ranked_share", "A", 2, every=700)
    assert np.array_equal(posterior["ranked_share"].sel(share="A", rank=2), ranked)
    for every in (0, 151, 1.5):
        with pytest.raises(manymaps.InputError, match="from 1 to 150"):
            results.to_arviz("short", every=every)


def test_exporting_draws_without_arviz_says_what_to_install(results, monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(manymaps.InputError, match=r"pip install .arviz"):
        results.to_arviz("short")


def test_units_that_swap_never_moved(synthetic_file):
    results = nested_study(synthetic_file)
    (diagnosis,) = results.diagnoses("brief")
    still = results.sql(
        "SELECT chain, unit FROM assignments WHERE ensemble = 'brief'"
        " GROUP BY ALL HAVING count(DISTINCT district) = 1 ORDER BY ALL"
    )
    assert 0 < len(still) < 2 * 400
    assert [(c.chain, unit) for c in diagnosis.chains for unit in c.units] == list(
        still.itertuples(index=False, name=None)
    )


def test_ranked_shares_of_a_long_chain_are_a_labelled_subsample(results, monkeypatch):
    monkeypatch.setattr(draws, "SUBSAMPLE", 5000)
    (diagnosis,) = results.diagnoses("long", ["minority/population"])
    assert "Ranked shares are from an even subsample of 4,800 plans (1 in 10)." in diagnosis.notes()
    rows = {(row["score"], row["election"], row["rank"]): row for row in diagnosis.rows}
    assert rows["cut_edges", None, None]["plans"] == 48_004
    expected = by_arviz(by_chain(results, "long", "ranked_share", "A", 2, every=10))
    assert rows["ranked_share", "A", 2]["ess_bulk"] == pytest.approx(expected["ess_bulk"], rel=1e-3)
    highest = results.sql(
        "SELECT avg(x) FROM (SELECT max(minority / population) AS x FROM districts"
        " WHERE ensemble = 'long' AND step % 10 = 0 GROUP BY chain, step)"
    )
    assert rows["minority/population", None, 4]["mean"] == pytest.approx(highest.iloc[0, 0])
    with pytest.raises(
        manymaps.InputError, match=r'populaton\n {13}\^\n  Did you mean "population"'
    ):
        results.diagnose(shares=["minority/populaton"])


def test_scores_fetched_a_few_at_a_time_are_the_same(results, monkeypatch):
    together = results.diagnose("short").query("rank.isna()")
    monkeypatch.setattr(draws, "MOST_VALUES", 3 * 450)
    assert results.diagnose("short").query("rank.isna()").equals(together)


def test_the_nesting_papers_checks(results):
    row = records(results.diagnose("short"))[0]
    values = by_chain(results, "short", "cut_edges")

    def distance(a, b):
        return stats.ks_2samp(a.ravel(), b.ravel(), method="asymp").statistic

    assert row["first_10_distance"] == pytest.approx(distance(values[:, :15], values))
    assert row["first_50_distance"] == pytest.approx(distance(values[:, :75], values))
    assert row["chain_distance"] == pytest.approx(
        max(distance(a, b) for a in values for b in values)
    )
    centred = values - values.mean(axis=1, keepdims=True)
    at_10 = (centred[:, 10:] * centred[:, :-10]).sum() / (centred**2).sum()
    assert row["autocorrelation_10"] == pytest.approx(at_10, abs=1e-5)
    assert row["autocorrelation_1000"] is None


def test_a_score_that_some_plans_lack():
    values = autoregressive(0.8, 500, chains=800).reshape(200, 4, 500)
    values[values < -0.5] = np.nan
    errors = [mixing.mcse(each) for each in values]
    assert np.mean(errors) == pytest.approx(np.nanmean(values, axis=(1, 2)).std(), rel=0.15)
    assert mixing.mixing(values[0])["rhat"] < 1.05
    values[0, 0] = np.nan
    assert mixing.mixing(values[0])["rhat"] > 1.1


def test_the_verdict(results):
    for name, converged in {"long": True, "short": False}.items():
        assert verdict(results, name).converged is converged
        assert results.diagnose(name)["converged"].all() == converged
    assert verdict(results, "long").more_steps is None
    short = verdict(results, "short")
    assert f"about {short.more_steps:,} more steps" in str(short)


def test_the_quick_verdict_is_that_of_diagnose_on_either_side_of_the_limits(
    study, tmp_path, monkeypatch
):
    study["ensembles"]["e"] |= {"chains": 4, "steps": 15_000, "districts": 12, "tolerance": 0.1}
    (diagnosis,) = run(study, tmp_path).diagnoses()
    worst = max(map(convergence.shortfall, diagnosis.rows))
    for room in (0.4, 0.7, 0.999, 1.001, 1.4, 3):
        monkeypatch.setattr(convergence, "LEAST_ESS", 400 / (worst * room))
        monkeypatch.setattr(convergence, "MOST_RHAT", np.sqrt(1 + (1.01**2 - 1) * worst * room))
        assert verdict(manymaps.open(tmp_path), "e").converged == (room > 1)


def test_the_steps_asked_for_bring_convergence(study, tmp_path):
    study["ensembles"]["e"] |= {"chains": 4, "steps": 400}
    results = run(study, tmp_path / "out")
    first = verdict(results, "e")
    assert not first.converged and 400 < first.more_steps < 40_000
    for _ in range(2):  # an estimate, which one more round may have to correct
        study["ensembles"]["e"]["steps"] += verdict(results, "e").more_steps or 0
        run(study, tmp_path / "out")
    assert verdict(results, "e").converged


def test_one_chain_has_never_converged(tmp_path):
    study = graph_study(grid(4, 4), tmp_path, districts=2, tolerance=0.0, steps=5000)
    results = run(study, tmp_path / "out")
    row = records(results.diagnose())[0]
    assert row["ess_bulk"] > 400 and row["rhat"] is None and row["converged"] is False
    assert not verdict(results, "e").converged and verdict(results, "e").more_steps is None
    assert "one chain" in str(verdict(results, "e"))


def test_chains_frozen_on_different_plans_with_equal_scores(tmp_path):
    ring = nx.cycle_graph(9)
    for node in ring:
        ring.nodes[node].update(population=1, a=node // 3, b=(node + 1) % 9 // 3)
    state = {"plans": {"a": "a", "b": "b"}}
    study = graph_study(
        ring,
        tmp_path,
        state,
        districts=3,
        tolerance=0.0,
        chains=2,
        start=["a", "b"],
        burn_in=0,
        steps=50,
    )
    results = run(study, tmp_path / "out")
    assert results.diagnose()["converged"].tolist() == [False, False]
    assert results.diagnose()["repeat_rate"].tolist() == [1, 1]
    assert not verdict(results, "e").converged and "stayed on one plan" in str(
        verdict(results, "e")
    )
    assert mixing.mixing(np.repeat([[1.0], [2], [3]], 50, axis=1))["rhat"] == np.inf


@pytest.mark.parametrize("segment_steps", [1, 7, None])
def test_repeats_and_districts_never_redrawn(tmp_path, segment_steps):
    graph = grid(2, 4)
    nx.add_path(graph, [7, 8, 9, 10, 11], population=1)  # a tail that is always one district
    nx.set_node_attributes(graph, 1, "population")
    study = graph_study(graph, tmp_path, districts=3, tolerance=0.0, chains=2, steps=40)
    results = run(study, tmp_path / "out", segment_steps=segment_steps)
    (diagnosis,) = results.diagnoses()
    rows = results.sql("FROM assignments ORDER BY chain, step, unit::INT")
    plans = rows["district"].to_numpy().reshape(2, 40, 12)
    repeats = (plans[:, 1:] == plans[:, :-1]).all(axis=2).mean()
    assert 0 < repeats < 1 and diagnosis.rows[0]["repeat_rate"] == pytest.approx(repeats)
    for chain, stored in zip(diagnosis.chains, plans, strict=True):
        assert (chain.districts, chain.units) == ([stored[0, 8]], ["10", "11", "8", "9"])
    assert "Chain 1 never redrew district" in diagnosis.warnings()[1]


def test_chains_that_redraw_everything_raise_no_flag(results):
    assert results.diagnoses("long")[0].warnings() == []


def test_a_missing_shard_is_named(study, tmp_path):
    results = run(study, tmp_path)
    shard = next(tmp_path.glob("**/districts/chain=1/*.parquet"))
    shard.unlink()
    with pytest.raises(manymaps.StoreError, match=f"{shard.name} is missing"):
        results.diagnose()


def test_the_command(results):
    done = cli("diagnose", results.out, "--format", "json")
    rows = json.loads(done.stdout, parse_constant=lambda name: pytest.fail(name))
    assert list(rows[0])[:9] == [
        *("ensemble", "score", "election", "rank"),
        *("rhat", "ess_bulk", "ess_tail", "mcse", "converged"),
    ]
    assert rows == records(results.diagnose())
    assert {row["rank"] for row in rows if row["ensemble"] == "other"} == {None, 1, 2, 3, 4, 5}
    assert 'Ensemble "long" has converged' in done.stderr
    assert 'Ensemble "short" has not' in cli("diagnose", results.out, "--ensemble", "short").stdout


@pytest.mark.long
def test_swap_in_ohio(data, tmp_path):
    election = {"dem": "G18USSDBRO", "rep": "G18USSRREN"}
    state = {"file": str(data / "oh/OH_house_22.json"), "elections": {"SEN18": election}}
    state["population"] = "fake_population"
    ensemble = {"state": "OH", "method": "swap", "nest": 3, "steps": 100_000, "seed": 1}
    results = run({"states": {"OH": state}, "ensembles": {"e": ensemble}}, tmp_path)
    assert_agrees_with_arviz(results, "e", ranks=(None, *range(1, 34)))
    assert results.diagnose()["repeat_rate"][0] == pytest.approx(0.78, abs=0.02)


@pytest.mark.long
def test_north_carolina(data, tmp_path):
    state = {"file": str(data / "nc/nc_2020_vtd.parquet"), "id": "GEOID20", "population": "pop"}
    common = {"state": "NC", "tolerance": 0.05, "seed": 1}
    ensembles = {
        "standard": common | {"districts": 13},
        "slack": common | {"districts": 120, "weights": "slack"},
    }
    results = run({"states": {"NC": state}, "ensembles": ensembles}, tmp_path / "out")
    cut_edges = results.diagnose().query("score == 'cut_edges'")
    assert cut_edges["converged"].tolist() == [True, False]
    for name in ensembles:
        assert_agrees_with_arviz(results, name)
