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
    from manymaps.geography.graph import DualGraph
    from manymaps.geography.synthetic import synthetic_state
    from manymaps.orchestration.chain import Chain
    from manymaps.orchestration.check import check
    from manymaps.orchestration.demo import demo
    from manymaps.orchestration.exporting import export
    from manymaps.orchestration.importing import import_plans
    from manymaps.orchestration.nestings import nestings
    from manymaps.orchestration.run import run
    from manymaps.orchestration.status import status
    from manymaps.orchestration.submit import submit
    from manymaps.orchestration.tracking_ui import ui
    from manymaps.orchestration.verify import verify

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
_HOMES = {
    "Chain": "orchestration.chain",
    "DualGraph": "geography.graph",
    "Results": "analysis.results",
    "check": "orchestration.check",
    "demo": "orchestration.demo",
    "export": "orchestration.exporting",
    "import_plans": "orchestration.importing",
    "nestings": "orchestration.nestings",
    "run": "orchestration.run",
    "status": "orchestration.status",
    "submit": "orchestration.submit",
    "synthetic_state": "geography.synthetic",
    "ui": "orchestration.tracking_ui",
    "verify": "orchestration.verify",
}


def open(out: str | os.PathLike[str]) -> "Results":
    """The results in OUT."""
    from manymaps.analysis.results import Results

    return Results(out)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'manymaps' has no attribute {name!r}")
    return getattr(importlib.import_module(f"manymaps.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
