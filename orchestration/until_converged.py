"""Runs an ensemble that gives no `steps`: round after round, until it has converged or must stop."""

import logging
from collections.abc import Callable, Generator
from typing import Any

from manymaps.orchestration.commits import Commits
from manymaps.orchestration.ensemble_run import EnsembleRun
from manymaps.orchestration.executors.pool import Call, Pool
from manymaps.orchestration.executors.scheduler import Task
from manymaps.orchestration.length.measuring import (
    PilotSegment,
    measure_pilot,
    measure_stored,
    pilot_segment,
)
from manymaps.orchestration.length.saved_pilot import SavedPilot
from manymaps.orchestration.length.schedule import Schedule, Window, burned, steps_taken
from manymaps.orchestration.reconcile.jobs import Job
from manymaps.store.backends.folder import digest
from manymaps.store.records import Round

log = logging.getLogger(__name__)
Measuring = Generator[Call | list[Task], Any, Round | None]  # None if a chain has failed


class UntilConverged(EnsembleRun):
    """The driver's view of an ensemble whose burn-in, thinning and steps the run chooses."""

    open_ended = True

    def __init__(self, job: Job, commits: Commits) -> None:
        super().__init__(job, commits)
        assert job.asked is not None and job.setup is not None  # as `chooses_length` holds
        self._schedule = Schedule.of(job.ensemble, job.asked)
        stamp = digest(
            job.asked.recorded() | {"max_steps": None, "effective_samples": None},
            job.record.fingerprints,
            job.record.stream_version,
            job.setup.weights.tobytes(),
            job.prepared_state.record.graph,
            self._destination.scores,
        )
        self._saved = SavedPilot(self._destination.folder, stamp)
        self._rounds = list(job.record.rounds) or self._saved.rounds()
        self._window = self._unmeasured() or self._schedule.next_window(self._rounds)

    def _unmeasured(self) -> Window | None:
        """Return the window of the stored plans, if no round has measured just those."""
        settings = self.job.ensemble.settings
        window = Window(True, settings.burn_in or 0, settings.thin, settings.steps)
        measured = [(Window.of(each), each.chains) for each in self._rounds[-1:]]
        if any(self.ledger.steps()) and (window, settings.chains) not in measured:
            return window
        return None

    def steps(self) -> tuple[int, int]:
        """Return how many steps the chains have taken in this run, and about how many are left."""
        window, chains = self._window, len(self.ledger.chains)
        if window is None or self.failure is not None:
            return self._taken, 0
        if window.stored:
            return super().steps()
        allowed = self._schedule.limit(self._rounds) - steps_taken(self._rounds) - window.length
        later = int(max(0, min(self._schedule.needed(self._rounds), allowed)))
        end = window.burn_in + window.length + later
        return self._taken, sum(end - self._burned(chain) for chain in range(chains))

    def _may_sample(self) -> bool:
        return self._window is not None

    def _draw(self, pool: Pool, segment_steps: int | None, progress: Callable[[], None]) -> Task:
        """Draw and measure rounds until the schedule has no more, and then assess the plans."""
        while (window := self._window) is not None:  # each is longer, up to the limit on steps
            try:
                # A stored round has moved the chains away from the end of their burn-in.
                self._latest = self._saved.checkpoints(burned(self._rounds))
                if window.stored:
                    found = yield from self._stored_round(window, pool, segment_steps, progress)
                else:
                    found = yield from self._pilot_round(window, pool, progress)
                if found is None:
                    return
                self._rounds.append(found)
                self._saved.save_rounds(self._rounds)
            except Exception as error:
                self._record_failure(error, "its diagnosis")
                return
            self._window = self._schedule.next_window(self._rounds)
        progress()
        if self.job.record.rounds != self._rounds:
            self._write_record(self.job)
        if self._rounds[-1].agrees:
            self._saved.delete()
        yield from self._assess(None)

    def _write_record(self, job: Job) -> None:
        self.job = job.with_rounds(self._rounds)
        self._commits.replace_record(self.job.record)

    def _stored_round(
        self, window: Window, pool: Pool, segment_steps: int | None, progress: Callable[[], None]
    ) -> Measuring:
        length = {"steps": window.steps}
        if self._schedule.has_burn_in:
            length |= {"burn_in": window.burn_in, "thin": window.thin}
        self._write_record(self.job.with_length(**length))
        yield self._sample_chains(pool, segment_steps, progress)
        if self.failure is not None:
            return None
        found: Round = yield Call(measure_stored, (window, self._commits.out, self.job.record.name))
        return found

    def _pilot_round(self, window: Window, pool: Pool, progress: Callable[[], None]) -> Measuring:
        if any(self.ledger.steps()):
            self._drop_plans()
        chains: list[list[PilotSegment]] = [[] for _ in self.ledger.chains]
        yield [self._pilot(pool, window, *each, progress) for each in enumerate(chains)]
        if self.failure is not None:
            return None
        found: Round = yield Call(measure_pilot, (window, chains))
        return found

    def _drop_plans(self) -> None:
        """Remove the plans of a stored round that has not converged. Its record can redraw them."""
        last = self._rounds[-1]
        log.info(
            "The %s had not converged in %s steps per chain. Longer chains will replace those plans.",
            self.job.ensemble,
            f"{last.length:,}",
        )
        self._saved.save_rounds(self._rounds)  # since a run forgets a record that has no plans
        self._commit(chains=[[] for _ in self.ledger.chains], rebuilt=False)
        self._clean()

    def _pilot(
        self,
        pool: Pool,
        window: Window,
        chain: int,
        segments: list[PilotSegment],
        progress: Callable[[], None],
    ) -> Task:
        """Run one chain to the end of a pilot round, and add each of its segments to the list."""
        assert self.job.setup is not None
        spec, scorer = map(pool.share, (self.job.setup.spec, self.job.prepared_state.scorer))
        try:
            while self._burned(chain) < window.burn_in + window.length:
                if self.failure is not None:
                    return
                at = self._latest.get(chain)
                drawn = yield Call(
                    pilot_segment, (spec, scorer, self._destination, window, chain, at)
                )
                segments.append(drawn)
                self._taken += drawn.checkpoint.burned - self._burned(chain)
                self._latest[chain] = drawn.checkpoint
                progress()
            self._saved.save_checkpoint(chain, self._latest[chain])
        except Exception as error:
            self._record_failure(error, f"chain {chain}")
