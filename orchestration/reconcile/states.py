"""Loads a study's states: from their input files, or from OUT if those have not changed."""

import hashlib
import logging
import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from manymaps.errors import InputError
from manymaps.geography.plans import NamedPlan, pieces_fault
from manymaps.geography.readers.files import files_of
from manymaps.geography.readers.snapshots import is_snapshot
from manymaps.geography.readers.state import read_state
from manymaps.geography.settings import StateSettings
from manymaps.geography.state import State
from manymaps.sampler.core.changes import one_plan
from manymaps.sampler.core.graph import Graph, kernel_graph
from manymaps.scoring.engine import definitions_digest
from manymaps.scoring.measures import edges_table, units_table
from manymaps.scoring.scorer import Scorer, check_columns, make_scorer
from manymaps.store import states as stored_states
from manymaps.store.backends.folder import Folder, digest, folder_name
from manymaps.store.records import FORMAT, Manifest, PlanRecord, SearchRecord, StateRecord
from manymaps.store.scan import shard_plans
from manymaps.store.shards import BEST_PLAN, write_assignments
from manymaps.study.reading import Study, with_paths
from manymaps.study.setup import district_labels

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class PreparedState:
    """A state that has been read, with what sampling, scoring and storing it need."""

    name: str
    settings: StateSettings
    inputs: dict[str, str]  # each input file's SHA-256
    state: State
    before: State | None  # as OUT has it, which may be the same object
    hulls: bool  # whether anything needs Reock or the convex hull

    def with_plans(self, plans: dict[str, NamedPlan]) -> "PreparedState":
        """Return the state with the best plans of its searches among its named plans."""
        if taken := sorted(set(plans) & set(self.settings.plans)):
            raise InputError(
                f'OUT has a search called "{taken[0]}", so no plan can be.', "Rename it."
            )
        if set(plans) <= set(self.state.plans):
            return self
        return replace(self, state=replace(self.state, plans=self.state.plans | plans))

    @cached_property
    def graph(self) -> Graph:
        """The state's graph, in the form that the samplers take."""
        return kernel_graph(self.state.graph.population, self.state.graph.edges)

    @cached_property
    def scorer(self) -> Scorer:
        """The scorer of this state's plans."""
        return make_scorer(self.state, self.hulls or bool(self.state.plans))

    @cached_property
    def scores_digest(self) -> str:
        """A digest of all that the scores of a plan depend on."""
        return digest(self.scorer.digest(), definitions_digest())

    def scores_folder(self, hulls: bool) -> str:
        """Return the name of the folder, within an ensemble's, that holds its scores."""
        return f"scores-{digest(self.scores_digest, hulls)}"

    @cached_property
    def record(self) -> StateRecord:
        """The state's entry in the manifest. Its folder's name changes with its contents."""
        settings, graph = self.settings.model_dump(), self.state.graph
        contents = settings, self.inputs, sorted(self.state.plans), definitions_digest()
        folder = f"states/{folder_name(self.name, *contents)}"
        plans = {
            name: PlanRecord(
                folder=f"{folder}/plans/{folder_name(name)}",
                districts=len(plan.labels),
                faults=pieces_fault(plan, graph),
            )
            for name, plan in self.state.plans.items()
        }
        return StateRecord(
            folder=folder,
            settings=self.settings,
            inputs=self.inputs,
            units=len(graph.unit),
            edges=len(graph.edges),
            graph=digest(graph.unit.tolist(), graph.edges.astype("<i8").tobytes()),
            projection=graph.projection,
            repairs=self.state.repairs,
            plans=plans,
            scores=[self.scores_folder(hulls) for hulls in (False, True)],
        )

    def write(self, out: Folder) -> None:
        """Write the state's graph, and its named plans with their scores, to OUT."""
        graph = self.state.graph
        stored_states.write_graph(
            out / self.record.folder, graph, units_table(graph), edges_table(graph)
        )
        for name, plan in self.state.plans.items():
            folder = out / self.record.plans[name].folder
            write_assignments(folder, "assignments.parquet", one_plan(plan.assignment))
            for table, rows in self.scorer.score_plan(plan).items():
                folder.write_table(f"{table}.parquet", rows)


