"""Commands that run a study and watch it."""

import sys
from typing import Annotated

from typer import Option

import manymaps
from manymaps.cli.app import InProcess, Out, Study, app


@app.command()
def run(
    study: Study,
    out: Annotated[str, Option(help="A folder for the results.")],
    workers: Annotated[int | None, Option(help="[default: one for each CPU]")] = None,
    address: Annotated[str | None, Option(help="A Ray cluster. [default: a private Ray]")] = None,
    in_process: InProcess = False,
    tracking_uri: Annotated[
        str | None, Option(help="[default: MLFLOW_TRACKING_URI, else OUT/mlflow.db]")
    ] = None,
    segment_steps: Annotated[int | None, Option(help="The most steps in one shard.")] = None,
) -> None:
    """Draw, store and score a study's ensembles. The same command resumes and extends them."""
    from manymaps.cli.output import print_table

    try:
        results = manymaps.run(
            study,
            out,
            workers=workers,
            address=address,
            in_process=in_process,
            tracking_uri=tracking_uri,
            segment_steps=segment_steps,
        )
    except KeyboardInterrupt:
        raise manymaps.RunError("interrupted. The same command will go on from here.") from None
    print_table(results.sql("SELECT ensemble, status, plans, seed FROM ensembles"))


@app.command()
def ui(out: Out, port: int = 5000) -> None:
    """Serve the MLflow UI for OUT, on loopback, until interrupted."""
    server = manymaps.ui(out, port)
    print(f"MLflow is starting at http://127.0.0.1:{port}", file=sys.stderr)
    try:
        if server.wait():
            raise manymaps.RunError("the MLflow UI stopped. If the port is in use, give --port.")
    except KeyboardInterrupt:
        server.terminate()
        server.wait()
