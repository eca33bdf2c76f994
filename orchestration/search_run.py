"""Searches: several chains climb at once, and the best plan of all becomes a named plan."""

from collections.abc import Callable

import numpy as np

from manymaps.geography.plans import NamedPlan
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.orchestration.executors.pool import Call, Pool, Task
from manymaps.orchestration.reconcile.jobs import new_record
from manymaps.sampler.chain import ChainSpec, Checkpoint
from manymaps.sampler.core.changes import one_plan
from manymaps.sampler.core.graph import Graph
from manymaps.store.backends.folder import Folder
from manymaps.store.records import SearchRecord
from manymaps.store.scan import shard_plans
from manymaps.store.shards import write_assignments, write_weights
from manymaps.study.ensembles import SearchSettings
from manymaps.study.setup import EnsembleSetup, district_labels

BEST = "best.parquet"


def search_segment(
    graph: Graph, weights: Array, law: ChainSpec, key: int, at: Checkpoint | None, steps: int
) -> tuple[Checkpoint, float]:
    graph = law.weighted(graph, weights)
    return law.search(graph, key, at or Checkpoint(law.random_start(graph, key)), steps)


class SearchRun:
    """A search stores nothing until it ends. One that is cut short begins again, to the same end."""

    def __init__(self, sampler: EnsembleSetup) -> None:
        self.sampler, self.settings = sampler, sampler.ensemble.settings
        self.failure: Exception | None = None
        self._at: dict[int, Checkpoint] = {}
        self._merits: list[list[tuple[int, float]]] = [[] for _ in range(self.settings.chains)]

    def steps(self) -> tuple[int, int]:
        """Taken, and left."""
        done = sum(each.stored for each in self._at.values())
        return done, self.settings.steps * self.settings.chains - done

    def tasks(self, pool: Pool, watcher: Callable[[], None]) -> list[Task]:
        return [self._climb(pool, chain, watcher) for chain in range(self.settings.chains)]

    def _climb(self, pool: Pool, chain: int, watcher: Callable[[], None]) -> Task:
        sampler, steps = self.sampler, self.settings.steps
        shared = [pool.share(each) for each in (sampler.graph, sampler.weights, sampler.law)]
        at = None if (start := sampler.start(chain)) is None else Checkpoint(start)
        while self.failure is None and (at is None or at.stored < steps):
            try:
                at, merit = yield Call(
                    search_segment, (*shared, sampler.ensemble.key(chain), at, steps)
                )
            except Exception as error:
                self.failure = error
                return
            self._at[chain] = at
            self._merits[chain].append((at.stored, merit))
            watcher()

    def finish(self, out: Folder) -> SearchRecord:
        """Store the best plan: of the first chain, among equals."""
        winner = int(np.argmax([merits[-1][1] for merits in self._merits]))
        plan = np.asarray(self._at[winner].best)
        plan = plan if self.sampler.base is None else plan[self.sampler.base]
        record = new_record(self.sampler.ensemble, self.sampler)
        write_assignments(out / record.folder, BEST, one_plan(plan))
        write_weights(out / record.folder, self.sampler.weights)
        sign = 1 if record.settings["maximize"] else -1
        progress = [[(steps, sign * merit) for steps, merit in chain] for chain in self._merits]
        return SearchRecord(**dict(record), best=progress[winner][-1][1], progress=progress)


def best_plan(out: Folder, record: SearchRecord, state: State) -> NamedPlan:
    plan = shard_plans(out / record.folder, BEST)(np.array([1]))[0]
    labels = district_labels(SearchSettings(**record.settings), state)
    return NamedPlan((plan - 1).astype(np.uint16), labels)
