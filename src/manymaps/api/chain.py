"""A chain to iterate over in a notebook, with any rule that Python can express."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from manymaps.errors import InputError, suggestion
from manymaps.geography.plans import NamedPlan
from manymaps.jit import Array
from manymaps.orchestration.reconcile.prepare import prepare_study
from manymaps.sampler.chain import Checkpoint
from manymaps.sampler.core.changes import whole_plans
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.predicate import RETRIES, WithPredicate
from manymaps.study.reading import StudySource, read_study

CELLS = 1_000_000  # plans times units that are drawn ahead, without a predicate


@dataclass(frozen=True, eq=False)
class Plan:
    """One plan that a `Chain` yields, or offers to its predicate."""

    chain: "Chain"
    districts: Array  # from 1, in the order of `chain.graph.unit`

    @cached_property
    def assignment(self) -> pd.Series:
        """Districts by unit id."""
        return pd.Series(self.districts, self.chain.units, name="district")

    def total(self, tally: str = "population") -> pd.Series:
        """A column of the state, summed by district."""
        graph = self.chain.graph
        columns = {"population": graph.population, "area": graph.area} | graph.tallies
        if tally not in columns:
            raise InputError(f'there is no tally "{tally}".', suggestion(tally, columns))
        sums = np.bincount(self.districts, columns[tally])[1:]
        return pd.Series(sums, pd.RangeIndex(1, len(sums) + 1, name="district"), name=tally)

    def scores(self) -> dict[str, pd.DataFrame]:
        """Its rows of `plans`, `districts` and `outcomes`. This takes some milliseconds."""
        labels = [str(i + 1) for i in range(self.districts.max())]
        tables = self.chain._prepared_state.scorer.score_plan(NamedPlan(self.districts - 1, labels))
        return {name: table.to_pandas() for name, table in tables.items()}

    def to_gerrychain(self, updaters: dict[str, Any] | None = None) -> Any:
        """A GerryChain `Partition`, on a graph whose nodes are unit ids."""
        from gerrychain import Partition

        assignment = dict(zip(self.chain.graph.unit, self.districts.tolist(), strict=True))
        return Partition(self.chain.gerrychain_graph, assignment, updaters)


class Chain:
    """One chain of a study's ensemble, run here and stored nowhere.

    Without a `predicate`, it yields the very plans that `run` stores. A proposal for which
    `predicate(plan)` is false is drawn again, or is a step that stays, as `invalid` says.
    """

    def __init__(
        self,
        study: StudySource,
        ensemble: str | None = None,
        *,
        chain: int = 0,
        predicate: Callable[[Plan], bool] | None = None,
    ) -> None:
        prepared = prepare_study(read_study(study))
        jobs = {job.ensemble.name: job for job in prepared.jobs}
        waiting = {each.name for each in prepared.study.ensembles} - set(jobs)
        if ensemble in waiting or (waiting and not jobs):
            raise InputError(
                "a Chain cannot use the plan of a search, which only `run` carries out.",
                "Export that plan, and name its file among the state's `plans`.",
            )
        name = next(iter(jobs)) if ensemble is None and len(jobs) == 1 else ensemble
        if name is None or name not in jobs or (setup := jobs[name].setup) is None:
            raise InputError("name one of the study's ensembles.", suggestion(name or "", jobs))
        self._prepared_state, self.graph = (
            jobs[name].prepared_state,
            jobs[name].prepared_state.state.graph,
        )
        self.settings = setup.ensemble.settings  # with the seed, if it was drawn
        self.units = pd.Index(self.graph.unit, name="unit")
        self._setup, self._number, self._predicate = setup, chain, predicate
        self._spec = setup.spec
        if predicate is not None:
            self._spec = replace(setup.spec, method=WithPredicate(setup.spec.method, self._keeps))

    @cached_property
    def gerrychain_graph(self) -> Any:
        from gerrychain import Graph

        return Graph.from_networkx(self.graph.to_networkx())

    def __len__(self) -> int:
        return self.settings.steps

    def __iter__(self) -> Iterator[Plan]:
        # With a predicate, no step is taken before its plan is asked for.
        most = 1 if self._predicate else max(1, CELLS // len(self.units))
        start, first = self._start(self._number), 1
        for end, changes, *_ in self._spec.segments(self._number, start, len(self), most):
            assert changes is not None
            yield from map(self._plan, whole_plans(changes, first, end.stored))
            first = end.stored + 1

    def _plan(self, assignment: Array) -> Plan:
        base = self._setup.base
        return Plan(self, (assignment if base is None else assignment[base]).astype(np.int32) + 1)

    def _keeps(self, assignment: Array) -> bool:
        return self._predicate is None or bool(self._predicate(self._plan(assignment)))

    def _start(self, chain: int) -> Checkpoint:
        if (named := self._spec.named_start(chain)) is not None:
            if self._keeps(named):
                return Checkpoint(named)
            tried = "the start plan"
        else:
            first = self._spec.key(chain)
            for attempt in range(RETRIES):
                key = int(stream_key(first, attempt)) if attempt else first
                if self._keeps(plan := self._setup.spec.random_start(key)):
                    return Checkpoint(plan)
            tried = f"{RETRIES:,} random plans"
        raise InputError(
            f"the predicate is false for {tried}.", "Name a plan that it accepts as `start`."
        )
