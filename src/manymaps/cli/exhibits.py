"""Defines the commands `diagnose`, `compare`, `report` and `demo`."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

import manymaps
from manymaps.cli.app import InProcess, Out, app

if TYPE_CHECKING:
    import pandas as pd

Format = Literal["table", "json"]
Ensemble = Annotated[str | None, Option(help="Only this ensemble.")]
State = Annotated[
    str | None, Option(help="Only this state's ensembles. Needed if a plan file's ids fit several.")
]
Shares = Annotated[
    list[str] | None,
    Option(help='Also rank districts by a district score, or an expression such as "black / vap".'),
]
DIAGNOSTICS = ["score", "election", "rank", "mean", "mcse", "rhat", "ess_bulk", "ess_tail"]
DIAGNOSTICS += ["converged", "autocorrelation_100", "first_10_distance", "chain_distance"]


@app.command()
def diagnose(
    out: Out, ensemble: Ensemble = None, share: Shares = None, format: Format = "table"
) -> None:
    """Say whether the chains have converged, and whether ensembles of one target agree."""
    from manymaps.analysis.diagnostics.agreement import agreements
    from manymaps.analysis.diagnostics.convergence import table
    from manymaps.analysis.wording import rhat, size
    from manymaps.cli.output import print_json, print_table

    results, prose = manymaps.open(out), sys.stderr if format == "json" else sys.stdout
    diagnoses = results.diagnoses(ensemble, share or ())
    if format == "json":
        print_json(table(diagnoses))
    for each in diagnoses:
        if format == "table" and each.rows and each.verdict.converged is not None:
            rows = table([each])[DIAGNOSTICS]
            for column, rounded in {"rhat": rhat, "ess_bulk": size, "ess_tail": size}.items():
                rows[column] = rows[column].map(rounded, na_action="ignore")
            print_table(rows, 4, "")
        lines = [*each.notes(), str(each.verdict), ""]
        print(*lines, sep="\n", file=prose)
    verdicts = [each.verdict for each in diagnoses]
    for agreement in agreements(results, results.names(ensemble), share or (), verdicts):
        print(agreement, file=prose)


@app.command()
def compare(
    out: Out,
    plan: Annotated[
        str, Option(help="A plan that the study names, or a CSV of ids and districts.")
    ],
    ensemble: Ensemble = None,
    state: State = None,
    share: Annotated[
        list[str] | None,
        Option(
            help='Also give p-values for a district score, or an expression such as "black / vap".'
        ),
    ] = None,
    format: Format = "table",
) -> None:
    """Say where a plan stands among the ensembles, score by score."""
    from manymaps.cli.output import print_json

    rows = manymaps.open(out).compare(plan, ensemble, state, share or ())
    if format == "json":
        print_json(rows)
        print(*rows["verdict"].unique(), sep="\n", file=sys.stderr)
    else:
        _print_comparison(plan, rows)


def _print_comparison(plan: str, rows: "pd.DataFrame") -> None:
    from manymaps.analysis.comparison.by_score import SIDES, beyond_all
    from manymaps.analysis.wording import share_with_error
    from manymaps.cli.output import print_table

    for ensemble, own in rows.groupby("ensemble", sort=False):
        if own["around"].notna().all():
            _print_among_branches(plan, own)
            continue
        print(f'Plan "{plan}" among the {own["plans"].max():,} plans of ensemble "{ensemble}":')
        shown = own[["score", "election", "value", "median", "low", "high"]]
        for side in SIDES:
            shares = own[side].combine(own[f"mcse_{side}"], share_with_error)
            shown = shown.assign(**{side: shares.mask(own["forced"], "by rule")})
        print_table(shown, 4, "")
        for broken in own["broken_rules"].dropna().unique():
            print(f"The plan breaks the ensemble's rules: {broken}.")
        for row in own.to_dict("records"):
            if beyond_all(row):
                print(row["finding"])
        print(own["verdict"].iloc[0], end="\n\n")


def _print_among_branches(plan: str, rows: "pd.DataFrame") -> None:
    from manymaps.analysis.comparison.by_score import SIDES
    from manymaps.analysis.comparison.p_values import P_VALUES
    from manymaps.analysis.wording import p_value
    from manymaps.cli.output import print_table

    first = rows.iloc[0]
    print(f'Plan "{plan}", and how many branches of ensemble "{first["ensemble"]}" lie each way:')
    shown = rows[["score", "election", "rank", "value"]].assign(
        **{side: (rows[side] * rows["plans"]).round().astype(int) for side in SIDES},
        **{name: rows[name].map(p_value, na_action="ignore") for name in P_VALUES},
    )
    print_table(shown, 4, "")
    print(first["verdict"], end="\n\n")


@app.command()
def report(
    out: Out,
    plan: Annotated[
        list[str] | None, Option(help="A named plan or a CSV. [default: every named plan]")
    ] = None,
    ensemble: Ensemble = None,
    share: Shares = None,
    state: State = None,
) -> None:
    """Write OUT/report.html: findings, maps, figures, convergence and methods, in one file."""
    print(manymaps.open(out).report(plan, ensemble, share or (), state))


@app.command()
def demo(
    out: Annotated[str, Argument(help="A new folder.")] = "demo",
    units: Annotated[int, Option(help="How many precincts to generate.")] = 1500,
    in_process: InProcess = False,
) -> None:
    """Make a synthetic state, run a study on it, and print what it found."""
    from manymaps.analysis.wording import HEADLINES

    results = manymaps.demo(out, units=units, in_process=in_process)
    print("Synthetica is a synthetic state: nothing here is real.\n")
    rows = results.compare("enacted")
    _print_comparison("enacted", rows[rows["score"].isin(HEADLINES)])
    print(f"The report is {results.report()}")
