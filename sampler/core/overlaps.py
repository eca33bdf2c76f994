"""Measures how districts overlap counties, other regions, and a reference plan's districts.

These measures are not sums over districts, so each keeps a little state, which a redrawn district
updates at a cost that depends on that district alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from manymaps.jit import Array, frozen, kernel, u32, u64
from manymaps.sampler.core.matching import Matching, clear_row, empty_matching, matched_total
from manymaps.sampler.core.partition import CHUNK, list_range

# A column's measures: regions that are split, overlapping pairs, and most districts in one region.
SPLIT, PAIRS, MOST = range(3)
NO_REGION = 0xFFFFFFFF


class Regions(NamedTuple):
    """Columns of labels. The reference plan, if there is one, is the last.

    A position is a unit of the state, in the order of the chain's own units, which may be House
    districts. A piece is a row of consecutive positions with one label.
    """

    first_position: Array  # by unit of the chain, and one more
    piece: Array  # [column, position]
    piece_stop: Array
    piece_region: Array  # regions are numbered across all the columns; or NO_REGION
    first_region: Array  # by column of regions, and one more
    people: Array  # before each position, and one more; empty without a reference plan
    cores: int  # the districts of the reference plan, or 0


class Overlaps(NamedTuple):
    """The overlaps of the present plan."""

    measures: Array  # [column, measure]
    districts_in: Array  # by region
    regions_over: Array  # [column, n]: how many regions have more than n districts
    met: Array  # [district, slot]: the regions that it meets, with a spare slot after each column
    met_count: Array  # [district, column]
    seen: Array  # by region; False between updates
    pieces: Array  # scratch
    matching: Matching  # of districts to those of the reference plan


def make_regions(
    columns: Sequence[Array], reference: Array | None, people: Array, node: Array
) -> Regions:
    """Lay out labels, which count from 0 with -1 for none. `node` is each unit's unit of the chain."""
    order = np.argsort(node, kind="stable")
    first_region = np.cumsum([0, *(labels.max() + 1 for labels in columns)])
    numbered = [
        np.where(labels < 0, NO_REGION, labels + first)
        for labels, first in zip(columns, first_region, strict=False)
    ]
    if reference is not None:
        numbered.append(reference)
    labels = np.array(numbered, np.int64).reshape(-1, len(node))[:, order]
    opens = np.diff(labels, prepend=-1) != 0
    closes = np.diff(labels, append=-1) != 0
    return Regions(
        first_position=frozen(np.r_[0, np.bincount(node).cumsum()], np.uint32),
        piece=frozen(opens.cumsum().reshape(labels.shape) - 1, np.uint32),
        piece_stop=frozen(np.nonzero(closes)[1] + 1, np.uint32),
        piece_region=frozen(labels[opens], np.uint32),
        first_region=frozen(first_region, np.uint32),
        people=frozen([] if reference is None else np.r_[0, people[order].cumsum()], np.int64),
        cores=0 if reference is None else int(reference.max()) + 1,
    )


def empty_overlaps(regions: Regions, districts: int) -> Overlaps:
    """The overlaps before any district has been placed."""
    columns, count = len(regions.first_region) - 1, int(regions.first_region[-1])
    return Overlaps(
        measures=np.zeros((columns, 3), np.int64),
        districts_in=np.zeros(count, np.uint32),
        regions_over=np.zeros((columns, districts + 2), np.int64),
        met=np.empty((districts, count + columns), np.uint32),
        met_count=np.zeros((districts, columns), np.uint32),
        seen=np.zeros(count, np.bool_),
        pieces=np.empty(regions.piece.shape[1] + CHUNK, np.uint32),
        matching=empty_matching(max(districts, regions.cores) if regions.cores else 0),
    )


@kernel
def place_district(regions: Regions, overlaps: Overlaps, district: int, runs: Array) -> None:
    """Replace what `district` overlaps by what these runs of units do."""
    columns = len(overlaps.measures)
    for column in range(columns):
        met = overlaps.met[district, regions.first_region[column] + column :]
        _count(overlaps, column, met[: overlaps.met_count[district, column]], -1)
        found = _list_regions(regions, column, runs, overlaps, met)
        for i in range(found):
            overlaps.seen[met[i]] = False
        _count(overlaps, column, met[:found], 1)
        overlaps.met_count[district, column] = found
    if regions.cores:
        clear_row(overlaps.matching, district)
        _add_people(regions, columns, runs, overlaps.matching.gain[district])


@kernel
def core_retention(regions: Regions, overlaps: Overlaps) -> float:
    """The share of people who stay in their district, under the best matching to the reference."""
    return matched_total(overlaps.matching) / regions.people[-1]


@kernel
def _list_regions(
    regions: Regions, column: int, runs: Array, overlaps: Overlaps, met: Array
) -> int:
    """List and mark the regions of one column that the runs meet; return how many."""
    piece, pieces, found = regions.piece[column], u64(0), u64(0)
    for run in range(u64(0), u64(len(runs)), u64(2)):
        start = regions.first_position[u32(runs[run])]
        last = regions.first_position[u32(runs[run + u64(1)])] - u64(1)
        pieces = list_range(piece[start], piece[last] + u64(1), overlaps.pieces, pieces)
    for i in range(pieces):
        region = regions.piece_region[overlaps.pieces[i]]
        if region != NO_REGION:
            met[found] = region
            found += u64(not overlaps.seen[region])
            overlaps.seen[region] = True
    return found


@kernel
def _count(overlaps: Overlaps, column: int, met: Array, change: int) -> None:
    """Count one district more or fewer in each of some regions."""
    measures, regions_over = overlaps.measures[column], overlaps.regions_over[column]
    for region in met:
        before = np.int64(overlaps.districts_in[region])
        overlaps.districts_in[region] = before + change
        regions_over[u64(min(before, before + change))] += change
    measures[SPLIT] = regions_over[1]
    measures[PAIRS] += change * len(met)
    # No region gained or lost more than one district, so neither did the one with the most.
    most = measures[MOST] - np.int64(change < 0 and measures[MOST] > 0)
    measures[MOST] = most + np.int64(regions_over[u64(most)] > 0)


@kernel
def _add_people(regions: Regions, column: int, runs: Array, people: Array) -> None:
    """Add the runs' people to `people`, by their district in the reference plan."""
    for run in range(0, len(runs), 2):
        start = regions.first_position[u32(runs[run])]
        stop = regions.first_position[u32(runs[run + 1])]
        while start < stop:
            piece = regions.piece[column, start]
            end = min(stop, regions.piece_stop[piece])
            people[regions.piece_region[piece]] += regions.people[end] - regions.people[start]
            start = end
