"""Settings and a state become a chain that can run. What cannot run is refused here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from manymaps.errors import InputError
from manymaps.geography.plans import pieces_fault
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.sampler.chain import ChainSpec, Method
from manymaps.sampler.core.frozen import Frozen
from manymaps.sampler.core.graph import Bounds, Graph, fixed_point, population_bounds
from manymaps.sampler.core.partition import partition
from manymaps.sampler.core.rules import measure, rule_state
from manymaps.sampler.methods.exact import exact_method
from manymaps.sampler.methods.recom import ReCom
from manymaps.sampler.methods.reversible.method import Reversible
from manymaps.sampler.methods.swap import Swap
from manymaps.sampler.nesting.counting import find_nestings
from manymaps.sampler.trees.cuts import CutRule, surcharged
from manymaps.sampler.trees.wilson import MAX_RANGE
from manymaps.scoring.weights import edge_weights
from manymaps.study.ensembles import Ensemble, EnsembleSettings
from manymaps.study.house import House, house_map, senate_size
from manymaps.study.rules import compile_rules


def completed(ensemble: Ensemble, state: State) -> Ensemble:
    """With the settings that follow from others filled in."""
    if ensemble.settings.nest is not None:
        ensemble = ensemble.with_settings(districts=senate_size(ensemble, state))
    settings = ensemble.settings
    if ensemble.kind == "ensemble" and settings.burn_in is None and settings.start is not None:
        ensemble = ensemble.with_settings(burn_in=100 * settings.districts)
    return ensemble


def district_labels(settings: EnsembleSettings, state: State) -> list[str]:
    """What to call an ensemble's districts: with `frozen`, as its start plan does; else 1, 2, ..."""
    if (settings.rules or {}).get("frozen") and (
        plan := state.plans.get(settings.named_starts()[0])
    ):
        return plan.labels
    return [str(district + 1) for district in range(settings.districts)]


@dataclass(frozen=True, eq=False)
class EnsembleSetup:
    ensemble: Ensemble
    state: State
    units: Graph  # the state's, which many ensembles share
    stored_weights: Array | None = None  # λ as OUT has it, which a resume must use

    @cached_property
    def house(self) -> House | None:
        settings = self.ensemble.settings
        return None if settings.nest is None else house_map(self.state, settings.base)

    @property
    def base(self) -> Array | None:
        """Each unit's place in the chain's graph, where that is not the state's own."""
        return self.house.node if self.house and self.ensemble.settings.base else None

    @property
    def graph(self) -> Graph:
        return self.house.graph if self.house else self.units

    @cached_property
    def weights(self) -> Array:
        """By edge of the chain's graph: λ, or what a surcharge adds."""
        settings = self.ensemble.settings
        if self.stored_weights is not None:
            return self.stored_weights
        if settings.surcharge:
            return self.surcharged[0]
        if settings.weights is None:
            return np.ones(len(self.graph.tail))
        return edge_weights(
            self.state.graph, settings.weights, settings.weights_sql, settings.mute or 0
        )

    @cached_property
    def surcharged(self) -> tuple[Array, CutRule]:
        settings, graph = self.ensemble.settings, self.state.graph
        surcharge = settings.surcharge or {}
        regions = (({"county": graph.county} | graph.regions)[name] for name in surcharge)
        ends = np.stack([pd.factorize(labels)[0][graph.edges] for labels in regions], 1)
        crossings = ends[..., 0] != ends[..., 1]
        # As in GerryChain, a unit in no region is a region of its own.
        charged = crossings | (ends[..., 0] < 0)
        return surcharged(
            crossings, charged, np.array([*surcharge.values()]), settings.cut == "weakest"
        )

    @property
    def bounds(self) -> Bounds:
        settings = self.ensemble.settings
        return population_bounds(self.units, settings.districts, settings.tolerance or 0)

    @cached_property
    def law(self) -> ChainSpec:
        settings = self.ensemble.settings
        rules, names = compile_rules(settings, self.state, self.base)
        kept = None
        if rules.frozen.any():
            kept = Frozen(self._named_start(settings.named_starts()[0]), rules.frozen)
        return ChainSpec(self._method(), rules, names, settings.burn_in or 0, settings.thin, kept)

    def _method(self) -> Method:
        settings = self.ensemble.settings
        if self.house and settings.nest:
            if settings.method == "swap":
                return Swap(settings.nest, self.house.names)
            return exact_method(find_nestings(self.graph, settings.nest, list(self.house.names)))
        if settings.max_balanced_cuts:
            return Reversible(self.bounds, settings.max_balanced_cuts)
        varies = bool(np.ptp(self.weights))
        if (
            settings.tree == "uniform"
            and varies
            and self.weights.min() * MAX_RANGE < self.weights.max()
        ):
            raise InputError(
                f'λ "{settings.weights}" runs from {self.weights.min():.3g} to {self.weights.max():.3g},'
                f' and with tree = "uniform" a range over {MAX_RANGE:,} would make the walk endless.',
                f"Add mute = {self.weights.max() / MAX_RANGE * 1.1:.2g} or more.",
            )
        return ReCom(
            self.bounds,
            settings.trees_per_pair or 1,
            by_district_pair=settings.pairs == "district-pair",
            wilson=settings.tree == "uniform",
            weighted=varies,
            cut=self.surcharged[1] if settings.surcharge else CutRule(settings.cut == "weakest"),
        )

    def goal_of(self, name: str) -> float:
        """The value of a search's goal for a named plan."""
        rules = compile_rules(self.ensemble.settings, self.state, self.base)[0]
        judge = rule_state(rules, partition(self._named_start(name), len(rules.frozen)))
        return measure(judge, len(rules.measures) - 1)[0]

    def start(self, chain: int) -> Array | None:
        """The chain's named start plan; None for a random one."""
        starts = self.ensemble.settings.start or ["random"]
        return (
            None if (name := starts[chain % len(starts)]) == "random" else self._named_start(name)
        )

    def _named_start(self, name: str) -> Array:
        plan, nest = self.state.plans[name], self.ensemble.settings.nest
        return self.house.nested(plan, nest) if self.house and nest else plan.assignment

    def check(self, draw_a_start: bool) -> None:
        settings = self.ensemble.settings
        if settings.tolerance is not None:
            self._check_populations()
        for name in settings.named_starts():
            with _refusing(f'plan "{name}" cannot start {self.ensemble}'):
                self._check_plan(name)
        with _refusing(f"{self.ensemble} cannot start"):
            law = self.law
            random = [chain for chain in range(settings.chains) if self.start(chain) is None]
            if random and draw_a_start:
                law.random_start(
                    law.weighted(self.graph, self.weights), self.ensemble.key(random[0])
                )
        for name in settings.named_starts():
            with _refusing(f'plan "{name}" cannot start {self.ensemble}'):
                self._check_moves(self._named_start(name))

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

    def _check_moves(self, plan: Array) -> None:
        if broken := self.law.broken_rules(plan):
            raise InputError(
                f"it breaks the rule {'; '.join(broken)}.",
                'Use start = "random", which is steered to keep the rules, or loosen the rule.',
            )
        if isinstance(self.law.method, Swap) and not self.law.method.can_move(self.graph, plan):
            raise InputError(
                "it has no valid swap, so the chain could never leave it.",
                'Start from another plan, or use method = "exact".',
            )


@contextmanager
def _refusing(refusal: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{refusal}: {error}") from error
