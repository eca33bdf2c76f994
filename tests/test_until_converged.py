"""An ensemble that gives no `steps` chooses its own burn-in, thinning and length."""

import itertools
import os
import re
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from helpers import fingerprint, graph_study, grid, run
from test_report import text_of
from test_tracking import runs_in
from test_verdicts import voting_grid

import manymaps
from manymaps import InputError
from manymaps.analysis.draws import Draws
from manymaps.analysis.segment_scores import segment_scores
from manymaps.orchestration import until_converged
from manymaps.orchestration.executors.pool import InProcess
from manymaps.orchestration.length import schedule
from manymaps.orchestration.length.schedule import Schedule, steps_taken
from manymaps.orchestration.reconcile.prepare import prepare_study
from manymaps.store.records import Round
from manymaps.study.reading import read_study

ELECTION = {"elections": {"E": {"a": "a", "b": "b"}}}


@pytest.fixture(autouse=True)
def few_plans(monkeypatch):
    """4,000 plans in place of 50,000, for speed."""
    monkeypatch.setattr(schedule, "STORED_PLANS", 4000)


def open_study(folder, **ensemble):
    state = ELECTION | {"plans": {"rows": "rows"}}
    shape = {"nest": 4} if ensemble.get("method") in ("swap", "exact") else {"districts": 4}
    if "districts" in shape:
        shape["tolerance"] = 0.0
    return graph_study(voting_grid(), folder, state, **{"chains": 4} | shape | ensemble)


def quietly(study, out, **options):
    return run(study, out, tracking=False, **options)


def record_of(results):
    return results.manifest.ensemble("e")


def verdict_of(results):
    return manymaps.status(results.out.root)["verdict"][0]


def choices(results):
    return [each.model_dump(exclude={"cpu_seconds"}) for each in record_of(results).rounds]


def with_keys(study, **keys):
    ensemble = study["ensembles"]["e"] | keys
    return study | {"ensembles": {"e": {k: v for k, v in ensemble.items() if v is not None}}}


def as_recorded(study, results):
    settings = record_of(results).settings
    thin = settings.thin if settings.burn_in is not None else None
    chosen = {key: getattr(settings, key) for key in ("burn_in", "steps", "stream")}
    return with_keys(study, thin=thin, **chosen)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"method": "reversible", "max_balanced_cuts": 2},
        {"method": "merge-split", "gamma": 0.5, "tempering": 2},
        {"method": "cycle-walk"},
        {"method": "swap"},
        {"method": "exact"},
    ],
    ids=lambda keys: keys.get("method", "recom"),
)
def test_every_method_converges_on_the_plans_that_its_recorded_settings_give(keys, tmp_path):
    study = open_study(tmp_path, **keys)
    results = quietly(study, tmp_path / "out")
    assert results.verdict("e").converged and "The run chose" in verdict_of(results)
    assert fingerprint(results) == fingerprint(quietly(as_recorded(study, results), tmp_path / "b"))
    assert not list((tmp_path / "out").glob("ensembles/*/pilot"))


def test_a_slower_chain_is_thinned_more(tmp_path):
    fast, slow = (
        record_of(quietly(open_study(tmp_path, **keys), tmp_path / name)).settings
        for name, keys in {"fast": {}, "slow": {"method": "reversible"}}.items()
    )
    assert slow.thin > 10 * fast.thin > 10 and fast.burn_in >= 400


@pytest.fixture
def failing_once(monkeypatch):
    """The first stored round does not agree, as when a pilot has missed a slow change."""
    measure = until_converged.measure_stored

    def measure_stored(window, *arguments):
        found = measure(window, *arguments)
        return found if window.stream else found.model_copy(update={"agrees": False, "ess": 300})

    monkeypatch.setattr(until_converged, "measure_stored", measure_stored)


