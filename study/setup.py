"""Builds an ensemble's `Problem` and `Method` on its state, and refuses what cannot run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from manymaps.errors import InputError
from manymaps.geography.plans import NamedPlan, pieces_fault
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.sampler.branches import Around
from manymaps.sampler.chain import ChainSpec
from manymaps.sampler.core.changes import one_plan
from manymaps.sampler.core.frozen import Frozen
from manymaps.sampler.core.graph import Bounds, Graph, fixed_point, population_bounds
from manymaps.sampler.core.streams import stream_key
from manymaps.sampler.methods import METHODS
from manymaps.sampler.problem import Problem
from manymaps.sampler.settings import BURN_IN_PER_DISTRICT, EnsembleSettings
from manymaps.sampler.target.around import plan_around
from manymaps.scoring.plan_values import PlanValues
from manymaps.scoring.weights import edge_weights
from manymaps.study.around import refuse_impossible_plan
from manymaps.study.ensembles import Ensemble
from manymaps.study.house import House, house_map, senate_size
from manymaps.study.programs import compile_rules
from manymaps.study.rules import Requirements


def with_districts(ensemble: Ensemble, state: State) -> Ensemble:
    """The ensemble with its number of districts, which for a nested one follows from the state."""
    if ensemble.settings.nest is None:
        return ensemble
    return ensemble.with_settings(districts=senate_size(ensemble, state))


def with_burn_in(ensemble: Ensemble) -> Ensemble:
    """The ensemble with the default burn-in, unless it has one or its run will choose one."""
    settings = ensemble.settings
    needs_burn_in = "burn_in" in settings.TAKES and settings.burn_in is None
    if needs_burn_in and ensemble.kind == "ensemble" and not settings.until_converged:
        return ensemble.with_settings(burn_in=BURN_IN_PER_DISTRICT * settings.districts)
    return ensemble


def district_labels(settings: EnsembleSettings, state: State) -> list[str]:
    """What to call an ensemble's districts: with `frozen`, as its start plan does; else 1, 2, ..."""
    if settings.rules.frozen and (plan := state.plans.get(settings.named_starts()[0])):
        return plan.labels
    return [str(district + 1) for district in range(settings.districts)]


