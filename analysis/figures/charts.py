"""Draws the parts of figures, such as boxes, bars and curves, from arrays.

Nothing here uses pyplot, so any thread may draw.
"""

import io
import math
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from manymaps.analysis.diagnostics import mixing
from manymaps.analysis.draws import Series
from manymaps.analysis.wording import percent
from manymaps.store.scan import Array

# Okabe and Ito's colours, which colour-blind readers can tell apart. Plans are in warm ones.
COLOURS = ("#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#777777")
PLAN_STYLES = (("#D55E00", "o", "-"), ("#000000", "D", "--"), ("#882255", "^", ":"))
FILL = "#A9CCE3"
RANK = "Districts, from the lowest share to the highest"
WIDTH = 8.0  # inches
MOST_BARS, LABELLED_BARS = 50, 8
TRACE_POINTS, TRACE_CHAINS = 1000, 12
Style = dict[str, Any]
Marks = Sequence[tuple[str, Any]]  # each plan's name, and its value or values


def plain(text: str) -> str:
    """Escape dollar signs, between which Matplotlib would read text as mathematics."""
    return text.replace("$", r"\$")


def panels(rows: int, columns: int, height: float, fitted: bool = True) -> Figure:
    """Return an empty figure with a grid of panels, `height` inches tall."""
    figure = Figure((WIDTH, height), layout="constrained" if fitted else None)
    for axes in figure.subplots(rows, columns, squeeze=False).flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return figure


def label(axes: Axes, title: str = "", x: str = "", y: str = "") -> None:
    """Set a panel's title and the labels of its axes."""
    axes.set_title(plain(title), fontsize=9, loc="left", y=1)  # a given y saves measuring the axes
    axes.set_xlabel(plain(x), fontsize=9)
    axes.set_ylabel(plain(y), fontsize=9)


def legend(figure: Figure) -> None:
    """Add one legend below all panels, with an entry for each `gid` that their artists have."""
    named = {
        artist.get_gid(): artist
        for axes in figure.axes
        for artist in axes.get_children()
        if artist.get_gid()
    }
    if named:
        names = [plain(str(name)) for name in named]
        columns = max(1, min(6, 100 // (max(map(len, names)) + 8)))
        options: Style = {"ncols": columns, "frameon": False, "fontsize": 8}
        key = figure.legend(list(named.values()), names, loc="outside lower center", **options)
        for line in key.get_lines():
            line.set(linewidth=1.8, alpha=1)


def png(figure: Figure, dpi: int = 160) -> bytes:
    """Render a figure as a PNG image."""
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=dpi)
    return data.getvalue()


def boxes(axes: Axes, quantiles: Array, shift: float = 0, width: float = 0.6, **style: Any) -> None:
    """Draw a box for each rank from its five quantiles: whiskers, quartiles and median."""
    low, lower, median, upper, high = quantiles
    rank = np.arange(1, len(median) + 1) + shift
    left, right = rank - width / 2, rank + width / 2
    axes.vlines(rank, low, high, color="#555555", linewidth=0.7, zorder=1)
    # One polygon for all the boxes, broken at each NaN, draws far faster than one for each.
    gap = np.full(len(rank), np.nan)
    x, bottom, top = (
        np.column_stack([a, b, gap]).ravel()
        for a, b in ((left, right), (lower, lower), (upper, upper))
    )
    axes.fill_between(x, bottom, top, linewidth=0, **{"color": FILL, **style})
    axes.hlines(median, left, right, color="#1B3A57", linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(14, integer=True, steps=[1, 2, 5, 10]))
    axes.set_xlim(round(rank[0]) - 0.6, round(rank[-1]) + 0.6)
    is_fraction = not (np.abs(quantiles) > 1).any()
    axes.yaxis.set_major_formatter(_percent if is_fraction else "{x:,.10g}")


def half_line(axes: Axes) -> None:
    """Draw a dashed line at 50%, if that is in view."""
    low, high = axes.get_ylim()
    if low < 0.5 < high:
        axes.axhline(0.5, color="#999999", linewidth=0.7, linestyle="--", zorder=0)


def mark_ranks(axes: Axes, plans: Marks) -> None:
    """Mark each plan's ranked shares as points."""
    for (name, shares), (colour, marker, _) in zip(plans, cycle(PLAN_STYLES)):
        size = 5.5 if len(shares) <= 50 else 1.8
        style: Style = {"color": colour, "markersize": size, "gid": f'plan "{name}"'}
        axes.plot(np.arange(1, len(shares) + 1), shares, marker, **style)


def mark_values(axes: Axes, plans: Marks) -> None:
    """Mark each plan's value of a score as a vertical line."""
    for (name, value), (colour, _, line) in zip(plans, cycle(PLAN_STYLES)):
        if not np.isnan(value):
            axes.axvline(value, color=colour, linestyle=line, linewidth=1.8, gid=f'plan "{name}"')


def bars(axes: Axes, values: Array, shift: float = 0, width: float = 0.85, **style: Any) -> None:
    """Draw a bar for the share of plans at each value."""
    found, counts = np.unique(values, return_counts=True)
    drawn = axes.bar(found + shift, counts / len(values), width, color=style.get("color", FILL))
    drawn[0].set_gid(style.get("gid"))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(_percent)


def histogram(axes: Axes, values: Array, name: str) -> None:
    """Draw the share of plans at each value, or in each of some equal bins if there are many."""
    distinct = np.unique(values)
    whole, span = np.array_equal(distinct, np.rint(distinct)), distinct[-1] - distinct[0]
    gap = 1 if whole else np.diff(distinct).min(initial=max(span, 0.01))
    width = gap
    if span > MOST_BARS * gap:
        # Whole for whole numbers, or they would show false peaks.
        width = math.ceil(span / MOST_BARS) if whole else span / MOST_BARS
        first = distinct[0] - (0.5 if whole else 0)
        values = first + (np.floor((values - first) / width) + 0.5) * width
    bars(axes, values, width=0.85 * width, gid=name)
    if span <= LABELLED_BARS * gap:  # a rare count matters, and its bar is too low to see
        backing = {"facecolor": "white", "linewidth": 0, "pad": 0.5}
        axes.bar_label(axes.containers[-1], fmt=percent, fontsize=7, padding=2, bbox=backing)  # type: ignore[arg-type]
        axes.margins(y=0.15)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=whole, min_n_ticks=1))


