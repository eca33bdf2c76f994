"""How far each ensemble in OUT has come, from its ledger alone."""

import os

import pandas as pd

from manymaps.analysis.results import Results
from manymaps.store.lock import has_writer

COLUMNS = ["ensemble", "status", "plans", "planned", "seed", "cpu_seconds", "converged"]
COLUMNS += ["verdict", "rejections", "error"]


def status(out: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each ensemble. One whose run was killed is "interrupted", whatever it recorded."""
    results = Results(out)
    # On both sides of the reading, in case a run ends or begins meanwhile.
    alive, views, rows = has_writer(results.out), results.views(), []
    ledgers = views.ledgers
    alive = alive or has_writer(results.out)
    for record in views.manifest.ensembles:
        ledger, settings = ledgers[record.name], record.settings
        found, plans = ledger.assessment, sum(ledger.steps())
        rows.append(
            (
                record.name,
                "interrupted" if ledger.status == "running" and not alive else ledger.status,
                plans,
                plans if ledger.status == "complete" else settings["steps"] * settings["chains"],
                settings["seed"],
                round(sum(shard.cpu_seconds for shard in ledger.shards()), 1),
                found and found.converged,
                found and found.verdict,
                ledger.rejections(),
                ledger.error,
            )
        )
    frame = pd.DataFrame(rows, columns=COLUMNS, dtype=object)  # a seed must not pass through floats
    counts = dict.fromkeys(("plans", "planned", "seed"), "Int64")
    return frame.astype(counts | {"cpu_seconds": float, "converged": "boolean"})
