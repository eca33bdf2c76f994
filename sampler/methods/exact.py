"""Draws Senate plans nested in a House map uniformly, by numbering them all and drawing a number."""

from typing import Any, NamedTuple

import numpy as np

from manymaps.jit import Array, frozen, i64, kernel, u32, u64
from manymaps.sampler.core.budget import Budget, tick
from manymaps.sampler.core.changes import ChangeLog
from manymaps.sampler.core.partition import Partition, link_runs, mark_redrawn
from manymaps.sampler.core.streams import draw
from manymaps.sampler.method import ChainState, Method
from manymaps.sampler.nesting.counting import (
    MAX_LAYER_BYTES,
    PASS,
    Nestings,
    find_nestings,
    too_large,
)
from manymaps.sampler.problem import Problem
from manymaps.sampler.settings import EnsembleSettings

LIMB = 62  # bits in each digit of a count, most significant first


class Paths(NamedTuple):
    """The layers of `Nestings` as one graph. Each path from state 0 to the last is a nested plan."""

    groups: Array
    first: Array
    group: Array
    target: Array
    ways: Array  # [state, digit]: the plans that complete it
    top: int  # a mask of the bits in use in the first digit


class ExactSettings(EnsembleSettings):
    """The keys of `method = "exact"`."""

    TAKES = ("nest", "base")
    NEEDS = ("nest",)


class Exact(Method[ExactSettings]):
    """Independent draws from the uniform distribution on a House map's nested plans."""

    name = "exact"
    Settings = ExactSettings
    description = (
        "Exact sampling. Each district is a connected group of smaller districts, and each plan is"
        " drawn independently and uniformly from all the ways of grouping them."
    )
    kind = "independent"

    def __init__(self, settings: ExactSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        names = list(problem.house_names)
        self._paths = _count_paths(find_nestings(problem.graph, problem.bounds.most, names))

    def advance(self, state: ChainState, key: Any, budget: Budget) -> None:
        _run(self._paths, state.plan, self._digits(), key, budget, state.log)

    def random_start(self, key: Any) -> Array:
        plan = np.empty(len(self.problem.house_names), np.uint16)
        _draw_plan(self._paths, key, self._digits(), plan)
        return plan

    def _digits(self) -> Array:
        return np.empty(self._paths.ways.shape[1], np.int64)


def _count_paths(nestings: Nestings) -> Paths:
    layers, bits = nestings.layers, nestings.count().bit_length()
    digits = -(-bits // LIMB)
    states = np.cumsum([0, *(len(layer.first) - 1 for layer in layers)])
    edges = np.cumsum([0, *(len(layer.group) for layer in layers)])
    if states[-1] * digits * 8 > MAX_LAYER_BYTES:
        raise too_large(f"{MAX_LAYER_BYTES // 10**6:,} MB of counts")
    ways = np.zeros((states[-1] + 1, digits), np.int64)
    ways[-1, -1] = 1
    for start, counts in zip(
        states[-2::-1], nestings.ways(np.zeros(len(nestings.groups), int)), strict=True
    ):
        for digit in range(digits):
            ways[start : start + len(counts), -1 - digit] = counts >> (digit * LIMB) & (2**LIMB - 1)
    first = [layer.first[:-1] + start for layer, start in zip(layers, edges, strict=False)]
    target = [layer.target + start for layer, start in zip(layers, states[1:], strict=True)]
    return Paths(
        frozen(nestings.groups, np.uint32),
        frozen(np.concatenate(first), np.uint32),
        frozen(np.concatenate([layer.group for layer in layers]), np.uint16),
        frozen(np.concatenate(target), np.uint32),
        frozen(ways, np.int64),
        2 ** (bits - (digits - 1) * LIMB) - 1,
    )


@kernel
def _run(
    paths: Paths, plan: Partition, number: Array, stream: int, budget: Budget, log: ChangeLog
) -> None:
    while True:
        _draw_plan(paths, draw(stream, budget.step), number, plan.district)
        link_runs(plan)
        for district in range(len(plan.first_run)):
            mark_redrawn(plan, u32(district))
        budget.effort -= 4 * len(plan.district)
        if not tick(budget, plan, log, True):
            return


@kernel
def _draw_plan(paths: Paths, stream: int, number: Array, district: Array) -> None:
    for attempt in range(1000):  # each is below the total at least half the time
        for digit in range(len(number)):
            number[digit] = i64(draw(stream, attempt * len(number) + digit) >> u64(64 - LIMB))
        number[0] &= paths.top
        if _is_below(number, paths.ways[0]):
            break
    state, count = u32(0), 0
    for _ in range(len(district)):
        edge = u64(paths.first[state])
        while not _is_below(number, paths.ways[paths.target[edge]]):
            _subtract(number, paths.ways[paths.target[edge]])
            edge += u64(1)
        state = paths.target[edge]
        if paths.group[edge] != PASS:
            for unit in paths.groups[paths.group[edge]]:
                district[unit] = count
            count += 1


@kernel
def _is_below(a: Array, b: Array) -> bool:
    for digit in range(len(a)):
        if a[digit] != b[digit]:
            return a[digit] < b[digit]
    return False


@kernel
def _subtract(a: Array, b: Array) -> None:
    borrow = 0
    for digit in range(len(a) - 1, -1, -1):
        difference = a[digit] - b[digit] - borrow
        borrow = i64(difference < 0)
        a[digit] = difference + (borrow << LIMB)
