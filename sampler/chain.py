"""Advance a chain by one short stretch, from a checkpoint."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from manymaps.errors import InputError
from manymaps.jit import Array
from manymaps.sampler.clock import Clock, start_clock
from manymaps.sampler.graph import Graph
from manymaps.sampler.partition import Partition, partition
from manymaps.sampler.spells import Log, Spells, close, empty_log
from manymaps.sampler.streams import stream_key

# A stretch ends after about a second's work, or when its log is full. Neither changes a plan.
EFFORT = 60_000_000
LOG_ROWS, LOG_RUNS = 120_000, 6_000_000
# A chain that has never moved is called frozen after this many steps, or at its end.
FROZEN_AFTER, FROZEN_AT_END = 100_000, 100


class Method(Protocol):
    def run(self, graph: Graph, plan: Partition, stream: Any, clock: Clock, log: Log) -> None:
        """Take steps until the clock pauses."""

    def random_start(self, graph: Graph, districts: int, stream: Any) -> Array: ...


@dataclass(frozen=True)
class ChainSpec:
    """Everything but the graph and the start plan that decides a chain's plans."""

    method: Method
    districts: int
    burn_in: int
    thin: int
    key: int  # of its random streams

    def stream(self, purpose: str) -> np.uint64:
        return stream_key(self.key, purpose)

    def random_start(self, graph: Graph) -> Array:
        return self.method.random_start(graph, self.districts, self.stream("start"))


@dataclass(frozen=True)
class Checkpoint:
    assignment: Array
    burned: int = 0
    stored: int = 0
    moves: int = 0  # steps that changed the plan, burn-in included


class Stretch(NamedTuple):
    checkpoint: Checkpoint
    spells: Spells | None  # None during burn-in
    trees: int


def advance(
    graph: Graph, spec: ChainSpec, at: Checkpoint, steps: int, most: int | None = None
) -> Stretch:
    """Run on towards `steps` stored steps, storing at most `most` of them in this stretch."""
    units, effort = len(graph.population), EFFORT
    if at.burned < spec.burn_in:
        plan = partition(at.assignment, spec.districts)
        clock = start_clock(at.burned, spec.burn_in, 0, effort)
        log = empty_log(units, spec.districts, 0, 0)
        spec.method.run(graph, plan, spec.stream("burn-in"), clock, log)
        at = Checkpoint(plan.district, int(clock.step), 0, at.moves + int(clock.moves))
        effort = int(clock.effort)
        if at.burned < spec.burn_in:
            _refuse_frozen(spec, at, finished=False)
            return Stretch(at, None, 0)

    stop = steps if most is None else min(steps, at.stored + most)
    plan = partition(at.assignment, spec.districts)
    clock = start_clock(at.stored * spec.thin, stop * spec.thin, spec.thin, effort)
    log = empty_log(units, spec.districts, LOG_ROWS, LOG_RUNS)
    spec.method.run(graph, plan, spec.stream("steps"), clock, log)
    stored, moves = int(clock.step) // spec.thin, at.moves + int(clock.moves)
    at = replace(at, assignment=plan.district, stored=stored, moves=moves)
    _refuse_frozen(spec, at, finished=stored == steps)
    return Stretch(at, close(log), int(clock.trees))


def _refuse_frozen(spec: ChainSpec, at: Checkpoint, finished: bool) -> None:
    taken = at.burned + at.stored * spec.thin
    if not at.moves and taken >= (FROZEN_AT_END if finished else FROZEN_AFTER):
        raise InputError(
            f"the chain cannot move: all of its {taken:,} steps gave back its start plan.",
            "Raise the tolerance, or start from another plan.",
        )
