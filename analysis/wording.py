"""Formats the names of scores, and numbers, for tables, figures and sentences."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context

import numpy as np

from manymaps.errors import counted

# The scores that a summary gives, in its order.
HEADLINES = (
    "seats",
    "efficiency_gap",
    "mean_median",
    "cut_edges",
    "polsby_popper",
    "split_counties",
)
TITLES = {
    "max_deviation": "Largest population deviation",
    "county_cut_edges": "Cut edges between counties",
    "county_district_pairs": "County-district pairs",
    "county_most_districts": "Most districts in one county",
    "polsby_popper": "Mean Polsby-Popper",
    "conformal_polsby_popper": "Mean conformal Polsby-Popper",
    "schwartzberg": "Mean Schwartzberg",
    "conformal_schwartzberg": "Mean conformal Schwartzberg",
    "reock": "Mean Reock",
    "convex_hull": "Mean convex hull ratio",
    "mean_cut_length": "Mean length of a cut edge",
    "mean_cut_slack": "Mean slack of a cut edge",
    "mean_cut_root_density": "Mean root density of a cut edge",
    "county_cut_share": "Share of cut edges between counties",
    "ties": "Tied districts",
    "mean_median": "Mean-median",
    "partisan_gini": "Partisan Gini",
}


def title(score: str, election: str | None = None, rank: int | None = None) -> str:
    """Return a score's name for readers, such as "Efficiency gap (GOV12)"."""
    if rank is not None:
        return f"Share at rank {rank} ({election or score})"
    spaced = score.replace("_", " ")
    words = TITLES.get(score, spaced[0].upper() + spaced[1:])  # a user's "BVAP" keeps its capitals
    return words if election is None else f"{words} ({election})"


def number(value: float | None, figures: int = 4) -> str:
    """Format a number to so many significant figures, or in full if it is large."""
    if value is None or math.isnan(value):
        return "–"
    return f"{value:,.0f}" if abs(value) >= 10 ** (figures - 1) else f"{value:.{figures}g}"


def size(ess: float) -> str:
    """Format an effective sample size, rounded down so that a failure never reads as the limit."""
    return "undefined" if math.isnan(ess) else f"{math.floor(ess):,}"


def rhat(value: float) -> str:
    """Format an R-hat, rounded up so that a failure never reads as the limit."""
    return "undefined" if math.isnan(value) else f"{np.ceil(value * 1000) / 1000:.3f}"


def p_value(value: float) -> str:
    """Format a p-value to two significant figures, rounded up so that it never overstates."""
    return f"{Context(2, ROUND_CEILING).create_decimal(f'{value:.12g}').normalize():f}"


def percent(share: float | None) -> str:
    """Format a share as a percentage. Only 0 reads as 0%, and only 1 as 100%."""
    if share is None or math.isnan(share):
        return "–"
    if share in (0, 1):
        return f"{share:.0%}"
    decimals = -math.floor(math.log10(100 * min(share, 1 - share)) + 1e-6)
    return f"{share:.{max(1, decimals)}%}"


def share_with_error(share: float, error: float) -> str:
    """Format a share as a percentage, with its standard error if it has one."""
    return percent(share) if math.isnan(error) else f"{percent(share)} ± {percent(error)}"


def subsample(steps: Sequence[int], every: int, around: str | None = None) -> str:
    """Describe the sample that takes every `every`-th plan of chains with so many steps.

    `around` is the name of a plan, if they are branches around it.
    """
    count = sum(each // every for each in steps)
    plans = counted(count, "plan")
    if around:
        plans = f'{counted(count, "branch", "branches")} around "{around}"'
    return plans if every == 1 else f"an even subsample of {plans} (1 in {every:,})"
