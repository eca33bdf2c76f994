"""Commands that say what the ensembles show."""

from typing import Annotated

from typer import Argument, Option

import manymaps
from manymaps.cli.app import InProcess, app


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
