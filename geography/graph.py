"""The dual graph has a node for each unit, and an edge where two units share a border."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from manymaps.errors import InputError, counted, listing
from manymaps.geography.messages import name_units
from manymaps.geography.order import locality_order
from manymaps.jit import Array

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False)
class DualGraph:
    """A state's dual graph, held as arrays with an entry for each unit or for each edge.

    A unit's position is its index in those arrays. A measure that the input lacks is NaN.

    Attributes:
        unit: Each unit's id, as text.
        population: Each unit's people.
        area: Each unit's area.
        outer_border: The length of the state's border along each unit.
        edges: The positions of each edge's two units.
        length: The length of the border that each edge's units share.
        chord: The distance between that border's ends, summed over its pieces.
        county: Each unit's county as text, or None where it has none.
        tallies: More counts for each unit, such as votes, by name.
        polygons: Each unit's repaired polygon as WKB, if the input had polygons.
        projection: The coordinate system of `polygons`.
        is_bridge: Whether each edge is a bridge, which joins an island. By default none is.
        regions: More labels for each unit, like `county`, by name.
        row: Each unit's row number in the input. By default it is the unit's position.
    """

    unit: Array
    population: Array
    area: Array
    outer_border: Array
    edges: Array
    length: Array
    chord: Array
    county: Array | None = None
    tallies: dict[str, Array] = field(default_factory=dict)
    polygons: Array | None = None
    projection: str | None = None
    is_bridge: Array = field(default_factory=lambda: np.zeros(0, bool))
    regions: dict[str, Array] = field(default_factory=dict)
    row: Array = field(default_factory=lambda: np.zeros(0, int))

    def __post_init__(self) -> None:
        if not len(self.is_bridge):
            object.__setattr__(self, "is_bridge", np.zeros(len(self.edges), bool))
        if not len(self.row):
            object.__setattr__(self, "row", np.arange(len(self.unit)))

    def take(self, order: Array) -> "DualGraph":
        """Return the same graph with its units in `order`.

        Each edge of the result has its lower position first, and the edges are sorted.
        """
        edges = np.sort(np.argsort(order)[self.edges], axis=1)
        by_ends = np.lexsort(edges.T[::-1])
        return replace(
            self,
            unit=self.unit[order],
            population=self.population[order],
            area=self.area[order],
            outer_border=self.outer_border[order],
            edges=edges[by_ends],
            length=self.length[by_ends],
            chord=self.chord[by_ends],
            is_bridge=self.is_bridge[by_ends],
            county=None if self.county is None else self.county[order],
            tallies={name: values[order] for name, values in self.tallies.items()},
            regions={name: labels[order] for name, labels in self.regions.items()},
            row=self.row[order],
            polygons=None if self.polygons is None else self.polygons[order],
        )

    def canonical(self) -> "DualGraph":
        """Return the graph in the one order that its ids and edges determine.

        Chains run on this order, so their plans do not depend on the order of the input's rows. A
        graph that is not connected is refused.
        """
        by_id = self.take(np.argsort(self.unit.astype(str)))
        parts = by_id.pieces()
        if len(parts) > 1:
            raise InputError(
                f"the graph is in {len(parts)} pieces, so no plan on it is contiguous.",
                *(f"A piece has {by_id.name_units(part)}." for part in parts[1:11]),
                f"The largest has {by_id.name_units(parts[0])}.",
                'Join them in the state\'s table, as bridges = [["ID", "ID"], ...].',
            )
        return by_id.take(locality_order(len(self.unit), by_id.edges))

    def pieces(self, labels: Array | None = None) -> list[Array]:
        """List the connected pieces, largest first, each as the positions of its units.

        With `labels`, such as a plan's districts, only units with the same label are connected.
        """
        edges = self.edges
        if labels is not None:
            edges = edges.compress(labels[edges[:, 0]] == labels[edges[:, 1]], axis=0)
        piece = components(len(self.unit), edges)
        groups = np.split(np.argsort(piece, kind="stable"), np.cumsum(np.bincount(piece))[:-1])
        return sorted(groups, key=len, reverse=True)

    def name_units(self, positions: Array) -> str:
        """Count and name the units at `positions`, for a message."""
        return name_units(self.unit[positions])

    def name_edges(self, positions: Array) -> str:
        """Count and name the edges at `positions`, for a message."""
        pairs = [f"{a}–{b}" for a, b in self.unit[self.edges[positions]]]
        return f"{counted(len(pairs), 'edge')}: {listing(pairs)}"

    def to_networkx(self) -> "nx.Graph":
        """Return a networkx graph keyed by unit id, with GerryChain's names for the measures."""
        from manymaps.geography.networkx_graphs import build_networkx

        by_unit = {
            **self.tallies,
            "population": self.population,
            "county": self.county,
            "area": self.area,
            "boundary_node": self.outer_border > 0,
            "boundary_perim": self.outer_border,
        }
        by_edge = {"shared_perim": self.length, "chord": self.chord, "is_bridge": self.is_bridge}
        return build_networkx(self.unit, self.edges, by_unit, by_edge)

    @staticmethod
    def from_networkx(
        graph: "nx.Graph",
        population: str = "population",
        county: str | None = None,
        tallies: Sequence[str] = (),
    ) -> "DualGraph":
        """Build a `DualGraph` from a networkx graph, whose node ids become the units' ids.

        `population`, `county` and `tallies` name node attributes. Measures are read from the
        attributes that GerryChain writes: `area`, `boundary_perim` and `shared_perim`.
        """
        from manymaps.geography.columns import unit_fields
        from manymaps.geography.networkx_graphs import measures, node_table

        table = node_table(graph, "the graph").with_ids(None)
        fields = unit_fields(table, population, county, tallies)
        return DualGraph(**fields, **measures(graph)).canonical()


def components(nodes: int, edges: Array) -> Array:
    """Return the number of each node's connected component."""
    matrix = sparse.coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(nodes, nodes))
    return sparse.csgraph.connected_components(matrix, directed=False)[1]