def test_plans_that_fail_are_replaced_whatever_the_interruptions(
    failing_once, tmp_path, monkeypatch
):
    study, out = open_study(tmp_path), tmp_path / "out"
    whole = quietly(study, tmp_path / "whole")
    failed, kept = (each for each in record_of(whole).rounds if each.stored)
    assert kept.agrees and kept.burn_in > failed.burn_in and kept.length > 2 * failed.length
    assert fingerprint(whole) == fingerprint(quietly(as_recorded(study, whole), tmp_path / "b"))
    assert manymaps.verify(whole.out.root, replay_all=True)["plans"][0] == 4 * kept.steps
    assert len(list((tmp_path / "whole").glob("ensembles/*/assignments/*/*"))) == 4
    assert f"{failed.length:,}" in text_of(whole.report())

    # No run is allowed enough calls to end, unless it goes on from the rounds of those before.
    calls, finished = itertools.count(1), InProcess.finished

    def interrupting(pool):
        if next(calls) % 7 == 0:
            raise KeyboardInterrupt
        return finished(pool)

    monkeypatch.setattr(InProcess, "finished", interrupting)
    for interruptions in range(12):
        try:
            resumed = quietly(study, out, segment_steps=700)
            break
        except KeyboardInterrupt:
            assert interruptions < 11
    assert interruptions >= 4
    assert choices(resumed) == choices(whole) and fingerprint(resumed) == fingerprint(whole)


def test_a_replacement_does_not_fall_into_step_with_the_plans_that_failed(failing_once, tmp_path):
    study = open_study(tmp_path, districts=2)  # where each step redraws the whole plan
    results = quietly(study, tmp_path / "out")
    failed, kept = (each for each in record_of(results).rounds if each.stored)
    plans = []
    for each in (failed, kept):
        keys = {"burn_in": each.burn_in, "stream": each.stream or None, "steps": 200}
        plans.append([tuple(plan.districts) for plan in manymaps.Chain(with_keys(study, **keys))])
    assert sum(a == b for a, b in zip(*plans, strict=True)) < 40


def interrupted(study, out, monkeypatch, function):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(until_converged, function, interrupt)
        quietly(study, out)


def test_plans_that_were_never_measured_are_judged_when_their_table_returns(
    failing_once, tmp_path, monkeypatch
):
    study, out = open_study(tmp_path), tmp_path / "out"
    interrupted(study, out, monkeypatch, "measure_stored")
    other = study["ensembles"]["e"] | {"steps": 5}
    assert "limit" not in verdict_of(quietly(study | {"ensembles": {"other": other}}, out))
    assert record_of(quietly(study, out)).settings.stream == 1


def test_a_lost_first_shard_is_drawn_again_though_its_burn_in_was_a_pilot(tmp_path, monkeypatch):
    monkeypatch.setattr("manymaps.sampler.chain.EFFORT", 20_000)  # many segments
    study, out = open_study(tmp_path, chains=2), tmp_path / "out"
    expected = fingerprint(quietly(study, out))
    first, second, *_ = sorted(out.glob("ensembles/*/assignments/chain=0/*"))
    first.unlink()
    assert second.exists() and fingerprint(quietly(study, out)) == expected
    rounds = record_of(manymaps.open(out)).rounds
    max(out.glob("ensembles/*/assignments/chain=1/*")).unlink()
    next(out.glob("ensembles/*/ledger.json")).unlink()
    assert fingerprint(quietly(study, out)) == expected
    assert record_of(manymaps.open(out)).rounds == rounds


