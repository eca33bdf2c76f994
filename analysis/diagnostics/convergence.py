"""Judges whether an ensemble's chains have converged, score by score and as a whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from manymaps.analysis.diagnostics import branches, mixing
from manymaps.analysis.diagnostics.movement import Movement, movement, repeat_rate
from manymaps.analysis.diagnostics.origins import Origins, check_origins
from manymaps.analysis.draws import QUANTILES, Draws, Score, Series, quantiles
from manymaps.analysis.reader import ResultsReader
from manymaps.analysis.wording import rhat, size, subsample
from manymaps.errors import counted, listing
from manymaps.sampler.settings import LEAST_ESS

RULE = 2  # raise it with any change to a verdict, so that stored ones are judged again
MOST_RHAT = 1.01
LAGS = (1, 10, 100, 1000, 10_000)
COLUMNS = [
    *("ensemble", "score", "election", "rank", "rhat", "ess_bulk", "ess_tail", "mcse", "converged"),
    *("plans", "every", "mean", "sd", *QUANTILES, "repeat_rate"),
    *("chain_distance", "first_10_distance", "first_50_distance"),
    *(f"autocorrelation_{lag}" for lag in LAGS),
]
# The size of a screening's subsample, and the shortfalls between which it leaves a score in doubt.
# On North Carolina's ensembles its shortfalls were 0.77 to 1.19 times those of the whole chains.
SCREEN_PLANS, SCREEN_STEPS = 8000, 250
DOUBT = (0.6, 1.6)
Row = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    """The judgement of whether an ensemble has converged, which prints as a sentence."""

    ensemble: str
    converged: bool | None  # None for an ensemble around a plan, which has no need to
    more_steps: int | None  # stored steps for each chain; None where more would not help
    reason: str
    agrees: bool = False  # every score is within the limits, though perhaps from one start

    def __str__(self) -> str:
        if self.converged is None:
            return f'Ensemble "{self.ensemble}" {self.reason}.'
        state = "has converged" if self.converged else "has not converged"
        more = (
            f" It needs about {self.more_steps:,} more steps per chain." if self.more_steps else ""
        )
        return f'Ensemble "{self.ensemble}" {state}: {self.reason}.{more}'


class Diagnosis(NamedTuple):
    """An ensemble's diagnostics: a row for each score, the verdict, and each chain's movement."""

    rows: list[Row]
    verdict: Verdict
    chains: list[Movement]

    def warnings(self) -> list[str]:
        """Return a sentence for each chain that never moved some of the units."""
        return [text for chain in self.chains if (text := chain.warning())]

    def notes(self) -> list[str]:
        """Return sentences on the repeated plans and any subsample, and then the warnings."""
        notes = []
        if not math.isnan(rate := repeat_rate(self.chains)):
            notes.append(f"{rate:.2%} of steps repeat the plan before.")
        if (every := max((row["every"] for row in self.rows), default=1)) > 1:
            notes.append(
                f"Ranked shares are from {subsample([chain.steps for chain in self.chains], every)}."
            )
        return notes + self.warnings()


class Screening(NamedTuple):
    """A quick diagnosis of an ensemble, from every `every`-th step of its chains."""

    rows: dict[Score, Row]
    verdict: Verdict
    every: int
    series: dict[Score, Series]  # of cut edges and seats


# For each open reader and ensemble: what had been stored at its last screening, and that screening.
_SCREENINGS: WeakKeyDictionary[ResultsReader, dict[str, tuple[object, Screening]]] = (
    WeakKeyDictionary()
)


def diagnose(draws: Draws, shares: Sequence[str] = ()) -> Diagnosis:
    """Diagnose an ensemble on every step. The ranked shares of long chains are subsampled."""
    scores = draws.scores() + draws.ranks(shares)
    if draws.around:
        spreads = {each.score: spread(each) for each in draws.series(scores)}
        described = [{"ensemble": draws.name} | spreads[each] for each in scores if each in spreads]
        return Diagnosis(described, _verdict_on_branches(draws), [])
    chains = movement(draws)
    frozen = [each.chain for each in chains if not each.changes]
    shared = {"ensemble": draws.name, "repeat_rate": repeat_rate(chains)}

    def row_of(series: Series) -> tuple[Score, Row]:
        measured = measure(series, draws.independent) | _distances_and_autocorrelations(series)
        return series.score, shared | measured

    found = dict(draws.map_series(row_of, scores))
    origin = check_origins(draws)
    rows = {score: found[score] for score in scores if score in found}
    for row in rows.values():
        row["converged"] = _score_converged(row, origin, frozen)
    return Diagnosis(list(rows.values()), _judge(draws, rows, origin, frozen), chains)


def table(diagnoses: Sequence[Diagnosis]) -> pd.DataFrame:
    """Return the rows of the diagnoses as one DataFrame."""
    frame = pd.DataFrame([row for each in diagnoses for row in each.rows], columns=COLUMNS)
    return frame.astype({"rank": "Int32", "converged": "boolean"})


def verdict(results: ResultsReader, ensemble: str) -> Verdict:
    """Return the verdict that `diagnose` would give, at a small part of its cost."""
    return screen(Draws(results, ensemble)).verdict


def screen(draws: Draws) -> Screening:
    """Judge an ensemble on a subsample, and measure in full any score that is left in doubt.

    The answer is cached until the ensemble changes.
    """
    kept, ledger = _SCREENINGS.setdefault(draws.results, {}), draws.ledger
    stamp = draws.record, draws.state.folder, ledger.scores, ledger.steps(), ledger.error
    if draws.name not in kept or kept[draws.name][0] != stamp:
        kept[draws.name] = stamp, _screen(draws)
    return kept[draws.name][1]


def _screen(draws: Draws) -> Screening:
    steps = max(SCREEN_STEPS, SCREEN_PLANS // max(1, len(draws.steps)))
    every = max(1, math.ceil(min(draws.steps, default=0) / steps))
    if draws.around:
        return Screening({}, _verdict_on_branches(draws), every, {})
    rows, shown, moved = {}, {}, np.zeros(len(draws.chains), bool)
    for series in draws.series(draws.scores() + draws.ranks(), every):
        rows[series.score] = measure(series, draws.independent)
        if not moved.all():
            moved |= [mixing.varies(chain) for chain in series.chains]
        if series.score.score in ("cut_edges", "seats"):
            shown[series.score] = series._replace(chains=[each.copy() for each in series.chains])
    frozen = [] if moved.all() else [each.chain for each in movement(draws) if not each.changes]
    origin = check_origins(draws)
    if every > 1 and not origin.fault and not frozen:
        _measure_doubtful(draws, rows)
    return Screening(rows, _judge(draws, rows, origin, frozen), every, shown)


def _measure_doubtful(draws: Draws, rows: dict[Score, Row]) -> None:
    """Measure the doubtful scores again in full, until one of them fails."""
    worst_first = sorted(rows, key=lambda score: -shortfall(rows[score]))
    if not any(row["varies"] for row in rows.values()):
        doubtful = worst_first  # the subsample may have missed a rare value
    elif shortfall(rows[worst_first[0]]) > DOUBT[1]:
        return
    else:
        doubtful = [score for score in worst_first if shortfall(rows[score]) > DOUBT[0]]
    for scores in (doubtful[:1], doubtful[1:]):
        for series in draws.series(scores):
            rows[series.score] |= _mixing(series, draws.independent)
            if shortfall(rows[series.score]) > 1:
                return


def measure(series: Series, independent: bool) -> Row:
    """Return a score's R-hat, effective sample sizes, mean, error, spread and quantiles."""
    return spread(series) | _mixing(series, independent) | {"mcse": mixing.mcse(series.matrix())}


