import os

import pytest

# Before any of these libraries is imported: the tests call nothing beyond loopback.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    AWS_EC2_METADATA_DISABLED="true",
    MPLBACKEND="Agg",
)

from helpers import SHARED

import manymaps


@pytest.fixture(scope="session", autouse=True)
def one_tracking_store(tmp_path_factory):
    """A new MLflow database takes seconds to make, so runs share one unless a test unsets this."""
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture(scope="session")
def data():
    if not (SHARED / "data").is_dir():
        pytest.skip(f"no real data in {SHARED}; set MANYMAPS_SHARED")
    return SHARED / "data"


@pytest.fixture(scope="session")
def synthetic():
    """400 precincts, with an enacted plan of 4 districts."""
    return manymaps.synthetic_state(400, districts=4)


@pytest.fixture(scope="session")
def synthetic_file(synthetic, tmp_path_factory):
    path = tmp_path_factory.mktemp("state") / "synthetic.parquet"
    synthetic.to_parquet(path)
    return path


@pytest.fixture
def study(synthetic_file):
    """A small study as a dictionary, for a test to change."""
    return {
        "states": {
            "S": {
                "file": str(synthetic_file),
                "id": "precinct",
                "population": "population",
                "county": "county",
                "tallies": ["minority"],
                "elections": {"E": {"blue": "blue", "gold": "gold"}},
                "plans": {"enacted": "enacted"},
            }
        },
        "ensembles": {
            "e": {
                "state": "S",
                "districts": 4,
                "tolerance": 0.05,
                "chains": 2,
                "steps": 300,
                "seed": 1,
            }
        },
    }
