"""Describes an ensemble that is around a plan. Its plans are branches, which need not converge."""

from manymaps.analysis.draws import Draws
from manymaps.errors import counted


def has_every_branch(draws: Draws) -> bool:
    """Say whether all the planned branches are stored.

    Until then their number depends on where segments ended, and so on the branches themselves.
    """
    settings = draws.settings
    return len(draws.steps) >= settings.chains and set(draws.steps) == {settings.steps}


def describe(draws: Draws) -> str:
    """Word the verdict, to follow the ensemble's name."""
    settings = draws.settings
    planned = counted(settings.chains * settings.steps, "branch", "branches")
    if not has_every_branch(draws):
        return (
            f'has {draws.plans:,} of its {planned} around plan "{draws.around}", and gives p-values'
            " only when it has them all"
        )
    return (
        f'has {planned} of {counted(settings.thin, "step")} around plan "{draws.around}". It gives'
        " that plan exact p-values, which need no convergence. It is not a sample of the target"
    )
