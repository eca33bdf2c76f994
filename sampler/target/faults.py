"""Explains to the user why a plan does not respect the hierarchy."""

from collections.abc import Sequence

from manymaps.errors import listing
from manymaps.jit import Array
from manymaps.sampler.problem import Problem
from manymaps.sampler.target.settings import TargetSettings
from manymaps.sampler.trees.hierarchy import find_breach, nested_regions


def hierarchy_fault(
    settings: TargetSettings, problem: Problem, assignment: Array, labels: Sequence[str] = ()
) -> list[str]:
    """Why a plan does not respect the hierarchy, and what to do; nothing if it does."""
    hierarchy = nested_regions(
        problem.graph, [problem.regions[name] for name in settings.hierarchy]
    )
    if (breach := find_breach(problem.graph, hierarchy, assignment)) is None:
        return []
    column = settings.hierarchy[breach.level]
    names = problem.region_names[column][problem.regions[column][breach.units]]
    regions = listing(sorted(f'"{name}"' for name in names))
    districts = listing([labels[each] if labels else str(each + 1) for each in breach.districts])
    if len(breach.units) == 1:
        fault = f"the part of district {districts} in {column} {regions} is in pieces"
    else:
        fault = f"districts {districts} form a cycle through the splits of {column} {regions}"
    return [
        f"{fault}, which the hierarchy does not allow.",
        f'Take "{column}" out of `hierarchy`, or use another plan, such as start = "random".',
    ]
