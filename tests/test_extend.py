"""OUT grows in place, and nothing that would alter its plans is let in."""

import copy

import pytest
from helpers import fingerprint, run
from servers import fingerprints

import manymaps
from manymaps import InputError, RunError, StoreError
from manymaps.orchestration import ensemble_run as running
from manymaps.orchestration import segments


def files(out, pattern="ensembles/*/assignments/*/*"):
    return {path: path.stat().st_mtime_ns for path in out.glob(pattern) if path.is_file()}


def test_ten_thousand_steps_extended_to_thirty(study, tmp_path):
    study["ensembles"]["e"]["steps"] = 10_000
    run(study, tmp_path / "a")
    first = files(tmp_path / "a")
    study["ensembles"]["e"]["steps"] = 30_000
    assert fingerprints(run(study, tmp_path / "a")) == fingerprints(run(study, tmp_path / "b"))
    assert first.items() < files(tmp_path / "a").items()
    assert manymaps.verify(tmp_path / "a", replay_all=True)["plans"][0] == 60_000


def test_more_chains_ensembles_and_states(study, tmp_path):
    run(study, tmp_path / "a")
    first = files(tmp_path / "a")
    study["states"]["T"] = study["states"]["S"]
    study["ensembles"]["e"] |= {"chains": 3, "state": ["S", "T"]}
    expected = fingerprints(run(study, tmp_path / "b"))
    assert fingerprints(run(study, tmp_path / "a")) == expected
    assert first.items() < files(tmp_path / "a").items()

    # Asking for less removes nothing, and with nothing to do, no ensemble is touched.
    everything = files(tmp_path / "a", "ensembles/**/*")
    study["ensembles"]["e"] |= {"chains": 1, "steps": 10}
    assert fingerprints(run(study, tmp_path / "a")) == expected
    assert files(tmp_path / "a", "ensembles/**/*") == everything


def test_new_elections_tallies_scores_and_plans_need_no_sampling(study, tmp_path, monkeypatch):
    bare = copy.deepcopy(study)
    bare["states"]["S"] |= {"tallies": [], "elections": {}, "plans": {}}
    run(bare, tmp_path / "a")
    first = files(tmp_path / "a")
    study["ensembles"]["e"]["scores"] = ["reock"]
    monkeypatch.delattr("manymaps.orchestration.executors.lazy_pool.ray_pool")  # nor Ray
    grown, whole = run(study, tmp_path / "a", in_process=False), run(study, tmp_path / "b")
    assert fingerprints(grown) == fingerprints(whole)
    assert fingerprint(grown, "named_outcomes") == fingerprint(whole, "named_outcomes")
    assert files(tmp_path / "a") == first
    assert len([*tmp_path.glob("a/ensembles/*/scores-*"), *tmp_path.glob("a/states/*")]) == 2


def test_changes_that_would_alter_plans_are_refused(study, synthetic, tmp_path, monkeypatch):
    out = tmp_path / "out"
    study["ensembles"]["e"]["weights"] = {"name": "mine", "sql": "1 + length"}
    run(study, out)
    before = files(out, "**/*.json") | files(out)
    synthetic.assign(population=synthetic.population + 1).to_parquet(tmp_path / "other.parquet")

    def refused(message, state=(), **ensemble):
        changed = copy.deepcopy(study)
        changed["states"]["S"].update(state)
        changed["ensembles"]["e"].update(ensemble)
        with pytest.raises(InputError, match=message):
            run(changed, out)
        assert files(out, "**/*.json") | files(out) == before

    refused("seed = 1, not 2", seed=2)
    refused("tolerance = 0.05, not 0.04", tolerance=0.04)
    refused("districts = 4, not 5", districts=5)
    refused(r"'1 \+ length', not 'length'", weights={"name": "mine", "sql": "length"})
    refused("the population differs", {"file": str(tmp_path / "other.parquet")})
    monkeypatch.setattr("manymaps.orchestration.reconcile.matching.STREAM_VERSION", 10**6)
    refused("whose sampler draws other plans", steps=400)
    (out / "manifest.json").unlink()
    del before[out / "manifest.json"]
    refused("holds plans that OUT's manifest does not list", seed=2)


