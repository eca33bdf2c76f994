"""Set the Monte Carlo error that `compare` states beside the true spread over independent runs.

python benchmarks/errors.py FOLDER [--runs 300]

A run is four chains. `ratio` is the standard deviation of a share over the runs, divided by the
root mean square of its stated errors: above 1, they are too small. `misses` is the share of runs
that are more than two errors from the mean of all. The `usual` columns are for `mixing.mcse` alone.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal, special

import manymaps
from manymaps.analysis.diagnostics import mixing
from manymaps.analysis.diagnostics.convergence import shortfall
from manymaps.analysis.draws import Draws, Score

CHAINS, FEW_RUNS = 4, 66
DISTRICTS, STEPS = 12, 8000
SHARES = (0.5, 0.1, 0.01, 0.001)
SCORES = [Score("cut_edges"), Score("polsby_popper")]
SCORES += [Score("mean_median", "E"), Score("efficiency_gap", "E")]
RANDOM = np.random.default_rng(1)


def autoregressive(time: float, runs: int, steps: int) -> np.ndarray:
    """Stationary standard normal series, as [run, chain, step], with this autocorrelation time."""
    memory = (time - 1) / (time + 1)
    noise = RANDOM.normal(size=(runs, CHAINS, steps))
    noise[..., 1:] *= np.sqrt(1 - memory**2)
    return signal.lfilter([1], [1, -memory], noise)


def calibration(name: str, runs: np.ndarray, cuts: dict[float, float]) -> list[dict]:
    """A row for each nominal share, from the values below its cut."""
    checks = pd.DataFrame([mixing.mixing(run) | {"varies": True} for run in runs])
    passed = (checks.apply(shortfall, axis=1) <= 1).to_numpy()
    rows = []
    for share, cut in cuts.items():
        below = (runs < cut).astype(float)
        shares = below.mean(axis=(1, 2))
        usual = np.array([mixing.mcse(run) for run in below])
        errors = np.array([mixing.share_error(run) for run in below])
        stated = np.flatnonzero(~np.isnan(errors))
        distance, judged = np.abs(shares - shares.mean())[stated], stated[passed[stated]]
        few = RANDOM.choice(stated, (2000, FEW_RUNS))
        row = {"series": name, "share": share, "ess": checks["ess_bulk"].median()}
        row["usual ratio"] = ratio(shares, usual)
        row["usual misses"] = np.mean(distance > 2 * usual[stated])
        if len(judged) >= FEW_RUNS:
            row["usual ratio if converged"] = ratio(shares[judged], usual[judged])
        row[f"sd of it in {FEW_RUNS} runs"] = ratio(shares[few], usual[few]).std()
        row["ratio"] = ratio(shares, errors)
        row["misses"] = np.mean(distance > 2 * errors[stated])
        rows.append(row)
    return rows


def ratio(shares: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return shares.std(axis=-1, ddof=1) / np.sqrt(np.nanmean(errors**2, axis=-1))


def known_series(runs: int) -> list[dict]:
    cuts = {share: special.ndtri(share) for share in SHARES}
    rows = calibration("AR, time 16", autoregressive(16, runs, 2000), cuts)
    for time in (100, 1000):  # 2% of the variance is slow
        fast, slow = autoregressive(4, runs, 2000), autoregressive(time, runs, 2000)
        mixed = np.sqrt(0.98) * fast + np.sqrt(0.02) * slow
        rows += calibration(f"AR, times 4 and {time}", mixed, cuts)
    return rows


def recom(folder: Path, runs: int) -> list[dict]:
    """Chains have independent streams, so every four of one large ensemble are a run."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (file := folder / "state.parquet").exists():
        manymaps.synthetic_state(200, districts=DISTRICTS).to_parquet(file)
    state = {"file": str(file), "id": "precinct", "population": "population"}
    state["elections"] = {"E": {"blue": "blue", "gold": "gold"}}
    ensemble = {"state": "S", "districts": DISTRICTS, "tolerance": 0.1, "steps": STEPS}
    study = {
        "states": {"S": state},
        "ensembles": {"e": ensemble | {"chains": CHAINS * runs, "seed": 2}},
    }
    results = manymaps.run(study, folder / "out", in_process=True, progress=False)
    rows = []
    for series in Draws(results, "e").series(SCORES):
        values = series.matrix().reshape(runs, CHAINS, -1)
        cuts = {share: np.quantile(values, share) for share in SHARES}
        for length in (STEPS // 4, STEPS):
            name = f"ReCom, {length} steps"
            rows += calibration(name, values[..., :length], cuts)
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=300)
    options = parser.parse_args()
    rows = known_series(5 * options.runs) + recom(options.folder, options.runs)
    means = pd.DataFrame(rows).groupby(["series", "share"], sort=False).mean()  # over the scores
    print(means.to_string(float_format="{:.3f}".format))
