"""Digests of the inputs that an ensemble's or a search's plans depend on.

The rules and goals themselves are recorded as the user wrote them. A fingerprint covers only the
data that they read, so it stays the same whatever becomes of the code that judges them.
"""

from collections.abc import Iterator
from hashlib import sha256

import numpy as np
import pandas as pd

from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.sampler.settings import EnsembleSettings


def fingerprints(settings: EnsembleSettings, state: State) -> dict[str, str | None]:
    """A digest of each input, by a phrase that names it. It is None if the state lacks the input.

    The graph, the populations and λ are left out, since OUT holds those themselves.
    """
    return {
        what: None if values is None else sha256(values.astype("<f8").tobytes()).hexdigest()[:16]
        for what, values in _inputs(settings, state)
    }


def _inputs(settings: EnsembleSettings, state: State) -> Iterator[tuple[str, Array | None]]:
    graph, rules = state.graph, settings.rules.model_dump(exclude_defaults=True)
    goal = settings.goal.model_dump() if settings.goal else {}
    for name in settings.named_plans():
        plan = state.plans.get(name)
        yield f'the plan "{name}"', plan.assignment if plan else None
        if rules.get("frozen") and name == settings.named_starts()[0]:
            yield (
                "the set of frozen districts",
                np.isin(plan.labels, rules["frozen"]) if plan else None,
            )
    for name in settings.regions():
        yield f'the column "{name}"', _groups(({"county": graph.county} | graph.regions).get(name))
    if "max_split_counties" in rules:
        yield "the map of counties", _groups(graph.county)
    if {"min_polsby_popper", "min_district_polsby_popper"} & set(rules) or (
        goal.get("score") == "polsby_popper"
    ):
        measures = np.r_[graph.area, graph.outer_border, graph.length]
        yield "the units' geometry", None if np.isnan(measures).any() else measures
    tallies = {"population": graph.population} | graph.tallies
    for share in (*rules.get("districts_over", ()), goal):
        for name in filter(None, (share.get("tally"), share.get("of"))):
            yield f'the tally "{name}"', tallies.get(name)
    if election := goal.get("election"):
        parties, votes = state.elections.get(election, {}), None
        if goal["party"] in parties:
            ours_first = sorted(parties, key=lambda party: party != goal["party"])
            votes = np.array([tallies[parties[party]] for party in ours_first])
        yield f'the vote in "{election}"', votes


def _groups(labels: Array | None) -> Array | None:
    """Which units belong together. Renaming a county changes no plan."""
    return None if labels is None else pd.factorize(labels)[0]
