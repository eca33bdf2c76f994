"""The command `manymaps query`, which runs SQL over the results."""

from typing import Annotated, Literal

from typer import Argument

import manymaps
from manymaps.cli.app import Out, app


@app.command()
def query(
    out: Out,
    sql: Annotated[str, Argument(help="A query over the views, such as plans and outcomes.")],
    format: Literal["table", "csv", "json", "parquet"] = "table",
) -> None:
    """Run SQL over the results."""
    from manymaps.cli.output import print_relation

    with manymaps.open(out).relation(sql) as rows:
        print_relation(rows, format)
