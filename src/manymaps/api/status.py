"""`status`, which says how far each ensemble in OUT has come, and its verdict on convergence."""

import os

import pandas as pd

from manymaps.analysis.diagnostics.convergence import RULE
from manymaps.analysis.results import Results
from manymaps.errors import StoreError
from manymaps.orchestration.assessment import assess_unfinished
from manymaps.store.backends.lock import has_writer
from manymaps.store.records import EnsembleRecord, Ledger

COLUMNS = ["ensemble", "status", "plans", "planned", "seed", "cpu_seconds", "converged"]
COLUMNS += ["verdict", "rejections", "error"]


def status(out: str | os.PathLike[str]) -> pd.DataFrame:
    """Say how far each ensemble has come. This may be called during a run.

    Args:
        out: The results of a run.

    Returns:
        A row for each ensemble. Its `status` is "running", "complete", "interrupted" or "failed".
        It has stored `plans` of the `planned` number, from `seed`, in `cpu_seconds`. `planned` is
        empty until the run has chosen a length, and `converged` and `verdict` while it runs.
        `rejections` counts the refused proposals by reason, and `error` says why it failed.
    """
    results = Results(out)
    # On both sides of the reading, in case a run ends or begins meanwhile.
    alive, views, rows = has_writer(results.out), results.views(), []
    ledgers = views.ledgers
    alive = alive or has_writer(results.out)
    for record in views.manifest.ensembles:
        ledger, settings = ledgers[record.name], record.settings
        plans, is_running = sum(ledger.steps()), ledger.status == "running" and alive
        if (seconds := ledger.cpu_seconds()) is not None:
            seconds += sum(each.cpu_seconds for each in record.rounds)
        planned = settings.steps * settings.chains if settings.has_steps else None
        rows.append(
            (
                record.name,
                "interrupted" if ledger.status == "running" and not alive else ledger.status,
                plans,
                plans if ledger.status == "complete" else planned,
                settings.seed,
                None if seconds is None else round(seconds, 1),
                *((None, None) if is_running else _verdict(results, record, ledger)),
                ledger.rejections(),
                ledger.error,
            )
        )
    frame = pd.DataFrame(rows, columns=COLUMNS, dtype=object)  # a seed must not pass through floats
    counts = dict.fromkeys(("plans", "planned", "seed"), "Int64")
    return frame.astype(counts | {"cpu_seconds": float, "converged": "boolean"})


def _verdict(
    results: Results, record: EnsembleRecord, ledger: Ledger
) -> tuple[bool | None, str | None]:
    """Return the ledger's verdict if today's rule gave it, or else judge a complete ensemble."""
    found = assess_unfinished(record, ledger) or ledger.assessment
    if found and found.rule == RULE:
        return found.converged, found.verdict
    if ledger.status != "complete":
        return None, None
    try:
        verdict = results.verdict(record.name)
    except StoreError as error:  # damage to one ensemble must not hide the state of the rest
        return None, f'Ensemble "{record.name}" cannot be judged: {error}'
    return verdict.converged, str(verdict)
