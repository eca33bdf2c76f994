"""Checks where an ensemble's chains came from, since that decides if their agreement counts.

Agreement counts only among chains that all ran, are not copies of each other, and began apart.
Each function here gives its reason as a clause for the verdict, or None if it has no objection.
"""

import json
from itertools import combinations
from typing import NamedTuple

import numpy as np

from manymaps.analysis.diagnostics import mixing
from manymaps.analysis.diagnostics.movement import plan_hashes, scrambled
from manymaps.analysis.draws import Draws
from manymaps.analysis.reference_plans import partition_key, start_plan
from manymaps.errors import listing
from manymaps.store.records import IMPORTED, EnsembleRecord, Ledger
from manymaps.store.scan import Array

# So many successive moves do not recur by chance, even where a plan has only two neighbours.
COPIED_MOVES = 128
# Independent draws pass this at any one lag and score with a chance of 2 in 100 million.
MOST_SERIAL_Z = 5.5


class Origins(NamedTuple):
    """The limits that the origins of an ensemble's chains put on its verdict."""

    fault: str | None = None  # why the chains cannot be judged
    one_start: str | None = None  # the start that they share, and how to add others
    caveat: str = ""  # what a verdict of converged takes on trust


def check_origins(draws: Draws) -> Origins:
    """Check that the chains all ran, are not copies of each other, and began apart."""
    if fault := unfinished(draws.record, draws.ledger):
        return Origins(fault)
    if len(draws.chains) == 1 and not draws.independent:
        fault = "one chain has nothing to be checked against. Run at least two, and better four"
        if draws.settings.method == IMPORTED:
            fault += ". If its plans are independent draws, import them with --independent"
        return Origins(fault)
    if draws.settings.method != IMPORTED:
        return Origins(one_start=_one_named_start(draws))
    hashes = {chain: plan_hashes(draws, chain) for chain in draws.chains}
    if fault := _copies(hashes):
        return Origins(fault)
    if draws.independent:
        return Origins(_dependence(draws), caveat=_taken_on_trust(hashes))
    if len({each[0] for each in hashes.values()}) > 1:
        return Origins()
    return Origins(
        one_start="the first plan of every file. Import them under a new name, together with"
        " chains that began from other plans"
    )


def unfinished(record: EnsembleRecord, ledger: Ledger) -> str | None:
    """Name an ensemble's failure or its missing chains, if any. It reads only the ledger."""
    if ledger.status == "failed":
        # An error's later lines are advice, which `status` gives in full.
        return (ledger.error or "its run failed").splitlines()[0].rstrip(".")
    begun = {chain for chain, steps in enumerate(ledger.steps()) if steps}
    if not begun:
        return "it has no plans yet"
    if missing := [chain for chain in range(record.settings.chains) if chain not in begun]:
        which = (
            f"chain {missing[0]} has" if len(missing) == 1 else f"chains {listing(missing)} have"
        )
        return f"{which} no plans yet"
    return None


def _one_named_start(draws: Draws) -> str | None:
    """Describe the named plan from which every chain began, if there is one.

    Two names for one plan are one start, and so is a list whose others no chain reached.
    """
    names = list(dict.fromkeys(map(draws.start, draws.chains)))
    if "random" in names:
        return None
    plans = [plan for name in names if (plan := start_plan(draws, name))]
    if len({partition_key(plan.assignment) for plan in plans}) > 1:
        return None
    start = f'plan "{names[0]}"'
    if len(plans) < len(names) and len(names) > 1:
        start += ", as far as can be told now that a start plan has left the study"
    elif len(names) > 1:
        start += f" under {len(names)} names"
    starts = json.dumps([names[0], "random"], ensure_ascii=False)
    return (
        f"{start}. To add others, give start = {starts} under a new table name, since a stored"
        " ensemble's start cannot change"
    )


def _copies(hashes: dict[int, Array]) -> str | None:
    """Find a chain that opens just as another does, or repeats a long run of any chain's moves."""
    advice = "so its plans count twice. Import each run of plans once, under a new name"
    for (first, a), (second, b) in combinations(hashes.items(), 2):
        if a[0] == b[0] and np.array_equal(a[: len(b)], b[: len(a)]):
            return f"chain {second} is the same chain as chain {first}, {advice}"
    windows = [_windows(each) for each in hashes.values()]
    owner = np.repeat(list(hashes), [len(each) for each in windows])
    _, earliest, which = np.unique(np.concatenate(windows), return_index=True, return_inverse=True)
    repeats = np.flatnonzero(earliest[which] != np.arange(len(which)))
    if not repeats.size:
        return None
    copy, original = owner[repeats[0]], owner[earliest[which[repeats[0]]]]
    source = "itself" if copy == original else f"chain {original}"
    return f"chain {copy} repeats a part of {source}, {advice}"


def _windows(hashes: Array) -> Array:
    """Hash each run of COPIED_MOVES successive plans, with how long the chain stayed on each."""
    moved = np.flatnonzero(np.r_[True, hashes[1:] != hashes[:-1]])
    windows = hashes[moved] + np.diff(moved, append=len(hashes)).astype(np.uint64)
    for width in 2 ** np.arange(int(np.log2(COPIED_MOVES))):
        windows = scrambled(windows[:-width]) + windows[width:]
    return windows


def _dependence(draws: Draws) -> str | None:
    """Test the claim that the plans are independent draws, on every score at every step."""
    for series in draws.series(draws.scores()):
        if mixing.serial_z(series.chains) > MOST_SERIAL_Z:
            return (
                f"its plans were imported as independent draws, but neighbours in a file are alike"
                f" in {series.score}. Import them as chains, without --independent, under a new name"
            )
    return None


def _taken_on_trust(hashes: dict[int, Array]) -> str:
    """Word the caveat for plans that were imported as independent draws.

    Repeats are right where few plans exist, and no test tells those from resampled ones.
    """
    plans = np.concatenate(list(hashes.values()))
    caveat = (
        ". Its plans are independent draws on the importer's word, and their order bears it out"
    )
    if (distinct := len(np.unique(plans))) < len(plans):
        caveat += (
            f". Only {distinct:,} of the {len(plans):,} are distinct: if the repeats come from"
            " resampling, the sample sizes are too high"
        )
    return caveat
