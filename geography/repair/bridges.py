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
from manymaps.jit import Array

SEARCH_RADII = 2.0 ** np.arange(26)  # metres; the last spans any projected map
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
    polygons = shapely.from_wkb(np.asarray(graph.polygons)[shore])
    shapely.prepare(polygons)
    county = (
        np.full(len(shore), -1) if graph.county is None else pd.factorize(graph.county[shore])[0]
    )
    while piece.any():
        joined, pairs = DisjointSet(range(piece.max() + 1)), []
        best = _best_bridges(polygons, piece[shore], county, np.bincount(piece).argmax())
        for a, b, distance in zip(
            shore[best["a"]], shore[best["b"]], best["distance"], strict=True
        ):
            if joined.merge(piece[a], piece[b]):
                pairs.append((a, b))
                log.add(f"Bridged {graph.unit[a]} to {graph.unit[b]}, {distance:,.0f} m away.")
        assert pairs
        graph = _append_bridges(graph, pairs)
        piece = components(units, graph.edges)
    return graph


def _best_bridges(polygons: Array, piece: Array, county: Array, mainland: np.intp) -> pd.DataFrame:
    """Find each island's nearest pair of units, `a` on it and `b` off it.

    The pair lies within one county if any pair does. The search widens until each island has one.
    """
    spans_pieces = pd.Series(piece).groupby(county).transform("nunique").to_numpy() > 1
    can_stay_in_county = spans_pieces & (county >= 0)
    stays_in_county = np.bincount(piece, can_stay_in_county)[piece] > 0
    seeking = np.flatnonzero((piece != mainland) & (can_stay_in_county | ~stays_in_county))
    tree, bounds, found = shapely.STRtree(polygons), shapely.bounds(polygons), []
    tried = np.zeros(0, np.int64)
    for reach in SEARCH_RADII:
        a, b = tree.query(shapely.box(*(bounds[seeking] + reach * np.array([-1, -1, 1, 1])).T))
        a = seeking[a]
        allowed = (piece[a] != piece[b]) & (~stays_in_county[a] | (county[a] == county[b]))
        allowed &= ~np.isin(a * len(piece) + b, tried)
        a, b = a[allowed], b[allowed]
        tried = np.r_[tried, a * len(piece) + b]
        # To the millimetre, so that ids break a tie and the file's coordinate system does not.
        distance = shapely.length(shapely.shortest_line(polygons[a], polygons[b])).round(3)
        found.append(pd.DataFrame({"distance": distance, "a": a, "b": b, "island": piece[a]}))
        settled = pd.concat(found).query(f"distance < {reach}")["island"]
        seeking = seeking[~np.isin(piece[seeking], settled)]
        if not seeking.size:
            break
    return pd.concat(found).sort_values(["distance", "a", "b"]).drop_duplicates("island")
