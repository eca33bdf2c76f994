"""Adds bridges, which are edges of no length that join islands to the rest of the state."""

from dataclasses import replace

import numpy as np
import pandas as pd
import shapely
from scipy.cluster.hierarchy import DisjointSet

from manymaps.errors import InputError
from manymaps.geography.graph import DualGraph, components
from manymaps.geography.messages import name_units
from manymaps.geography.repair.log import RepairLog
from manymaps.geography.repair.segments import Rings
from manymaps.jit import Array

SEARCH_RADII = 2.0 ** np.arange(6, 26)  # metres; the last spans any projected map
LINE_SIDES = 128  # the most in one of the lines that borders are cut into
TIE = 0.001  # metres
FEW_PIECES = 20


def add_bridges(
    graph: DualGraph, given: list[list[str]] | None, source: str, log: RepairLog
) -> DualGraph:
    """Return the graph with the `given` bridges, or else with those that its islands need."""
    graph = _adopt_unmeasured(graph, log)
    if given is not None:
        graph = _with_given(graph, given, source, log)
    elif graph.polygons is not None:
        graph = _with_nearest(graph, source, log)
    unmeasured = np.isnan(graph.length)
    if unmeasured.any() and (graph.length > 0).any():
        log.add(
            f"Scores of length are NULL, for want of `shared_perim` on {graph.name_edges(unmeasured)}."
            " Measure those, or list them in `bridges`."
        )
    return graph


def _mark_as_bridges(graph: DualGraph, edges: Array) -> DualGraph:
    return replace(
        graph,
        length=np.where(edges, 0.0, graph.length),
        chord=np.where(edges, 0.0, graph.chord),
        is_bridge=graph.is_bridge | edges,
    )


def _append_bridges(graph: DualGraph, pairs: list[tuple[int, int]]) -> DualGraph:
    return replace(
        graph,
        edges=np.r_[graph.edges, np.array(pairs, np.int64).reshape(-1, 2)],
        length=np.r_[graph.length, np.zeros(len(pairs))],
        chord=np.r_[graph.chord, np.zeros(len(pairs))],
        is_bridge=np.r_[graph.is_bridge, np.ones(len(pairs), bool)],
    )


def _adopt_unmeasured(graph: DualGraph, log: RepairLog) -> DualGraph:
    """Treat an edge to an island that has no length as a bridge.

    That is how people join the islands of a GerryChain graph.
    """
    unmeasured = np.isnan(graph.length)
    if not 0 < unmeasured.sum() < len(unmeasured) / 2:
        return graph
    piece = components(len(graph.unit), graph.edges[~unmeasured])
    a, b = graph.edges.T
    inland = graph.outer_border == 0  # so no island: its borders were just not measured
    is_island = np.bincount(piece, ~inland) > 0
    adopted = unmeasured & (piece[a] != piece[b]) & is_island[piece[a]] & is_island[piece[b]]
    for one, other in sorted(map(sorted, graph.unit[graph.edges[adopted]])):
        log.add(f"Took the edge from {one} to {other}, which has no length, as a bridge.")
    return _mark_as_bridges(graph, adopted)


def _with_given(graph: DualGraph, given: list[list[str]], source: str, log: RepairLog) -> DualGraph:
    """Add the study's bridges, except between units that already share a border."""
    position = {unit: i for i, unit in enumerate(graph.unit)}
    if unknown := {unit for pair in given for unit in pair} - set(position):
        raise InputError(
            f"`bridges` names ids that {source} lacks, on {name_units(np.array(list(unknown)))}.",
            f'Write each id as text, like "{min(graph.unit)}".',
        )
    ends, new = np.sort(graph.edges, axis=1), []
    for one, other in sorted({(min(pair), max(pair)) for pair in given}):
        if one == other:
            raise InputError(f"`bridges` joins {one} to itself.", "Name two units.")
        pair = position[one], position[other]
        edge = (ends == sorted(pair)).all(axis=1)
        if (graph.length[edge] > 0).any():
            log.add(f"{one} and {other} share a border, so they need no bridge.")
            continue
        if edge.any():
            graph = _mark_as_bridges(graph, edge)
        else:
            new.append(pair)
        log.add(f"Bridged {one} to {other}, as the study asks.")
    return _append_bridges(graph, new)


