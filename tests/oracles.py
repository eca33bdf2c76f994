"""Slow and obvious versions of what the kernels compute."""

import math
from collections import Counter

import networkx as nx
import numpy as np
import shapely
from scipy import stats


def canonical(assignment):
    """The plan, whatever its districts are called."""
    names = {}
    return tuple(names.setdefault(district, len(names)) for district in assignment)


def kruskal(edges, rank):
    """The spanning tree that takes edges in descending order of `rank`, in that order."""
    sets, tree = nx.utils.UnionFind(), []
    for a, b in sorted(edges, key=rank, reverse=True):
        if sets[a] != sets[b]:
            sets.union(a, b)
            tree.append((a, b))
    return tree


def side_of(tree, cut):
    side, rest = {cut[0]}, [edge for edge in tree if edge != cut]
    while joined := [edge for edge in rest if (edge[0] in side) != (edge[1] in side)]:
        side.update(*joined)
    return side


def splitmix64(key, count):
    """The first numbers of Steele, Lea and Flood's generator."""
    z = np.uint64(key) + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(factor)
    return z ^ (z >> np.uint64(31))


def recom_step(graph, plan, least, most, rng, weight, choose=None, trees_per_pair=2000):
    """One step of the compactness paper's ReCom. `weight` gives an edge's λ."""

    def rank(edge):
        return rng.random() * weight(edge), rng.random()

    return recombine(graph, plan, least, most, rng, rank, choose or rng.choice, trees_per_pair)


def surcharged_step(graph, plan, least, most, rng, surcharge, prefers=True):
    """One step of frcw's ReCom: a minimum tree, cut at a uniform edge of the greatest surcharge."""

    def rank(edge):
        return -(rng.random() + surcharge(edge))

    def choose(cuts):
        greatest = max(map(surcharge, cuts))
        return rng.choice([cut for cut in cuts if surcharge(cut) == greatest or not prefers])

    return recombine(graph, plan, least, most, rng, rank, choose)


def recombine(graph, plan, least, most, rng, rank, choose, trees_per_pair=2000):
    """Merge two districts, draw trees by a random `rank` of edges, and `choose` a balanced cut."""
    people = dict(graph.nodes(data="population"))
    while True:
        a, b = (
            plan[end] for end in rng.choice([e for e in graph.edges if plan[e[0]] != plan[e[1]]])
        )
        region = {node for node in graph if plan[node] in (a, b)}
        edges = [edge for edge in graph.edges if region.issuperset(edge)]
        for _ in range(trees_per_pair):
            tree = kruskal(edges, rank)
            sides = {cut: side_of(tree, cut) for cut in tree}
            balanced = [
                cut
                for cut, side in sides.items()
                if all(
                    least <= sum(map(people.get, part)) <= most for part in (side, region - side)
                )
            ]
            if balanced:
                side = sides[choose(balanced)]
                return canonical(
                    (a if node in side else b) if node in region else plan[node] for node in graph
                )


def connected_plans(graph, districts, fits):
    """Every plan whose districts are connected and satisfy `fits`, on a dozen nodes or so."""

    def grow(part, frontier, banned, free):
        yield part
        for i, node in enumerate(frontier):
            seen = banned | set(frontier)
            more = [other for other in graph[node] if other in free and other not in seen]
            yield from grow(part | {node}, frontier[i + 1 :] + more, seen, free)

    def cover(free, left):
        if not free or not left:
            yield from [[]] if not free and not left else []
            return
        for part in grow(frozenset(), [min(free)], set(), free):
            if part and fits(part):
                yield from ([part, *rest] for rest in cover(free - part, left - 1))

    return [
        canonical(next(i for i, part in enumerate(parts) if node in part) for node in graph)
        for parts in cover(frozenset(graph), districts)
    ]


def same_law(sample, other):
    """The p-value that two independent samples share one distribution."""
    counts = Counter(sample), Counter(other)
    table = np.array([[each[key] for key in counts[0] | counts[1]] for each in counts])
    rare = table.sum(axis=0) < 20
    table = np.column_stack([table[:, ~rare], table[:, rare].sum(axis=1)])
    return stats.chi2_contingency(table[:, table.any(axis=0)]).pvalue


