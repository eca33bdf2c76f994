"""Runs one ensemble: hands its segments to workers, and commits their shards to its ledger."""

import logging
import math
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

from manymaps.analysis.diagnostics.convergence import RULE
from manymaps.errors import StoreError, cause
from manymaps.orchestration.assessment import assess, assess_unfinished
from manymaps.orchestration.commits import Commits
from manymaps.orchestration.executors.pool import Call, Pool
from manymaps.orchestration.executors.scheduler import Task
from manymaps.orchestration.reconcile.jobs import Job
from manymaps.orchestration.segments import Destination, Segment, redraw, rescore, run_segment
from manymaps.sampler.chain import Checkpoint
from manymaps.store.backends.folder import digest
from manymaps.store.cleanup import clean_ensemble
from manymaps.store.records import (
    IMPORTED,
    Ledger,
    Shard,
    library_versions,
    plan_files,
    read_ledger,
    score_files,
)

log = logging.getLogger(__name__)
# Roughly what it costs to score stored plans again, by the size of their assignments.
SECONDS_TO_ASSESS, BYTES_A_SECOND, BYTES_A_SECOND_WITH_HULLS = 1, 10e6, 1e6


class EnsembleRun:
    """The driver's view of one ensemble. `failure` is the error that stopped it, if any."""

    open_ended = False  # true if the steps that it has left are an estimate

    def __init__(self, job: Job, commits: Commits) -> None:
        self.job, self._commits = job, commits
        self.ledger: Ledger = read_ledger(commits.out, job.record)
        # A chain with shards stays, even if an older manifest knows nothing of it.
        chains = max(job.ensemble.settings.chains, self.ledger.used_chains())
        self.ledger.chains = (self.ledger.chains + [[] for _ in range(chains)])[:chains]
        self.failure: Exception | None = None
        self._taken = 0  # steps in this run, stored or not
        self._latest: dict[int, Checkpoint] = {}  # by chain: where this run has brought it
        self._destination = Destination(
            commits.out / job.record.folder, job.empty_ledger.scores, job.hulls, job.base
        )
        found = self._destination.folder.sizes()
        clean_ensemble(self._destination.folder, self.ledger, found)
        self._lost, self._unscored = [], []  # shards that lack their plans, and their scores
        for shard in self.ledger.shards():
            (assignments, *saved), scores = plan_files(shard), score_files(self.ledger, shard)
            if found.get(assignments) != shard.bytes or not all(map(found.get, saved)):
                self._lost.append(shard)
            if self.ledger.scores != self._destination.scores or not all(map(found.get, scores)):
                self._unscored.append(shard)

    def steps_left(self) -> list[int]:
        """Return how many steps each chain has yet to store."""
        steps = self.job.ensemble.settings.steps
        return [steps - done if self.job.setup else 0 for done in self.ledger.steps()]

    def steps(self) -> tuple[int, int]:
        """Return how many steps the chains have taken in this run, and how many are left."""
        settings, method = self.job.ensemble.settings, self.job.ensemble.method
        left = sum(self.steps_left()) * settings.thin
        if self.job.setup and method and not method.burn_in_counts_moves:
            unbegun = [chain for chain, shards in enumerate(self.ledger.chains) if not shards]
            left += sum((settings.burn_in or 0) - self._burned(chain) for chain in unbegun)
        return self._taken, left

    def _burned(self, chain: int) -> int:
        return self._latest[chain].burned if chain in self._latest else 0

    def has_work(self) -> bool:
        """Tell whether the ensemble needs a worker for anything."""
        return bool(
            self._lost or self._unscored or any(self.steps_left()) or self._needs_assessment()
        )

    def seconds_of_work(self) -> float:
        """Estimate the CPU time that the ensemble still needs; infinite if it may draw plans."""
        if not self.has_work():
            return 0
        if self._lost or self._may_sample():
            return math.inf
        read = sum(shard.bytes for shard in self.ledger.shards())
        return SECONDS_TO_ASSESS + read / (
            BYTES_A_SECOND_WITH_HULLS if self.job.hulls else BYTES_A_SECOND
        )

    def _may_sample(self) -> bool:
        settings = self.job.ensemble.settings
        return any(self.steps_left()) or (settings.max_steps or 0) > settings.steps

    def _stamp(self) -> str:
        """Return a digest of all that an assessment depends on."""
        record, release = self.job.record, library_versions()["manymaps"]
        state = self.job.prepared_state.record.folder  # the figures mark its named plans
        return digest(
            record.name, record.settings.recorded(), self._destination.scores, state, release, RULE
        )

    def _needs_assessment(self) -> bool:
        known = self.ledger.assessment
        finished = self.job.setup or self.ledger.status == "complete"
        return bool(finished) and (known is None or known.stamp != self._stamp())

    def begin(self) -> None:
        """Set the ledger's status for the run that is starting."""
        if self.job.setup and (any(self.steps_left()) or self._needs_assessment()):
            self._commit(status="running", error=None, assessment=None)
        elif not self.job.setup and self.ledger.status == "running":  # its run was killed
            self._stop(status="interrupted")
        else:
            self._commits.notify(self.job.record, self.ledger)

    def task(self, pool: Pool, segment_steps: int | None, progress: Callable[[], None]) -> Task:
        """Redraw lost shards, rescore, sample, and assess convergence."""
        yield [self._redraw(pool, chain) for chain in {shard.chain for shard in self._lost}]
        yield [self._rescore(pool, shard) for shard in self._unscored]
        self._switch_to_new_scores()
        if not self.job.setup:  # so that one which had stopped in rescoring is assessed now
            self._mark_complete()
        if self.failure is None and (any(self.steps_left()) or self._needs_assessment()):
            yield from self._draw(pool, segment_steps, progress)
        self._mark_complete()
        if self._destination.folder.is_local:  # a worker that died may have left a partial file
            self._clean()

    def _draw(self, pool: Pool, segment_steps: int | None, progress: Callable[[], None]) -> Task:
        """Draw the steps that are left, and assess them. Under `max_steps`, repeat that."""
        max_steps = self.job.ensemble.settings.max_steps if self.job.can_draw else None
        while True:  # each extension at least doubles the steps, up to max_steps
            yield self._sample_chains(pool, segment_steps, progress)
            if self.failure is not None or not (yield from self._assess(max_steps)):
                return

    def _sample_chains(
        self, pool: Pool, segment_steps: int | None, progress: Callable[[], None]
    ) -> list[Task]:
        chains = [chain for chain, left in enumerate(self.steps_left()) if left]
        return [self._sample(pool, chain, segment_steps, progress) for chain in chains]

    def _clean(self) -> None:
        clean_ensemble(self._destination.folder, self.ledger, self._destination.folder.sizes())

    def _mark_complete(self) -> None:
        if self.failure is None and self._has_all_steps() and self.ledger.status != "complete":
            self._commit(status="complete", error=None, assessment=None)

    def _has_all_steps(self) -> bool:
        settings = self.job.ensemble.settings
        return settings.method == IMPORTED or min(self.ledger.steps()) >= settings.steps

    def _redraw(self, pool: Pool, chain: int) -> Task:
        """Draw a chain's lost shards again, in order, since each begins where the last ends."""
        setup, shards = self.job.setup, self.ledger.chains[chain]
        try:
            for shard in (each for each in self._lost if each.chain == chain):
                name = f"{self._destination.folder}/assignments/{shard.file}"
                if setup is None or not self.job.can_draw:
                    raise StoreError(f"{name} is missing or cut short. Restore it from a copy.")
                log.warning("%s is missing or cut short, and will be drawn again.", name)
                segment = Segment.of(shards, shard)
                yield Call(redraw, (pool.share(setup.spec), self._destination, segment, shard))
        except Exception as error:
            self._record_failure(error, f"chain {chain}")

    def _rescore(self, pool: Pool, shard: Shard) -> Task:
        try:
            if self.failure is None:
                yield Call(
                    rescore, (pool.share(self.job.prepared_state.scorer), self._destination, shard)
                )
        except Exception as error:
            self._record_failure(error, f"chain {shard.chain}")

    def _switch_to_new_scores(self) -> None:
        """Point the ledger at the new scores, once every shard has them."""
        old, new = self.ledger.scores, self.job.empty_ledger
        if old != new.scores and self.failure is None:
            self._commit(**new.scoring())
            self._destination.folder.delete(old)

    def _sample(
        self, pool: Pool, chain: int, segment_steps: int | None, progress: Callable[[], None]
    ) -> Task:
        """Run one chain to its end, a segment at a time, and commit each shard."""
        job, shards = self.job, self.ledger.chains[chain]
        assert job.setup is not None  # or there would be no steps left
        shared = [
            pool.share(job.setup.spec),
            pool.share(job.prepared_state.scorer),
            self._destination,
        ]
        settings, start = job.ensemble.settings, shards[-1] if shards else self._latest.get(chain)
        segment = Segment(chain, start, settings.steps, segment_steps)
        while self.steps_left()[chain] and self.failure is None:
            try:
                after, shard = yield Call(run_segment, (*shared, segment))
            except Exception as error:
                self._record_failure(error, f"chain {chain}")
                return
            self._taken += max(0, after.burned - self._burned(chain))
            segment, self._latest[chain] = replace(segment, after=after), after
            if shard is not None:
                shards.append(shard)
                self._taken += (shard.last_step - shard.first_step + 1) * settings.thin
                last = self.failure is not None or not any(self.steps_left())
                if last:
                    self._commits.write(job.record, self.ledger)
                else:
                    self._commits.write_soon(job.record, self.ledger)
            progress()

    def _assess(self, max_steps: int | None) -> Generator[Call, Any, bool]:
        """Diagnose the finished chains, and return whether they now have more steps to take."""
        job = self.job
        try:
            found = yield Call(
                assess, (self._commits.out, job.record.name, self._stamp(), max_steps)
            )
        except Exception as error:
            if max_steps is not None:
                self._record_failure(error, "its diagnosis")
            else:  # its plans are whole all the same
                log.warning("The %s could not be diagnosed: %r", job.ensemble, error)
            return False
        if not isinstance(found, int):
            self._commit(status="complete", error=None, assessment=found)
            return False
        log.info("The %s has not converged, and goes on to %s steps.", job.ensemble, f"{found:,}")
        self.job = job.with_length(steps=found)
        self._commits.replace_record(self.job.record)  # so that a resume aims for the same steps
        return True

    def interrupt(self) -> None:
        """Record that the run ended before this ensemble did, if that is so."""
        if self.ledger.status == "running":
            self._stop(status="interrupted")

    def _record_failure(self, error: Exception, where: str) -> None:
        if self.failure is None:
            self.failure = error
            self._stop(status="failed", error=f"{where} stopped: {cause(error)}")

    def _stop(self, **changes: Any) -> None:
        """Commit an early end, with the verdict that follows if a chain failed or is missing."""
        stopped = self.ledger.model_copy(update=changes)
        self._commit(**changes, assessment=assess_unfinished(self.job.record, stopped))

    def _commit(self, **changes: Any) -> None:
        self.ledger = self.ledger.model_copy(update=changes)
        self._commits.write(self.job.record, self.ledger)
