"""Says which scores and districts keep an ensemble from converging."""

from collections import Counter

import numpy as np

from manymaps.analysis.diagnostics.convergence import Diagnosis, shortfall
from manymaps.analysis.draws import Draws, Score
from manymaps.errors import listing
from manymaps.store.scan import Array, shard_plans

PLANS, CHAINS = 100, 8  # how many of each are read
EDGES = 20  # that show where the chains differ most
LEAST_GAP = 0.3  # between two chains' shares of plans; chance alone seldom gives so much


def stuck_scores(diagnosis: Diagnosis) -> str:
    """Return a sentence that lists the scores which have not converged, the worst first."""
    ranks: dict[str, list[int]] = {}
    # A lone chain has no R-hat, and is judged by its sample sizes.
    rows = [row | {"rhat": np.fmax(row["rhat"], 1)} for row in diagnosis.rows]
    for row in sorted(rows, key=shortfall, reverse=True):
        if shortfall(row) <= 1:
            break
        score = Score(row["score"], row["election"], row["rank"])
        name = f"the {score.share} share" if score.rank else str(score)
        ranks.setdefault(name, []).extend([score.rank] if score.rank else [])
    names = [
        f"{name} (rank{'s' if len(own) > 1 else ''} {listing(own)})" if own else name
        for name, own in ranks.items()
    ]
    return f"The scores that are stuck are {listing(names, 8)}." if names else ""


def stuck_districts(draws: Draws) -> str:
    """Return a sentence on where the chains draw different borders, if they clearly do."""
    graph = draws.results.state(draws.settings.state).graph
    ends = draws.node[graph.edges]
    parts = [_cuts(draws, chain, ends) for chain in draws.chains[:CHAINS]]
    if len(parts) == 1:  # a lone chain is set against itself
        parts = np.array_split(parts[0], min(2, len(parts[0])))
    shares = np.array([part.mean(axis=0) for part in parts])
    gap = np.ptp(shares, axis=0)
    worst = [edge for edge in np.argsort(-gap, kind="stable")[:EDGES] if gap[edge] >= LEAST_GAP]
    if not worst:
        return "No one border sets the chains apart."
    units, chain = graph.edges[worst].ravel(), draws.chains[0]
    districts = Counter((draws.last_plan(chain)[units] + 1).tolist())
    first, second = graph.unit[graph.edges[worst[0]]]
    return (
        f"The chains differ most in district{'s' if len(districts) > 1 else ''}"
        f" {listing([number for number, _ in districts.most_common()])} of chain {chain}'s last"
        f" plan: one parts units {first} and {second} in {shares[:, worst[0]].max():.0%} of its"
        f" plans, and another in {shares[:, worst[0]].min():.0%}."
    )


def _cuts(draws: Draws, chain: int, ends: Array) -> Array:
    """Return whether each edge is cut, as [plan, edge], for evenly spaced plans of a chain."""
    folder, last = draws.results.out / draws.record.folder, draws.ledger.steps()[chain]
    steps, cuts = np.arange(last, 0, -max(1, last // PLANS))[::-1], []
    for shard in draws.ledger.chains[chain]:
        if len(own := steps[(shard.first_step <= steps) & (steps <= shard.last_step)]):
            plans = shard_plans(folder / "assignments", shard.file)(own)
            cuts += [plan[ends[:, 0]] != plan[ends[:, 1]] for plan in plans]
    return np.array(cuts)