def test_a_failure_stops_one_ensemble_and_leaves_it_free_to_change(study, tmp_path, monkeypatch):
    study["ensembles"]["f"] = study["ensembles"]["e"] | {"districts": 3}
    write = segments.write_assignments

    def failing(folder, *rest):
        return write(folder, *rest) if "/f_S" in str(folder) else 1 / 0

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r'"e", chain 0 .*ZeroDiv'):
        patch.setattr(segments, "write_assignments", failing)
        run(study, tmp_path / "a")
    assert list(manymaps.status(tmp_path / "a")["status"]) == ["failed", "complete"]
    study["ensembles"]["e"] |= {"tolerance": 0.1, "districts": 5}  # it has no plans to alter
    assert fingerprints(run(study, tmp_path / "a")) == fingerprints(run(study, tmp_path / "b"))
    assert len(list(tmp_path.glob("a/ensembles/*"))) == 2


def test_a_resume_clears_only_what_a_run_left_behind(study, tmp_path):
    run(study, tmp_path)
    (ensemble,), (state,) = tmp_path.glob("ensembles/*"), tmp_path.glob("states/*")
    shard, partial = "chain=0/0000000301-0000000400.parquet", f".{'0' * 32}.partial"
    stale = [ensemble / "assignments" / shard, ensemble / "assignments/chain=0" / partial]
    stale += [ensemble / f"scores-{'0' * 12}/plans" / shard, tmp_path / partial]
    stale += [state.with_name(f"S-{'0' * 12}") / "units.parquet"]
    users = [ensemble / "notes.txt", tmp_path / "states/mine/units.parquet", tmp_path / "a.partial"]
    for path in stale + users:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    run(study, tmp_path)
    assert [path for path in stale + users if path.exists()] == users


def test_max_steps_extends_until_convergence_or_the_limit(study, tmp_path, monkeypatch):
    study["ensembles"]["e"] |= {"steps": 50, "max_steps": 500}
    run(study, tmp_path / "a")
    row = manymaps.status(tmp_path / "a").iloc[0]
    assert (row["status"], row["plans"], row["converged"]) == ("complete", 1000, False)
    assert row["verdict"].endswith("stopped at 500 steps per chain, having reached max_steps.")

    study["ensembles"]["e"]["max_steps"] = 10**6
    results = run(study, tmp_path / "b")
    row = manymaps.status(tmp_path / "b").iloc[0]
    assert 1000 < row["plans"] < 10**6 and row["verdict"].endswith("having converged.")
    assert results.diagnoses()[0].verdict.converged
    assert results.sql("SELECT steps * chains FROM ensembles").iloc[0, 0] == row["plans"]

    # Interrupted in the middle of an extension, it still stops where it would have.
    write = segments.write_assignments

    def interrupting(folder, name, changes):
        if changes.first_step[0] > 100:
            raise KeyboardInterrupt
        return write(folder, name, changes)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(segments, "write_assignments", interrupting)
        run(study, tmp_path / "c", segment_steps=30)
    assert fingerprint(run(study, tmp_path / "c"), "plans") == fingerprint(results, "plans")
    assert manymaps.verify(tmp_path / "c")["status"][0] == "complete"


