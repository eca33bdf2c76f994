"""Costs within a run: trees by λ and by size of state, start plans, and scoring beside gerrytools."""

import statistics
from typing import Any

import geopandas
import shapely
from gerrytools import scoring
from peers import gerrytools_rate
from timing import DATA, call_cost, scratch, study_of, table

import manymaps
from manymaps.orchestration.reconcile.prepare import prepare_study
from manymaps.study.reading import read_study
from manymaps.study.setup import EnsembleSetup

NC = {
    "file": str(DATA / "nc/nc_2020_vtd.parquet"),
    "id": "GEOID20",
    "population": "pop",
    "county": "county",
}
VOTES = {"dem": "pre_20_dem_bid", "rep": "pre_20_rep_tru"}
QUIETLY: dict[str, Any] = {"in_process": True, "progress": False}


def _samplers(state: dict[str, Any], **settings: Any) -> list[EnsembleSetup]:
    jobs = prepare_study(read_study(study_of(state, **settings))).jobs
    return [job.setup for job in jobs if job.setup]


def _tree_seconds(sampler: EnsembleSetup) -> float:
    spec = sampler.spec
    at, times = spec.start(0), []
    for _ in range(3):
        drawn = []
        cost = call_cost(lambda at=at, out=drawn: out.append(spec.advance(0, at, 10**9, 20_000)))
        at = drawn[0].checkpoint
        times.append(cost.cpu / drawn[0].trees)
    return min(times)


def trees() -> None:
    row = table("Trees, 13 districts at 5%", "state", "λ", "ns per tree and unit", "÷ first row")
    settings = {"districts": 13, "tolerance": 0.05, "burn_in": 0}
    names = ["standard", "county", "perimeter", "slack", "conformal-perimeter", "conformal-linear"]
    with scratch() as folder:
        manymaps.synthetic_state(250_000).to_parquet(folder / "large.parquet")
        large = {
            "file": str(folder / "large.parquet"),
            "id": "precinct",
            "population": "population",
        }
        cases = [("NC", each) for each in _samplers(NC, weights=names, **settings)]
        cases += [("250,000 units", *_samplers(large, **settings))]
    first = None
    for label, sampler in cases:
        each = _tree_seconds(sampler) / (2 * len(sampler.graph.population) / 13) * 1e9
        first = first or each
        row(label, sampler.ensemble.settings.weights, each, each / first)


def starts() -> None:
    row = table("Start plans", "graph", "districts", "tolerance", "median seconds", "longest of 21")
    for name, districts, tolerance in (("NC", 13, 0.01), ("NC", 120, 0.01), ("PA", 203, 0.05)):
        state = {"file": str(DATA / f"bench/{name}.json"), "population": "pop"}
        (sampler,) = _samplers(state, districts=districts, tolerance=tolerance)
        times = [call_cost(sampler.spec.random_start, key).cpu for key in range(21)]
        row(name, districts, f"{tolerance:.0%}", statistics.median(times), max(times))


def scores() -> None:
    """Rescoring computes and writes every score, and so more than gerrytools is asked for."""
    from manymaps.store.shards import read_changes

    row = table(
        "Scoring stored plans: NC, 13 districts", "scores", "manymaps", "gerrytools", "ratio"
    )
    study = study_of(NC | {"elections": {"E": VOTES}}, districts=13, tolerance=0.05, steps=50_000)
    with scratch() as folder:
        results = manymaps.run(study, folder / "out", **QUIETLY)
        manymaps.export(folder / "out", folder / "plans.ben")
        manymaps.export(folder / "out", folder / "graph.json")
        study["ensembles"]["e"]["scores"] = ["reock"]
        (job,) = prepare_study(read_study(study), results.out, results.manifest).jobs

        def ours(hulls: bool) -> float:
            stored = results.out / job.record.folder
            shards = list(results.views().ledgers["e"].shards())
            scorer = job.prepared_state.scorer

            def score() -> None:
                # A shard holds only sums, and the peer's time includes its formulas.
                for shard in shards:
                    changes = read_changes(stored / "assignments", shard.file)
                    scorer.score(changes, shard.last_step, hulls)

            return 50_000 / min(call_cost(score).cpu for _ in range(3))

        polygons = geopandas.read_parquet(NC["file"]).to_crs(
            results.manifest.states["S"].projection
        )
        # gerrytools refuses the file's few overlaps, so it gets the repaired polygons.
        graph = job.prepared_state.state.graph
        polygons.geometry = shapely.from_wkb(graph.polygons[graph.row.argsort()])
        five = [scoring.CutEdges(), scoring.PolsbyPopper(), scoring.RegionSplits("county")]
        five += [scoring.Seats(*VOTES.values()), scoring.EfficiencyGap(*VOTES.values())]
        plain, with_hulls = ours(False), ours(True)
        for label, rate, plans, metrics in (
            ("cut edges, Polsby-Popper, splits, seats, efficiency gap", plain, 50_000, five),
            ("Reock", with_hulls, 10_000, [scoring.Reock()]),
            ("convex hull", with_hulls, 3000, [scoring.ConvexHullRatio()]),
        ):
            peer = gerrytools_rate(
                folder / "graph.json", polygons, folder / "plans.ben", plans, *metrics
            )
            row(label, rate, peer, rate / peer)
