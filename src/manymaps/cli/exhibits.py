"""Commands that say what the ensembles show."""

import sys
from typing import Annotated, Literal

from typer import Argument, Option

import manymaps
from manymaps.cli.app import InProcess, Out, app

Format = Literal["table", "json"]
Ensemble = Annotated[str | None, Option(help="Only this ensemble.")]
Shares = Annotated[
    list[str] | None, Option(help='Also rank districts by a ratio of tallies, such as "black/vap".')
]
DIAGNOSTICS = ["score", "election", "rank", "mean", "mcse", "rhat", "ess_bulk", "ess_tail"]
DIAGNOSTICS += ["converged", "autocorrelation_100", "first_10_distance", "chain_distance"]


@app.command()
def diagnose(
    out: Out, ensemble: Ensemble = None, share: Shares = None, format: Format = "table"
) -> None:
    """Say whether the chains have converged, score by score."""
    from manymaps.analysis.convergence import table
    from manymaps.cli.output import print_json, print_table

    diagnoses = manymaps.open(out).diagnoses(ensemble, share or ())
    if format == "json":
        print_json(table(diagnoses))
    for each in diagnoses:
        if format == "table" and each.rows:
            print_table(table([each])[DIAGNOSTICS].round({"ess_bulk": 0, "ess_tail": 0}), 4, "")
        lines = [*each.notes(), str(each.verdict), ""]
        print(*lines, sep="\n", file=sys.stderr if format == "json" else sys.stdout)


@app.command()
def demo(
    out: Annotated[str, Argument(help="A new folder.")] = "demo",
    units: Annotated[int, Option(help="How many precincts to generate.")] = 1500,
    in_process: InProcess = False,
) -> None:
    """Make a synthetic state, run a study on it, and print what it found."""
    from manymaps.cli.output import print_table

    results = manymaps.demo(out, units=units, in_process=in_process)
    print("Synthetica is a synthetic state: nothing here is real.\n")
    print_table(
        results.sql(
            "SELECT ensemble, seats AS blue_seats, count(*) AS plans,"
            " seats IN (SELECT seats FROM named_outcomes) AS as_enacted"
            " FROM outcomes GROUP BY ALL ORDER BY ALL"
        )
    )
