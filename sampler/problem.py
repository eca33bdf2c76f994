"""What a sampler is asked for: a graph to divide, and what makes a plan valid."""

from dataclasses import dataclass
from typing import NamedTuple

from manymaps.jit import Array
from manymaps.sampler.core.frozen import Frozen
from manymaps.sampler.core.graph import Bounds, Graph
from manymaps.sampler.core.rules import Rules


class Steering(NamedTuple):
    """A search for a plan that keeps the rules, which also says which rules a plan breaks."""

    rules: Rules
    kept: Array  # by rule: the register that says whether a plan keeps it
    figures: Array  # by rule: the register with the value that it bounds


@dataclass(frozen=True, eq=False)
class Problem:
    """A plan is valid if its districts are contiguous, are within `bounds`, and keep the rules.

    For a nested ensemble, the graph's units are House districts with one person each.
    """

    graph: Graph
    weights: Array  # by edge: λ as the study gives it, of which the graph has a scaled copy
    districts: int
    bounds: Bounds
    rules: Rules
    rule_names: list[str]
    steering: Steering
    tie_breaking: Rules | None  # for the second half of a search that has a second goal
    frozen: Frozen | None
    regions: dict[str, Array]  # for each column that the settings name: by unit, from 0, or -1
    region_names: dict[str, Array]  # for each of those columns: the labels, by number
    house_names: Array  # by unit, for messages; empty unless the ensemble is nested
