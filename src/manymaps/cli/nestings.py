"""The command `manymaps nestings`, which counts a House map's nested plans."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import manymaps
from manymaps.cli.app import Study, app


@app.command()
def nestings(
    study: Study,
    ensemble: Annotated[str | None, Option(help="One with method swap or exact.")] = None,
    format: Literal["table", "json"] = "table",
    fewest: Annotated[Path | None, Option(help="Write a plan with the fewest seats here.")] = None,
    most: Annotated[Path | None, Option(help="Write a plan with the most seats here.")] = None,
    election: Annotated[str | None, Option(help="For those plans. [default: the first]")] = None,
    out: Annotated[str | None, Option(help="Results, if the House map is a search's.")] = None,
) -> None:
    """Count a House map's nested plans exactly, by the first party's seats."""
    from manymaps.cli.output import print_table
    from manymaps.store.formats.plan_csv import write_plan_csv

    exact = manymaps.nestings(study, ensemble, out)
    seats = exact.seats()
    for path, is_most in ((fewest, False), (most, True)):
        if path is not None:
            chosen = election or next(iter(seats["election"]), "")
            write_plan_csv(exact.extreme_plan(chosen, is_most), path)
    rows = seats.assign(plans=seats["plans"].map(str))
    if format == "json":
        total = [{"election": None, "seats": None, "plans": str(exact.count)}]
        print(json.dumps(rows.to_dict("records") or total))
    print(f"{exact.count:,} nested plans", file=sys.stderr if format == "json" else sys.stdout)
    if format == "table" and len(rows):
        print_table(rows.assign(share=[plans / exact.count for plans in seats["plans"]]))
