"""Contracts each House district to one node for a nested chain, and expands its plans to units."""

import numpy as np
import pandas as pd

from manymaps.jit import Array
from manymaps.sampler.core.changes import Changes


def contract(edges: Array, node: Array) -> tuple[Array, Array]:
    """The sorted edges between groups of units, and each edge's number among them (-1 within one)."""
    ends = np.sort(node[edges], axis=1)
    between = ends[:, 0] != ends[:, 1]
    contracted, inverse = np.unique(ends[between], axis=0, return_inverse=True)
    number = np.full(len(edges), -1)
    number[between] = inverse.ravel()
    return contracted, number


def in_units(changes: Changes, node: Array) -> tuple[Changes, Array]:
    """The distinct Senate districts of `changes` as runs of units, and which of them each row is.

    A few House districts can be grouped in only so many ways, so each is scored once.
    """
    start, stop = changes.runs.reshape(-1, 2).T
    members = _ranges(start, stop - start).reshape(len(changes.district), -1)
    row = np.zeros(len(members), np.int64)
    for column in members.T:
        row = pd.factorize(row * len(node) + column)[0]
    distinct = np.empty((row.max() + 1, members.shape[1]), np.int64)
    distinct[row] = members

    bounds = np.r_[0, np.flatnonzero(np.diff(node)) + 1, len(node)]
    house = node[bounds[:-1]]
    count = np.bincount(house)
    first = np.cumsum(count) - count
    runs = np.argsort(house, kind="stable")[
        _ranges(first[distinct].ravel(), count[distinct].ravel())
    ]
    sizes = count[distinct].sum(axis=1)
    owner = np.repeat(np.arange(len(sizes)), sizes)
    runs = runs[np.lexsort([runs, owner])]
    # Runs must be maximal, so join those of two House districts that meet.
    opens = np.r_[True, (np.diff(runs) != 1) | (np.diff(owner) != 0)]
    flat = np.column_stack([bounds[runs[opens]], bounds[runs[np.roll(opens, -1)] + 1]]).ravel()
    offset = 2 * np.searchsorted(owner[opens], np.arange(len(sizes) + 1))
    unused = np.zeros(len(sizes), np.int64)
    return Changes(unused, unused, offset, flat), row


def _ranges(start: Array, count: Array) -> Array:
    return np.arange(count.sum()) + np.repeat(start - (np.cumsum(count) - count), count)
