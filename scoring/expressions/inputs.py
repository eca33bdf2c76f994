"""The measures that expressions read, and the arrays from which the kernels compute them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.sampler.core.contraction import contract
from manymaps.sampler.core.graph import fixed_point
from manymaps.sampler.core.overlaps import Regions, make_regions
from manymaps.sampler.core.sums import Terms, make_terms
from manymaps.scoring.engine import evaluate
from manymaps.scoring.expressions.tree import Input
from manymaps.scoring.measures import edges_table, units_table

# The sources of an input. For a district: sums of a tally, of a column of `unit_terms.sql` or of
# `edge_terms.sql`, and of the marks on some units; its fragments; its hull. For a plan: a measure
# of a column of regions, and its core retention. For both, the number of districts.
TALLY, UNITS, EDGES, HOLDS, FRAGMENTS, HULL = (
    "tally",
    "units",
    "edges",
    "holds",
    "fragments",
    "hull",
)
REGIONS, CORES, DISTRICTS = "regions", "cores", "districts"
COUNTY = ""  # as the name of a column of regions, which a user's own never is
HULL_INPUTS = (Input(HULL, "hull_area"), Input(HULL, "enclosing_radius"))
LARGEST_EXACT_SCALE = 1e22  # of the powers of ten, as a float


@dataclass(frozen=True)
class Summing:
    """What to sum for each district, and where each input is among the sums."""

    terms: Terms
    position: dict[Input, int]
    scale: Array  # by position: the sum's fixed point


@dataclass(frozen=True, eq=False)
class StateInputs:
    """Finds each input's values in a state."""

    state: State

    @cached_property
    def by_unit(self) -> dict[Input, Array]:
        """Everything that is summed over a district's units. NaN is a missing value."""
        graph = self.state.graph
        terms = evaluate("unit_terms", {"units": units_table(graph)})
        found = {Input(TALLY, name): values for name, values in graph.tallies.items()}
        return found | {Input(UNITS, name): terms[name].to_numpy() for name in terms.column_names}

    @cached_property
    def by_edge(self) -> dict[Input, Array]:
        """Everything that is summed over a district's cut edges."""
        terms = evaluate("edge_terms", {"edges": edges_table(self.state.graph)})
        return {Input(EDGES, name): terms[name].to_numpy() for name in terms.column_names}

    def labels(self, column: str) -> Array | None:
        """Each unit's region, from 0, or -1 for none. Counties are unknown if any is blank."""
        graph = self.state.graph
        if column != COUNTY:
            return pd.factorize(graph.regions[column])[0]
        if graph.county is None or pd.isna(graph.county).any():
            return None
        return pd.factorize(graph.county)[0]

    def values(self, source: Input) -> Array | None:
        """The data behind an input, by unit or by edge; None if the state lacks any of it."""
        graph = self.state.graph
        if source.source in (REGIONS, FRAGMENTS):
            return self.labels(source.name[0] if source.source == REGIONS else COUNTY)
        if source.source == CORES:
            has_people = graph.population.sum() > 0
            return self.state.plans[source.name].assignment if has_people else None
        if source.source == HOLDS:
            return np.bincount(
                pd.Index(graph.unit).get_indexer(source.name), minlength=len(graph.unit)
            )
        values = (self.by_edge if source.source == EDGES else self.by_unit).get(source)
        return None if values is None or np.isnan(values).any() else values

    def summing(self, inputs: Iterable[Input], base: Array | None = None) -> Summing:
        """Lay out the sums among `inputs` that the state has, on its units or on a House map's."""
        graph, inputs = self.state.graph, list(inputs)
        node, edges, number = np.arange(len(graph.unit)), graph.edges, np.arange(len(graph.edges))
        if base is not None:
            node, (edges, number) = base, contract(graph.edges, base)
        position: dict[Input, int] = {}
        scales: list[float] = []
        sums = []
        for sources, group, size in (
            ((TALLY, UNITS, HOLDS), node, node.max() + 1),
            ((EDGES,), number, len(edges)),
        ):
            rows = []
            for source in inputs:
                if source.source in sources and (values := self.values(source)) is not None:
                    whole, scale = _without_trailing_zeros(*fixed_point(values))
                    rows.append(np.zeros(size, np.int64))
                    np.add.at(rows[-1], group[group >= 0], whole[group >= 0])
                    position[source] = len(scales)
                    scales.append(scale)
            sums.append(np.array(rows, np.int64).reshape(len(rows), size))
        fragments = Input(FRAGMENTS, "county_fragments")
        county = self.values(fragments) if fragments in inputs else None
        if county is not None:
            position[fragments] = len(scales)
        return Summing(
            make_terms(edges, sums[0], sums[1], county), position, np.array([*scales, 1.0])
        )

    def overlapping(self, inputs: Iterable[Input]) -> "Overlapping":
        """Gather the labels for the overlaps among `inputs` that the state has."""
        columns, reference = {}, None
        for source in inputs:
            if source.source == REGIONS and (labels := self.values(source)) is not None:
                columns[source.name[0]] = labels
            elif source.source == CORES:
                reference = self.values(source)
        people = fixed_point(np.nan_to_num(self.state.graph.population))[0]
        return Overlapping(columns, reference, people)


def _without_trailing_zeros(whole: Array, scale: float) -> tuple[Array, float]:
    """Shorten fixed-point values, such as votes given in tenths, so that their sums take less space.

    A sum divided by its scale stays the same to the last bit, if a float holds both scales exactly.
    """
    common = int(np.gcd.reduce(whole))
    if scale > LARGEST_EXACT_SCALE or not common:
        return whole, scale
    power = 1
    while common % (10 * power) == 0 and 10 * power <= scale:
        power *= 10
    return whole // power, scale / power


@dataclass(frozen=True)
class Overlapping:
    """The columns of regions and the reference plan whose overlaps with a plan are measured."""

    columns: dict[str, Array]
    reference: Array | None
    people: Array

    def regions(self, base: Array | None) -> Regions:
        """The labels laid out for plans on the state's units, or on a House map's."""
        node = np.arange(len(self.people)) if base is None else base
        return make_regions(list(self.columns.values()), self.reference, self.people, node)

    def position(self, source: Input) -> int | None:
        """Where an input is among the measures: three for each column, then core retention."""
        if source.source == CORES:
            return None if self.reference is None else 3 * len(self.columns)
        column, measure = source.name
        return 3 * list(self.columns).index(column) + measure if column in self.columns else None
