"""The commands `manymaps export` and `manymaps import`, which exchange plans with other tools."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from manymaps.cli.app import Out, Study, app

State = Annotated[str | None, Option(help="Needed if there are several.")]


@app.command()
def export(
    out: Out,
    file: Annotated[Path, Argument(help="A new file, whose ending says what to write.")],
    ensemble: Annotated[str | None, Option(help="Needed if there are several.")] = None,
    chain: Annotated[
        int | None, Option(help="[default: 0 for a plan, all for an ensemble]")
    ] = None,
    step: Annotated[int | None, Option(help="Picks one plan of the ensemble.")] = None,
    plan: Annotated[str | None, Option(help="A named plan.")] = None,
    state: State = None,
    match_cores: Annotated[
        bool, Option("--match-cores", help="Label districts after the plan that `cores` names.")
    ] = False,
) -> None:
    """Write a plan, an ensemble or a graph for another tool.

    A plan: .csv, or district polygons as .geojson, .gpkg or .parquet. An ensemble: .ben or .jsonl.
    A graph for GerryChain: .json.
    """
    from manymaps.api.exporting import export

    export(
        out,
        file,
        ensemble=ensemble,
        chain=chain,
        step=step,
        plan=plan,
        state=state,
        match_cores=match_cores,
    )


@app.command("import")
def import_plans(
    study: Study,
    files: Annotated[
        list[Path], Argument(help=".ben, .xben, .jsonl or .chain; one for each chain.")
    ],
    out: Annotated[str, Option(help="New or existing results.")],
    name: Annotated[str, Option(help="Of the new ensemble.")],
    state: State = None,
    order: Annotated[
        Path | None,
        Option(help="The files' unit ids, one a line. [default: as in the state's file]"),
    ] = None,
    score: Annotated[list[str] | None, Option(help="reock or convex_hull.")] = None,
    allow_pieces: Annotated[
        bool, Option("--allow-pieces", help="Take districts in pieces.")
    ] = False,
    independent: Annotated[
        bool, Option("--independent", help="The plans are independent draws, not a chain's steps.")
    ] = False,
) -> None:
    """Add another tool's ensemble to OUT, to score, diagnose and compare like any other."""
    from manymaps.api.importing import import_plans
    from manymaps.cli.output import print_table

    lines = None if order is None else order.read_text("utf-8-sig").splitlines()
    ids = None if lines is None else [line.strip() for line in lines if line.strip()]
    results = import_plans(
        study,
        files,
        out,
        name=name,
        state=state,
        order=ids,
        scores=score or (),
        allow_pieces=allow_pieces,
        independent=independent,
    )
    query = "SELECT ensemble, districts, chains, plans FROM ensembles WHERE ensemble = ?"
    print_table(results.sql(query, [name]))
