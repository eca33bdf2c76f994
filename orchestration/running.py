"""An ensemble during a run: its tasks, and the ledger in which their shards are committed."""

from collections.abc import Callable
from typing import Any

from manymaps.errors import InputError
from manymaps.orchestration.jobs import Job
from manymaps.orchestration.pool import Call, Pool, Task
from manymaps.orchestration.samplers import Sampler
from manymaps.orchestration.segments import Destination, Segment, rescore, run_segment
from manymaps.sampler.chain import Checkpoint
from manymaps.store.folder import Folder
from manymaps.store.records import Ledger, Shard, read_ledger, write_ledger


class Running:
    def __init__(self, job: Job, out: Folder) -> None:
        self.job, self.out = job, out
        self.watchers: list[Callable[[Running], None]] = []  # told of each commit
        self.ledger: Ledger = read_ledger(out, job.record)
        self.ledger.chains += [[] for _ in range(job.ensemble.settings.chains)]
        del self.ledger.chains[job.ensemble.settings.chains :]
        self.failure: Exception | None = None
        self._to = Destination(out / job.record.folder, job.scores.scores, job.hulls, job.base)

    def steps_left(self) -> list[int]:
        """By chain."""
        steps = self.job.ensemble.settings.steps
        return [steps - done if self.job.sampler else 0 for done in self.ledger.steps()]

    def stale_shards(self) -> list[Shard]:
        return [] if self.ledger.scores == self._to.scores else list(self.ledger.shards())

    def begin(self) -> None:
        if self.job.sampler:
            self._commit(status="running" if any(self.steps_left()) else "complete", error=None)

    def rescoring(self, pool: Pool) -> list[Task]:
        return [self._rescore(pool, shard) for shard in self.stale_shards()]

    def _rescore(self, pool: Pool, shard: Shard) -> Task:
        try:
            yield Call(rescore, (pool.share(self.job.ready.scorer), self._to, shard))
        except Exception as error:
            self._fail(error, f"chain {shard.chain}")

    def adopt_scores(self) -> None:
        """Readers see the old scores until every shard has the new."""
        old, new = self.ledger.scores, self.job.scores
        if old != new.scores and self.failure is None:
            self._commit(scores=new.scores, columns=new.columns, elections=new.elections)
            self._to.folder.delete(old)

    def sampling(self, pool: Pool, most: int | None) -> list[Task]:
        chains, sampler = [c for c, left in enumerate(self.steps_left()) if left], self.job.sampler
        return [self._sample(pool, sampler, chain, most) for chain in chains] if sampler else []

    def _sample(self, pool: Pool, sampler: Sampler, chain: int, most: int | None) -> Task:
        job, shards = self.job, self.ledger.chains[chain]
        start = sampler.start(chain)
        after: Checkpoint | Shard | None = None if start is None else Checkpoint(start)
        after = shards[-1] if shards else after
        shared = [
            pool.share(each)
            for each in (sampler.graph, sampler.weights, sampler.law, job.ready.scorer)
        ]
        while self.steps_left()[chain] and self.failure is None:
            segment = Segment(
                job.ensemble.key(chain), chain, after, job.ensemble.settings.steps, most
            )
            try:
                after, shard = yield Call(run_segment, (*shared, self._to, segment))
            except Exception as error:
                self._fail(error, f"chain {chain}")
                return
            if shard is not None:
                shards.append(shard)
                self._commit(**({} if any(self.steps_left()) else {"status": "complete"}))

    def interrupt(self) -> None:
        if self.ledger.status == "running":
            self._commit(status="interrupted")

    def _fail(self, error: Exception, where: str) -> None:
        if self.failure is None:
            self.failure = error
            cause = error if isinstance(error, InputError | OSError) else repr(error)
            self._commit(status="failed", error=f"{where} stopped: {cause}")

    def _commit(self, **changes: Any) -> None:
        self.ledger = self.ledger.model_copy(update=changes)
        write_ledger(self.out, self.job.record, self.ledger)
        for watcher in self.watchers:
            watcher(self)
