"""What workers do: draw a segment of a chain, and write its plans and scores as a shard.

Each call's files depend only on its arguments, so making a call twice does no harm.
"""

import tempfile
import time
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from manymaps.errors import StoreError
from manymaps.jit import Array
from manymaps.sampler.chain import ChainSpec, Checkpoint, Drawn
from manymaps.sampler.core.budget import NEVER
from manymaps.sampler.core.changes import Changes
from manymaps.sampler.target.tempering import ladder_counts
from manymaps.scoring.scorer import Scorer
from manymaps.store.backends.folder import Folder
from manymaps.store.backends.locate import folder_at
from manymaps.store.records import Shard, plan_files, shard_file
from manymaps.store.scan import shard_plans
from manymaps.store.shards import (
    read_arrays,
    read_changes,
    write_arrays,
    write_assignments,
    write_format_1_assignments,
    write_scores,
)


@dataclass(frozen=True)
class Destination:
    """Where an ensemble's shards go, and how they are scored."""

    folder: Folder  # the ensemble's
    scores: str  # the folder of its scores, within that
    hulls: bool  # whether Reock and the convex hull are wanted
    base: Array | None  # by unit: its House district, if the chains divide a House map


@dataclass(frozen=True)
class Segment:
    """A piece of work: the next part of one chain."""

    chain: int
    after: Checkpoint | Shard | None  # where to go on from; None is the chain's start
    steps: int  # that the chain is to store in all
    most_steps: int | None  # that this segment may store

    @staticmethod
    def of(shards: list[Shard], shard: Shard) -> "Segment":
        """Return the segment that gave one of a chain's shards."""
        before = next((each for each in shards if each.last_step == shard.first_step - 1), None)
        return Segment(shard.chain, before, shard.last_step, None)

    def checkpoint(self, spec: ChainSpec, folder: Folder) -> Checkpoint:
        """Return where the chain stands as the segment begins."""
        if self.after is None:
            return spec.start(self.chain)
        return checkpoint_after(folder, self.after) if isinstance(self.after, Shard) else self.after


def run_segment(
    spec: ChainSpec, scorer: Scorer, to: Destination, segment: Segment
) -> tuple[Checkpoint, Shard | None]:
    """Draw a segment and store it. There is no shard if the segment was all burn-in."""
    began = time.thread_time()
    at = segment.checkpoint(spec, to.folder)
    drawn = spec.advance(segment.chain, at, segment.steps, segment.most_steps)
    if drawn.changes is None:
        return drawn.checkpoint, None
    shard = store_shard(scorer, to, segment.chain, drawn)
    shard.cpu_seconds = round(time.thread_time() - began, 3)
    return drawn.checkpoint, shard


def store_shard(scorer: Scorer, to: Destination, chain: int, drawn: Drawn) -> Shard:
    """Write a segment's plans and scores. They count once a ledger lists the shard."""
    shard = _write_plans(to.folder, chain, drawn)
    assert drawn.changes is not None
    _write_scores(scorer, to, shard, drawn.changes)
    return shard


def _write_plans(folder: Folder, chain: int, drawn: Drawn) -> Shard:
    end, changes = drawn.checkpoint, drawn.changes
    assert changes is not None  # or there is nothing to store
    name, saved = shard_file(chain, int(changes.first_step[0]), end.stored), None
    if end.saved:  # first, so that a ledger rebuilt from the assignments finds it
        saved = sha256(write_arrays(folder / "saved", name, end.saved)).hexdigest()
    data = write_assignments(folder / "assignments", name, changes)
    return Shard(
        chain=chain,
        first_step=int(changes.first_step[0]),
        last_step=end.stored,
        sha256=sha256(data).hexdigest(),
        bytes=len(data),
        saved=saved,
        moves=end.moves,
        trees=drawn.trees,
        rejections=drawn.rejections,
        cpu_seconds=0,
        ladder=ladder_counts(end.saved),
    )


def checkpoint_after(folder: Folder, shard: Shard) -> Checkpoint:
    """Return where a chain stands at the end of a stored shard."""
    check_hash(folder, shard)
    plan = shard_plans(folder / "assignments", shard.file)(np.array([shard.last_step]))[0] - 1
    saved = read_arrays(folder / "saved", shard.file) if shard.saved else {}
    return Checkpoint(plan, shard.last_step, shard.moves, saved=saved)


def check_hash(folder: Folder, shard: Shard) -> None:
    """Raise a `StoreError` unless the shard's files are the ones that were committed."""
    for name, committed in zip(plan_files(shard), (shard.sha256, shard.saved), strict=False):
        data = folder.read(name)
        if sha256(data).hexdigest() != committed:
            is_cut = committed == shard.sha256 and len(data) < shard.bytes
            how = f"cut to {len(data):,} bytes" if is_cut else "altered"
            raise StoreError(f"{folder}/{name} has been {how}.")


def replay(spec: ChainSpec, folder: Folder, segment: Segment) -> Drawn:
    """Draw a stored segment again, without storing it."""
    at = segment.checkpoint(spec, folder)
    # Effort must not end it early: it may first have begun after its burn-in, with more to spend.
    return next(spec.segments(segment.chain, at, segment.steps, effort=NEVER))


def redraw(spec: ChainSpec, to: Destination, segment: Segment, shard: Shard) -> None:
    """Put a lost shard back, but only as the very bytes that were committed."""
    with tempfile.TemporaryDirectory() as path:
        scratch = folder_at(path)
        drawn = replay(spec, to.folder, segment)
        again = _write_plans(scratch, shard.chain, drawn)
        if again.sha256 != shard.sha256 and drawn.changes:  # an ensemble can have both formats
            data = write_format_1_assignments(scratch / "assignments", again.file, drawn.changes)
            again.sha256 = sha256(data).hexdigest()
        if (again.sha256, again.saved) != (shard.sha256, shard.saved):
            raise StoreError(
                f"{to.folder}/assignments/{shard.file} cannot be drawn again byte for byte. Use the"
                " library versions that the manifest names, or restore it from a copy."
            )
        for name in plan_files(shard):
            to.folder.write(name, scratch.read(name))


def rescore(scorer: Scorer, to: Destination, shard: Shard) -> None:
    """Compute a stored shard's scores again."""
    check_hash(to.folder, shard)
    _write_scores(scorer, to, shard, read_changes(to.folder / "assignments", shard.file))


def _write_scores(scorer: Scorer, to: Destination, shard: Shard, changes: Changes) -> None:
    for table, rows in scorer.to_store(changes, to.hulls, to.base).items():
        write_scores(to.folder / to.scores / table, shard.file, rows)
