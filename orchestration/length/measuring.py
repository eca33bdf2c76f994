"""What workers do for an ensemble that runs until converged: draw pilot plans, and measure rounds."""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from manymaps.analysis.diagnostics import mixing
from manymaps.analysis.diagnostics.convergence import shortfall
from manymaps.analysis.draws import Draws, Score
from manymaps.analysis.reader import ResultsReader
from manymaps.analysis.segment_scores import segment_scores
from manymaps.jit import Array
from manymaps.orchestration.length.schedule import Window
from manymaps.orchestration.segments import Destination
from manymaps.sampler.chain import ChainSpec, Checkpoint
from manymaps.scoring.scorer import Scorer
from manymaps.store.backends.folder import Folder
from manymaps.store.records import Round

LARGEST_RHAT = 1000  # in place of infinity, which JSON cannot hold


class PilotSegment(NamedTuple):
    """A segment of one chain's pilot round. Its plans are scored, and not stored."""

    checkpoint: Checkpoint
    scores: list[Score]
    values: Array  # as [score, plan]
    effort: int
    cpu_seconds: float


def pilot_segment(
    spec: ChainSpec,
    scorer: Scorer,
    to: Destination,
    window: Window,
    chain: int,
    at: Checkpoint | None,
) -> PilotSegment:
    """Draw and score a chain's next segment of a pilot round."""
    began, at = time.thread_time(), at or spec.start(chain)
    first, thin = window.burn_in, window.thin
    drawn = spec.watch_burn_in(chain, at, first, first + window.length, thin)
    found: dict[Score, Array] = {}
    if drawn.changes is not None:
        steps = np.arange(at.burned // thin, drawn.checkpoint.burned // thin) + 1
        found = segment_scores(scorer, drawn.changes, steps, to.hulls, to.base)
    values = np.array(list(found.values()), np.float32)  # the driver holds a whole round of these
    seconds = time.thread_time() - began
    return PilotSegment(drawn.checkpoint, list(found), values, drawn.effort, seconds)


def measure_pilot(window: Window, scores: str, chains: list[list[PilotSegment]]) -> Round:
    """Measure a pilot round, from each chain's segments. `scores` is the folder of the scores."""
    segments = [each for chain in chains for each in chain]
    values = np.stack([np.hstack([each.values for each in c if each.scores]) for c in chains], 1)
    return _round(
        window,
        len(chains),
        zip(segments[-1].scores, values, strict=True),
        scores=scores,
        moves=[chain[-1].checkpoint.moves for chain in chains],
        effort=sum(each.effort for each in segments),
        cpu_seconds=round(sum(each.cpu_seconds for each in segments), 3),
    )


def measure_stored(window: Window, out: Folder, name: str) -> Round:
    """Measure the plans that an ensemble has stored, on all the steps that `diagnose` would use."""
    draws = Draws(ResultsReader(out.root), name)
    series = draws.series(draws.scores() + draws.ranks())
    matrices = ((each.score, each.matrix()) for each in series)
    return _round(window, len(draws.chains), matrices, scores=draws.ledger.scores)


def _round(
    window: Window, chains: int, series: Iterable[tuple[Score, Array]], **others: Any
) -> Round:
    """Find the slowest of some scores, each given as [chain, plan]."""
    rows = {
        # As if independent, so that a lone chain is judged by its two halves.
        score: mixing.mixing(values.astype(float), independent=True) | {"varies": True}
        for score, values in series
        if mixing.varies(values)
    }
    sizes = {
        score: float(np.nan_to_num(min(row["ess_bulk"], row["ess_tail"])))
        for score, row in rows.items()
    }
    slowest = min(sizes, key=lambda score: (sizes[score], str(score)), default=None)
    rhats = [np.fmin(row["rhat"], LARGEST_RHAT) for row in rows.values()]
    return Round(
        **window._asdict(),
        chains=chains,
        rhat=float(np.ceil(max(rhats, default=1) * 10_000) / 10_000),
        # Whole, so that the last digits of a machine's arithmetic seldom decide a length.
        ess=int(sizes[slowest]) if slowest else 0,
        slowest=slowest and str(slowest),
        agrees=window.steps >= mixing.FEWEST_STEPS
        and all(shortfall(r) <= 1 for r in rows.values()),
        **others,
    )