def ring_study(folder, **ensemble):
    """A ring of eight can be paired in two ways, and ReCom cannot turn one into the other."""
    graph = nx.union(grid(2, 4), nx.cycle_graph(range(8, 16)))
    graph.add_edge(0, 8)
    for node in graph:
        turned = node // 2 if node < 8 else 4 + (node + 1) % 8 // 2
        votes = 30 if node in (8, 9) else node + 1
        graph.nodes[node].update(population=1, a=votes, b=2, one=node // 2, other=turned)
    state = ELECTION | {"plans": {"one": "one", "other": "other"}}
    keys = {"districts": 8, "tolerance": 0.0, "chains": 2, "start": ["one", "other"]}
    return graph_study(graph, folder, state, **keys | {"trees_per_pair": 1} | ensemble)


def test_at_the_limit_it_says_what_is_stuck_and_goes_on_if_that_is_raised(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "MOST_EFFORT", 1_000_000)
    study, out = ring_study(tmp_path), tmp_path / "out"
    results = quietly(study, out)
    status, taken = manymaps.status(out).iloc[0], steps_taken(record_of(results).rounds)
    assert (status["status"], status["converged"]) == ("complete", False)
    assert 15_000 < taken < 1_000_000 / schedule.EFFORT_A_STEP
    for words in ("the default limit on effort", "the E share (ranks ", "a larger tolerance"):
        assert words in status["verdict"]
    ring = re.search(r"one parts units (\d+) and (\d+) in 100% .* another in 0%", status["verdict"])
    assert min(map(int, ring.groups())) >= 8

    stored = fingerprint(results)
    assert fingerprint(quietly(study, out)) == stored
    advised = int(re.search(r"give max_steps = ([\d_]+)", status["verdict"])[1])
    longer = with_keys(study, max_steps=advised)
    interrupted(longer, out, monkeypatch, "pilot_segment")
    assert fingerprint(quietly(study, out)) == stored  # back under the old limit
    results = quietly(longer, out)
    assert fingerprint(results) == fingerprint(quietly(longer, tmp_path / "fresh"))
    assert 3 * taken < steps_taken(record_of(results).rounds) <= advised
    assert "as max_steps allows no longer round" in verdict_of(results)


def test_added_chains_that_disagree_replace_only_plans_that_never_converged(tmp_path):
    study = ring_study(tmp_path, start=["one", "one", "other"], max_steps=200_000)
    for name, chains, words in (("a", 1, "allows no longer round"), ("b", 2, "plans are kept")):
        first = quietly(with_keys(study, chains=chains), tmp_path / name)
        assert record_of(first).rounds[-1].agrees
        steps, stored = record_of(first).settings.steps, fingerprint(first)
        results = quietly(with_keys(study, chains=3), tmp_path / name)
        assert words in verdict_of(results) and "stuck" in verdict_of(results)
        is_kept = record_of(results).settings.steps == steps
        assert (is_kept and fingerprint(results, where=f"chain < {chains}") == stored) == (
            chains > 1
        )


def test_the_limit_holds_where_burn_in_counts_moves(tmp_path):
    study = open_study(tmp_path, method="reversible", burn_in=3000, max_steps=20_000)
    results = quietly(study, tmp_path / "out")
    assert record_of(results).settings.burn_in < 100  # a move takes hundreds of steps
    assert fingerprint(quietly(study, tmp_path / "out")) == fingerprint(results)


@pytest.mark.parametrize(
    ("keys", "reason"), [({"start": "rows"}, "agree from one start"), ({"chains": 1}, "one chain")]
)
def test_chains_that_can_never_be_called_converged_stop_once_they_agree(keys, reason, tmp_path):
    results = quietly(open_study(tmp_path, **keys), tmp_path / "out")
    rounds = record_of(results).rounds
    assert reason in verdict_of(results) and "stuck" not in verdict_of(results)
    assert rounds[-1].agrees and steps_taken(rounds) < 100_000


def test_more_precision_keeps_the_stored_plans(tmp_path):
    study, out = open_study(tmp_path, thin=3, burn_in=900), tmp_path / "out"
    results = quietly(study, out)
    first = record_of(results).settings
    assert first.thin >= 3 and first.burn_in >= 900
    early = f"step <= {first.steps}"
    stored = fingerprint(results, where=early)

    study["states"]["S"]["elections"] = ELECTION["elections"] | {"F": {"b": "b", "a": "a"}}
    assert record_of(quietly(study, out)).settings == first
    rows = quietly(with_keys(study, effective_samples=3000), out).diagnose()
    assert rows[["ess_bulk", "ess_tail"]].min().min() >= 3000
    longer = record_of(results).settings
    assert (longer.burn_in, longer.thin) == (first.burn_in, first.thin)

    fixed = with_keys(study, steps=longer.steps + 5)
    assert record_of(quietly(fixed, out)).settings.steps == longer.steps + 5
    assert record_of(quietly(study, out)).settings.steps == longer.steps + 5
    assert fingerprint(results, where=early) == stored
    with pytest.raises(InputError, match=f"drawn with thin = {first.thin}, not 5000"):
        quietly(with_keys(study, thin=5000), out)


def test_a_released_ensemble_keeps_its_steps_if_the_study_gives_none(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "data/format-1.zip", tmp_path)
    study, out = tmp_path / "study.toml", tmp_path / "out"
    stored = fingerprint(manymaps.open(out))
    head, mark, tail = study.read_text().partition("[ensembles.")
    assert "steps = 20" in tail
    study.write_text(head + mark + tail.replace("steps = 20", ""))
    assert fingerprint(quietly(study, out)) == stored
    study.write_text(head + mark + tail.replace("steps = 20", "effective_samples = 900"))
    with pytest.raises(InputError, match="raise `steps`"):
        quietly(study, out)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"steps": 10, "effective_samples": 500}, "remove steps"),
        ({"effective_samples": 10}, "400"),
        ({"stream": 1}, "both or neither"),
        ({"effective_samples": 10**6}, "Add chains"),
        ({"burn_in": 500, "max_steps": 400}, "counts burn_in"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read_study(open_study(tmp_path, **keys))


def test_mlflow_has_one_run_with_the_final_choices(failing_once, tmp_path, capsys):
    results = run(open_study(tmp_path), tmp_path / "out", experiment="open", progress=True)
    client, runs = runs_in(os.environ["MLFLOW_TRACKING_URI"], "open")
    settings, params = record_of(results).settings, runs["e"].data.params
    assert len(client.search_runs([runs["e"].info.experiment_id])) == 1
    assert [int(params[key]) for key in ("burn_in", "thin", "steps")] == [
        settings.burn_in,
        settings.thin,
        settings.steps,
    ]
    taken = 4 * steps_taken(record_of(results).rounds)
    assert f"{taken:,} of {taken:,} steps" in capsys.readouterr().err


def test_progress_counts_burn_in_and_thinning(tmp_path, capsys):
    quietly(open_study(tmp_path, burn_in=50, thin=7, steps=100), tmp_path / "out", progress=True)
    assert "3,000 of 3,000 steps" in capsys.readouterr().err


def test_a_pilots_scores_are_those_that_diagnose_reads(study, tmp_path):
    study["ensembles"]["e"] |= {"chains": 1, "thin": 2, "scores": "reock"}
    draws = Draws(quietly(study, tmp_path / "out"), "e")
    (job,) = prepare_study(read_study(study)).jobs
    changes = job.setup.spec.advance(0, job.setup.spec.start(0), 300).changes
    found = segment_scores(job.prepared_state.scorer, changes, np.arange(1, 301), True, None)
    assert set(found) == set(draws.scores() + draws.ranks())
    for series in draws.series(list(found)):
        np.testing.assert_array_equal(found[series.score], series.chains[0])


def test_any_measurements_end_within_the_limits():
    random = np.random.default_rng(1)
    for _ in range(500):
        chains, thin = int(random.choice([1, 2, 4, 50])), int(random.choice([1, 1, 30]))
        burn_in, precision = int(random.choice([0, 0, 5000])), int(random.choice([400, 9000]))
        most = burn_in + thin + int(10 ** random.uniform(0, 9.9))
        plan, rounds = Schedule(chains, 13, precision, most, burn_in, thin), []
        while (window := plan.next_window(rounds)) is not None:
            ess = int(10 ** random.uniform(0, random.choice([1.5, 4])))
            agrees = ess > 400 and random.random() < 0.7
            measured = {"rhat": 1, "ess": ess, "slowest": "x", "agrees": agrees, "moves": [1]}
            measured["scores"] = "s"
            rounds.append(Round(**window._asdict(), chains=chains, **measured))
            assert len(rounds) < 100 and 1 <= window.steps <= 50_000 and window.thin <= 10**6
        stored = [each for each in rounds if each.stored]
        valid = plan.still_valid(rounds, "s")
        assert valid == rounds[:-1]
        assert rounds[-1].stored and steps_taken(rounds) <= most
        assert stored[0].burn_in >= burn_in and all(each.thin >= thin for each in stored)
        for earlier, later in itertools.pairwise(stored):
            assert later.length > earlier.length
            if earlier.agrees:  # its plans are kept
                assert schedule.Window.of(later).extends(schedule.Window.of(earlier))
            else:
                assert later.stream == earlier.stream + 1
