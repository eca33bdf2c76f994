"""Draw large ensembles of districting plans, and see where a given plan stands among them.

results = manymaps.run("study.toml", "out")
results.sql("SELECT seats, count(*) FROM outcomes GROUP BY seats")
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from manymaps.errors import InputError, RunError, StoreError

if TYPE_CHECKING:
    from manymaps.analysis.results import Results
    from manymaps.api.chain import Chain
    from manymaps.api.check import check
    from manymaps.api.demo import demo
    from manymaps.api.exporting import export
    from manymaps.api.importing import import_plans
    from manymaps.api.nestings import nestings
    from manymaps.api.status import status
    from manymaps.api.submit import submit
    from manymaps.api.verify import verify
    from manymaps.geography.graph import DualGraph
    from manymaps.geography.synthetic import synthetic_state
    from manymaps.orchestration.driver import run
    from manymaps.orchestration.tracking.ui import ui

    __version__: str

__all__ = [
    "Chain",
    "DualGraph",
    "InputError",
    "Results",
    "RunError",
    "StoreError",
    "check",
    "demo",
    "export",
    "import_plans",
    "nestings",
    "open",
    "run",
    "status",
    "submit",
    "synthetic_state",
    "ui",
    "verify",
]

# Imported on first use, so that a command pays only for the libraries that it needs.
_MODULES = {
    "Chain": "api.chain",
    "DualGraph": "geography.graph",
    "Results": "analysis.results",
    "check": "api.check",
    "demo": "api.demo",
    "export": "api.exporting",
    "import_plans": "api.importing",
    "nestings": "api.nestings",
    "run": "orchestration.driver",
    "status": "api.status",
    "submit": "api.submit",
    "synthetic_state": "geography.synthetic",
    "ui": "orchestration.tracking.ui",
    "verify": "api.verify",
}


def open(out: str | os.PathLike[str]) -> "Results":
    """Open the results of a run, to query, diagnose, compare or report on them.

    Args:
        out: The folder or `s3://` URI that the run wrote to. The run may still be going.

    Returns:
        The results. Each of their calls sees what has been stored by then.
    """
    from manymaps.analysis.results import Results

    return Results(out)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version("manymaps")
    if name not in _MODULES:
        raise AttributeError(f"module 'manymaps' has no attribute {name!r}")
    return getattr(importlib.import_module(f"manymaps.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
