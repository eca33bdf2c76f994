"""An ensemble made ready to run. Every fault that can be found before sampling is found here."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from manymaps.errors import InputError, suggestion
from manymaps.geography.plans import pieces_fault
from manymaps.jit import Array
from manymaps.orchestration.ensembles import Ensemble
from manymaps.orchestration.states import ReadyState
from manymaps.sampler.chain import ChainSpec
from manymaps.sampler.graph import fixed_point, population_bounds
from manymaps.sampler.recom import ReCom
from manymaps.sampler.spells import one_plan
from manymaps.sampler.streams import STREAM_VERSION, stream_key
from manymaps.store.folder import digest, folder_name
from manymaps.store.records import EnsembleRecord, Ledger, library_versions
from manymaps.store.shards import column_types


@dataclass(frozen=True, eq=False)
class Job:
    ensemble: Ensemble
    ready: ReadyState
    weights: Array
    before: EnsembleRecord | None  # as OUT has it
    sampled: bool = True  # False for one that has left the study, and only keeps its scores current

    @cached_property
    def record(self) -> EnsembleRecord:
        ensemble = self.ensemble
        update = {"name": ensemble.name, "settings": ensemble.settings.recorded()}
        if self.before is not None:
            return self.before.model_copy(update=update)
        return EnsembleRecord(
            name=ensemble.name,
            table=ensemble.table,
            folder=ensemble_folder(ensemble),
            settings=ensemble.settings.recorded(),
            stream_version=STREAM_VERSION,
            versions=library_versions(),
        )

    @property
    def hulls(self) -> bool:
        return bool(self.ensemble.settings.scores)

    @cached_property
    def scores(self) -> Ledger:
        """An empty ledger that names the scores this ensemble should have."""
        scorer = self.ready.scorer
        tables = scorer.score(
            one_plan(np.zeros(len(self.ready.graph.population), int)), 1, self.hulls
        )
        return Ledger(
            scores=f"scores-{digest(self.ready.scores_digest, self.hulls)}",
            columns={name: column_types(table) for name, table in tables.items()},
            elections=list(scorer.elections),
        )

    def spec(self, chain: int) -> ChainSpec:
        settings = self.ensemble.settings
        method = ReCom(
            population_bounds(self.ready.graph, settings.districts, settings.tolerance),
            settings.trees_per_pair,
        )
        key = int(stream_key(settings.seed, *self.ensemble.identity, chain))
        return ChainSpec(method, settings.districts, settings.burn_in, settings.thin, key)

    def start(self, chain: int) -> Array | None:
        """The chain's named start plan; None for a random one."""
        starts = self.ensemble.settings.start
        name = starts[chain % len(starts)]
        return None if name == "random" else self.ready.state.plans[name].assignment

    def check(self) -> None:
        settings = self.ensemble.settings
        if self.hulls and self.ready.state.graph.polygons is None:
            raise InputError(
                f'ensemble "{self.ensemble.name}" asks for {settings.scores[0]}, which needs polygons.',
                "Give the state as polygons, or remove `scores`.",
            )
        self._check_populations()
        for name in settings.start:
            if name != "random":
                self._check_start(name)
        random = [chain for chain in range(settings.chains) if self.start(chain) is None]
        if random and self.before is None:
            try:
                self.spec(random[0]).random_start(self.ready.graph)
            except InputError as error:
                raise InputError(
                    f'ensemble "{self.ensemble.name}" cannot start: {error}'
                ) from error

    def _check_populations(self) -> None:
        settings, graph = self.ensemble.settings, self.ready.state.graph
        refusal = f'ensemble "{self.ensemble.name}" cannot have {settings.districts} districts'
        if settings.districts > len(graph.unit):
            raise InputError(f"{refusal}: the state has only {len(graph.unit):,} units.")
        population, scale = fixed_point(graph.population)
        if not population.any():
            raise InputError(f"{refusal}: the state's population is 0.", "Check `population`.")
        least, most = population_bounds(self.ready.graph, settings.districts, settings.tolerance)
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

    def _check_start(self, name: str) -> None:
        settings, state = self.ensemble.settings, self.ready.state
        refusal = f'plan "{name}" cannot start ensemble "{self.ensemble.name}"'
        if name not in state.plans:
            raise InputError(
                f'{refusal}: state "{settings.state}" has no such plan.',
                suggestion(name, ["random", *state.plans]),
            )
        plan = state.plans[name]
        if len(plan.labels) != settings.districts:
            raise InputError(
                f"{refusal}: it has {len(plan.labels)} districts, not {settings.districts}.",
                'Use start = "random", or change `districts`.',
            )
        if fault := pieces_fault(plan, state.graph):
            raise InputError(
                f"{refusal}: {fault[0]}", *fault[1:], 'Use start = "random", or move those units.'
            )
        people = np.bincount(plan.assignment, self.ready.graph.population)
        least, most = population_bounds(self.ready.graph, settings.districts, settings.tolerance)
        if people.min() < least or people.max() > most:
            deviation = people / people.mean() - 1
            worst = np.abs(deviation).argmax()
            raise InputError(
                f"{refusal}: district {plan.labels[worst]} is {deviation[worst]:+.2%} from the ideal"
                f" population, outside the tolerance of {settings.tolerance * 100:g}%.",
                'Use start = "random", or raise the tolerance.',
            )


def ensemble_folder(ensemble: Ensemble) -> str:
    return f"ensembles/{folder_name('_'.join(map(str, ensemble.identity)), ensemble.identity)}"
