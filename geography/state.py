"""Defines `State`, which holds a state's graph, elections and named plans."""

from dataclasses import dataclass, field

from manymaps.geography.graph import DualGraph
from manymaps.geography.plans import NamedPlan
from manymaps.geography.settings import StateSettings


@dataclass(frozen=True, eq=False)
class State:
    """A state as it was read from its files: its dual graph, its elections and its named plans.

    Attributes:
        graph: The units and their borders.
        elections: For each election, its two parties and the names of their tallies of votes.
        plans: The enacted and proposed plans, by name.
        repairs: A sentence for each thing that reading the files changed or found odd.
        flagged: The ids of the units that had each kind of fault. It is not stored with results.
        composites: For each election that is a mean of others, those others.
        district_scores: The text of each of the user's district scores.
        scores: The text of each of the user's plan scores.
        cores: The plan that core retention is measured against.
    """

    graph: DualGraph
    elections: dict[str, dict[str, str]] = field(default_factory=dict)
    plans: dict[str, NamedPlan] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)
    flagged: dict[str, list[str]] = field(default_factory=dict)
    composites: dict[str, list[str]] = field(default_factory=dict)
    district_scores: dict[str, str] = field(default_factory=dict)
    scores: dict[str, str] = field(default_factory=dict)
    cores: str | None = None

    @staticmethod
    def of(
        settings: StateSettings,
        graph: DualGraph,
        plans: dict[str, NamedPlan],
        repairs: list[str],
        flagged: dict[str, list[str]],
    ) -> "State":
        """Make a state from what was read, with the elections and scores that its settings define."""
        return State(
            graph,
            settings.elections,
            plans,
            repairs,
            flagged,
            settings.composites,
            settings.district_scores,
            settings.scores,
            settings.cores,
        )
