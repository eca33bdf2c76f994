"""A plan to set beside the ensembles: one that the study names, or an assignment file."""

import os
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from manymaps.analysis.draws import Draws, Score
from manymaps.errors import InputError, suggestion
from manymaps.store.records import refuse_stale_scores
from manymaps.store.scan import Array, shard_plans

if TYPE_CHECKING:
    from manymaps.analysis.results import Results

PlanSource = str | os.PathLike[str]


class Subject(NamedTuple):
    name: str
    state: str
    assignment: Array  # by unit: its district, from 0
    tables: dict[str, pa.Table]  # its rows of `plans`, `districts` and `outcomes`
    faults: list[str]  # why it is not contiguous
    sha256: str | None = None  # of its file, if the study does not name it

    @property
    def districts(self) -> int:
        return len(self.tables["districts"])

    def fits(self, draws: Draws) -> bool:
        if (self.state, self.districts) != (draws.settings["state"], draws.settings["districts"]):
            return False
        refuse_stale_scores(draws.state, draws.name, draws.ledger)
        return True

    def ranked(self, draws: Draws, share: str) -> Array:
        return draws.rank(self.tables["districts"], share)[0]

    def value(self, score: Score) -> float:
        """NaN where the plan has none."""
        table = self.tables.get("plans" if score.election is None else "outcomes")
        for row in table.to_pylist() if table else ():
            if row.get("election") == score.election and row.get(score.score) is not None:
                return float(row[score.score])
        return np.nan


Plans = PlanSource | Sequence[PlanSource | Subject]


def find_plans(results: "Results", plans: Plans) -> list[Subject]:
    return [
        subject
        for plan in ([plans] if isinstance(plans, str | os.PathLike) else plans)
        for subject in ([plan] if isinstance(plan, Subject) else _find_plan(results, plan))
    ]


def _find_plan(results: "Results", plan: PlanSource) -> list[Subject]:
    """The plan in each state that has it. A name in the study comes before a file of that name."""
    states = results.manifest.states
    if isinstance(plan, str) and (having := [s for s in states if plan in states[s].plans]):
        return [named_plan(results, state, plan) for state in having]
    path = Path(plan).expanduser()
    if not path.is_file():
        raise InputError(
            f'"{plan}" is neither a plan in the study nor a file.',
            suggestion(str(plan), [name for state in states.values() for name in state.plans]),
        )
    found, refusals = [], []
    for state in states:
        try:
            found.append(_from_file(results, state, path))
        except InputError as error:
            refusals.append(f'for state "{state}", {error}' if len(states) > 1 else str(error))
    if not found:
        raise InputError(*refusals)
    return found


def named_plan(results: "Results", state: str, name: str) -> Subject:
    settings, plans = results.manifest.states[state].settings, results.manifest.states[state].plans
    folder = results.out / plans[name].folder
    names = ["plans", "districts"] + ["outcomes"] * bool(settings["elections"])
    tables = {table: folder.read_table(f"{table}.parquet") for table in names}
    assignment = shard_plans(folder, "assignments.parquet")(np.array([1]))[0] - 1
    return Subject(name, state, assignment, tables, plans[name].faults)


def _from_file(results: "Results", name: str, path: Path) -> Subject:
    """Scored by the code that scored the sampled plans, so that equal plans have equal scores."""
    from manymaps.geography.plan_files import read_plan
    from manymaps.geography.plans import pieces_fault
    from manymaps.scoring.scorer import make_scorer

    state, manifest = results.state(name), results.manifest
    plan = read_plan(path, state.graph.unit, manifest.states[name].settings["id"])
    own = (each.settings for each in manifest.ensembles if each.settings["state"] == name)
    tables = make_scorer(state, hulls=any(settings["scores"] for settings in own)).score_plan(plan)
    faults, digest = pieces_fault(plan, state.graph), sha256(path.read_bytes()).hexdigest()
    return Subject(path.name, name, plan.assignment, tables, faults, digest)
