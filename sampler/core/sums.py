"""Sums columns over a district's units and over its cut edges, and counts its county fragments.

All sums are of fixed-point integers, so they depend on the district alone.
"""

from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, frozen, kernel, u32, u64
from manymaps.sampler.core.changes import Changes
from manymaps.sampler.core.partition import CHUNK, list_range

MARKS = 16  # units that are marked at a time; see `list_range`
NO_PIECE = 0xFFFFFFFF  # above the number of any piece


class Terms(NamedTuple):
    """What is summed. A district's sums are its unit columns, its edge columns, and its fragments.

    An edge between consecutive units can leave a district only where a run stops, so only the other
    edges are searched. Each edge has a place, and theirs come first. A strand is a row of
    consecutive units that are neighbours in one county.
    """

    prefix: Array  # [unit, column]: the sum over earlier units
    edge: Array  # [edge, column], and a last row of zeros
    edge_at: Array  # by place: its row of `edge`
    place_before: Array  # by unit, and one more: of its edge to the unit before, or of the zeros
    first_place: Array  # by unit, and one more: of its other edges to later units
    head: Array  # by place
    county_tail: Array  # the tail, if the edge lies within a county; else one marked NO_PIECE
    strand: Array  # by unit, and MARKS more
    has_counties: bool


class Scratch(NamedTuple):
    """Scratch space for summing one district."""

    piece: Array  # by unit: 0, except while its district is being summed
    edges: Array  # as places
    leaving: Array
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

    is_far = head != tail + 1
    place_before = np.full(units + 1, len(edges))
    place_before[head[~is_far]] = np.arange(np.count_nonzero(is_far), len(edges))
    in_county = np.zeros(len(edges), bool) if county is None else county[tail] == county[head]
    starts_strand = np.ones(units + MARKS, bool)
    starts_strand[head[in_county & ~is_far]] = False
    return Terms(
        prefix=frozen(prefix.T, np.int64),
        edge=frozen(np.pad(by_edge.T, ((0, 1), (0, 0))), np.int64),
        edge_at=frozen(np.r_[np.argsort(~is_far, kind="stable"), len(edges)], np.uint32),
        place_before=frozen(place_before, np.uint32),
        first_place=frozen(np.searchsorted(tail[is_far], np.arange(units + 1)), np.uint32),
        head=frozen(head[is_far], np.uint32),
        county_tail=frozen(np.where(in_county, tail, units + MARKS)[is_far], np.uint32),
        strand=frozen(starts_strand.cumsum(), np.uint32),
        has_counties=county is not None,
    )


def empty_scratch(terms: Terms) -> Scratch:
    """Scratch space for any district of these terms."""
    units, edges = len(terms.prefix), len(terms.head)
    piece = np.zeros(len(terms.strand) + 1, np.uint32)
    piece[-1] = NO_PIECE
    return Scratch(
        piece=piece,
        edges=np.empty(edges + CHUNK, np.uint32),
        leaving=np.empty(edges + units, np.uint32),
        joins=np.empty(edges + 1, np.uint64),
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
    columns, bounds = u64(terms.prefix.shape[1]), u64(len(runs))
    for column in range(columns):
        sums[column] = 0
    for run in range(u64(0), bounds, u64(2)):
        before, after = terms.prefix[u32(runs[run])], terms.prefix[u32(runs[run + u64(1)])]
        for column in range(columns):
            sums[column] += after[column] - before[column]
    if not (terms.edge.shape[1] or terms.has_counties):
        return

    pieces, edges, leaving = u64(0), u64(0), u64(0)
    for run in range(u64(0), bounds, u64(2)):
        start, stop = u64(u32(runs[run])), u64(u32(runs[run + u64(1)]))
        pieces = _mark_pieces(terms.strand, start, stop, scratch.piece, pieces)
        edges = list_range(terms.first_place[start], terms.first_place[stop], scratch.edges, edges)
        scratch.leaving[leaving] = terms.place_before[stop]
        leaving += u64(1)
    leaving, joins = _sort_edges(terms, edges, leaving, scratch)
    for run in range(u64(0), bounds, u64(2)):
        start, stop = u64(u32(runs[run])), u64(u32(runs[run + u64(1)]))
        for i in range(_whole_marks(stop - start)):
            scratch.piece[start + i] = 0

    edge_sums = sums[columns - u64(terms.edge.shape[1]) :]
    for i in range(leaving):
        values = terms.edge[terms.edge_at[scratch.leaving[i]]]
        for column in range(u64(len(values))):
            edge_sums[column] += 2 * values[column]
    if terms.has_counties:
        sums[columns] = _fragments(pieces, scratch.joins[:joins], scratch.parent)


@kernel
def _whole_marks(units: int) -> int:
    return (units | u64(MARKS - 1)) + u64(1)


@kernel
def _mark_pieces(strand: Array, start: int, stop: int, piece: Array, pieces: int) -> int:
    """Number a run's pieces on from `pieces`, and return the last number.

    A piece is the part of a strand in one run. It is connected, so fragments are unions of pieces.
    The next few units get 0, which is why runs must ascend.
    """
    shift = u32(pieces + u64(1) - strand[start])
    for i in range(_whole_marks(stop - start)):
        piece[start + i] = u32(strand[start + i] + shift) * u32(i < stop - start)
    return pieces + u64(1) + strand[u32(stop - u64(1))] - strand[start]


@kernel
def _sort_edges(terms: Terms, edges: int, leaving: int, scratch: Scratch) -> tuple[int, int]:
    """List the edges that leave the district, and those that join two of its pieces in a county.

    Return how many of each there now are. A join is its earlier piece and its later, in one number.
    """
    joins = u64(0)
    for i in range(edges):
        scratch.leaving[leaving] = edge = scratch.edges[i]
        a, b = u64(scratch.piece[terms.county_tail[edge]]), u64(scratch.piece[terms.head[edge]])
        leaving += u64(b == 0)
        scratch.joins[joins] = a << u64(32) | b
        joins += u64(b > a)
    return leaving, joins


@kernel
def _fragments(pieces: int, joins: Array, parent: Array) -> int:
    """Count the connected parts that some joins make of the pieces from 1 to `pieces`."""
    for each in range(pieces + u64(1)):
        parent[each] = each
    # Hanging each piece on any earlier neighbour joins nearly all, with no branch to mispredict.
    for join in joins:
        parent[u32(join)] = join >> u64(32)
    fragments = 0
    for each in range(u64(1), pieces + u64(1)):
        parent[each] = parent[parent[each]]
        fragments += parent[each] == each
    for join in joins:
        a, b = parent[parent[join >> u64(32)]], parent[parent[u32(join)]]
        if a != b:
            while parent[a] != a:
                a = parent[a]
            while parent[b] != b:
                b = parent[b]
            parent[max(a, b)] = min(a, b)
            fragments -= a != b
    return fragments
