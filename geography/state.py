"""A state: its graph, its elections and its named plans."""

from dataclasses import dataclass, field

from manymaps.geography.graph import DualGraph
from manymaps.geography.plans import NamedPlan


@dataclass(frozen=True, eq=False)
class State:
    graph: DualGraph
    elections: dict[str, dict[str, str]] = field(default_factory=dict)  # party -> its tally
    plans: dict[str, NamedPlan] = field(default_factory=dict)
    repairs: list[str] = field(default_factory=list)
    spots: dict[str, list[str]] = field(default_factory=dict)  # unit ids by trouble; not stored
