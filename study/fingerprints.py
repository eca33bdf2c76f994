"""Digests of the inputs that an ensemble's or a search's plans depend on.

The rules and goals themselves are recorded as the user wrote them. A fingerprint covers only the
data that they read, so it stays the same whatever becomes of the code that judges them.
"""

from collections.abc import Iterator
from hashlib import sha256

import numpy as np
import pandas as pd

from manymaps.errors import InputError
from manymaps.geography.state import State
from manymaps.jit import Array
from manymaps.sampler.settings import EnsembleSettings
from manymaps.scoring.expressions import inputs
from manymaps.scoring.expressions.inputs import StateInputs
from manymaps.scoring.expressions.tree import Input, Level, inputs_of
from manymaps.study.rules import Requirements

Found = Iterator[tuple[str, Array | str | None]]


def fingerprints(settings: EnsembleSettings, state: State) -> dict[str, str | None]:
    """A digest of each input, by a phrase that names it. It is None if the state lacks the input.

    The graph, the populations and λ are left out, since OUT holds those themselves.
    """
    found = dict(_plans_and_regions(settings, state))
    for wanted in Requirements(settings, state).one_by_one():
        try:
            found |= dict(_read_by(wanted))
        except InputError:  # it names something that has left the state
            found["what its rules read"] = None
    return {what: None if value is None else _digest(value) for what, value in found.items()}


def _digest(value: Array | str) -> str:
    data = value.encode() if isinstance(value, str) else value.astype("<f8").tobytes()
    return sha256(data).hexdigest()[:16]


def _plans_and_regions(settings: EnsembleSettings, state: State) -> Found:
    for name in settings.named_plans():
        plan = state.plans.get(name)
        yield f'the plan "{name}"', plan.assignment if plan else None
        if plan and settings.rules.frozen and name == settings.named_starts()[0]:
            yield "the set of frozen districts", np.isin(plan.labels, settings.rules.frozen)
    for name in settings.regions():
        labels = ({"county": state.graph.county} | state.graph.regions).get(name)
        # Only which units belong together, since renaming a county changes no plan.
        yield f'the column "{name}"', None if labels is None else pd.factorize(labels)[0]


def _read_by(wanted: Requirements) -> Found:
    state, formulas = wanted.state, wanted.formulas()
    uses = sorted({use for formula in formulas for use in formula.uses})
    for kind, name in uses:
        if kind == "election":
            yield f'the vote in "{name}"', _votes(state, name)
        elif own := wanted.scope.scores[Level[kind.upper()]].get(name):
            yield f'the definition of the {kind} score "{name}"', "".join(own.text.split())
    for goal in (wanted.settings.goal, wanted.settings.second_goal):
        if goal and goal.election:
            yield (
                f'the vote in "{goal.election}" for "{goal.party}"',
                _votes(state, goal.election, goal.party),
            )
    for source in inputs_of(formula.expression for formula in formulas):
        yield from _data_behind(source, state)


def _votes(state: State, election: str, first: str | None = None) -> Array:
    parties = state.elections[election]
    in_order = sorted(parties, key=lambda party: party != first)
    return np.array([state.graph.tallies[parties[party]] for party in in_order])


def _data_behind(source: Input, state: State) -> Found:
    graph, found = state.graph, StateInputs(state)
    if source.source == inputs.TALLY:
        yield f'the tally "{source.name}"', graph.tallies[source.name]
    elif source.source == inputs.CORES:
        yield "the plan of `cores`", state.plans[source.name].assignment
    elif source.source == inputs.REGIONS and source.name[0] != inputs.COUNTY:
        yield f'the column "{source.name[0]}"', found.labels(source.name[0])
    elif source.source in (inputs.REGIONS, inputs.FRAGMENTS) or source.name == "county_cut_edges":
        yield "the map of counties", found.labels(inputs.COUNTY)
    elif source.source in (inputs.UNITS, inputs.EDGES) and source.name not in (
        "population",
        "cut_edges",
    ):
        yield f"the units' geometry ({source.name})", found.values(source)
