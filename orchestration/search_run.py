"""Runs one search: several chains look for a better plan at once, and the best of all is kept."""

from collections.abc import Callable

import numpy as np

from manymaps.errors import InputError
from manymaps.orchestration.executors.pool import Call, Pool
from manymaps.orchestration.executors.scheduler import Task
from manymaps.orchestration.reconcile.jobs import new_record
from manymaps.orchestration.segments import Segment
from manymaps.sampler.chain import BEST_ASSIGNMENT, BEST_OUTPUTS, ChainSpec, Checkpoint, Drawn
from manymaps.sampler.core.changes import one_plan
from manymaps.sampler.core.rules import FLOOR, GOAL, MERIT
from manymaps.store.backends.folder import Folder, digest
from manymaps.store.records import Manifest, SearchRecord, write_manifest
from manymaps.store.shards import (
    BEST_PLAN,
    read_arrays,
    write_arrays,
    write_assignments,
    write_weights,
)
from manymaps.study.setup import EnsembleSetup

# The names of a checkpoint's arrays. STEPS and GOALS have an entry for each segment: the steps taken
# by its end, and the goal's value for the best plan by then.
PLAN, STEPS, GOALS = "present plan", "steps so far", "goals so far"


def search_segment(spec: ChainSpec, folder: Folder, segment: Segment) -> Drawn:
    """Take a search's next segment, on a worker."""
    at = segment.checkpoint(spec, folder)
    return spec.advance(segment.chain, at, segment.steps, segment.most_steps)


class SearchRun:
    """The chains of one search. Each leaves a checkpoint after every segment, to resume from."""

    open_ended = False

    def __init__(self, setup: EnsembleSetup, out: Folder) -> None:
        self.setup, self._settings = setup, setup.ensemble.settings
        self.failure: Exception | None = None
        self._record = new_record(setup.ensemble, setup)
        self._out, self._folder = out, out / self._record.folder
        # The manifest lists a search only once it ends, so its settings may change until then.
        stamp = digest(
            self._record.model_dump(), setup.weights.tobytes(), setup.state.graph.unit.tolist()
        )
        self._checkpoint_folder = self._folder / "checkpoints" / stamp
        self._latest: dict[int, Checkpoint] = {}
        self._goals: list[list[tuple[int, float]]] = [[] for _ in range(self._settings.chains)]
        for chain in range(self._settings.chains):
            if self._checkpoint_folder.has(f"{chain}.parquet"):
                self._load(chain)

    def steps(self) -> tuple[int, int]:
        """Return how many steps the chains have taken, and how many are left."""
        done = sum(each.stored for each in self._latest.values())
        return done, self._settings.steps * self._settings.chains - done

    def task(
        self,
        pool: Pool,
        manifest: Manifest,
        segment_steps: int | None,
        progress: Callable[[], None],
    ) -> Task:
        """Run every chain to its end, and then add the search to the manifest."""
        yield [
            self._run_chain(pool, chain, segment_steps, progress)
            for chain in range(self._settings.chains)
        ]
        if self.failure is not None:
            return
        try:
            manifest.searches.append(self._store_best_plan())
        except InputError as error:
            self.failure = error
            return
        write_manifest(self._out, manifest)
        self._folder.delete("checkpoints")

    def _run_chain(
        self, pool: Pool, chain: int, segment_steps: int | None, progress: Callable[[], None]
    ) -> Task:
        spec, steps, at = pool.share(self.setup.spec), self._settings.steps, self._latest.get(chain)
        while self.failure is None and (at is None or at.stored < steps):
            try:
                segment = Segment(chain, at, steps, segment_steps)
                drawn = yield Call(search_segment, (spec, self._folder, segment))
                at = self._latest[chain] = drawn.checkpoint
                self._goals[chain].append((at.stored, float(at.saved[BEST_OUTPUTS][GOAL])))
                self._save(chain)
            except Exception as error:
                self.failure = error
                return
            progress()

    def _save(self, chain: int) -> None:
        at = self._latest[chain]
        steps, goals = map(np.array, zip(*self._goals[chain], strict=True))
        arrays = at.saved | {PLAN: at.assignment, STEPS: steps, GOALS: goals}
        write_arrays(self._checkpoint_folder, f"{chain}.parquet", arrays)

    def _load(self, chain: int) -> None:
        saved = read_arrays(self._checkpoint_folder, f"{chain}.parquet")
        plan, steps, goals = (saved.pop(name) for name in (PLAN, STEPS, GOALS))
        self._latest[chain] = Checkpoint(plan, int(steps[-1]), saved=saved)
        self._goals[chain] = list(zip(steps.tolist(), goals.tolist(), strict=True))

    def _store_best_plan(self) -> SearchRecord:
        """Store the best plan, which among equals is the first chain's, and give its record."""
        found = [self._latest[chain].saved for chain in range(self._settings.chains)]
        winner = max(found, key=lambda saved: tuple(saved[BEST_OUTPUTS][[FLOOR, MERIT]]))
        best, plan, base = winner[BEST_OUTPUTS][GOAL], winner[BEST_ASSIGNMENT], self.setup.base
        if np.isnan(best):
            raise InputError("its goal was NULL for every plan that it met.", "Change the goal.")
        write_assignments(self._folder, BEST_PLAN, one_plan(plan if base is None else plan[base]))
        write_weights(self._folder, self.setup.weights)
        progress = [[each for each in chain if not np.isnan(each[1])] for chain in self._goals]
        return SearchRecord(**dict(self._record), best=best, progress=progress)
