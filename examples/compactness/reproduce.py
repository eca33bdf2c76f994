"""Reproduce Tapp's "Revisiting compactness for district plans" on North Carolina.

usage: python examples/compactness/reproduce.py OUT [SHARED]

It works once at the paper's length, in OUT/paper-length, and once until converged, in OUT/converged.
SHARED holds data/ and reference/. It defaults to $MANYMAPS_SHARED, or else ../shared.
"""

import os
import sys
import tomllib
from itertools import combinations, pairwise
from pathlib import Path

import pandas as pd

import manymaps
from manymaps.analysis import compactness_figures as figures

EDGE_MEASURES = ("crosses_county", "length", "slack", "density")
PAPER_EDGE_CORRELATIONS = (0.05, -0.13, -0.27, 0.38, -0.44, -0.11)
PAPER_SCORE_CORRELATIONS = (0.75, 0.98, 0.94)
PAPER_STEPS = 50_000
CHAMBERS = (13, 50, 120)
FIRST_FOUR = ("standard", "county", "perimeter", "slack")


def study(shared):
    tables = tomllib.loads(Path(__file__).with_name("study.toml").read_text())
    tables["states"]["NC"]["file"] = shared / "data/nc/nc_2020_vtd.parquet"
    return tables


def edge_counts(results):
    between = "count(*) FILTER (crosses_county) AS between_counties"
    return results.sql(f"SELECT count(*) AS edges, {between} FROM edges")


def edge_correlations(results):
    pairs = list(combinations(EDGE_MEASURES, 2))
    terms = ", ".join(f"corr({a}::DOUBLE, {b}::DOUBLE)" for a, b in pairs)
    ours = results.sql(f"SELECT {terms} FROM edges").iloc[0].to_numpy()
    return pd.DataFrame(pairs, columns=["a", "b"]).assign(ours=ours, paper=PAPER_EDGE_CORRELATIONS)


def over_chains(results, statistics, view="plans", where="true"):
    """Each named SQL aggregate over a whole ensemble, and in its lowest and highest chain."""
    terms = ", ".join(f'{sql} AS "{name}"' for name, sql in statistics.items())
    return results.sql(f"""
        WITH found AS (
            SELECT ensemble, chain, {terms} FROM {view} WHERE {where}
            GROUP BY GROUPING SETS ((ensemble, chain), (ensemble))
        )
        SELECT districts, weights, score, any_value(value) FILTER (chain IS NULL) AS ours,
               min(value) FILTER (chain IS NOT NULL) AS lowest_chain,
               max(value) FILTER (chain IS NOT NULL) AS highest_chain
        FROM (UNPIVOT found ON COLUMNS(* EXCLUDE (ensemble, chain)) INTO NAME score VALUE value)
        JOIN ensembles USING (ensemble) GROUP BY ALL ORDER BY ALL
    """)


def score_correlations(results):
    chain = {f"{a}, {b}": f"corr({a}, {b})" for a, b in pairwise(figures.PERIMETERS)}
    table = over_chains(results, chain, where="ensemble = 'nc-13-standard'")
    return (
        table.set_index("score")
        .loc[list(chain)]
        .assign(paper=PAPER_SCORE_CORRELATIONS)
        .reset_index()
    )


def polsby_popper_correlations(results):
    r, where = "corr(polsby_popper, conformal_polsby_popper)", "ensemble LIKE '%-standard'"
    views = ("plans", "districts")
    return pd.concat(over_chains(results, {f"r over {v}": r}, v, where) for v in views)


def means(results, shared):
    scores = (*figures.COMPACTNESS, "county_cut_edges", *figures.CUT_EDGE_MEANS)
    ours = over_chains(results, {score: f"avg({score})" for score in scores})
    paper = pd.read_csv(shared / "reference/compactness_nc.csv").rename(columns={"mean": "paper"})
    paper["score"] = paper["score"].str.removesuffix("_degrees")
    table = ours.merge(paper.drop(columns="sd"), how="left")
    same_unit = table["score"] != "total_perimeter"  # the paper's is in degrees
    return table.assign(difference=(table["ours"] / table["paper"] - 1).where(same_unit))


def rankings(means):
    """The λ from most to least compact: `>` if every chain agrees, `~` if chains' means overlap."""
    rows = []
    compactness = means[means["score"].isin(figures.COMPACTNESS)]
    for (districts, score), table in compactness.groupby(["districts", "score"]):
        ours, paper = (
            table.dropna(subset=by).sort_values(by, ascending=score in figures.PERIMETERS)
            for by in ("ours", "paper")
        )
        order = ours["weights"].iloc[0]
        for a, b in pairwise(ours.itertuples()):
            apart = a.lowest_chain > b.highest_chain or b.lowest_chain > a.highest_chain
            order += f" {'>' if apart else '~'} {b.weights}"
        as_paper = list(ours.dropna(subset="paper")["weights"]) == list(paper["weights"])
        rows.append({"districts": districts, "score": score, "order": order, "as_paper": as_paper})
    return pd.DataFrame(rows)


def draw(results):
    def names(chambers=CHAMBERS, weights=FIRST_FOUR):
        return [f"nc-{districts}-{each}" for districts in chambers for each in weights]

    standard = names(weights=["standard"])
    yield "scores", figures.compactness_densities(results, names())
    for districts in CHAMBERS:
        yield f"scores-{districts}", figures.compactness_densities(results, names([districts]))
    yield "cut-edges", figures.cut_edge_densities(results, names())
    yield "conformal-weights", figures.compactness_densities(results)
    yield "polsby-popper-plans", figures.polsby_popper_scatter(results, standard)
    yield "polsby-popper-districts", figures.polsby_popper_scatter(results, standard, True)
    yield "conformal-perimeters", figures.conformal_perimeter_scatter(results, standard)


def main(out, shared):
    short = study(shared)
    short["ensembles"]["nc"]["steps"] = PAPER_STEPS
    reproduce(short, out / "paper-length", shared)
    reproduce(study(shared), out / "converged", shared)


def reproduce(tables, out, shared):
    results = manymaps.run(tables, out / "results")
    tables = {
        "edges": edge_counts(results),
        "edge-correlations": edge_correlations(results),
        "score-correlations": score_correlations(results),
        "polsby-popper-correlations": polsby_popper_correlations(results),
        "means": means(results, shared),
    }
    tables["rankings"] = rankings(tables["means"])
    for name, table in tables.items():
        table.to_csv(out / f"{name}.csv", index=False)
        if name != "means":
            print(f"\n{name}\n{table.round(3).to_string(index=False)}")
    print("", *map(results.verdict, results.names()), sep="\n")
    for name, figure in draw(results):
        figure.savefig(out / f"{name}.png", dpi=130)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    folders = [*sys.argv[1:], os.environ.get("MANYMAPS_SHARED", "../shared")]
    main(Path(folders[0]), Path(folders[1]))
