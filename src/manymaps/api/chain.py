"""`Chain`, which draws plans one by one in Python, under any rule that a function can express."""

import inspect
import os
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from manymaps.analysis.results import Results
from manymaps.analysis.stored_plans import district_frame, typed_labels, unit_frame
from manymaps.api.adding import NewEnsemble
from manymaps.errors import InputError, suggestion
from manymaps.geography.plans import NamedPlan
from manymaps.jit import Array
from manymaps.orchestration.reconcile.jobs import Job
from manymaps.orchestration.reconcile.prepare import prepare_study
from manymaps.sampler.chain import Checkpoint
from manymaps.sampler.core.changes import whole_plans
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.predicate import RETRIES, WithPredicate
from manymaps.sampler.target.around import plan_around
from manymaps.scoring.cores import matched_plan
from manymaps.store.records import ChainOrigin
from manymaps.study.ensembles import Ensemble
from manymaps.study.reading import StudySource, read_study

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

CELLS = 1_000_000  # plans times units that are drawn ahead, without a predicate


@dataclass(frozen=True, eq=False)
class Plan:
    """One plan that a `Chain` yields, or offers to its predicate.

    Attributes:
        chain: The chain that drew it.
        districts: Each unit's district, from 1, as an array in the order of `chain.units`.
    """

    chain: "Chain"
    districts: Array  # from 1, in the order of `chain.graph.unit`

    @cached_property
    def assignment(self) -> pd.Series:
        """Each unit's district, from 1, as a Series indexed by unit id."""
        return pd.Series(self.districts, self.chain.units, name="district")

    def matched_assignment(self) -> pd.Series:
        """Label each unit's district after the reference plan, which the state's `cores` names.

        Returns:
            The label of the reference plan's district that it is matched with, by unit id.
        """
        plan = self._matched()
        labels = typed_labels(plan.labels)[plan.assignment]
        return pd.Series(labels, self.chain.units, name="district")

    def total(self, tally: str = "population") -> pd.Series:
        """Sum one of the state's columns by district.

        Args:
            tally: `population`, `area`, one of the state's tallies, or a column of votes.

        Returns:
            The sums, indexed by district.
        """
        graph = self.chain.graph
        columns = {"population": graph.population, "area": graph.area} | graph.tallies
        if tally not in columns:
            raise InputError(f'there is no tally "{tally}".', suggestion(tally, columns))
        sums = np.bincount(self.districts, columns[tally])[1:]
        return pd.Series(sums, pd.RangeIndex(1, len(sums) + 1, name="district"), name=tally)

    def scores(self) -> dict[str, pd.DataFrame]:
        """Compute all of the plan's scores, which takes some milliseconds.

        Returns:
            Its rows of the views `plans`, `districts` and `outcomes`, by those names.
        """
        tables = self.chain._prepared_state.scorer.score_plan(self._named())
        return {name: table.to_pandas() for name, table in tables.items()}

    def to_geodataframe(
        self, dissolve: bool = False, *, match_cores: bool = False
    ) -> "GeoDataFrame":
        """Return the plan as a GeoDataFrame. The state must have been given as polygons.

        Args:
            dissolve: Whether to join each district's units into one row, and sum their counts.
            match_cores: Whether to give each district the label of the one that it is matched with in
                the reference plan, which the state's `cores` names.

        Returns:
            A row for each unit, in the order of the input, with its id (`unit`), `district`,
            `population`, tallies and repaired polygon; or a row for each district. The coordinates
            are in the state's equal-area projection, in metres.
        """
        frame = district_frame if dissolve else unit_frame
        return frame(self.chain.graph, self._matched() if match_cores else self._named())

    def to_gerrychain(self, updaters: dict[str, Any] | None = None) -> Any:
        """Return the plan as a GerryChain `Partition`. This needs GerryChain.

        Args:
            updaters: The Partition's updaters.

        Returns:
            A Partition of `chain.gerrychain_graph`, whose nodes are the unit ids.
        """
        from gerrychain import Partition

        assignment = dict(zip(self.chain.graph.unit, self.districts.tolist(), strict=True))
        return Partition(self.chain.gerrychain_graph, assignment, updaters)

    def _matched(self) -> NamedPlan:
        return matched_plan(self.chain._prepared_state.state, self.districts - 1)

    def _named(self) -> NamedPlan:
        return NamedPlan(self.districts - 1, [str(i + 1) for i in range(self.districts.max())])


