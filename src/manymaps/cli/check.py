"""The command `manymaps check`, which reports on a study's inputs."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from manymaps.cli.app import Study, app
from manymaps.errors import InputError

PICTURES = (".png", ".pdf", ".svg")


@app.command()
def check(
    study: Study,
    map: Annotated[
        Path | None, Option(help="Draw the trouble spots in this .png, .pdf or .svg file.")
    ] = None,
) -> None:
    """Read the inputs and report on them, without sampling."""
    from manymaps.api.check import check

    if map is not None and map.suffix.lower() not in PICTURES:
        raise InputError(f"the map's name, {map}, must end in one of {', '.join(PICTURES)}.")
    if map is not None and not map.parent.is_dir():
        raise InputError(f"there is no folder {map.parent}.")
    logging.getLogger("manymaps").setLevel(logging.WARNING)  # the report has every note
    found = check(study)
    print(found)
    if map is not None:
        found.figure().savefig(map)