def _with_nearest(graph: DualGraph, source: str, log: RepairLog) -> DualGraph:
    """Bridge islands to their nearest units until the graph is connected.

    In each round every island takes its best bridge, so their number at least halves.
    """
    units = len(graph.unit)
    piece = components(units, graph.edges)
    if not piece.any():
        return graph
    if (pieces := piece.max() + 1) > max(FEW_PIECES, units / 2):
        alone = np.bincount(piece)[piece] == 1
        raise InputError(
            f"the {units:,} polygons of {source} are in {pieces:,} pieces, too many to be islands.",
            f"No other polygon touches {graph.name_units(alone)}.",
            "Use polygons that meet their neighbours, not ones that were shrunk or traced apart.",
        )
    shore = np.flatnonzero(graph.outer_border > 0)
    lines, owner = _short_lines(shapely.from_wkb(np.asarray(graph.polygons)[shore]))
    owner = shore[owner]
    county = np.full(units, -1) if graph.county is None else pd.factorize(graph.county)[0]
    while piece.any():
        joined, pairs = DisjointSet(range(piece.max() + 1)), []
        best = _best_bridges(lines, owner, piece[owner], county[owner], np.bincount(piece).argmax())
        for a, b, distance in zip(best["a"], best["b"], best["distance"], strict=True):
            if joined.merge(piece[a], piece[b]):
                pairs.append((a, b))
                log.add(f"Bridged {graph.unit[a]} to {graph.unit[b]}, {distance:,.0f} m away.")
        assert pairs
        graph = _append_bridges(graph, pairs)
        piece = components(units, graph.edges)
    return graph


def _short_lines(polygons: Array) -> tuple[Array, Array]:
    """Cut the polygons' rings into short lines; return those, and the polygon of each.

    Two detailed coasts are slow to compare whole, but the bounds of most of their lines are far apart.
    """
    rings = Rings.of(polygons)
    cuts = np.arange(LINE_SIDES, len(rings.ring) - 1, LINE_SIDES)
    cuts = cuts[rings.ring[cuts - 1] == rings.ring[cuts + 1]]
    point = np.insert(np.arange(len(rings.ring)), cuts, cuts)  # a cut ends one line, and starts one
    begins = np.r_[True, (np.diff(rings.ring[point]) != 0) | (np.diff(point) == 0)]
    lines = shapely.linestrings(rings.points.take(point, axis=0), indices=np.cumsum(begins) - 1)
    return lines, rings.unit[rings.part[rings.ring[point[begins]]]]


def _best_bridges(
    lines: Array, owner: Array, piece: Array, county: Array, mainland: np.intp
) -> pd.DataFrame:
    """Find each island's nearest pair of units, `a` on it and `b` off it, from their `lines`.

    The pair lies within one county if any pair does. The search widens until each island has one.
    """
    spans_pieces = pd.Series(piece).groupby(county).transform("nunique").to_numpy() > 1
    can_stay_in_county = spans_pieces & (county >= 0)
    stays_in_county = np.bincount(piece, can_stay_in_county)[piece] > 0
    seeking = np.flatnonzero((piece != mainland) & (can_stay_in_county | ~stays_in_county))
    tree, bounds, found = shapely.STRtree(lines), shapely.bounds(lines), []
    low, high = bounds[:, :2], bounds[:, 2:]
    origin = shapely.get_coordinates(shapely.get_point(lines, 0))
    for reach in SEARCH_RADII:
        a, b = tree.query(shapely.box(*(low[seeking] - reach).T, *(high[seeking] + reach).T))
        a = seeking[a]
        allowed = (piece[a] != piece[b]) & (~stays_in_county[a] | (county[a] == county[b]))
        a, b = a[allowed], b[allowed]
        # Two lines are no further apart than their first points, and no nearer than their bounds.
        at_most = np.full(piece.max() + 1, np.inf)
        np.minimum.at(at_most, piece[a], np.hypot(*(origin[a] - origin[b]).T) + TIE)
        at_least = np.hypot(*np.maximum(low[a] - high[b], low[b] - high[a]).clip(0).T)
        is_settled = at_most < reach
        found.append(
            np.column_stack([a, b])[is_settled[piece[a]] & (at_least <= at_most[piece[a]])]
        )
        seeking = seeking[~is_settled[piece[seeking]]]
        if not seeking.size:
            break
    a, b = np.concatenate(found).T
    # To the millimetre, so that ids break a tie and the file's coordinate system does not.
    distance = shapely.distance(lines[a], lines[b]).round(3)
    pairs = pd.DataFrame({"distance": distance, "a": owner[a], "b": owner[b], "island": piece[a]})
    return pairs.sort_values(["distance", "a", "b"]).drop_duplicates("island")
