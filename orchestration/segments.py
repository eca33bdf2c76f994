"""What a worker does. Each call's files depend only on its arguments, so a repeat is harmless."""

import tempfile
import time
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING

import numpy as np

from manymaps.errors import StoreError
from manymaps.jit import Array
from manymaps.sampler.chain import ChainSpec, Checkpoint
from manymaps.sampler.core.changes import Changes
from manymaps.sampler.core.graph import Graph
from manymaps.scoring.scorer import Scorer
from manymaps.store.backends.folder import Folder
from manymaps.store.backends.locate import folder_at
from manymaps.store.records import Shard, shard_file
from manymaps.store.scan import shard_plans
from manymaps.store.shards import read_changes, write_assignments, write_scores

if TYPE_CHECKING:
    from manymaps.study.setup import EnsembleSetup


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

    @staticmethod
    def after_shards(
        sampler: "EnsembleSetup", chain: int, shards: list[Shard], most: int | None
    ) -> "Segment":
        start = None if (plan := sampler.start(chain)) is None else Checkpoint(plan)
        key, steps = sampler.ensemble.key(chain), sampler.ensemble.settings.steps
        return Segment(key, chain, shards[-1] if shards else start, steps, most)

    @staticmethod
    def of(sampler: "EnsembleSetup", shards: list[Shard], shard: Shard) -> "Segment":
        """The segment that gave one of a chain's shards."""
        earlier = [each for each in shards if each.last_step < shard.first_step]
        steps = shard.last_step - shard.first_step + 1
        return Segment.after_shards(sampler, shard.chain, earlier, steps)

    def checkpoint(self, graph: Graph, law: ChainSpec, folder: Folder) -> Checkpoint:
        if self.after is None:
            return Checkpoint(law.random_start(graph, self.key))
        return checkpoint_after(folder, self.after) if isinstance(self.after, Shard) else self.after


def run_segment(
    graph: Graph, weights: Array, law: ChainSpec, scorer: Scorer, to: Destination, segment: Segment
) -> tuple[Checkpoint, Shard | None]:
    began, graph = time.thread_time(), law.weighted(graph, weights)
    at = segment.checkpoint(graph, law, to.folder)
    end, changes, trees, rejections = law.advance(
        graph, segment.key, at, segment.steps, segment.most
    )
    if changes is None:
        return end, None
    shard = store_shard(scorer, to, segment.chain, changes, end.stored, end.moves)
    seconds = round(time.thread_time() - began, 3)
    costs = {"trees": trees, "rejections": rejections, "cpu_seconds": seconds}
    return end, shard.model_copy(update=costs)


def store_shard(
    scorer: Scorer, to: Destination, chain: int, changes: Changes, last_step: int, moves: int
) -> Shard:
    """Write a stretch's assignments and scores. They count once a ledger lists the shard."""
    first_step = int(changes.first_step[0])
    name = shard_file(chain, first_step, last_step)
    data = write_assignments(to.folder / "assignments", name, changes)
    _write_scores(scorer, to, name, changes, last_step)
    return Shard(
        chain=chain,
        first_step=first_step,
        last_step=last_step,
        sha256=sha256(data).hexdigest(),
        bytes=len(data),
        moves=moves,
        trees=0,
        rejections={},
        cpu_seconds=0,
    )


def checkpoint_after(folder: Folder, shard: Shard) -> Checkpoint:
    """Random numbers go by the step number, so a shard's last plan is a whole checkpoint."""
    check_hash(folder, shard)
    plan = shard_plans(folder / "assignments", shard.file)(np.array([shard.last_step]))[0] - 1
    return Checkpoint(plan, shard.last_step, shard.moves)


def check_hash(folder: Folder, shard: Shard) -> None:
    """Nothing may be built on a shard that is not the one committed."""
    data = (folder / "assignments").read(shard.file)
    if sha256(data).hexdigest() != shard.sha256:
        how = "altered" if len(data) >= shard.bytes else f"cut to {len(data):,} bytes"
        raise StoreError(f"{folder}/assignments/{shard.file} has been {how}.")


def replay(
    graph: Graph, weights: Array, law: ChainSpec, folder: Folder, segment: Segment
) -> tuple[Changes, int]:
    """A segment's plans, drawn and not stored, and their last step."""
    graph, changes = law.weighted(graph, weights), None
    at = segment.checkpoint(graph, law, folder)
    while changes is None:  # until burn-in ends
        at, changes, *_ = law.advance(graph, segment.key, at, segment.steps, segment.most)
    return changes, at.stored


def redraw(
    graph: Graph, weights: Array, law: ChainSpec, to: Destination, segment: Segment, shard: Shard
) -> None:
    """Put a lost shard back, but only as the very bytes that were committed."""
    changes, _ = replay(graph, weights, law, to.folder, segment)
    with tempfile.TemporaryDirectory() as scratch:
        data = write_assignments(folder_at(scratch), shard.file, changes)
    if sha256(data).hexdigest() != shard.sha256:
        raise StoreError(
            f"{to.folder}/assignments/{shard.file} cannot be drawn again byte for byte. Use the"
            " library versions that the manifest names, or restore it from a copy."
        )
    (to.folder / "assignments").write(shard.file, data)


def rescore(scorer: Scorer, to: Destination, shard: Shard) -> None:
    check_hash(to.folder, shard)
    changes = read_changes(to.folder / "assignments", shard.file)
    _write_scores(scorer, to, shard.file, changes, shard.last_step)


def _write_scores(scorer: Scorer, to: Destination, name: str, changes: Changes, last: int) -> None:
    for table, rows in scorer.score(changes, last, to.hulls, to.base).items():
        write_scores(to.folder / to.scores / table, name, rows)
