"""Reproduce Donnay's "3:1 Nesting Rules in Redistricting" on Ohio and Wisconsin.

usage: python examples/nesting/reproduce.py OUT [SHARED]

SHARED holds data/ and reference/. It defaults to $MANYMAPS_SHARED, or else ../shared.
"""

import os
import sys
import tomllib
from itertools import combinations
from pathlib import Path

import pandas as pd

import manymaps
from manymaps.analysis import figures
from manymaps.analysis.nesting_figures import ranked_shares_side_by_side, seats_side_by_side

ELECTIONS = [("OH", "SEN18"), ("OH", "TRES18"), ("WI", "SEN18"), ("WI", "AG18")]


def study(shared):
    tables = tomllib.loads(Path(__file__).with_name("study.toml").read_text())
    for state in tables["states"].values():
        state["file"] = shared / Path(state["file"]).relative_to("../../../shared")
    return tables


def house_maps(state, election):
    return [f"rep-{state}-{election}", f"neutral-{state}", f"dem-{state}-{election}"]


def seat_counts(results):
    """Plans by ensemble, election, chain and Democratic seats."""
    query = "SELECT ensemble, election, chain, seats, count(*) AS plans FROM outcomes GROUP BY ALL"
    return results.sql(query).set_index(["ensemble", "election"]).sort_index()


def shares(rows, weight="plans"):
    by_seats = rows.astype({weight: float}).groupby("seats")[weight].sum()
    return by_seats / by_seats.sum()


def distance(a, b):
    """Total variation."""
    return a.sub(b, fill_value=0).abs().sum() / 2


def describe(rows, weight="plans"):
    def mean(share):
        return share @ share.index

    pooled = shares(rows, weight)
    row = {"fewest": pooled.index.min(), "most": pooled.index.max(), "mean": mean(pooled)}
    row["sd"] = (pooled @ (pooled.index - row["mean"]) ** 2) ** 0.5
    if "chain" in rows:
        chains = [shares(each) for _, each in rows.groupby("chain")]
        row |= {"lowest_chain": min(map(mean, chains)), "highest_chain": max(map(mean, chains))}
        row["between_chains"] = max(distance(a, b) for a, b in combinations(chains, 2))
    return row


def senate_seats(counts, exact, paper):
    """The first two experiments, with each distribution's distance to the paper's and the exact."""
    rows = []
    for state, election in ELECTIONS:
        theirs = paper[(paper["state"] == state) & (paper["election"] == election)]
        sources = {
            "exact": exact[state][exact[state]["election"] == election],
            "paper's swap": theirs.rename(columns={"share": "plans"}),
            "swap": counts.loc[f"swap-{state}_house", election],
            "starts": counts.loc[f"starts-{state}_house", election],
            "recom": counts.loc[f"recom-{state}", election],
        }
        for source, found in sources.items():
            row = {"state": state, "election": election, "source": source} | describe(found)
            row["to_paper"] = distance(shares(found), shares(sources["paper's swap"]))
            rows.append(row | {"to_exact": distance(shares(found), shares(sources["exact"]))})
    return pd.DataFrame(rows)


def biased_houses(results, counts):
    """The third experiment: each House map's seats, and those of the Senate maps nested in it."""
    seats = results.sql("FROM named_outcomes").set_index(["state", "election", "plan"])["seats"]
    rows = []
    for state, election in ELECTIONS:
        usual = describe(counts.loc[f"house-{state}", election])
        for house in house_maps(state, election):
            row = {"election": election, "house_map": house}
            row["house_seats"] = seats[state, election, house]
            row |= {f"usual_house_{end}": usual[end] for end in ("fewest", "most")}
            rows.append(row | describe(counts.loc[f"on-{house}", election]))
    return pd.DataFrame(rows)


def swap_mixing(results):
    found = pd.concat(results.diagnose(f"swap-{state}_house") for state in ("OH", "WI"))
    columns = ["ensemble", "election", "repeat_rate", "rhat", "ess_bulk", "mcse"]
    return found[found["score"] == "seats"][[*columns, "autocorrelation_1000"]]


def swap_reach(results, state):
    """How many uniform plans have a Senate district that Swap never drew, in every 100th step."""
    query = """
        WITH senate AS (
            SELECT chain, step, list_sort(list(unit)) AS houses FROM assignments
            WHERE ensemble = $exact GROUP BY chain, step, district
        ), drawn AS (
            SELECT DISTINCT list_sort(list(unit)) AS houses, true AS seen FROM assignments
            WHERE ensemble = $swap AND step % 100 = 0 GROUP BY chain, step, district
        )
        SELECT $swap AS ensemble, count(DISTINCT houses) AS senate_districts,
               count(DISTINCT houses) FILTER (seen IS NULL) AS never_drawn,
               count(DISTINCT (chain, step)) FILTER (seen IS NULL) / count(DISTINCT (chain, step))
                   AS share_of_plans_with_one
        FROM senate LEFT JOIN drawn USING (houses)
    """
    return results.sql(query, {"exact": f"exact-{state}_house", "swap": f"swap-{state}_house"})


def draw(results, state, election, exact):
    swap, starts = f"swap-{state}_house", f"starts-{state}_house"
    both = [swap, f"recom-{state}"]
    yield "seats", seats_side_by_side(results, both, election, "enacted", exact)
    yield "tails", seats_side_by_side(results, [swap], election, exact=exact, log=True)
    yield "ranked-shares", ranked_shares_side_by_side(results, both, election)
    yield "autocorrelation", figures.traces(results, swap, [("seats", election)])
    yield "settling", figures.settling(results, swap, election)
    yield "starts", figures.seats_by_chain(results, starts, election)
    nested = [f"on-{house}" for house in house_maps(state, election)]
    yield "biased-seats", seats_side_by_side(results, nested, election)
    yield "biased-ranked-shares", ranked_shares_side_by_side(results, nested, election)


def main(out, shared):
    tables = study(shared)
    results = manymaps.run(tables, out / "results")
    exact = {s: manymaps.nestings(tables, f"swap-{s}_house").seats() for s in ("OH", "WI")}
    counts, paper = seat_counts(results), pd.read_csv(shared / "reference/nesting_swap_seats.csv")
    pd.concat(exact, names=["state"]).droplevel(1).to_csv(out / "exact.csv")
    for name, table in {
        "senate-seats": senate_seats(counts, exact, paper),
        "swap-mixing": swap_mixing(results),
        "swap-reach": pd.concat(swap_reach(results, state) for state in exact),
        "biased-houses": biased_houses(results, counts),
    }.items():
        table.to_csv(out / f"{name}.csv", index=False)
        print(f"\n{name}\n{table.round(3).to_string(index=False, na_rep='')}")
    print("", *map(results.verdict, results.names()), sep="\n")
    for state, election in ELECTIONS:
        for name, figure in draw(results, state, election, exact[state]):
            figure.savefig(out / f"{state}-{election}-{name}.png", dpi=110)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    folders = [*sys.argv[1:], os.environ.get("MANYMAPS_SHARED", "../shared")]
    main(Path(folders[0]), Path(folders[1]))