def spread(series: Series) -> Row:
    """Return a score's mean, spread and quantiles, and how many plans they are from."""
    values = series.defined()
    return {
        **series.score._asdict(),
        "plans": len(values),
        "every": series.every,
        "mean": values.mean(),
        "sd": values.std(),
        **dict(zip(QUANTILES, quantiles(values), strict=True)),
    }


def _mixing(series: Series, independent: bool) -> Row:
    """Measure all that decides whether a score has converged."""
    matrix = series.matrix()
    counts = {"plans": len(series.defined()), "every": series.every}
    return mixing.mixing(matrix, independent) | {"varies": mixing.varies(matrix)} | counts


def _distances_and_autocorrelations(series: Series) -> Row:
    """Measure the distances between chains, and the autocorrelation at each of LAGS.

    A subsample gives no autocorrelation below its spacing, and is interpolated above it.
    """
    matrix, every = series.matrix(), series.every
    if not matrix.size:
        return {}
    by_lag = mixing.autocorrelation(matrix)
    at_lags = np.interp(LAGS, np.arange(len(by_lag)) * every, by_lag, right=np.nan)
    return mixing.distances(matrix) | {
        f"autocorrelation_{lag}": value if lag >= every else np.nan
        for lag, value in zip(LAGS, at_lags, strict=True)
    }


