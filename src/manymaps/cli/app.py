"""The Typer application, and the arguments that its commands share.

Each command is a thin call into the Python API, which it imports only when it runs.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import manymaps

app = Typer(
    help="Draw large ensembles of districting plans, and see where a plan stands among them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Study = Annotated[Path, Argument(help="A study file, in TOML.")]
Out = Annotated[str, Argument(help="The results of a run.")]
InProcess = Annotated[bool, Option("--in-process", help="Run the chains without Ray.")]


def _version(wanted: bool) -> None:
    if wanted:
        print(f"manymaps {manymaps.__version__}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    pass
