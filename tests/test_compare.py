import json

import numpy as np
import pytest
from exhibits import by_chain, records, small_study
from helpers import cli
from scipy import signal

import manymaps
from manymaps.analysis.diagnostics import mixing
from manymaps.analysis.wording import percent


@pytest.fixture
def results(synthetic_file):
    return small_study(synthetic_file)


def sampled_plan(results, ensemble, path, step=40):
    """With other labels, and its rows in another order."""
    query = "SELECT unit, 'D' || (9 - district) AS d FROM assignments"
    query += " WHERE ensemble = ? AND chain = 1 AND step = ? ORDER BY hash(unit)"
    results.sql(query, [ensemble, step]).to_csv(path, index=False)
    return path


def test_shares_ranges_and_errors_are_those_of_the_views(results):
    rows = records(results.compare("enacted", "long"))
    assert {"cut_edges", "polsby_popper", "seats", "declination"} <= {row["score"] for row in rows}
    for row in rows:
        values = by_chain(results, "long", row["score"], row["election"])
        view, where = (
            ("outcomes", f"election = '{row['election']}'")
            if row["election"]
            else ("plans", "true")
        )
        value = results.sql(f"SELECT {row['score']} FROM named_{view} WHERE {where}").iloc[0, 0]
        defined = np.sort(values[~np.isnan(values)])
        assert (row["value"], row["plans"]) == (value, len(defined))
        sides = [np.less, np.equal, np.greater]
        assert [row["below"], row["equal"], row["above"]] == [
            side(defined, value).mean() for side in sides
        ]
        for name, share in {"low": 0.025, "median": 0.5, "high": 0.975}.items():
            assert (defined < row[name]).mean() < share <= (defined <= row[name]).mean()
        if 1 in (row["below"], row["equal"], row["above"]):
            assert row["mcse"] is None
        elif len(defined) == values.size:
            errors = [mixing.share_error(side(values, value).astype(float)) for side in sides]
            assert row["mcse"] == pytest.approx(np.nanmax(errors), rel=1e-4)
            own = np.array([row[f"mcse_{name}"] for name in ("below", "equal", "above")], float)
            np.testing.assert_allclose(own, errors, rtol=1e-4)
    assert any(row["plans"] < 48_004 for row in rows), "no score was missing from any plan"


@pytest.mark.parametrize("ensemble", ["long", "short"])
def test_a_sampled_plan_equals_itself_on_every_score(results, ensemble, tmp_path):
    rows = results.compare(sampled_plan(results, ensemble, tmp_path / "mine.csv"), ensemble)
    assert len(rows) > 35 and (rows["equal"] > 0).all()
    assert ("reock" in set(rows["score"])) == (ensemble == "short")


def test_a_plan_beyond_all_others_is_said_to_be_so(results):
    sizes = results.diagnose("short").set_index("score")[["ess_bulk", "ess_tail"]].min(axis=1)
    row = records(results.compare("enacted", "short").query("score == 'county_fragments'"))[0]
    assert row["below"] == 1 and row["mcse"] is None
    assert row["finding"].endswith(
        "No plan of 450 was as extreme: all were lower."
        f" The effective sample size is {int(sizes['county_fragments'])}."
    )


def test_a_finding_quotes_the_error_of_its_tail(results, tmp_path):
    rows = records(results.compare(sampled_plan(results, "long", tmp_path / "p.csv"), "long"))
    rows = [row for row in rows if row["below"] and row["above"]]
    for row in rows:
        tail, word = (
            ("below", "were lower") if row["below"] <= row["above"] else ("above", "higher")
        )
        error = percent(row[f"mcse_{tail}"])
        assert f"{percent(row[tail])} {word} (Monte Carlo error {error})" in row["finding"]
    assert any(f"error {percent(row['mcse'])}" not in row["finding"] for row in rows)


@pytest.mark.parametrize("slow", [0, 0.03])
def test_the_error_of_a_share_matches_its_spread_over_runs(slow):
    """`slow` is the part of the variance that takes about 100 steps to change."""
    fast, noise = np.random.default_rng(0).normal(size=(2, 1500, 4, 2500))
    drift = signal.lfilter([np.sqrt(1 - 0.98**2)], [1, -0.98], noise)
    runs = (np.sqrt(1 - slow) * fast + np.sqrt(slow) * drift < -1.3)[..., 500:].astype(float)
    misses = np.abs(runs.mean(axis=(1, 2)) - runs.mean()) / list(map(mixing.share_error, runs))
    assert 0.025 < (misses > 2).mean() < 0.075
    if slow:
        assert runs.mean(axis=(1, 2)).std() > 1.1 * np.mean(list(map(mixing.mcse, runs)))


def test_a_rare_share_is_never_rounded_to_none_or_all():
    shares = [0, 1e-7, 0.00049, 0.5, 0.99951, 1 - 1e-5, 1]
    expected = ["0%", "0.00001%", "0.05%", "50.0%", "99.95%", "99.999%", "100%"]
    assert list(map(percent, shares)) == expected


def test_another_district_count_is_not_compared(results, tmp_path):
    five = sampled_plan(results, "other", tmp_path / "five.csv")
    assert set(results.compare(five)["ensemble"]) == {"other"}
    with pytest.raises(manymaps.InputError, match="it has 5 districts, and the plan has 4"):
        results.compare("enacted", "other")
    with pytest.raises(manymaps.InputError, match='Did you mean "enacted"'):
        results.compare("enactd")


def test_the_command_carries_the_verdict_and_the_plans_faults(results, synthetic, tmp_path):
    scattered = synthetic[["precinct"]].assign(district=np.minimum(np.arange(400) % 5, 3))
    scattered.to_csv(tmp_path / "scattered.csv", index=False)
    done = cli("compare", results.out, "--plan", tmp_path / "scattered.csv", "--format", "json")
    rows = json.loads(done.stdout, parse_constant=lambda name: pytest.fail(name))
    assert list(rows[0])[:8] == [
        "ensemble",
        "score",
        "election",
        "value",
        "below",
        "equal",
        "above",
        "mcse",
    ]
    assert {(row["ensemble"], row["converged"], row["contiguous"]) for row in rows} == {
        ("long", True, False),
        ("short", False, False),
    }
    for note in ("is not contiguous", "allows 5%", '"other" is not compared', "has not converged"):
        assert note in done.stderr
    table = cli("compare", results.out, "--plan", "enacted").stdout
    assert "No plan of 450 was as extreme" in table and '"long" has converged' in table
