"""Studies that the tests of convergence, comparisons, reports and dashboards share."""

from functools import cache

import geopandas
import numpy as np
from helpers import run

import manymaps

ELECTIONS = {"Z": {"blue": "blue", "gold": "gold"}, "A": {"gold": "gold", "minority": "minority"}}
ELECTIONS["sweep"] = {"all": "population", "minority": "minority"}


@cache
def small_study(synthetic_file):
    """`long` converges, `short` does not, and `other` has another district count than `enacted`."""
    state = {"file": str(synthetic_file), "id": "precinct", "population": "population"}
    state |= {"county": "county", "tallies": ["minority"], "plans": {"enacted": "enacted"}}
    common = {"state": "S", "districts": 4, "tolerance": 0.05, "seed": 1}
    study = {
        "states": {"S": state | {"elections": ELECTIONS}},
        "ensembles": {
            "long": common | {"steps": 12_001},
            "short": common | {"steps": 150, "chains": 3, "weights": "county", "scores": ["reock"]},
            "other": common | {"steps": 60, "chains": 2, "districts": 5},
        },
    }
    return run(study, synthetic_file.with_name("exhibits"), segment_steps=5000)


@cache
def nested_study(synthetic_file):
    """Senate plans of 4 districts, on a House map of 12 that the state's precincts make up."""
    folder = synthetic_file.with_name("nested")
    folder.mkdir()
    manymaps.synthetic_state(400, districts=12).to_parquet(folder / "units.parquet")
    state = {"file": str(folder / "units.parquet"), "id": "precinct", "population": "population"}
    state |= {"elections": ELECTIONS, "plans": {"house": "enacted"}}
    common = {"state": "S", "method": "swap", "nest": 3, "base": "house", "seed": 1}
    ensembles = {
        "swap": common | {"steps": 4000},
        "exact": common | {"steps": 500, "method": "exact"},
        "brief": common | {"steps": 25, "chains": 2},
    }
    return run({"states": {"S": state}, "ensembles": ensembles}, folder / "out")


def by_chain(results, ensemble, score, election=None, rank=None, every=1):
    """A score as [chain, step], through the public views."""
    where = f"ensemble = '{ensemble}' AND step % {every} = 0"
    if rank is not None:
        state = results.manifest.states[results.manifest.ensemble(ensemble).settings.state]
        a, b = state.settings.elections[election].values()
        source = (
            f"(SELECT chain, step, list_sort(list({a} / ({a} + {b})))[{rank}] AS ranked_share"
            f" FROM districts WHERE {where} GROUP BY ALL)"
        )
    elif election is not None:
        source = f"outcomes WHERE {where} AND election = '{election}'"
    else:
        source = f"plans WHERE {where}"
    rows = results.sql(f"SELECT chain, {score}::DOUBLE AS x FROM {source} ORDER BY chain, step")
    return rows["x"].to_numpy(float, na_value=np.nan).reshape(rows["chain"].nunique(), -1)


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


HOSTILE = ["<script>alert(1)</script>", 'a"b', "x'; DROP TABLE plans; --", r"$\frac{$ {{7*7}}"]


@cache
def hostile_study(synthetic_file):
    """Every name that a user can choose is one that some language would act on."""
    script, quote, drop, maths = HOSTILE
    folder = synthetic_file.with_name("hostile")
    folder.mkdir()
    units = geopandas.read_parquet(synthetic_file)
    units = units.rename(columns={"blue": quote, "gold": drop, "minority": script})
    units["enacted"] = [HOSTILE[district - 1] for district in units["enacted"]]
    units.to_parquet(folder / "units.parquet")
    state = {"file": str(folder / "units.parquet"), "population": "population", "tallies": [script]}
    state["elections"] = {name: {maths: quote, script: drop} for name in (maths, drop)}
    state["plans"] = dict.fromkeys(HOSTILE, "enacted")
    ensemble = {"state": script, "districts": 4, "tolerance": 0.05, "chains": 2, "steps": 100}
    study = {"states": {script: state}, "ensembles": {"".join(HOSTILE): ensemble | {"seed": 1}}}
    return run(study, folder / "out")
