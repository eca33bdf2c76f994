"""Finds and scores reference plans: named plans or assignment files to compare with ensembles."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from manymaps.analysis.draws import Draws, Score
from manymaps.analysis.reader import ResultsReader
from manymaps.analysis.rescoring import Rescorer
from manymaps.errors import InputError, listing, suggestion
from manymaps.scoring.derived import refuse_stale_scores
from manymaps.store.records import StateRecord
from manymaps.store.scan import Array, shard_plans

if TYPE_CHECKING:
    from manymaps.geography.plans import NamedPlan
    from manymaps.geography.state import State

log = logging.getLogger(__name__)
# A plan's name, a file, districts by unit id, or a GerryChain Partition.
PlanSource: TypeAlias = str | os.PathLike[str] | pd.Series | Mapping[Any, Any]
IN_MEMORY = "given in memory"  # the name of such a plan


class ReferencePlan(NamedTuple):
    """A plan to compare with ensembles, such as the enacted plan, together with its scores."""

    name: str
    state: str
    assignment: Array  # by unit: its district, from 0
    tables: dict[str, pa.Table]  # its rows of `plans`, `districts` and `outcomes`
    faults: list[str]  # why it is not contiguous
    sha256: str | None = None  # of its file, if the study does not name it
    rescorer: Rescorer | None = None  # likewise, since today's code has then scored it
    is_from_memory: bool = False  # true if it was given to `compare` or `report` as an object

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

    def values(self, draws: Draws, scores: Sequence[Score]) -> dict[Score, float]:
        """Return the plan's value of each score, which may be a rank of a share."""
        ranked = {share: self.ranked(draws, share) for share in {s.share for s in scores if s.rank}}
        return {
            score: float(ranked[score.share][score.rank - 1]) if score.rank else self.value(score)
            for score in scores
        }

    def value(self, score: Score) -> float:
        """Return the plan's value of a score, or NaN if it has none."""
        table = self.tables.get("plans" if score.election is None else "outcomes")
        for row in table.to_pylist() if table else ():
            if row.get("election") == score.election and row.get(score.score) is not None:
                return float(row[score.score])
        return np.nan


Plans: TypeAlias = PlanSource | Sequence[PlanSource | ReferencePlan]


def partition_key(assignment: Array) -> bytes:
    """Return a digest that two plans share just when they have the same districts.

    How the districts are numbered does not matter.
    """
    return sha256(pd.factorize(assignment)[0].tobytes()).digest()


def find_plans(
    results: ResultsReader, plans: Plans, state: str | None = None
) -> list[ReferencePlan]:
    """Read and score plans, given by name, as files or in memory.

    `state` says which state a file belongs to, if its ids fit several.
    """
    found, listed = [], as_list(plans)
    for number, plan in enumerate(listed, 1):
        if isinstance(plan, ReferencePlan):
            found.append(plan)
        elif isinstance(plan, str | os.PathLike):
            found += _find_plan(results, plan, state)
        else:
            name = IN_MEMORY if len(listed) == 1 else f"{IN_MEMORY} {number}"
            found += _plan_in_memory(results, plan, name, state)
    return found


def as_list(plans: Plans | None) -> list[Any]:
    """Return no plan, one plan or several as a list."""
    if plans is None:
        return []
    if isinstance(plans, str | os.PathLike):
        return [plans]
    if isinstance(plans, list | tuple):
        return list(plans)
    from manymaps.geography.readers.memory import is_in_memory

    return list(plans) if isinstance(plans, Iterable) and not is_in_memory(plans) else [plans]


def _plan_in_memory(
    results: ResultsReader, plan: Any, name: str, chosen: str | None
) -> list[ReferencePlan]:
    """Read a Series, a dictionary or a Partition as the file that a study would make of it."""
    from manymaps.geography.readers.memory import plan_as_file

    with tempfile.TemporaryDirectory() as folder:

        def file_for(state: StateRecord) -> Path:
            suffix, contents = plan_as_file(plan, state.settings.id)
            path = Path(tempfile.mkdtemp(dir=folder), f"plan-in-memory{suffix}")
            path.write_bytes(contents)
            return path

        found = _read_and_score(results, name, file_for, chosen)
    return [each._replace(is_from_memory=True) for each in found]


def _find_plan(
    results: ResultsReader, plan: str | os.PathLike[str], chosen: str | None
) -> list[ReferencePlan]:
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
    return _read_and_score(results, path.name, lambda _: path, chosen)


def _read_and_score(
    results: ResultsReader, name: str, file_for: Callable[[StateRecord], Path], chosen: str | None
) -> list[ReferencePlan]:
    """Read a plan's file in each state, and score it in the one that it belongs to."""
    from manymaps.geography.readers.plan_files import read_plan

    states = results.manifest.states
    found, refusals = {}, []
    for key, record in states.items():
        state = results.state(key)
        try:
            path = file_for(record)
            found[key] = path, state, read_plan(path, state.graph.unit, record.settings.id)
        except InputError as error:
            refusals.append(f'for state "{key}", {error}' if len(states) > 1 else str(error))
    if not found:
        raise InputError(*refusals)
    if chosen in found:
        found = {chosen: found[chosen]}
    references = [
        _score_file(results, key, *read)._replace(name=name) for key, read in found.items()
    ]
    return references if chosen else _in_its_own_state(references, states)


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
