"""Sums columns over a district's units and over its cut edges, and counts its county fragments.

All sums are of fixed-point integers, so they depend on the district alone.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, frozen, kernel, u32, u64
from manymaps.sampler.core.changes import Changes
from manymaps.sampler.core.partition import CHUNK, list_range


class Counties(NamedTuple):
    """The edges within counties, for counting fragments. All its arrays are empty without counties.

    A strand is a row of consecutive units that are neighbours in one county.
    """

    strand: Array  # by unit
    first_edge: Array  # by unit: its other edges within its county, which join strands
    tail: Array
    head: Array


class Terms(NamedTuple):
    """What is summed. A district's sums are its unit columns, its edge columns, and its fragments."""

    prefix: Array  # [unit, column]: the sum over earlier units
    edge: Array  # [edge, column]
    first_edge: Array
    head: Array
    counties: Counties


class Scratch(NamedTuple):
    """Scratch space for summing one district."""

    piece: Array  # by unit
    pieces: Array  # one number: how many there have ever been
    units: Array
    edges: Array
    joins: Array
    parent: Array  # by piece


def make_terms(edges: Array, by_unit: Array, by_edge: Array, county: Array | None) -> Terms:
    """Lay out columns for summing. `by_unit` and `by_edge` are integers, with a row for each.

    A unit's edges to later units either stay inside its district or leave it. So a sum over cut
    edges is (edges in − edges out), a prefix sum, plus twice the edges out that leave. That halves
    the edges to look at.
    """
    units = by_unit.shape[1]
    tail, head = edges.T
    net = np.zeros((len(by_edge), units), np.int64)
    for column, values in zip(net, by_edge, strict=True):
        np.add.at(column, head, values)
        np.subtract.at(column, tail, values)
    prefix = np.pad(np.vstack([by_unit, net]).cumsum(axis=1), ((0, 0), (1, 0)))
    return Terms(
        frozen(prefix.T, np.int64),
        frozen(by_edge.T, np.int64),
        frozen(np.searchsorted(tail, np.arange(units + 1)), np.uint32),
        frozen(head, np.uint32),
        _counties(edges, county),
    )


def _counties(edges: Array, county: Array | None) -> Counties:
    if county is None:
        return Counties(*[frozen([], np.uint32)] * len(Counties._fields))
    tail, head = edges[county[edges[:, 0]] == county[edges[:, 1]]].T
    starts = np.ones(len(county), bool)
    starts[head[head == tail + 1]] = False
    joins = head != tail + 1
    arrays = (
        np.cumsum(starts),
        np.searchsorted(tail[joins], np.arange(len(county) + 1)),
        tail[joins],
        head[joins],
    )
    return Counties(*(frozen(array, np.uint32) for array in arrays))


def empty_scratch(terms: Terms) -> Scratch:
    """Scratch space for any district of these terms."""
    units = len(terms.prefix)
    return Scratch(
        piece=np.zeros(units, np.uint64),
        pieces=np.zeros(1, np.uint64),
        units=np.empty(units + CHUNK, np.uint32),
        edges=np.empty(len(terms.head) + CHUNK, np.uint32),
        joins=np.empty(len(terms.head) + 1, np.uint64),
        parent=np.empty(units, np.uint32),
    )


def empty_sums(terms: Terms, rows: int) -> Array:
    """Space for the sums of so many districts."""
    return np.zeros((rows, terms.prefix.shape[1] + 1), np.int64)


def row_sums(terms: Terms, changes: Changes) -> Array:
    """The sums of each row's district, as [row, column]."""
    sums = empty_sums(terms, len(changes.district))
    offset, runs = frozen(changes.offset, np.int32), frozen(changes.runs, np.int32)
    _sum_rows(terms, offset, runs, empty_scratch(terms), sums)
    return sums


@kernel
def _sum_rows(terms: Terms, offset: Array, runs: Array, scratch: Scratch, sums: Array) -> None:
    for row in range(len(sums)):
        district_sums(terms, runs[offset[row] : offset[row + 1]], scratch, sums[row])


