"""A chain to iterate over in a notebook, with any rule that Python can express."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from manymaps.errors import InputError, suggestion
from manymaps.geography.plans import NamedPlan
from manymaps.jit import Array
from manymaps.orchestration.reconcile.work import prepare
from manymaps.sampler.chain import PATIENCE, Checkpoint
from manymaps.sampler.core.budget import new_budget
from manymaps.sampler.core.streams import stream_key
from manymaps.study.reading import StudySource, read_study

RETRIES = 10_000  # of one step, and of a random start, before the predicate is called impossible


@dataclass(frozen=True, eq=False)
class Plan:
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
        tables = self.chain.ready.scorer.score_plan(NamedPlan(self.districts - 1, labels))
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
        work = prepare(read_study(study))
        jobs = {job.ensemble.name: job for job in work.jobs}
        waiting = {each.name for each in work.study.ensembles} - set(jobs)
        if ensemble in waiting or (waiting and not jobs):
            raise InputError(
                "a Chain cannot use the plan of a search, which only `run` carries out.",
                "Export that plan, and name its file among the state's `plans`.",
            )
        name = next(iter(jobs)) if ensemble is None and len(jobs) == 1 else ensemble
        if name is None or name not in jobs or (sampler := jobs[name].sampler) is None:
            raise InputError("name one of the study's ensembles.", suggestion(name or "", jobs))
        self.ready, self.graph = jobs[name].ready, jobs[name].ready.state.graph
        self.settings = sampler.ensemble.settings  # with the seed, if it was drawn
        self.units = pd.Index(self.graph.unit, name="unit")
        self._sampler, self._number, self._predicate = sampler, chain, predicate
        self._graph = sampler.law.weighted(sampler.graph, sampler.weights)
        self._key = sampler.ensemble.key(chain)

    @cached_property
    def gerrychain_graph(self) -> Any:
        from gerrychain import Graph

        return Graph.from_networkx(self.graph.to_networkx())

    def __len__(self) -> int:
        return self.settings.steps

    def __iter__(self) -> Iterator[Plan]:
        law, at = self._sampler.law, Checkpoint(self._start())
        while law.burn_in_budget(at) is not None:
            plan = self._step(at.assignment, "burn-in", at.burned)
            at = Checkpoint(plan, 0, at.moves + (plan is not at.assignment), at.burned + 1)
            if not at.moves and at.burned >= PATIENCE:
                raise InputError(
                    f"the chain cannot move: {PATIENCE:,} steps gave back its start plan."
                )
        plan = at.assignment
        for step in range(self.settings.steps * law.thin):
            plan = self._step(plan, "steps", step)
            if (step + 1) % law.thin == 0:
                yield self._plan(plan)

    def _plan(self, assignment: Array) -> Plan:
        base = self._sampler.base
        return Plan(self, (assignment if base is None else assignment[base]).astype(np.int32) + 1)

    def _keeps(self, assignment: Array) -> bool:
        return self._predicate is None or bool(self._predicate(self._plan(assignment)))

    def _start(self) -> Array:
        named = self._sampler.start(self._number)
        for attempt in range(RETRIES if named is None else 0):
            key = int(stream_key(self._key, attempt)) if attempt else self._key
            if self._keeps(plan := self._sampler.law.random_start(self._graph, key)):
                return plan
        if named is None or not self._keeps(named):
            raise InputError(
                "the predicate is false for "
                + ("the start plan." if named is not None else f"{RETRIES:,} random plans."),
                "Name a plan that it accepts as `start`.",
            )
        return named

    def _step(self, before: Array, phase: str, step: int) -> Array:
        """The next plan: the same array if it stays."""
        law = self._sampler.law
        # Independent draws must not repeat, or they would cease to be independent.
        retry = law.rules.retry or self.settings.method == "exact"
        for attempt in range(RETRIES):
            stream = stream_key(self._key, f"{phase} {attempt}" if attempt else phase)
            budget = new_budget(step, step + 1, 0, 1)
            after = law.run(self._graph, Checkpoint(before), stream, budget)[0].district
            if budget.moves and self._keeps(after):
                return after
            if not budget.moves or not retry:
                return before
        raise InputError(
            f"the predicate was false for {RETRIES:,} proposals in a row.", "Loosen it."
        )
