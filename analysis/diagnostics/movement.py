"""Measures how often each chain changed its plan, and finds the units that it never moved.

A district is known by its shape, a 64-bit sum of random numbers for its units, and never by its
number, which ReCom hands on arbitrarily.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from manymaps.analysis.draws import Draws
from manymaps.analysis.reference_plans import start_plan
from manymaps.errors import counted, listing
from manymaps.store.scan import Array
from manymaps.store.shards import run_bounds


class Movement(NamedTuple):
    """A summary of how one chain changed its plan, and of what it left as it was."""

    chain: int
    steps: int
    changes: int  # stored steps whose plan differs from the one before
    districts: list[int]  # that kept their shape, by their numbers in the chain's first plan
    units: list[str]  # of those districts; under Swap, also all that were never swapped
    labels: list[str]  # of those districts: the user's, if the chain has any, or else the numbers

    def warning(self) -> str | None:
        """Return a sentence that names the units that the chain never moved, if any."""
        if not self.units:
            return None
        units = f"{counted(len(self.units), 'unit')}: {listing(self.units)}"
        if not self.districts:
            return f"Chain {self.chain} never moved {units}."
        districts = "districts" if len(self.districts) > 1 else "district"
        return (
            f"Chain {self.chain} never redrew {districts} {listing(self.labels)} of its first"
            f" plan, and never moved {units}."
        )


def repeat_rate(chains: list[Movement]) -> float:
    """Return the share of stored steps that repeat the plan before."""
    steps = sum(each.steps - 1 for each in chains)
    return 1 - sum(each.changes for each in chains) / steps if steps else np.nan


def movement(draws: Draws) -> list[Movement]:
    """Measure the movement of each chain of an ensemble."""
    return [_chain_movement(draws, chain) for chain in draws.chains]


def plan_hashes(draws: Draws, chain: int) -> Array:
    """Return a hash of the plan at each stored step of a chain. Equal plans hash alike."""
    by_shard = list(_plan_changes(draws, chain))
    first_steps, hashes = (np.concatenate(each) for each in zip(*by_shard, strict=True))
    return np.repeat(hashes, np.diff(first_steps, append=draws.ledger.steps()[chain] + 1))


def _plan_changes(draws: Draws, chain: int) -> Iterator[tuple[Array, Array]]:
    for first_step, number, shape, _, _ in _shards(draws, chain):
        yield np.unique(first_step), _plans(first_step, number, shape)


def _shards(draws: Draws, chain: int) -> Iterator[tuple[Array, Array, Array, Array, Array]]:
    """Yield the rows of each shard as first steps, district numbers, shapes, offsets and runs.

    A row is one shape of one district, which holds until that district's next row.
    """
    folder = draws.results.out / draws.record.folder / "assignments"
    size = int(draws.node.max()) + 2
    prefix = np.random.default_rng(0).integers(2**64, size=size, dtype=np.uint64)
    for shard in draws.ledger.chains[chain]:
        table = folder.read_table(shard.file)
        offset, runs = run_bounds(table["lengths"].combine_chunks())
        shape = scrambled(np.add.reduceat(prefix[runs[1::2]] - prefix[runs[::2]], offset[:-1] // 2))
        yield table["first_step"].to_numpy(), table["district"].to_numpy(), shape, offset, runs


def _chain_movement(draws: Draws, chain: int) -> Movement:
    ids, count = draws.views.unit_ids(draws.settings.state), draws.settings.districts
    nodes = int(draws.node.max()) + 1
    same_shape = np.ones(nodes, bool)
    same_number = np.full(nodes, bool(draws.method and draws.method.keeps_numbers))
    changes, latest = 0, np.empty(0, np.uint64)
    for first_step, number, shape, offset, runs in _shards(draws, chain):
        if not latest.size:
            opening = offset[: count + 1], runs[: offset[count]], nodes
            first_shape, first_number = (
                _by_unit(shape[:count], *opening),
                _by_unit(number[:count], *opening),
            )
        for same, values, first in (
            (same_shape, shape, first_shape),
            (same_number, scrambled(number), scrambled(first_number)),
        ):
            if same.any():
                rows = _by_unit(np.ones(len(values)), offset, runs, nodes)
                same &= _by_unit(values, offset, runs, nodes) == rows * first
        plans = np.r_[latest, _plans(first_step, number, shape)]
        changes, latest = changes + int(np.count_nonzero(np.diff(plans))), plans[-1:]
    districts = np.unique(first_number[same_shape]).tolist()
    units = sorted(ids.filter((same_shape | same_number)[draws.node]).to_pylist())
    labels = _labels(draws, chain, districts, first_number[draws.node])
    return Movement(chain, draws.ledger.steps()[chain], changes, districts, units, labels)


def _labels(draws: Draws, chain: int, districts: list[int], first_plan: Array) -> list[str]:
    """Return what the start plan calls these districts of the first stored plan.

    Burn-in can hand a district another number, so one that the start plan has goes by its shape.
    """
    name = draws.start(chain)
    if name == "random" and draws.settings.rules.frozen:
        name = draws.frozen_start
    if not districts or (start := start_plan(draws, name)) is None:
        return [str(number) for number in districts]
    same = [start.district_of(first_plan == number) for number in districts]
    return [
        start.labels[number - 1 if own is None else own]
        for number, own in zip(districts, same, strict=True)
    ]


def scrambled(values: Array) -> Array:
    """Hash each value. The hash is not linear, or every plan's districts would have one sum."""
    mixed = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)


def _by_unit(values: Array, offset: Array, runs: Array, units: int) -> Array:
    """Sum, for each unit, the values of the shard's rows that hold it."""
    by_run = np.repeat(values.astype(np.uint64), np.diff(offset) // 2)
    steps = np.zeros(units + 1, np.uint64)
    np.add.at(steps, runs[::2], by_run)
    np.subtract.at(steps, runs[1::2], by_run)
    return np.cumsum(steps)[:-1]


def _plans(first_step: Array, number: Array, shape: Array) -> Array:
    """Hash each new plan of a shard, as the sum of its districts' shapes."""
    order = np.argsort(number.astype(np.uint16), kind="stable")
    follows = np.flatnonzero(np.diff(number[order]) == 0)
    change = shape.copy()
    change[order[follows + 1]] -= shape[order[follows]]
    return np.cumsum(change)[np.r_[np.diff(first_step) > 0, True]]
