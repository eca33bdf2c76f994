"""The dual graph as the kernels see it, and the populations that a district may have."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from manymaps.geography.graph import components
from manymaps.jit import Array, frozen


class Graph(NamedTuple):
    """The dual graph as read-only arrays.

    Edges run from the lower unit to the higher and are sorted, so the edges of consecutive units
    are one slice.
    """

    population: Array  # fixed-point
    first_edge: Array  # by unit, and one more
    tail: Array
    head: Array
    weight: Array  # λ, in (0, 1]
    first_neighbour: Array  # by unit, and one more: the same edges, from both ends
    neighbour: Array

    def weighted(self, weights: Array) -> "Graph":
        """The graph with these λ on its edges, scaled so that the largest is 1."""
        scaled = np.maximum(weights / (weights.max() or 1), 1e-200)
        # Edges of λ = 0 must lose to all others, and be in random order among themselves.
        return self._replace(weight=frozen(np.where(weights > 0, scaled, 1e-250), np.float64))

    def without_weights(self) -> "Graph":
        """The graph with an empty array of λ, which says that all are 1 and need not be copied."""
        return self._replace(weight=frozen([], np.float64))

    def broken_districts(self, assignment: Array) -> Array:
        """The districts of a plan that are not contiguous."""
        inside = np.column_stack([self.tail, self.head])[
            assignment[self.tail] == assignment[self.head]
        ]
        first_units = np.unique(components(len(assignment), inside), return_index=True)[1]
        return np.flatnonzero(np.bincount(assignment[first_units]) > 1)

    def part(self, units: Array) -> "Graph":
        """The graph of these units alone, which are in ascending order, with λ = 1."""
        position = np.full(len(self.population), -1)
        position[units] = np.arange(len(units))
        edges = position[np.column_stack([self.tail, self.head])]
        return kernel_graph(self.population[units], edges[(edges >= 0).all(axis=1)])

    def neighbours(self, unit: int) -> list[int]:
        """The units that share an edge with one unit."""
        return self.neighbour[self.first_neighbour[unit] : self.first_neighbour[unit + 1]].tolist()


class Bounds(NamedTuple):
    """The least and the most people in a district, inclusive, in the graph's fixed point."""

    least: int
    most: int


def kernel_graph(population: Array, edges: Array) -> Graph:
    """The graph with these populations and these sorted edges, with λ = 1."""
    both = np.vstack([edges, edges[:, ::-1]])
    unit, neighbour = both[np.lexsort(both.T[::-1])].T
    units = np.arange(len(population) + 1)
    return Graph(
        population=frozen(fixed_point(np.nan_to_num(population))[0], np.int64),
        first_edge=frozen(np.searchsorted(edges[:, 0], units), np.uint32),
        tail=frozen(edges[:, 0], np.uint32),
        head=frozen(edges[:, 1], np.uint32),
        weight=frozen(np.ones(len(edges)), np.float64),
        first_neighbour=frozen(np.searchsorted(unit, units), np.uint32),
        neighbour=frozen(neighbour, np.uint32),
    )


def fixed_point(values: Array) -> tuple[Array, float]:
    """Turn values into integers whose sums are exact in any order, and give the scale used.

    The scale is a power of ten, so votes such as 0.1 + 0.2 and 0.3 tie. It keeps 15 digits of the
    column's total.
    """
    if np.array_equal(values, np.rint(values)) and np.abs(values).sum() < 2**53:
        return values.astype(np.int64), 1.0
    scale = 10.0 ** math.floor(15 - math.log10(math.fsum(np.abs(values))))
    return np.rint(values * scale).astype(np.int64), scale


def population_bounds(graph: Graph, districts: int, tolerance: float) -> Bounds:
    """The populations that a district may have.

    They are computed in fractions, so that a district exactly at the tolerance is within it.
    """
    ideal = Fraction(int(graph.population.sum()), districts)
    margin = ideal * Fraction(str(tolerance))
    return Bounds(math.ceil(ideal - margin), math.floor(ideal + margin))