@dataclass(frozen=True, eq=False)
class EnsembleSetup:
    """An ensemble or a search together with its state. Each part is built when first needed."""

    ensemble: Ensemble
    state: State
    units: Graph  # the state's, which many ensembles share
    stored_weights: Array | None = None  # λ as OUT has it, which a resume must use

    @cached_property
    def house(self) -> House | None:
        """The House map, if the ensemble is nested."""
        settings = self.ensemble.settings
        return None if settings.nest is None else house_map(self.state, settings.base)

    @property
    def base(self) -> Array | None:
        """Each unit's place in the chain's graph, where that is not the state's own."""
        return self.house.node if self.house and self.ensemble.settings.base else None

    @property
    def graph(self) -> Graph:
        """The graph that the chains divide."""
        return self.house.graph if self.house else self.units

    @cached_property
    def weights(self) -> Array:
        """λ, by edge of the chain's graph."""
        settings = self.ensemble.settings
        if self.stored_weights is not None:
            return self.stored_weights
        if settings.weights is None:
            return np.ones(len(self.graph.tail))
        return edge_weights(self.state.graph, settings.weights, settings.weights_sql, settings.mute)

    @property
    def bounds(self) -> Bounds:
        """The least and the most people in a district; for a nested one, House districts."""
        settings = self.ensemble.settings
        if settings.nest is not None:
            return Bounds(settings.nest, settings.nest)
        return population_bounds(self.units, settings.districts, settings.tolerance or 0)

    @cached_property
    def requirements(self) -> Requirements:
        """The rules, goals and energy, as expressions."""
        return Requirements(self.ensemble.settings, self.state)

    @cached_property
    def problem(self) -> Problem:
        """The graph, bounds and rules that the method is given."""
        settings, graph = self.ensemble.settings, self.state.graph
        rules, names, steering, tie_breaking = compile_rules(self.requirements, self.base)
        frozen = None
        if rules.frozen.any():
            frozen = Frozen(self._named_start(settings.named_starts()[0]), rules.frozen)
        labels = {"county": graph.county} | graph.regions
        regions = {name: pd.factorize(labels[name]) for name in settings.regions()}
        return Problem(
            graph=self.graph.weighted(self.weights),
            weights=self.weights,
            districts=settings.districts,
            bounds=self.bounds,
            rules=rules,
            rule_names=names,
            steering=steering,
            tie_breaking=tie_breaking,
            frozen=frozen,
            regions={name: numbers for name, (numbers, _) in regions.items()},
            region_names={name: names for name, (_, names) in regions.items()},
            house_names=self.house.names if self.house else np.zeros(0, object),
        )

    @cached_property
    def spec(self) -> ChainSpec:
        """All that a worker needs to draw the chains."""
        ensemble, settings = self.ensemble, self.ensemble.settings
        method = METHODS[settings.method](settings, self.problem)
        identity = settings.seed, ensemble.kind, *ensemble.identity
        if around := plan_around(settings):
            method = Around(method, self._named_start(around), stream_key(*identity, "hub"))
        return ChainSpec(
            method,
            identity,
            [None if name == "random" else self._named_start(name) for name in settings.start],
        )

    def goal_of(self, name: str) -> float:
        """The value of a search's goal for a named plan."""
        goal = self.requirements.goal
        values = PlanValues(self.state, [goal.expression] if goal else [])
        return float(values.of(one_plan(self.state.plans[name].assignment))[1][0, 0])

    def _named_start(self, name: str) -> Array:
        plan, nest = self.state.plans[name], self.ensemble.settings.nest
        return self.house.nested(plan, nest) if self.house and nest else plan.assignment

    def check(self, draw_a_start: bool) -> None:
        """Raise an `InputError` if the chains could not start. One random start may be tried."""
        settings = self.ensemble.settings
        if around := plan_around(settings):
            with _refusing(f'{self.ensemble} cannot be drawn around plan "{around}"'):
                self._check_centre(self.state.plans[around])
        if settings.tolerance is not None:
            self._check_populations()
        for name in settings.named_starts():
            with _refusing(f'plan "{name}" cannot start {self.ensemble}'):
                self._check_plan(name)
        with _refusing(f"{self.ensemble} cannot start"):
            spec = self.spec
            if draw_a_start and "random" in settings.start[: settings.chains]:
                spec.start(settings.start.index("random"))
        for name in settings.named_starts():
            with _refusing(f'plan "{name}" cannot start {self.ensemble}'):
                self._check_moves(self._named_start(name), self.state.plans[name].labels)

    def _check_centre(self, plan: NamedPlan) -> None:
        refuse_impossible_plan(plan, self.requirements, self.units.population, self.bounds)
        if fault := self.spec.method.start_fault(plan.assignment, plan.labels):
            raise InputError(fault[0], "Take that column out of `hierarchy`.")

    def _check_populations(self) -> None:
        settings, graph = self.ensemble.settings, self.state.graph
        refusal = f"{self.ensemble} cannot have {settings.districts} districts"
        if settings.districts > len(graph.unit):
            raise InputError(f"{refusal}: the state has only {len(graph.unit):,} units.")
        if not graph.population.sum() > 0:
            raise InputError(
                f"{refusal}: the state has no population.", 'Give population = "COLUMN".'
            )
        (population, scale), (least, most) = fixed_point(graph.population), self.bounds
        if not least * settings.districts <= population.sum() <= most * settings.districts:
            raise InputError(
                f"{refusal} at tolerance {settings.tolerance}: {graph.population.sum():,} people"
                " do not divide that evenly.",
                "Raise the tolerance.",
            )
        if (large := population > most).any():
            raise InputError(
                f"{refusal}: one may hold {most / scale:,.0f} people, and there are more in"
                f" {graph.name_units(large)}.",
                "Use smaller units, fewer districts or a larger tolerance.",
            )

    def _check_plan(self, name: str) -> None:
        settings, plan = self.ensemble.settings, self.state.plans[name]
        if len(plan.labels) != settings.districts:
            raise InputError(
                f"it has {len(plan.labels)} districts, not {settings.districts}.",
                'Use start = "random", or change `districts`.',
            )
        if self.house:
            senate = self._named_start(name)
            if (broken := self.graph.broken_districts(senate)).size:
                names = ", ".join(self.house.names[senate == broken[0]])
                raise InputError(
                    f"district {plan.labels[broken[0]]} is in pieces: House districts {names}"
                    " are not connected."
                )
            return
        if fault := pieces_fault(plan, self.state.graph):
            raise InputError(*fault, 'Use start = "random", or move those units.')
        people = np.bincount(plan.assignment, self.units.population)
        if people.min() < self.bounds.least or people.max() > self.bounds.most:
            deviation = people / people.mean() - 1
            worst = np.abs(deviation).argmax()
            raise InputError(
                f"district {plan.labels[worst]} is {deviation[worst]:+.2%} from the ideal"
                f" population, outside the tolerance of {(settings.tolerance or 0) * 100:g}%.",
                'Use start = "random", or raise the tolerance.',
            )

    def _check_moves(self, plan: Array, labels: list[str]) -> None:
        if broken := self.spec.broken_rules(plan):
            raise InputError(
                f"it breaks the rule {'; '.join(broken)}.",
                'Use start = "random", which is steered to keep the rules, or loosen the rule.',
            )
        if fault := self.spec.method.start_fault(plan, labels):
            raise InputError(*fault)


@contextmanager
def _refusing(refusal: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{refusal}: {error}") from error