@kernel
def district_sums(terms: Terms, runs: Array, scratch: Scratch, sums: Array) -> None:
    """Fill `sums` for the district with these maximal, ascending runs."""
    piece, prefix = scratch.piece, terms.prefix
    columns, bounds = u64(prefix.shape[1]), u64(len(runs))
    for column in range(columns):
        total = 0
        for run in range(u64(0), bounds, u64(2)):
            total += prefix[u32(runs[run + u64(1)]), column] - prefix[u32(runs[run]), column]
        sums[column] = total
    if not (terms.edge.shape[1] or len(terms.counties.strand)):
        return

    # Pieces are numbered on from the last district's, so that no marks need clearing.
    before, units = scratch.pieces[0], u64(0)
    for run in range(u64(0), bounds, u64(2)):
        units = list_range(u32(runs[run]), u32(runs[run + u64(1)]), scratch.units, units)
    if len(terms.counties.strand):
        sums[columns] = _county_fragments(terms.counties, runs, units, scratch)
    else:
        scratch.pieces[0] += u64(1)
        for i in range(units):
            piece[scratch.units[i]] = before + u64(1)

    leaving = u64(0)
    for i in range(_list_edges(terms.first_edge, runs, scratch.edges)):
        scratch.edges[leaving] = edge = scratch.edges[i]
        leaving += u64(piece[terms.head[edge]] <= before)
    edge_columns = u64(terms.edge.shape[1])
    for column in range(edge_columns):
        total = 0
        for i in range(leaving):
            total += terms.edge[scratch.edges[i], column]
        sums[columns - edge_columns + column] += 2 * total


@kernel
def _list_edges(first_edge: Array, runs: Array, edges: Array) -> int:
    """Those whose tail is in the runs; return how many."""
    count = u64(0)
    for run in range(u64(0), u64(len(runs)), u64(2)):
        first, stop = first_edge[u32(runs[run])], first_edge[u32(runs[run + u64(1)])]
        count = list_range(first, stop, edges, count)
    return count


@kernel
def _county_fragments(counties: Counties, runs: Array, units: int, scratch: Scratch) -> int:
    """Count the connected parts of the district's overlaps with counties. Numbers each unit's piece.

    A piece is the part of a strand in one run. It is connected, so fragments are unions of pieces.
    """
    before, pieces, previous = scratch.pieces[0], u64(0), u64(0)
    for i in range(units):
        unit = scratch.units[i]
        mark = unit - i + counties.strand[unit]  # it grows with each new run or strand
        pieces += u64(mark != previous)
        scratch.piece[unit], previous = before + pieces, mark
    scratch.pieces[0] += pieces
    for each in range(pieces):
        scratch.parent[each] = each
    return _fragments(counties, runs, scratch, before + u64(1), pieces)


@kernel
def _fragments(counties: Counties, runs: Array, scratch: Scratch, base: int, pieces: int) -> int:
    piece, parent, joins = scratch.piece, scratch.parent, scratch.joins
    count = u64(0)
    for i in range(_list_edges(counties.first_edge, runs, scratch.edges)):
        edge = scratch.edges[i]
        a, b = piece[counties.tail[edge]], piece[counties.head[edge]]
        joins[count] = (a - base) << u64(32) | (b - base)
        count += u64(b > a)
    # Hanging each piece on any earlier neighbour joins nearly all, with no branch to mispredict.
    for i in range(count):
        parent[u32(joins[i])] = joins[i] >> u64(32)
    fragments = 0
    for each in range(pieces):
        parent[each] = parent[parent[each]]
        fragments += parent[each] == each
    for i in range(count):
        a, b = parent[parent[joins[i] >> u64(32)]], parent[parent[u32(joins[i])]]
        if a != b:
            while parent[a] != a:
                a = parent[a]
            while parent[b] != b:
                b = parent[b]
            parent[max(a, b)] = min(a, b)
            fragments -= a != b
    return fragments