def shortfall(row: Row) -> float:
    """Estimate how many times as long the chains should be. It is above 1 if the score fails.

    An effective sample size grows with the length, and R-hat² - 1 falls with it.
    """
    if not row["varies"]:
        return 0
    by_rhat = (row["rhat"] ** 2 - 1) / (MOST_RHAT**2 - 1)
    by_ess = LEAST_ESS / min(row["ess_bulk"], row["ess_tail"])
    return math.inf if math.isnan(by_rhat + by_ess) else max(by_rhat, by_ess)


def _score_converged(row: Row, origin: Origins, frozen: list[int]) -> bool | None:
    """Say whether one score has converged. It is None for a score that never varies."""
    if frozen:
        return False
    if not row["varies"]:
        return None
    return bool(shortfall(row) <= 1 and not origin.fault and not origin.one_start)


def _verdict_on_branches(draws: Draws) -> Verdict:
    return Verdict(draws.name, None, None, branches.describe(draws))


def _judge(draws: Draws, rows: dict[Score, Row], origin: Origins, frozen: list[int]) -> Verdict:
    """Give the ensemble's verdict. `frozen` lists the chains that stayed on one plan."""

    def not_converged(reason: str, more_steps: int | None = None) -> Verdict:
        return Verdict(draws.name, False, more_steps, reason)

    steps = min(draws.steps, default=0)
    varying = {score: row for score, row in rows.items() if row["varies"]}
    if origin.fault:
        return not_converged(origin.fault)
    if steps < mixing.FEWEST_STEPS or any(math.isnan(row["ess_bulk"]) for row in varying.values()):
        return not_converged(
            f"a chain of {counted(steps, 'step')} is too short to judge", LEAST_ESS
        )
    if frozen:
        which = f"chain {frozen[0]}" if len(frozen) == 1 else f"chains {listing(frozen)} each"
        return not_converged(f"{which} stayed on one plan throughout")
    if not varying:
        return not_converged("every plan has the same scores, so there is nothing to judge by")

    failing = [score for score, row in varying.items() if shortfall(row) > 1]
    notes = ""
    if max(draws.steps) > steps:
        notes += f", judged on the first {steps:,} steps of each chain"
    if draws.method and draws.method.caveat:
        notes += f". {draws.method.caveat}"
    if draws.record.predicate:
        notes += f". The Python predicate {draws.record.predicate} shaped its plans"
    if not failing and origin.one_start:
        reason = (
            "its chains agree from one start, which cannot show that they reach the plans that"
            f" other starts would{notes}. That start is {origin.one_start}"
        )
        return Verdict(draws.name, False, None, reason, agrees=True)
    if not failing:
        reason = (
            f"every score that varies has R-hat at most {MOST_RHAT} and effective sample sizes of"
            f" at least {LEAST_ESS}{notes}{origin.caveat}"
        )
        return Verdict(draws.name, True, None, reason, agrees=True)
    if origin.one_start:
        notes += f". More steps alone will not do, as its chains have one start, {origin.one_start}"
    worst = max(failing, key=lambda score: shortfall(rows[score]))
    row = rows[worst]
    ess = min(row["ess_bulk"], row["ess_tail"])
    sample = f" in a subsample of {row['plans']:,} plans" if row["every"] > 1 else ""
    times = shortfall(row) if math.isfinite(row["rhat"]) else LEAST_ESS / ess
    return not_converged(
        f"{worst} has R-hat {rhat(row['rhat'])} and effective sample size {size(ess)}"
        f"{sample}, where the limits are {MOST_RHAT} and {LEAST_ESS}{notes}",
        # A short chain has not seen its slowest changes, and understates the need by about half.
        round_up(steps * (2 * max(times, 1) - 1)),
    )


def round_up(steps: float) -> int:
    """Round up to two significant figures."""
    unit = 10 ** max(0, math.floor(math.log10(steps)) - 1)
    return math.ceil(steps / unit) * unit
