"""What MLflow shows of a finished ensemble."""

import re

from manymaps.analysis.results import Results
from manymaps.orchestration.tracking import Summary
from manymaps.store.folder import digest
from manymaps.store.records import EnsembleRecord

MOMENTS = (
    "avg(COLUMNS(* EXCLUDE ({0}))) AS '\\0.mean', stddev_pop(COLUMNS(* EXCLUDE ({0}))) AS '\\0.sd'"
)


def summarise(results: Results, record: EnsembleRecord) -> Summary:
    keys = "ensemble, chain, step"
    plans = results.sql(
        f"SELECT {MOMENTS.format(keys)} FROM plans WHERE ensemble = ?", [record.name]
    )
    metrics = plans.iloc[0].dropna().to_dict()
    outcomes = results.sql(
        f"SELECT election, {MOMENTS.format(keys + ', election')} FROM outcomes"
        " WHERE ensemble = ? GROUP BY election",
        [record.name],
    )
    for election, row in outcomes.set_index("election").iterrows():
        metrics |= row.dropna().add_prefix(f"{metric_name(str(election))}.").to_dict()
    return Summary({str(key): float(value) for key, value in metrics.items()})


def metric_name(text: str) -> str:
    """MLflow refuses most punctuation in a key. A name that loses some is kept unique."""
    safe = re.sub(r"[^\w -]", "_", text)[:100]
    return safe if safe == text else f"{safe}-{digest(text)[:6]}"
