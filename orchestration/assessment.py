"""Judges whether a finished ensemble has converged, and whether to extend its chains."""

from dataclasses import replace

from manymaps.analysis.diagnostics.convergence import RULE, Diagnosis, Verdict
from manymaps.analysis.diagnostics.origins import unfinished
from manymaps.analysis.draws import Draws
from manymaps.analysis.results import Results
from manymaps.orchestration.length.ending import rounds_ending
from manymaps.orchestration.length.schedule import is_measured
from manymaps.orchestration.tracking.dashboard import metric_name, summarise
from manymaps.sampler.target.around import plan_around
from manymaps.store.backends.folder import Folder, digest
from manymaps.store.records import Assessment, EnsembleRecord, Ledger, read_ledger

# The least and the most by which an extension multiplies the steps. There are limits because a short
# chain's estimate of the steps that it needs is rough.
LEAST_GROWTH, MOST_GROWTH = 2, 8


def assess(out: Folder, name: str, stamp: str, max_steps: int | None) -> Assessment | int:
    """Diagnose a finished ensemble. If its chains disagree and may grow, return their next length.

    That length depends on the plans alone. Chains from one start stop once they agree, since no
    number of steps would make them converged.
    """
    results = Results(out.root)
    record, verdict = results.manifest.ensemble(name), results.verdict(name)
    steps, ledger, ending = record.settings.steps, read_ledger(out, record), ""
    if record.settings.until_converged and is_measured(record, ledger.scores):
        verdict, ending = _after_rounds(results, record, verdict)
    elif max_steps is not None:
        if verdict.agrees:  # on a subsample; to stop, `diagnose` itself must say so
            verdict = results.diagnoses(name)[0].verdict
        if not verdict.agrees and steps < max_steps:
            wanted = max(steps + (verdict.more_steps or 0), LEAST_GROWTH * steps)
            return min(wanted, MOST_GROWTH * steps, max_steps)
        if verdict.converged:
            why = "having converged"
        else:
            why = "as its chains agree" if verdict.agrees else "having reached max_steps"
        ending = f" It stopped at {steps:,} steps per chain, {why}."

    metrics, images = summarise(results, record)
    if verdict.converged is not None:
        metrics |= {"converged": verdict.converged, "more_steps": verdict.more_steps or 0}
    for reason, proposals in ledger.rejections().items():
        metrics[f"rejections.{metric_name(reason)}"] = proposals
    if rates := ledger.swap_rates():
        metrics |= {f"swap_rate.{rung}": rate for rung, rate in enumerate(rates)}
        metrics["round_trips"] = ledger.round_trips()
    for file, data in images.items():
        (out / record.folder).write(f"figures/{file}", data)
    return Assessment(
        stamp=stamp,
        converged=verdict.converged,
        verdict=f"{verdict}{ending}",
        metrics=metrics,
        figures=[f"figures/{file}" for file in images],
        rule=RULE,
    )


def _after_rounds(results: Results, record: EnsembleRecord, quick: Verdict) -> tuple[Verdict, str]:
    """Return the verdict on an ensemble that ran until converged, and the sentences to follow it."""
    # The last round has measured every step, so only a failure or a doubt needs that again.
    diagnosis = Diagnosis([], quick, [])
    if not (quick.agrees and record.rounds[-1].agrees):
        diagnosis = results.diagnoses(record.name)[0]
    # The ending says how to go on, in steps taken.
    verdict = replace(diagnosis.verdict, more_steps=None)
    return verdict, f" {rounds_ending(Draws(results, record.name), diagnosis)}"


def assess_unfinished(record: EnsembleRecord, ledger: Ledger) -> Assessment | None:
    """Return the assessment of an ensemble with a failed or missing chain, or else None."""
    if (reason := unfinished(record, ledger)) is None:
        return None
    if plan_around(record.settings):
        verdict = str(Verdict(record.name, None, None, f"gives no p-values: {reason}"))
        return Assessment(
            stamp=digest(reason), converged=None, verdict=verdict, metrics={}, figures=[], rule=RULE
        )
    return Assessment(
        stamp=digest(reason),
        converged=False,
        verdict=str(Verdict(record.name, False, None, reason)),
        metrics={"converged": 0, "more_steps": 0},
        figures=[],
        rule=RULE,
    )
