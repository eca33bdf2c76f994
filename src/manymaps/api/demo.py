"""`demo`, which runs a study of an invented state, so that manymaps can be tried without data."""

import io
import os
from pathlib import Path

from manymaps.analysis.results import Results
from manymaps.errors import InputError
from manymaps.geography.synthetic import synthetic_state
from manymaps.orchestration.driver import run
from manymaps.store.backends.locate import folder_at

STUDY = """\
# Synthetica is generated. None of its places, people or votes is real.
[states.Synthetica]
file = "synthetic_precincts.parquet"
id = "precinct"
population = "population"
county = "county"
tallies = ["minority"]
elections.synthetic = { blue = "blue", gold = "gold" }
plans.enacted = "enacted"

[ensembles.congress]
state = "Synthetica"
districts = 8
weights = ["standard", "county"]
tolerance = 0.05
seed = 1
"""


def demo(
    out: str | os.PathLike[str] = "demo", *, units: int = 1500, in_process: bool = False
) -> Results:
    """Generate a synthetic state, write a study of it, and run that study.

    Args:
        out: A new folder, for the state, the study and the results.
        units: How many precincts the state has, from 300 to 1,000,000.
        in_process: Whether to run the chains in this process, without Ray.

    Returns:
        The results, in which the state has a named plan called `enacted`.
    """
    if not 300 <= units <= 1_000_000:
        raise InputError("the demo's state has from 300 to 1,000,000 units.")
    folder = folder_at(out)
    polygons = io.BytesIO()
    synthetic_state(units).to_parquet(polygons)
    files = {
        "synthetic_study.toml": STUDY.encode(),
        "synthetic_precincts.parquet": polygons.getvalue(),
    }
    if folder.names() and not all(map(folder.has, files)):
        raise InputError(f"{folder} already holds other files.", "Give the demo a new folder.")
    for name, data in files.items():
        if not folder.has(name):  # a reader may have edited it
            folder.write(name, data)
    return run(Path(folder.root, "synthetic_study.toml"), out, in_process=in_process)
