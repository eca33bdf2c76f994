"""Whether ensembles that have one target agree."""

import pytest
from exact_laws import small_state
from helpers import cli, graph_study, run

import manymaps
from manymaps.store.records import write_manifest

TARGET = {"state": "S", "districts": 3, "tolerance": 0.4, "seed": 1, "chains": 2}
SPLIT = TARGET | {"method": "merge-split", "steps": 2000, "thin": 20}
SHORT = SPLIT | {"steps": 10}


def study_of(folder, **ensembles):
    return graph_study(small_state(), folder, {"county": "county"}) | {"ensembles": ensembles}


def test_two_exact_samplers_agree_and_a_wrong_one_does_not(tmp_path):
    reversible = TARGET | {"method": "reversible", "steps": 2000, "thin": 1000}
    study = study_of(tmp_path, a=SPLIT, b=reversible, wrong=SPLIT | {"gamma": 0.3})
    results = run(study, tmp_path / "out")
    (found,) = results.agreements()
    assert (found.first, found.second, found.agree) == ("a", "b", True)
    means = results.sql("SELECT avg(cut_edges) AS m FROM plans GROUP BY ensemble ORDER BY ensemble")
    row = found.scores.set_index("score").loc["cut_edges"]
    assert [row["first_mean"], row["second_mean"]] == pytest.approx(list(means["m"][:2]))

    # Its record now claims the others' target, as that of a faulty sampler would.
    manifest = results.manifest
    record = manifest.ensemble("wrong")
    record.settings = record.settings.model_copy(update={"gamma": 0.0})
    write_manifest(results.out, manifest)
    assert [each.agree for each in results.agreements()] == [True, False, False]
    assert len(results.agreements("a")) == 2
    printed = cli("diagnose", tmp_path / "out").stdout
    assert str(found) in printed
    assert '"a" and "wrong" have one target, but disagree' in printed
    results.report(ensemble="b")
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "have one target, and agree" in page
    assert "have one target, but disagree" in page


def test_targets_are_matched_by_meaning_and_short_chains_cannot_tell(tmp_path):
    study = study_of(
        tmp_path,
        plain=SHORT,
        ones=SHORT | {"weights": {"name": "w", "sql": "1"}, "thin": 3},
        key=SHORT | {"rules": {"max_cut_edges": 12}},
        text=SHORT | {"rules": {"require": "cut_edges<=12"}},
        looser=SHORT | {"rules": {"max_cut_edges": 13}},
        lengths=SHORT | {"weights": {"name": "w", "sql": "length"}},
        wider=SHORT | {"tolerance": 0.5},
        nested=SHORT | {"hierarchy": "county"},
        recom=SHORT | {"method": "recom"},
    )
    run(study, tmp_path / "out")
    manymaps.Chain(study, "plain").store(tmp_path / "out", name="copy")
    chain = manymaps.Chain(study, "text", predicate=lambda plan: True)
    found = chain.store(tmp_path / "out", name="shaped").agreements()
    pairs = [(each.first, each.second) for each in found]
    assert pairs == [("plain", "ones"), ("ones", "copy"), ("key", "text")]
    assert all(each.agree is None and "cannot tell" in str(each) for each in found)
