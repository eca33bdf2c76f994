"""Converts an ensemble's scores to ArviZ's `InferenceData`."""

import logging
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from manymaps.analysis.draws import RANKED_SHARE, Draws
from manymaps.errors import InputError
from manymaps.store.scan import Array

if TYPE_CHECKING:
    from arviz import InferenceData

log = logging.getLogger(__name__)
INSTALL = 'Install it with: pip install "arviz<1"'


def inference_data(draws: Draws, shares: Sequence[str], every: int) -> "InferenceData":
    """Return the scores, and the ranks of `shares`, at every `every`-th step of each chain."""
    arviz, shortest = _arviz(), min(draws.steps)
    if every not in range(1, shortest + 1):
        raise InputError(
            f"every = {every!r} must be a whole number of steps from 1 to {shortest:,}, the length"
            f' of the shortest chain of ensemble "{draws.name}".'
        )
    if shortest < max(draws.steps):
        log.warning(
            'The chains of ensemble "%s" differ in length, so each is cut to its first %s steps.',
            draws.name,
            f"{shortest:,}",
        )
    steps = np.arange(every, shortest + 1, every)
    elections = list(draws.ledger.elections)
    coords: dict[str, Any] = {"chain": draws.chains, "draw": steps, "election": elections}
    values: dict[str, Array] = {}
    dims = {}
    for series in draws.series(draws.scores(), every):
        name, election, _ = series.score
        if election is None:
            values[name] = series.matrix()
            continue
        if name not in values:
            values[name] = np.full((len(draws.chains), len(steps), len(elections)), np.nan)
            dims[name] = ["election"]
        values[name][:, :, elections.index(election)] = series.matrix()
    if shares:
        coords["share"] = list(dict.fromkeys([shares] if isinstance(shares, str) else shares))
        coords["rank"] = np.arange(1, draws.settings.districts + 1)
        by_share = [_ranked(draws, share, every, len(steps)) for share in coords["share"]]
        values[RANKED_SHARE], dims[RANKED_SHARE] = np.stack(by_share, axis=2), ["share", "rank"]
    attributes = {"inference_library": "manymaps", "ensemble": draws.name}
    posterior = arviz.dict_to_dataset(values, coords=coords, dims=dims, attrs=attributes)
    return arviz.InferenceData(posterior=posterior)


def _ranked(draws: Draws, share: str, every: int, length: int) -> Array:
    """Return the ranked shares of the first `length` draws, as [chain, draw, rank]."""
    chains = draws.split(draws.ranked_shares(share, every), every)
    return np.array([chain[:length] for chain in chains])


def _arviz() -> ModuleType:
    try:
        import arviz
    except ImportError as error:
        raise InputError("`to_arviz` needs the package arviz.", INSTALL) from error
    if not arviz.__version__.startswith("0."):
        raise InputError(
            f"`to_arviz` needs arviz 0.x, since {arviz.__version__} has no InferenceData.", INSTALL
        )
    return arviz
