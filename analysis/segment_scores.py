"""Gives each score of plans that are in memory, as `Draws` does for those that are stored."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from manymaps.analysis.draws import RANKED_SHARE, Score
from manymaps.jit import Array
from manymaps.sampler.core.changes import Changes
from manymaps.scoring.engine import run_sql
from manymaps.scoring.expressions.shares import Shares
from manymaps.scoring.scorer import Scorer
from manymaps.store.scan import row_finder

KEYS = ("first_step", "last_step", "election")


def segment_scores(
    scorer: Scorer, changes: Changes, steps: Array, hulls: bool, base: Array | None
) -> dict[Score, Array]:
    """Return every score and ranked share at each of a segment's steps. NULL is NaN."""
    tables = scorer.score(changes, int(steps[-1]), hulls, base)
    found = _by_score(tables["plans"], steps, None)
    districts = tables["districts"]
    rows = row_finder(changes.first_step, changes.district)(steps).reshape(len(steps), -1)
    shares = Shares(districts.column_names, scorer.elections, rows.shape[1])
    for election in scorer.elections:
        outcomes = tables["outcomes"]
        own = pc.equal(outcomes["election"].cast(pa.string()), election)
        found |= _by_score(outcomes.filter(own), steps, election)
        share = run_sql(shares.sql(election, "districts"), {"districts": districts})[0].to_numpy()
        for rank, values in enumerate(np.sort(share[rows]).T, 1):
            found[Score(RANKED_SHARE, election, rank)] = values
    return found


def _by_score(table: pa.Table, steps: Array, election: str | None) -> dict[Score, Array]:
    rows = row_finder(table["first_step"].to_numpy(), np.zeros(len(table), int))(steps)
    return {
        Score(name, election): table[name].cast(pa.float64(), safe=False).to_numpy()[rows]
        for name in table.column_names
        if name not in KEYS
    }
