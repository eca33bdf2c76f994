"""The dual graph: a node for each unit, and an edge where two units share a border."""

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
    """Arrays by unit and by edge. A measure that the input lacks is NaN."""

    unit: Array  # ids, as text
    population: Array
    area: Array
    outer_border: Array  # the length of the state's border along the unit
    edges: Array  # pairs of positions
    length: Array
    chord: Array
    county: Array | None = None
    tallies: dict[str, Array] = field(default_factory=dict)
    polygons: Array | None = None  # WKB, in `projection`
    projection: str | None = None
    is_bridge: Array = field(default_factory=lambda: np.zeros(0, bool))  # by edge; none if left out
    regions: dict[str, Array] = field(default_factory=dict)  # more labels, like `county`
    row: Array = field(default_factory=lambda: np.zeros(0, int))  # by unit: its place in the input

    def __post_init__(self) -> None:
        if not len(self.is_bridge):
            object.__setattr__(self, "is_bridge", np.zeros(len(self.edges), bool))
        if not len(self.row):
            object.__setattr__(self, "row", np.arange(len(self.unit)))

    def take(self, order: Array) -> "DualGraph":
        """The same graph with its units in that order, and its edges sorted and pointing upward."""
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
        """The graph in the one order that its ids and edges determine, which chains rely on."""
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
        """The connected pieces, largest first; with `labels`, of the units that share a label."""
        edges = self.edges
        if labels is not None:
            edges = edges[labels[edges[:, 0]] == labels[edges[:, 1]]]
        piece = components(len(self.unit), edges)
        groups = np.split(np.argsort(piece, kind="stable"), np.cumsum(np.bincount(piece))[:-1])
        return sorted(groups, key=len, reverse=True)

    def name_units(self, positions: Array) -> str:
        return name_units(self.unit[positions])

    def name_edges(self, positions: Array) -> str:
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
    """The number of each node's connected component."""
    matrix = sparse.coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(nodes, nodes))
    return sparse.csgraph.connected_components(matrix, directed=False)[1]
