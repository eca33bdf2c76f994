"""What a worker does. Each call's files depend only on its arguments, so a repeat is harmless."""

import time
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from manymaps.jit import Array
from manymaps.sampler.chain import Checkpoint, Law
from manymaps.sampler.graph import Graph
from manymaps.sampler.spells import Spells
from manymaps.scoring.scorer import Scorer
from manymaps.store.folder import Folder
from manymaps.store.records import Shard, shard_file
from manymaps.store.scan import shard_plans
from manymaps.store.shards import read_spells, write_assignments, write_scores


@dataclass(frozen=True)
class Destination:
    folder: Folder  # the ensemble's
    scores: str
    hulls: bool
    base: Array | None


@dataclass(frozen=True)
class Segment:
    key: int
    chain: int
    # Where to go on from: a checkpoint, the end of a shard, or else a random plan.
    after: Checkpoint | Shard | None
    steps: int
    most: int | None


def run_segment(
    graph: Graph, weights: Array, law: Law, scorer: Scorer, to: Destination, segment: Segment
) -> tuple[Checkpoint, Shard | None]:
    began, graph, at = time.process_time(), law.weighted(graph, weights), segment.after
    if at is None:
        at = Checkpoint(law.random_start(graph, segment.key))
    elif isinstance(at, Shard):
        at = checkpoint_after(to.folder, at)
    end, spells, trees, rejections = law.advance(
        graph, segment.key, at, segment.steps, segment.most
    )
    if spells is None:
        return end, None
    name = shard_file(segment.chain, at.stored + 1, end.stored)
    data = write_assignments(to.folder / "assignments", name, spells)
    _write_scores(scorer, to, name, spells, end.stored)
    return end, Shard(
        chain=segment.chain,
        first_step=at.stored + 1,
        last_step=end.stored,
        sha256=sha256(data).hexdigest(),
        bytes=len(data),
        moves=end.moves,
        trees=trees,
        rejections=rejections,
        cpu_seconds=round(time.process_time() - began, 3),
    )


def checkpoint_after(folder: Folder, shard: Shard) -> Checkpoint:
    """Random numbers go by the step number, so a shard's last plan is a whole checkpoint."""
    plan = shard_plans(folder / "assignments", shard.file)(np.array([shard.last_step]))[0] - 1
    return Checkpoint(plan, shard.last_step, shard.moves)


def rescore(scorer: Scorer, to: Destination, shard: Shard) -> None:
    spells = read_spells(to.folder / "assignments", shard.file)
    _write_scores(scorer, to, shard.file, spells, shard.last_step)


def _write_scores(scorer: Scorer, to: Destination, name: str, spells: Spells, last: int) -> None:
    for table, rows in scorer.score(spells, last, to.hulls, to.base).items():
        write_scores(to.folder / to.scores / table, name, rows)
