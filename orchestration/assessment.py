"""A worker's look at an ensemble whose chains have ended: has it converged, and what does it show?"""

from manymaps.analysis.results import Results
from manymaps.orchestration.dashboard import metric_name, summarise
from manymaps.store.folder import Folder
from manymaps.store.records import Assessment, read_ledger

# An extension multiplies the steps by so much. A short chain's estimate of its need is rough.
LEAST_GROWTH, MOST_GROWTH = 2, 8


def assess(out: Folder, name: str, stamp: str, max_steps: int | None) -> Assessment | int:
    """The assessment, or else the steps to extend to, which depend on the plans alone."""
    results = Results(out.root)
    record, verdict = results.manifest.ensemble(name), results.verdict(name)
    steps, ending = record.settings["steps"], ""
    if max_steps is not None:
        if verdict.converged:  # on a subsample; to stop, `diagnose` itself must agree
            verdict = results.diagnoses(name)[0].verdict
        if not verdict.converged and steps < max_steps:
            wanted = max(steps + (verdict.more_steps or 0), LEAST_GROWTH * steps)
            return min(wanted, MOST_GROWTH * steps, max_steps)
        why = "having converged" if verdict.converged else "having reached max_steps"
        ending = f" It stopped at {steps:,} steps per chain, {why}."

    metrics, images = summarise(results, record)
    metrics |= {"converged": verdict.converged, "more_steps": verdict.more_steps or 0}
    for reason, proposals in read_ledger(out, record).rejections().items():
        metrics[f"rejections.{metric_name(reason)}"] = proposals
    for file, data in images.items():
        (out / record.folder).write(f"figures/{file}", data)
    return Assessment(
        stamp=stamp,
        converged=verdict.converged,
        verdict=f"{verdict}{ending}",
        metrics=metrics,
        figures=[f"figures/{file}" for file in images],
    )