def follows(sample, weights):
    """The p-value that an independent sample has frequencies in proportion to `weights`."""
    counts = Counter(sample)
    assert set(counts) <= set(weights)
    expected = np.array(list(weights.values()), float)
    return stats.chisquare(
        [counts[key] for key in weights], expected / expected.sum() * len(sample)
    ).pvalue


class Shapes:
    """Scores straight from polygons. `frame` is indexed by unit id and is already projected."""

    def __init__(self, frame, population, county):
        self.frame, self.population, self.county = frame, frame[population], frame[county]
        self.graph = nx.Graph()
        self.graph.add_nodes_from(frame.index)
        area = frame.area
        for a, b in frame.index.to_numpy()[frame.sindex.query(frame.geometry).T]:
            if a >= b:
                continue
            border = frame.geometry[a].boundary.intersection(frame.geometry[b].boundary)
            if border.length > 0:
                lines = [part for part in shapely.get_parts(border) if part.length]
                pieces = shapely.get_parts(shapely.line_merge(shapely.MultiLineString(lines)))
                chord = sum(math.dist(piece.coords[0], piece.coords[-1]) for piece in pieces)
                density = (self.population[a] + self.population[b]) / (area[a] + area[b])
                self.graph.add_edge(
                    a, b, length=border.length, chord=chord or border.length, root=density**0.5
                )
        shared = np.array([self.graph.degree(unit, weight="length") for unit in frame.index])
        outer = (frame.length - shared).where(lambda length: length > 1e-5, 0)
        self.conformal_outer = outer * np.sqrt(self.population / area)

    def district(self, units):
        shape = shapely.union_all(self.frame.geometry[units].to_numpy())
        people = self.population[units].sum()
        cut = [data for *_, data in nx.edge_boundary(self.graph, units, data=True)]
        conformal = sum(e["root"] * e["length"] for e in cut) + self.conformal_outer[units].sum()
        plain = 4 * math.pi * shape.area / shape.length**2
        by_people = 4 * math.pi * people / conformal**2 if conformal else math.nan
        return {
            "population": people,
            "area": shape.area,
            "cut_edges": len(cut),
            "perimeter": shape.length,
            "conformal_perimeter": conformal,
            "polsby_popper": plain,
            "conformal_polsby_popper": by_people,
            "schwartzberg": plain**-0.5,
            "conformal_schwartzberg": by_people**-0.5 if by_people else math.nan,
            "reock": shape.area / (math.pi * shapely.minimum_bounding_radius(shape) ** 2),
            "convex_hull": shape.area / shape.convex_hull.area,
        }

    def scores(self, plan):
        """A plan's scores, and its districts'. `plan` is a Series of districts by unit id."""
        districts = [
            self.district(list(units)) for _, units in sorted(plan.groupby(plan).groups.items())
        ]
        plan, county = plan.to_dict(), self.county.to_dict()
        cut = [(a, b, e) for a, b, e in self.graph.edges(data=True) if plan[a] != plan[b]]
        people = np.array([district["population"] for district in districts])
        pairs = {(county[unit], district) for unit, district in plan.items()}
        inside = nx.subgraph_view(
            self.graph, filter_edge=lambda a, b: (plan[a], county[a]) == (plan[b], county[b])
        )
        crossing = sum(county[a] != county[b] for a, b, _ in cut)
        means = list(districts[0])[5:]
        return {name: np.mean([district[name] for district in districts]) for name in means} | {
            "cut_edges": len(cut),
            "max_deviation": np.abs(people / people.mean() - 1).max(),
            "county_cut_edges": crossing,
            "split_counties": sum(n > 1 for n in Counter(county for county, _ in pairs).values()),
            "county_most_districts": max(Counter(county for county, _ in pairs).values()),
            "county_district_pairs": len(pairs),
            "county_fragments": nx.number_connected_components(inside),
            "total_perimeter": sum(e["length"] for *_, e in cut),
            "conformal_perimeter": sum(e["root"] * e["length"] for *_, e in cut),
            "conformal_linear_perimeter": sum(e["root"] * e["chord"] for *_, e in cut),
            "mean_cut_length": np.mean([e["length"] for *_, e in cut]),
            "mean_cut_slack": np.mean([e["length"] / e["chord"] for *_, e in cut]),
            "mean_cut_root_density": np.mean([e["root"] for *_, e in cut]),
            "county_cut_share": crossing / len(cut),
        }, districts
