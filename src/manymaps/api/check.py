"""`check`, which reads a study as a run would and reports on it, without sampling or writing."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from manymaps.errors import counted
from manymaps.geography.plans import pieces_fault
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.orchestration.reconcile.prepare import prepare_study
from manymaps.orchestration.reconcile.states import PreparedState
from manymaps.study.reading import StudySource, read_study

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Check:
    """What `check` found. Printing it shows the report.

    Attributes:
        states: Each state as it was read, by name.
        report: The text on each state's size, totals, repairs and named plans.
    """

    states: dict[str, State]
    report: str

    def __repr__(self) -> str:
        return self.report

    def figure(self) -> "Figure":
        """Draw a map of each state that has polygons, marking where it was repaired."""
        from manymaps.geography.repair_map import repair_map

        return repair_map(self.states)


def check(study: StudySource) -> Check:
    """Read a study's inputs and check that its ensembles can start. Nothing is written.

    Args:
        study: A TOML file, or a dictionary of the same shape.

    Returns:
        A report on each state's size, totals, repairs and named plans.

    Raises:
        InputError: `run` would refuse the study, with the same message.
    """
    prepared = prepare_study(read_study(study))
    lines = [
        line for prepared_state in prepared.states.values() for line in _describe(prepared_state)
    ]
    lines += [f'Ensemble "{job.ensemble.name}" can start.' for job in prepared.jobs]
    lines += prepared.study.cautions()
    return Check(
        {name: prepared_state.state for name, prepared_state in prepared.states.items()},
        "\n".join(lines),
    )


def _describe(prepared_state: PreparedState) -> Iterator[str]:
    graph, scorer = (
        prepared_state.state.graph,
        prepared_state.scorer,
    )  # making it checks the tallies' names
    sizes = {"unit": len(graph.unit), "edge": len(graph.edges), "bridge": graph.is_bridge.sum()}
    yield f"{prepared_state.name}: {', '.join(counted(size, noun) for noun, size in sizes.items())}"
    if graph.projection:
        yield f"  {graph.area.sum() / 1e6:,.6g} km², measured in {graph.projection}"
    if graph.county is not None:
        yield f"  counties: {len(set(graph.county) - {None}):,}"
    for name, values in ({"population": graph.population} | graph.tallies).items():
        if not np.isnan(values).any():
            yield f"  {name}: {_total(values)}"
    for sentence in prepared_state.state.repairs or ["Nothing needed repair."]:
        yield _wrapped(sentence)
    for name, plan in prepared_state.state.plans.items():
        deviation = scorer.score_plan(plan)["plans"]["max_deviation"][0].as_py()
        balance = "no people" if deviation is None else f"largest deviation {deviation:.2%}"
        opening = f'plan "{name}": {counted(len(plan.labels), "district")}, {balance},'
        if fault := pieces_fault(plan, graph):
            ending = "It can be scored and compared, but cannot start a chain."
            yield _wrapped(" ".join([opening, "not contiguous:", *fault, ending]))
        else:
            yield f"  {opening} contiguous."


def _total(values: Array) -> str:
    return f"{values.sum():,}" if values.dtype.kind == "i" else f"{values.sum():,.3f}"


def _wrapped(text: str) -> str:
    return textwrap.fill(
        text,
        100,
        break_long_words=False,
        break_on_hyphens=False,
        initial_indent="  ",
        subsequent_indent="    ",
    )