class Chain:
    """One chain of a study's ensemble, which yields a `Plan` for each step as you iterate over it.

    It runs in this process, and writes nothing unless you call `store`. Its `len` is the
    ensemble's `steps`. It does not run until converged, so if the study gives none, that is 50,000.
    Without a predicate, it yields the very plans that `run` would store for those `steps`.

    Args:
        study: A TOML file, or a dictionary of the same shape, which may hold data in memory.
        ensemble: The ensemble whose settings to use. It is needed if the study has several.
        chain: Which of the ensemble's chains this is, counted from 0.
        predicate: A function that takes a `Plan` and tells whether it is allowed. A proposal that
            it refuses is drawn again, or is a step that stays, as the ensemble's `invalid` says. A
            named start plan must satisfy it, and random ones are drawn until one does.

    Attributes:
        graph: The state's `DualGraph`.
        units: The units' ids, in the order of each plan's `districts`.
        settings: The ensemble's settings, with its seed even if that was drawn.
    """

    def __init__(
        self,
        study: StudySource,
        ensemble: str | None = None,
        *,
        chain: int = 0,
        predicate: Callable[[Plan], bool] | None = None,
    ) -> None:
        checked = read_study(study)
        fixed = [each.with_fixed_steps(each.settings.steps) for each in checked.ensembles]
        prepared = prepare_study(replace(checked, ensembles=fixed))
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
        self._study, self._spec = prepared.study, setup.spec
        if predicate is not None and plan_around(self.settings):
            raise InputError(
                "a predicate cannot go with `around`: p-values need a target that OUT can state.",
                "Write the condition as an expression in `rules.require`.",
            )
        if predicate is not None:
            self._spec = replace(setup.spec, method=WithPredicate(setup.spec.method, self._keeps))

    @cached_property
    def gerrychain_graph(self) -> Any:
        """The state as a GerryChain `Graph`, whose nodes are the unit ids."""
        from gerrychain import Graph

        return Graph.from_networkx(self.graph.to_networkx())

    def __len__(self) -> int:
        return self.settings.steps

    def __iter__(self) -> Iterator[Plan]:
        # With a predicate, no step is taken before its plan is asked for.
        most = 1 if self._predicate is not None else max(1, CELLS // len(self.units))
        start, first = self._start(self._number), 1
        for end, changes, *_ in self._spec.segments(self._number, start, len(self), most):
            assert changes is not None
            yield from map(self._plan, whole_plans(changes, first, end.stored))
            first = end.stored + 1

    def store(self, out: str | os.PathLike[str], *, name: str) -> Results:
        """Draw all of the ensemble's chains under the predicate, and store them as an ensemble.

        It can then be queried, diagnosed, compared and reported like any other. Its record keeps
        the settings, and the predicate's name and source. Nothing can run that predicate again, so
        the ensemble cannot be resumed or extended, `max_steps` is ignored, and `verify` checks its
        plans but does not replay them. If the call is interrupted, nothing is stored.

        Args:
            out: New or existing results.
            name: A name for the ensemble, which neither OUT nor the study may have yet.

        Returns:
            The results in OUT.
        """
        drawn, study = self._setup.ensemble, self._study
        if any(name in (each.name, each.table) for each in (*study.ensembles, *study.searches)):
            raise InputError(
                f'"{name}" is the name of one of the study\'s own ensembles or searches.',
                "Give the stored ensemble another name.",
            )
        new = NewEnsemble(study, self.settings.state, out, name, hulls=bool(self.settings.scores))
        then, now = self._prepared_state.record, new.state.record
        if then.inputs != now.inputs:
            raise InputError(
                "the state's files have changed since this Chain was made.", "Make it again."
            )
        if then.graph != now.graph:
            raise InputError(f"{out} holds the state's units in another order.", "Use another OUT.")
        ensemble = Ensemble(name, name, self.settings).with_settings(max_steps=None)
        chains = (
            self._spec.segments(chain, self._start(chain), len(self))
            for chain in range(self.settings.chains)
        )
        origin = ChainOrigin(ensemble=drawn.name, table=drawn.table)
        if self._predicate is not None:
            origin.predicate, origin.source = _name_and_source(self._predicate)
        new.write(Job(ensemble, new.state, self._setup, self._setup.base, None), chains, origin)
        return Results(out)

    def _plan(self, assignment: Array) -> Plan:
        base = self._setup.base
        return Plan(self, (assignment if base is None else assignment[base]).astype(np.int32) + 1)

    def _keeps(self, assignment: Array) -> bool:
        return self._predicate is None or bool(self._predicate(self._plan(assignment)))

    def _start(self, chain: int) -> Checkpoint:
        """Return a chain's start, which the predicate must accept."""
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


def _name_and_source(function: Callable[..., Any]) -> tuple[str, str | None]:
    name = getattr(function, "__name__", type(function).__name__)
    try:
        return name, textwrap.dedent(inspect.getsource(function))
    except (OSError, TypeError):  # it was typed at a prompt, or is not a plain function
        return name, None
