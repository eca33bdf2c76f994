"""Finds and scores reference plans: named plans or assignment files to compare with ensembles."""

import logging
import os
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from manymaps.analysis.draws import Draws, Score
from manymaps.analysis.reader import ResultsReader
from manymaps.analysis.rescoring import Rescorer
from manymaps.errors import InputError, listing, suggestion
from manymaps.store.records import StateRecord, refuse_stale_scores
from manymaps.store.scan import Array, shard_plans

if TYPE_CHECKING:
    from manymaps.geography.plans import NamedPlan
    from manymaps.geography.state import State

log = logging.getLogger(__name__)
PlanSource = str | os.PathLike[str]


class ReferencePlan(NamedTuple):
    """A plan to compare with ensembles, such as the enacted plan, together with its scores."""

    name: str
    state: str
    assignment: Array  # by unit: its district, from 0
    tables: dict[str, pa.Table]  # its rows of `plans`, `districts` and `outcomes`
    faults: list[str]  # why it is not contiguous
    sha256: str | None = None  # of its file, if the study does not name it
    rescorer: Rescorer | None = None  # likewise, since today's code has then scored it

    @property
    def districts(self) -> int:
        """The number of its districts."""
        return len(self.tables["districts"])

    @property
    def labels(self) -> list[str]:
        """The user's label for each district."""
        return self.tables["districts"]["label"].to_pylist()

    def district_of(self, units: Array) -> int | None:
        """Return the district that is made of exactly the units in this mask, if any is."""
        district = int(self.assignment[units.argmax()])
        return district if np.array_equal(self.assignment == district, units) else None

    def fits(self, draws: Draws) -> bool:
        """Say whether the plan has the ensemble's state and number of districts.

        If it has, this refuses an ensemble whose scores are out of date.
        """
        if (self.state, self.districts) != (draws.settings.state, draws.settings.districts):
            return False
        refuse_stale_scores(draws.state, draws.name, draws.ledger)
        if self.rescorer:
            self.rescorer.refuse_other_definitions(draws)
        return True

    def ranked(self, draws: Draws, share: str) -> Array:
        """Return the plan's district shares, from the lowest to the highest."""
        return draws.rank(self.tables["districts"], share)[0]

    def value(self, score: Score) -> float:
        """Return the plan's value of a score, or NaN if it has none."""
        table = self.tables.get("plans" if score.election is None else "outcomes")
        for row in table.to_pylist() if table else ():
            if row.get("election") == score.election and row.get(score.score) is not None:
                return float(row[score.score])
        return np.nan


Plans = PlanSource | Sequence[PlanSource | ReferencePlan]


def partition_key(assignment: Array) -> bytes:
    """Return a digest that two plans share just when they have the same districts.

    How the districts are numbered does not matter.
    """
    return sha256(pd.factorize(assignment)[0].tobytes()).digest()


def find_plans(
    results: ResultsReader, plans: Plans, state: str | None = None
) -> list[ReferencePlan]:
    """Read and score plans, given by name or as files.

    `state` says which state a file belongs to, if its ids fit several.
    """
    if isinstance(plans, str | os.PathLike):
        plans = [plans]
    found = []
    for plan in plans:
        found += [plan] if isinstance(plan, ReferencePlan) else _find_plan(results, plan, state)
    return found


def _find_plan(results: ResultsReader, plan: PlanSource, chosen: str | None) -> list[ReferencePlan]:
    """Find the plan in each state that has it. A name in the study comes before a file."""
    states = results.manifest.states
    if isinstance(plan, str) and (having := [s for s in states if plan in states[s].plans]):
        return [named_plan(results, state, plan) for state in having]
    path = Path(plan).expanduser()
    if not path.is_file():
        raise InputError(
            f'"{plan}" is neither a plan in the study nor a file.',
            suggestion(str(plan), [name for state in states.values() for name in state.plans]),
        )
    found = _read_in_each_state(results, path)
    if chosen in found:
        return [_score_file(results, chosen, path, *found[chosen])]
    references = [_score_file(results, state, path, *read) for state, read in found.items()]
    return references if chosen else _in_its_own_state(references, states)


def _read_in_each_state(results: ResultsReader, path: Path) -> "dict[str, tuple[State, NamedPlan]]":
    from manymaps.geography.readers.plan_files import read_plan

    states = results.manifest.states
    found, refusals = {}, []
    for name, record in states.items():
        state = results.state(name)
        try:
            found[name] = state, read_plan(path, state.graph.unit, record.settings.id)
        except InputError as error:
            refusals.append(f'for state "{name}", {error}' if len(states) > 1 else str(error))
    if not found:
        raise InputError(*refusals)
    return found


def _in_its_own_state(
    references: list[ReferencePlan], states: dict[str, StateRecord]
) -> list[ReferencePlan]:
    """Keep the readings of a plan file in the state that it was drawn for.

    Ids such as row numbers fit any state of the same size, but under another state's ids a plan
    falls to pieces. States that are read from one file count as one map.
    """

    def source(reference: ReferencePlan) -> object:
        settings, inputs = states[reference.state].settings, states[reference.state].inputs
        file = inputs.get(Path(settings.file).as_posix(), settings.file)
        return file, settings.layer, settings.id

    whole = {source(each) for each in references if not each.faults}
    sources = whole or {source(each) for each in references}
    name, names = references[0].name, listing([f'"{each.state}"' for each in references], 10)
    if len(sources) > 1:
        raise InputError(
            f"the ids in {name} fit the states {names}, and nothing says which it was drawn for.",
            "Choose with --state or --ensemble.",
        )
    own = [each for each in references if source(each) in sources]
    if len(own) < len(references):
        log.warning(
            'The ids in %s fit the states %s. It is taken as a plan of "%s", since elsewhere its'
            " districts are in pieces. --state chooses another.",
            name,
            names,
            own[0].state,
        )
    return own


def start_plan(draws: Draws, name: str) -> ReferencePlan | None:
    """Read a start plan of the ensemble. It is None if "random", or if it has left the study."""
    if name == "random" or name not in draws.state.plans:
        return None
    return named_plan(draws.results, draws.settings.state, name)


def named_plan(results: ResultsReader, state: str, name: str) -> ReferencePlan:
    """Read a plan that the study names, with its stored scores."""
    settings, plans = results.manifest.states[state].settings, results.manifest.states[state].plans
    folder = results.out / plans[name].folder
    names = ["plans", "districts"]
    if settings.elections:
        names.append("outcomes")
    tables = {table: folder.read_table(f"{table}.parquet") for table in names}
    assignment = shard_plans(folder, "assignments.parquet")(np.array([1]))[0] - 1
    return ReferencePlan(name, state, assignment, tables, plans[name].faults)


def _score_file(
    results: ResultsReader, name: str, path: Path, state: "State", plan: "NamedPlan"
) -> ReferencePlan:
    """Score a plan file as sampled plans are scored, so that equal plans have equal scores."""
    from manymaps.geography.plans import pieces_fault
    from manymaps.scoring.scorer import make_scorer

    own = (each.settings for each in results.manifest.ensembles if each.settings.state == name)
    scorer = make_scorer(state, hulls=any(settings.scores for settings in own))
    faults, digest = pieces_fault(plan, state.graph), sha256(path.read_bytes()).hexdigest()
    tables = scorer.score_plan(plan)
    return ReferencePlan(path.name, name, plan.assignment, tables, faults, digest, Rescorer(scorer))
