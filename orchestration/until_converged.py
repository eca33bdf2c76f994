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
from manymaps.orchestration.length.schedule import (
    Schedule,
    Window,
    burned,
    is_measured,
    steps_taken,
)
from manymaps.orchestration.reconcile.jobs import Job
from manymaps.sampler.settings import CHOSEN, MAY_CHANGE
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
            job.asked.recorded() | dict.fromkeys([*MAY_CHANGE, *CHOSEN]),
            job.record.fingerprints,
            job.record.stream_version,
            job.setup.weights.tobytes(),
            job.prepared_state.record.graph,
        )
        self._saved = SavedPilot(self._destination.folder, stamp)
        self._rounds, self._window = list(job.record.rounds), self._unmeasured()
        if not any(self.ledger.steps()):
            self._go_on_from(self._saved.rounds())
        elif self._window is None:
            self._choose_window()

    def _unmeasured(self) -> Window | None:
        """Return the window of the stored plans, unless it is whole and the last round measured it."""
        record, stored = self.job.record, max(self.ledger.steps())
        window = Window.stored_under(record.settings)
        if is_measured(record, self._destination.scores):
            return window if any(self.steps_left()) else None
        if record.settings.max_steps:
            # The limit may have been lowered since the window was chosen.
            earlier = [each for each in record.rounds if not window.extends(Window.of(each))]
            allowed = (record.settings.max_steps - steps_taken(earlier)) // window.thin
            return window._replace(steps=min(window.steps, max(stored, allowed)))
        return window

    def _go_on_from(self, rounds: list[Round]) -> None:
        self._rounds = self._schedule.still_valid(rounds, self._destination.scores)
        self._window = self._schedule.next_window(self._rounds)

    def _choose_window(self) -> None:
        """Choose the next round. One that replaces plans is what a fresh run would draw."""
        self._window = self._schedule.next_window(self._rounds)
        if self._window is not None and self._replaces_plans(self._window):
            self._go_on_from(self._rounds)

    def _replaces_plans(self, window: Window) -> bool:
        stored = Window.stored_under(self.job.record.settings)
        return any(self.ledger.steps()) and not window.extends(
            stored._replace(steps=max(self.ledger.steps()))
        )

    def _needs_assessment(self) -> bool:
        return self._window is not None or super()._needs_assessment()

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
        while (window := self._window) is not None:  # the limit on steps ends this
            try:
                if self._replaces_plans(window):
                    self._drop_plans()
                # A stored round has moved the chains away from the end of their burn-in.
                self._latest = self._saved.checkpoints(burned(self._rounds))
                if window.stored:
                    found = yield from self._stored_round(window, pool, segment_steps, progress)
                else:
                    found = yield from self._pilot_round(window, pool, progress)
                if found is None:
                    return
                if self._rounds[-1:] != [found]:  # they are equal if only lost shards were drawn
                    self._rounds.append(found)
                self._saved.save_rounds(self._rounds)
            except Exception as error:
                self._record_failure(error, "its diagnosis")
                return
            self._choose_window()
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
        length = {"steps": window.steps, "stream": window.stream or None}
        if self._schedule.has_burn_in:
            length |= {"burn_in": window.burn_in, "thin": window.thin}
        self._write_record(self.job.with_length(**length))
        yield self._sample_chains(pool, segment_steps, progress)
        if self.failure is not None:
            return None
        found: Round = yield Call(measure_stored, (window, self._commits.out, self.job.record.name))
        return found

    def _pilot_round(self, window: Window, pool: Pool, progress: Callable[[], None]) -> Measuring:
        chains: list[list[PilotSegment]] = [[] for _ in self.ledger.chains]
        yield [self._pilot(pool, window, *each, progress) for each in enumerate(chains)]
        if self.failure is not None:
            return None
        found: Round = yield Call(measure_pilot, (window, self._destination.scores, chains))
        return found

    def _drop_plans(self) -> None:
        """Remove stored plans that have not converged, to make way for a longer round."""
        log.info(
            "The %s has not converged. Longer chains will replace its plans.", self.job.ensemble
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