def test_swapping_an_elections_parties_takes_effect_at_once(study, tmp_path):
    query = "SELECT avg(efficiency_gap) FROM outcomes"
    before = run(study, tmp_path).sql(query).iloc[0, 0]
    study["states"]["S"]["elections"]["E"] = {"gold": "gold", "blue": "blue"}
    assert run(study, tmp_path).sql(query).iloc[0, 0] == pytest.approx(-before) != 0


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        (
            {"start": "enacted"},
            {"plans": {"enacted": "other"}},
            'the plan "enacted" has changed',
        ),
        ({"weights": "county"}, {"county": "enacted"}, "other weights"),
        (
            {"rules": {"max_split_counties": 30}},
            {"county": "enacted"},
            "map of counties has changed",
        ),
    ],
)
def test_an_input_cannot_change_while_an_ensemble_is_out_of_the_study(
    study, synthetic, tmp_path, settings, change, message
):
    synthetic.assign(other=5 - synthetic.enacted).to_parquet(tmp_path / "state.parquet")
    study["states"]["S"]["file"] = str(tmp_path / "state.parquet")
    plain = study["ensembles"]["e"] | {"tolerance": 0.2}
    run(study | {"ensembles": {"e": plain | settings}}, tmp_path / "out")
    (earlier,) = run(study | {"ensembles": {"f": plain}}, tmp_path / "out").manifest.earlier_studies
    assert '"e"' in earlier["study.json"]
    study["states"]["S"] |= change
    for ensembles in ({"f": plain}, {"e": plain | settings | {"steps": 400}}):
        with pytest.raises(InputError, match=message):
            run(study | {"ensembles": ensembles}, tmp_path / "out")


def test_the_order_of_a_surcharge_cannot_change(study, tmp_path):
    study["ensembles"]["e"] |= {"cut": "weakest", "surcharge": {"county": 0.5, "enacted": 0.5}}
    run(study, tmp_path)
    study["ensembles"]["e"] |= {"surcharge": {"enacted": 0.5, "county": 0.5}, "steps": 400}
    with pytest.raises(InputError, match="drawn with surcharge"):
        run(study, tmp_path)


def test_old_and_new_scores_are_never_compared(study, synthetic, tmp_path, monkeypatch):
    results = run(study, tmp_path / "out")
    synthetic.assign(blue=3 * synthetic["blue"]).to_parquet(tmp_path / "landslide.parquet")
    study["states"]["S"]["file"] = str(tmp_path / "landslide.parquet")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(running, "rescore", interrupt)
        run(study, tmp_path / "out")
    for ask in (lambda: results.compare("enacted"), lambda: results.sql("FROM named_outcomes")):
        with pytest.raises(StoreError, match="scores of earlier inputs"):
            ask()
    assert len(results.sql("FROM outcomes")) == 600
    run(study, tmp_path / "out")
    assert results.compare("enacted").set_index("score").loc["seats", "median"] == 4


def test_an_ensemble_that_left_with_its_inputs_is_not_blamed(study, synthetic, tmp_path):
    synthetic.assign(city=synthetic.index % 3).to_parquet(tmp_path / "cities.parquet")
    study["states"]["S"]["file"] = str(tmp_path / "cities.parquet")
    own = study["ensembles"]["e"]
    more = {"f": own | {"surcharge": {"city": 0.5}}, "g": own | {"start": "enacted"}}
    run(study | {"ensembles": {"e": own, **more}}, tmp_path / "out")
    study["states"]["S"]["plans"] = {}
    run(study, tmp_path / "out")
    skipped = manymaps.verify(tmp_path / "out").set_index("ensemble")["skipped"]
    assert skipped.str.contains("other inputs").to_dict() == {"e": False, "f": True, "g": True}


def test_an_older_manifest_costs_no_shard(study, tmp_path):
    study["ensembles"]["f"] = dict(study["ensembles"]["e"])
    run(study, tmp_path)
    older = (tmp_path / "manifest.json").read_bytes()
    study["ensembles"]["f"]["chains"] = 4
    run(study, tmp_path)
    shards = files(tmp_path)
    (tmp_path / "manifest.json").write_bytes(older)
    del study["ensembles"]["f"]
    run(study, tmp_path)
    assert files(tmp_path) == shards


def test_an_import_cannot_take_a_tables_name(study, tmp_path):
    study["ensembles"]["e"] |= {"method": "reversible", "districts": [4], "burn_in": 5}
    before = fingerprint(run(study, tmp_path / "out"))
    manymaps.export(tmp_path / "out", tmp_path / "plans.jsonl", chain=0)
    with pytest.raises(InputError, match='"e" is taken'):
        manymaps.import_plans(study, tmp_path / "plans.jsonl", tmp_path / "out", name="e")
    assert fingerprint(manymaps.open(tmp_path / "out")) == before
