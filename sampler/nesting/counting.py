"""Counts a House map's nested plans, as the paths through a layered graph.

Sweep the House districts in order. A state is the set of districts ahead that are already covered.
A layer's edges either pass over its district, if covered, or cover it with a group of later ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from manymaps.errors import InputError
from manymaps.jit import Array
from manymaps.sampler.core.graph import Graph
from manymaps.sampler.nesting.groups import (
    groups,
    members,
    neighbour_sets,
    no_nesting,
    refuse_uncoverable,
)
from manymaps.sampler.nesting.sweep import sweep_order

MAX_UNITS = 1000
MAX_GROUPS = 50_000
MAX_STATES = 20_000_000
MAX_EDGES = 60_000_000
MAX_LAYER_BYTES = 600_000_000  # of seat counts
PASS = 0  # the group of an edge that covers nothing


class Layer(NamedTuple):
    """The edges for one House district of the sweep, sorted by the state that they leave."""

    first: Array  # by state, and one more
    group: Array
    target: Array  # a state of the next layer


@dataclass(frozen=True)
class Nestings:
    """All the nested plans of a House map. Each is a path that takes one edge from every layer."""

    groups: Array  # [group, nest]: units. Row PASS is not a group.
    layers: list[Layer]  # only states on some path from end to end

    def ways(self, shift: Array) -> Iterator[Array]:
        """Count the paths onward from each state, layer by layer from the last.

        A path counts as 2 to the power of the sum of its groups' shifts.
        """
        ways = np.array([1], object)
        for layer in reversed(self.layers):
            onward, shifts = ways[layer.target], shift[layer.group]
            onward[shifts > 0] <<= shifts[shifts > 0].astype(object)
            ways = np.add.reduceat(onward, layer.first[:-1])
            yield ways

    def count(self, shift: Array | None = None) -> int:
        """How many nested plans there are; with `shift`, counted as `ways` counts them."""
        for ways in self.ways(np.zeros(len(self.groups), int) if shift is None else shift):
            total = ways[0]
        return total

    def by_seats(self, won: Array, total: int) -> dict[int, int]:
        """How many of the `total` plans have each number of groups that are `won`.

        A polynomial in seats is held as one integer, whose digits in a large base are its counts.
        """
        digit, seats = total.bit_length(), len(self.layers) // self.groups.shape[1]
        if max(len(layer.group) for layer in self.layers) * digit * seats / 8 > MAX_LAYER_BYTES:
            raise too_large(f"{MAX_LAYER_BYTES // 10**6:,} MB of seat counts at a time")
        packed = self.count(digit * won)
        counts = {n: packed >> (n * digit) & ((1 << digit) - 1) for n in range(seats + 1)}
        return {n: plans for n, plans in counts.items() if plans}

    def best_plan(self, gain: Array) -> Array:
        """A plan with the greatest total `gain` over its groups."""
        best = [np.zeros(1, np.int16)]
        for layer in reversed(self.layers):
            onward = best[-1][layer.target] + gain[layer.group].astype(np.int16)
            best.append(np.maximum.reduceat(onward, layer.first[:-1]))
        state, chosen = 0, []
        for layer, after in zip(self.layers, best[-2::-1], strict=True):
            own = slice(layer.first[state], layer.first[state + 1])
            edge = own.start + np.argmax(after[layer.target[own]] + gain[layer.group[own]])
            state = layer.target[edge]
            chosen += [layer.group[edge]] if layer.group[edge] != PASS else []
        return np.argsort(self.groups[chosen].ravel()) // self.groups.shape[1]


def too_large(limit: str) -> InputError:
    """The error for a House map that passes one of the limits on exact answers."""
    return InputError(
        f"this House map is too large for exact answers, which are limited to {limit}.",
        'Sample its nested plans with method = "swap".',
    )


def find_nestings(graph: Graph, nest: int, names: Sequence[str]) -> Nestings:
    """Build the layered graph of a House map's plans with `nest` House districts in each."""
    if len(names) > MAX_UNITS:
        raise too_large(f"{MAX_UNITS:,} House districts")
    near, order = neighbour_sets(graph), sweep_order(graph).tolist()
    by_layer, ahead, room = [], (1 << len(near)) - 1, MAX_GROUPS
    for unit in order:
        by_layer.append(list(islice(groups(near, unit, ahead, nest), room + 1)))
        ahead, room = ahead & ~(1 << unit), room - len(by_layer[-1])
        if room < 0:
            raise too_large(f"{MAX_GROUPS:,} possible Senate districts")
    layers = _prune(_explore(order, by_layer))
    if not len(layers[0].group):
        refuse_uncoverable(near, nest, names)
        raise no_nesting(nest)
    listed = [list(members(group)) for layer in by_layer for group in layer]
    return Nestings(np.array([[0] * nest, *listed]), layers)


def _explore(order: list[int], by_layer: list[list[int]]) -> list[Layer]:
    """A state is 64 bits. A unit borrows one from when it can first be covered until it is swept."""
    spare, bit = list(range(64)), {}
    last_chance = {unit: i for i, each in enumerate(by_layer) for g in each for unit in members(g)}
    states, layers, number, visited, edges = np.zeros(1, np.uint64), [], 1, 0, 0
    for turn, (unit, options) in enumerate(zip(order, by_layer, strict=True)):
        for other in [unit, *(other for group in options for other in members(group))]:
            if other not in bit:
                if not spare:
                    raise too_large("a frontier of 64 House districts")
                bit[other] = 1 << spare.pop()
        masks = [np.uint64(sum(bit[other] for other in members(group))) for group in options]
        # A state is dead unless it has covered each unit that no later group holds.
        due = np.uint64(sum(bit[u] for u in bit if last_chance.get(u, -1) <= turn))
        sources, reached = [], []
        for mask in [np.uint64(0), *masks]:
            source = np.flatnonzero((states & mask == 0) & ((states | mask) & due == due))
            sources.append(source.astype(np.uint32))
            reached.append((states[source] | mask) ^ np.uint64(bit[unit]))
            if (edges := edges + len(source)) > MAX_EDGES:
                raise too_large(f"{MAX_EDGES:,} transitions between states")
        group = np.repeat([PASS, *range(number, number + len(masks))], [len(s) for s in sources])
        source = np.concatenate(sources)
        by_source = np.argsort(source, kind="stable")
        first = np.r_[0, np.bincount(source, minlength=len(states)).cumsum()].astype(np.uint32)
        states, target = np.unique(np.concatenate(reached), return_inverse=True)
        layers.append(
            Layer(first, group[by_source].astype(np.uint16), target[by_source].astype(np.uint32))
        )
        number += len(masks)
        spare.append(bit.pop(unit).bit_length() - 1)
        if (visited := visited + len(states)) > MAX_STATES:
            raise too_large(f"{MAX_STATES:,} states")
    return layers


def _prune(layers: list[Layer]) -> list[Layer]:
    alive = np.ones(1, bool)
    for turn in reversed(range(len(layers))):
        first, group, target = layers[turn]
        kept = alive[target]
        target = (alive.cumsum() - 1)[target[kept]].astype(np.uint32)
        first = np.r_[0, kept.cumsum()][first]
        alive = np.diff(first) > 0
        layers[turn] = Layer(first[np.r_[alive, True]].astype(np.uint32), group[kept], target)
    return layers