def study_state(
    study: Study, name: str, out: Folder | None, before: Manifest | None
) -> PreparedState:
    """Prepare one state of a study, with the plans that its searches in OUT have found."""
    manifest = before or Manifest(format=FORMAT)
    every = [each.settings for each in study.ensembles]
    every += [record.settings for record in manifest.ensembles]
    hulls = any(settings.scores for settings in every if settings.state == name)
    old = (out, manifest.states[name]) if out and name in manifest.states else None
    prepared = _read_or_reuse(name, study.states[name], study, hulls, old)
    check_columns(prepared.state)
    if prepared.state is not prepared.before:
        for repair in prepared.state.repairs:
            log.info("%s: %s", name, textwrap.shorten(repair, 300))  # the manifest has it whole
    found = [record for record in manifest.searches if record.settings.state == name]
    return prepared.with_plans(
        {record.name: best_plan(out, record, prepared.state) for record in found if out}
    )


def _read_or_reuse(
    name: str,
    settings: StateSettings,
    study: Study,
    hulls: bool,
    before: tuple[Folder, StateRecord] | None,
) -> PreparedState:
    """Read a state from its files, unless OUT holds it from the same files and settings."""
    inputs = input_hashes(settings, study)
    old = None if before is None else stored_states.read_state(*before)
    now = repr((inputs, settings.model_dump()))  # as text, since the order of parties matters
    if before and old and repr((before[1].inputs, before[1].settings.model_dump())) == now:
        return PreparedState(name, settings, inputs, old, old, hulls)
    state = read_inputs(settings, study)
    if old is not None:
        state = _in_stored_order(name, state, old)
    return PreparedState(name, settings, inputs, state, old, hulls)


def stored_state(name: str, record: StateRecord, state: State, hulls: bool) -> PreparedState:
    """Prepare a state as OUT records it, without its input files."""
    return PreparedState(name, record.settings, record.inputs, state, state, hulls)


def read_inputs(settings: StateSettings, study: Study) -> State:
    """Read a state from the study's files, and from any data that it was given in memory."""

    def path_of(name: str) -> str:
        """Keep an ordinary file's path as it was written, since messages and repairs quote it."""
        return str(study.path(name)) if is_snapshot(Path(name)) else name

    return read_state(with_paths(settings, path_of), study.folder)


def input_hashes(settings: StateSettings, study: Study) -> dict[str, str]:
    """Return the SHA-256 of each file that a state is read from."""
    hashes = {}
    for name, path in input_files(settings, study).items():
        with path.open("rb") as file:
            hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def input_files(settings: StateSettings, study: Study) -> dict[str, Path]:
    """Return every file that a state is read from, by its path as the study would write it."""
    files = {}
    for name in settings.files():
        path = study.path(name)
        if is_snapshot(path) and not path.exists():
            raise InputError(
                f"{name} stands for data that were given in memory.",
                "Give the study as a dictionary, with those data in its place.",
            )
        if not path.exists():
            raise InputError(f"there is no file {path}.", "A path is relative to the study file.")
        for part in files_of(path):
            files[(Path(name).parent / part.relative_to(path.parent)).as_posix()] = part
    return files


def _in_stored_order(name: str, state: State, old: State) -> State:
    """Put a state that was read again in the stored order of units, or refuse it.

    A changed input may add columns and plans, but must keep the graph that the chains ran on.
    """
    graph, difference = state.graph, None
    if ids := set(graph.unit) ^ set(old.graph.unit):
        difference = f"its units differ, as in {', '.join(sorted(ids)[:3])}"
    else:
        order = np.argsort(graph.unit)[np.argsort(np.argsort(old.graph.unit))]
        graph = graph.take(order)
        if not np.array_equal(graph.edges, old.graph.edges):
            difference = "its units have other neighbours"
        elif (changed := np.nan_to_num(graph.population - old.graph.population) != 0).any():
            difference = f"the population differs for {graph.name_units(changed)}"
    if difference:
        raise InputError(
            f'state "{name}" is not the one that the stored plans were drawn on: {difference}.',
            "Restore the input, or use another OUT or another name for the state.",
        )
    plans = {key: NamedPlan(p.assignment[order], p.labels) for key, p in state.plans.items()}
    return replace(state, graph=graph, plans=plans)


def best_plan(out: Folder, record: SearchRecord, state: State) -> NamedPlan:
    """Read the plan that a stored search found."""
    plan = shard_plans(out / record.folder, BEST_PLAN)(np.array([1]))[0]
    return NamedPlan((plan - 1).astype(np.uint16), district_labels(record.settings, state))
