"""The commands that run a study and watch it: `run`, `submit`, `status`, `verify` and `ui`."""

import math
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import manymaps
from manymaps.cli.app import InProcess, Out, Study, app

OutOption = Annotated[str, Option(help="A folder, or s3://BUCKET/PREFIX, for the results.")]
Workers = Annotated[
    int | None, Option(help="[default: one for each CPU, or on a cluster for each chain]")
]
TrackingUri = Annotated[
    str | None, Option(help="[default: MLFLOW_TRACKING_URI, else OUT/mlflow.db]")
]
Tracking = Annotated[bool, Option(help="Log each ensemble to MLflow.")]
Experiment = Annotated[
    str | None, Option(help="MLflow's experiment. [default: MLFLOW_EXPERIMENT_NAME, else manymaps]")
]
SegmentSteps = Annotated[int | None, Option(help="The most steps in one shard.")]
Format = Literal["table", "json"]


@app.command()
def run(
    study: Study,
    out: OutOption,
    workers: Workers = None,
    address: Annotated[str | None, Option(help="A Ray cluster. [default: a private Ray]")] = None,
    in_process: InProcess = False,
    tracking: Tracking = True,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    segment_steps: SegmentSteps = None,
) -> None:
    """Draw, store and score a study's ensembles. The same command resumes and extends them."""
    _run(
        study,
        out,
        workers=workers,
        address=address,
        in_process=in_process,
        tracking=tracking,
        tracking_uri=tracking_uri,
        experiment=experiment,
        segment_steps=segment_steps,
    )


def _run(study: Any, out: str, **options: Any) -> None:
    try:
        results = manymaps.run(study, out, **options)
    except KeyboardInterrupt:
        raise manymaps.RunError("interrupted. The same command will go on from here.") from None
    manifest = results.manifest
    for search in manifest.searches:
        print(f'Search "{search.name}" found a plan that scores {search.best:g}.')
    if manifest.ensembles:
        status(out)


@app.command()
def submit(
    study: Study,
    out: OutOption,
    address: Annotated[str, Option(help="A Ray job server, such as http://127.0.0.1:8265.")],
    workers: Workers = None,
    tracking: Tracking = True,
    tracking_uri: TrackingUri = None,
    experiment: Experiment = None,
    segment_steps: SegmentSteps = None,
    wait: Annotated[bool, Option(help="Show the job's log until it ends.")] = True,
) -> None:
    """Run a study as a Ray job, with its input files, and print the job's id."""
    job = manymaps.submit(
        study,
        out,
        address,
        workers=workers,
        tracking=tracking,
        tracking_uri=tracking_uri,
        experiment=experiment,
        segment_steps=segment_steps,
        wait=wait,
    )
    print(job)


@app.command(hidden=True)
def run_submitted() -> None:
    """Run the study that `submit` has shipped. This is the command of its Ray job."""
    from manymaps.api.submit import unpack

    study, out, options = unpack(Path.cwd())
    _run(study, out, address="auto", **options)


@app.command()
def status(out: Out, format: Format = "table") -> None:
    """Show how far each ensemble has come, its verdict, and its rejected proposals."""
    from manymaps.cli.output import print_json, print_table

    rows = manymaps.status(out)
    if format == "json":
        pairs = [[{"reason": k, "proposals": v} for k, v in r.items()] for r in rows["rejections"]]
        print_json(rows.assign(rejections=pairs))
        return
    print_table(rows[["ensemble", "status", "plans", "planned", "seed", "cpu_seconds"]], null="")
    shaped = {each.name for each in manymaps.open(out).manifest.ensembles if each.predicate}
    for row in rows.itertuples():
        counts = ", ".join(f"{count:,} for {why}" for why, count in row.rejections.items())
        if row.verdict or row.error or counts:
            opening = f'Ensemble "{row.ensemble}"' + (f", {row.error}" if row.error else ":")
            print(f"\n{row.verdict if row.verdict and not row.error else opening}")
            if math.isnan(row.cpu_seconds):
                counts = "unknown, since its ledger was lost"
            elif row.ensemble in shaped:
                counts = "not counted under a Python predicate"
            print(f"Rejected proposals: {counts or 'none'}.")


@app.command()
def verify(
    out: Out,
    ensemble: Annotated[str | None, Option(help="Only this ensemble.")] = None,
    replay_all: Annotated[bool, Option("--replay-all", help="Draw every shard again.")] = False,
    format: Format = "table",
) -> None:
    """Check every shard's hash, steps, plans and scores, and draw some again from the seed."""
    from manymaps.cli.output import print_json, print_table

    rows = manymaps.verify(out, ensemble, replay_all=replay_all)
    if format == "json":
        print_json(rows)
    else:
        print_table(rows)
    print("No fault was found.", file=sys.stderr)


@app.command()
def ui(
    out: Out,
    port: int = 5000,
    experiment: Annotated[
        str | None, Option(help="The experiment to show. [default: the one with OUT's newest run]")
    ] = None,
) -> None:
    """Serve the MLflow UI for OUT, on loopback, until interrupted."""
    server = manymaps.ui(out, port, experiment=experiment)
    print(f"MLflow is starting at {server.address}", file=sys.stderr)
    try:
        if server.wait():
            raise manymaps.RunError("the MLflow UI stopped. If the port is in use, give --port.")
    except KeyboardInterrupt:
        server.terminate()
        server.wait()
