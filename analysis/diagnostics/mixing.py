"""Computes R-hat, effective sample sizes and errors from one score's values as [chain, step].

R-hat and the effective sample sizes are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner
(2021), as Stan and ArviZ compute them.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft
from scipy.special import ndtri

from manymaps.store.scan import Array

FEWEST_STEPS = 4  # each half of a chain needs a variance
TAILS = (0.05, 0.95)
DISTANCE_BINS = 1000
SERIAL_LAGS = 8
BATCHES = 16  # fewer make the error of a share noisy, and more miss slower drifts


def mixing(draws: Array, independent: bool = False) -> dict[str, float]:
    """Return `rhat`, `ess_bulk` and `ess_tail`. All are NaN for a constant.

    One chain has no R-hat, unless its draws are `independent`: then it has that of its two halves.
    A plan without the score, such as a sweep without a declination, ranks below all others.
    """
    if not varies(draws) or draws.shape[1] < FEWEST_STEPS:
        return dict.fromkeys(("rhat", "ess_bulk", "ess_tail"), np.nan)
    draws = _filled(draws)
    halves = _halves(draws)
    # Each distinct value is ranked once, for both the values and their distances from the median.
    values, which, counts = np.unique(halves, return_inverse=True, return_counts=True)
    ranked = np.repeat(values, counts)
    median = (ranked[len(ranked) // 2 - 1] + ranked[len(ranked) // 2]) / 2
    fold = np.unique(np.abs(values - median), return_inverse=True)[1]
    bulk = _normal_scores(counts)[which]
    folded = _normal_scores(np.bincount(fold, counts))[fold][which]
    if draws.size > halves.size:  # the halves leave out an odd chain's middle step
        ranked = np.sort(draws, axis=None)
    return {
        "rhat": np.fmax(_rhat(bulk), _rhat(folded)) if len(draws) > 1 or independent else np.nan,
        "ess_bulk": _ess(bulk),
        "ess_tail": min(_ess(halves <= _quantile(ranked, share)) for share in TAILS),
    }


def mcse(draws: Array) -> float:
    """Return the Monte Carlo standard error of the mean, over the plans that have a value."""
    defined = ~np.isnan(draws)
    if draws.shape[1] < FEWEST_STEPS or not defined.any() or not varies(draws[defined]):
        return np.nan
    terms = _error_terms(draws)
    return float(terms.std(ddof=1) / np.sqrt(_ess(_halves(terms))))


def share_error(draws: Array) -> float:
    """Return the standard error of a share, from ones and zeros.

    It is `mcse`, or the error of batch means if that is larger. `mcse` stops summing
    autocorrelations where they sink into noise, so it misses a drift that is faint but slow. The
    means of a few long batches show that drift.
    """
    if np.isnan(error := mcse(draws)):
        return error
    per_chain = min(math.ceil(BATCHES / len(draws)), draws.shape[1])
    batches = np.array_split(_error_terms(draws), per_chain, axis=1)
    means = np.concatenate([batch.mean(axis=1) for batch in batches])
    return max(error, float(means.std(ddof=1) / np.sqrt(len(means))))


def _error_terms(draws: Array) -> Array:
    """Linearise the mean over the plans that have a value, which is a ratio of two sums."""
    defined = ~np.isnan(draws)
    return np.where(defined, draws - np.nanmean(draws), 0) / defined.mean()


def autocorrelation(draws: Array) -> Array:
    """Return the autocorrelation by lag from 0, pooled over the chains.

    Each chain is taken about its own mean. The result is NaN if no chain varies.
    """
    if not any(map(varies, draws)):
        return np.full(draws.shape[1], np.nan)
    covariance = _autocovariance(_filled(draws))
    return covariance / covariance[0]


def serial_z(chains: Sequence[Array]) -> float:
    """Return the largest z-score of the autocorrelation over the first few lags.

    The error comes from the products themselves, so two rare values side by side count for little.
    """
    values = _filled(np.concatenate(chains))
    if not varies(values):
        return 0
    centred = np.split(values - values.mean(), np.cumsum([len(each) for each in chains])[:-1])
    worst = 0.0
    for lag in range(1, SERIAL_LAGS + 1):
        products = np.concatenate([each[lag:] * each[:-lag] for each in centred])
        if products.any():
            worst = max(worst, float(products.sum() / np.linalg.norm(products)))
    return worst


def distances(draws: Array) -> dict[str, float]:
    """Return Kolmogorov-Smirnov distances, to within 0.001.

    They are the largest between two chains, and from the chains' first 10% and 50% to the whole.
    """
    draws, steps = _filled(draws), draws.shape[1]
    ranked = np.sort(draws, axis=None)
    grid = np.unique(ranked[np.linspace(0, draws.size - 1, DISTANCE_BINS + 1).astype(int)])

    def cumulative(ascending: Array) -> Array:
        return np.searchsorted(ascending, grid, "right") / len(ascending)

    by_chain = [cumulative(np.sort(chain)) for chain in draws]
    found = {"chain_distance": np.ptp(by_chain, axis=0).max() if len(draws) > 1 else np.nan}
    for percent in (10, 50):
        start = np.sort(draws[:, : max(1, steps * percent // 100)], axis=None)
        found[f"first_{percent}_distance"] = np.abs(cumulative(start) - cumulative(ranked)).max()
    return found


def varies(draws: Array) -> bool:
    """Say whether the values differ. NaN counts as a value of its own."""
    missing = np.isnan(draws)
    if missing.any():
        return not missing.all()
    return bool(draws.size and draws.min() < draws.max())


def _filled(draws: Array) -> Array:
    """Replace NaN with a value below all the others."""
    missing = np.isnan(draws)
    if not missing.any():
        return draws
    low, high = (0, 0) if missing.all() else (np.nanmin(draws), np.nanmax(draws))
    return np.where(missing, low - (high - low or 1), draws)


def _halves(draws: Array) -> Array:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(counts: Array) -> Array:
    """Return, for each distinct value in order, the normal quantile of its mean rank."""
    last = np.cumsum(counts)
    return ndtri((last - (counts - 1) / 2 - 3 / 8) / (last[-1] + 1 / 4))


def _quantile(ranked: Array, share: float) -> float:
    """Return a quantile, rounded as in ArviZ: the last bit decides where tied plans fall."""
    whole, part = divmod(len(ranked) * share + (1 - share), 1)
    return (1 - part) * ranked[int(whole) - 1] + part * ranked[int(whole)]


def _rhat(halves: Array) -> float:
    steps = halves.shape[1]
    if not np.ptp(halves, axis=1).any():
        return np.inf if varies(halves) else np.nan
    within, between = halves.var(axis=1, ddof=1).mean(), halves.mean(axis=1).var(ddof=1)
    return float(np.sqrt(between / within + (steps - 1) / steps))


def _autocovariance(chains: Array) -> Array:
    """Return the autocovariance by lag, as a mean over the chains.

    Single precision halves the time, and moves results by about 1e-6.
    """
    steps = chains.shape[1]
    size, scale = fft.next_fast_len(2 * steps, real=True), float(chains.max()) - float(chains.min())
    padded = np.zeros((len(chains), size), np.float32)
    np.divide(chains - chains.mean(axis=1, keepdims=True), scale, out=padded[:, :steps])
    spectrum = fft.rfft(padded)
    power = (np.square(spectrum.real) + np.square(spectrum.imag)).mean(axis=0)
    return fft.irfft(power, size)[:steps].astype(float) * (scale * scale / steps)


def _ess(halves: Array) -> float:
    """Estimate the effective sample size by Geyer's initial monotone sequence.

    Pairs of lags count until one is not positive.
    """
    steps = halves.shape[1]
    if halves.min() == halves.max():
        return float(halves.size)
    covariance = _autocovariance(halves)
    within = covariance[0] * steps / (steps - 1)
    rho = 1 - (within - covariance) / (covariance[0] + halves.mean(axis=1).var(ddof=1))
    rho[0] = 1
    most = max(0, (steps - 3) // 2)
    pairs = rho[0 : 2 * most + 2 : 2] + rho[1 : 2 * most + 2 : 2]
    stop = int(np.argmax(np.r_[pairs[:most] <= 0, True]))
    last = rho[2 * stop] if rho[2 * stop] > 0 or pairs[stop] >= 0 else 0
    time = 2 * np.minimum.accumulate(pairs[:stop]).sum() + last - 1
    return float(halves.size / max(time, 1 / np.log10(halves.size)))
