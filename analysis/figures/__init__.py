"""The report's figures. Each function returns a Matplotlib figure, to show, restyle or save."""

from manymaps.analysis.figures.ensembles import (
    ranked_shares,
    score_densities,
    score_histograms,
    seat_histogram,
    seats_by_chain,
    settling,
    traces,
)
from manymaps.analysis.figures.maps import plan_map, sampled_maps

__all__ = [
    "plan_map",
    "ranked_shares",
    "sampled_maps",
    "score_densities",
    "score_histograms",
    "seat_histogram",
    "seats_by_chain",
    "settling",
    "traces",
]