def density(axes: Axes, values: Array, position: int, name: str) -> None:
    """Draw a smoothed histogram that ends where the values do. `position` picks its style."""
    low, high = values.min(), values.max()
    whole = bool((values == np.rint(values)).all())
    if whole:
        width = max(1, (high - low) // 60)  # whole, or counts would show false peaks
        edges = np.arange(low - 0.5, high + width, width)
    else:
        edges = np.linspace(low, high if high > low else low + 1, 81)
    heights = (
        np.histogram(values, edges)[0] / len(values) / (edges[-1] - edges[0]) * (len(edges) - 1)
    )
    if len(heights) > 30:
        heights = np.convolve(
            np.pad(heights, 2, "symmetric"), np.array([1, 4, 6, 4, 1]) / 16, "valid"
        )
    x = np.r_[edges[0], edges[0], (edges[:-1] + edges[1:]) / 2, edges[-1], edges[-1]]
    if low == high:
        x[:] = low  # a spike
    style: Style = {"color": COLOURS[position % len(COLOURS)], "linewidth": 1.3, "gid": name}
    line = ("-", "--", ":")[position // len(COLOURS) % 3]
    axes.plot(x, np.r_[0, heights[0], heights, heights[-1], 0], line, **style)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=whole))
    if high >= 10_000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def trace(axes: Axes, series: Series, chains: Sequence[int]) -> int:
    """Draw the first chains, thinned to what can be seen. Return the steps between points."""
    skip = max(1, math.ceil(max(map(len, series.chains)) / TRACE_POINTS))
    for chain, values, colour in zip(chains[:TRACE_CHAINS], series.chains, cycle(COLOURS)):
        steps = np.arange(1, len(values) + 1) * series.every
        style: Style = {"color": colour, "linewidth": 0.5, "alpha": 0.7, "gid": f"chain {chain}"}
        axes.plot(steps[skip - 1 :: skip], values[skip - 1 :: skip], **style)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if np.array_equal(values, np.rint(values)):
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return skip * series.every


def autocorrelation(axes: Axes, series: Series) -> None:
    """Draw a score's autocorrelation by lag.

    The axis runs to three times the lag at which it has nearly gone, or else to half the chain.
    """
    by_lag = mixing.autocorrelation(series.matrix())
    gone = int(np.argmax(np.r_[by_lag < 0.05, True]))
    lags = np.unique(np.linspace(0, min(max(3 * gone, 10), len(by_lag) // 2), 300).astype(int))
    axes.axhline(0, color="#999999", linewidth=0.7)
    axes.plot(lags * series.every, by_lag[lags], color=COLOURS[0], linewidth=1.3)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _percent(share: float, _: float) -> str:
    return f"{100 * share:.4g}%"
