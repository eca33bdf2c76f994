"""Words what a study defined for itself: its scores, its rules and its searches' goals."""

from collections.abc import Sequence

from manymaps.analysis.draws import Draws
from manymaps.analysis.reader import ResultsReader
from manymaps.errors import listing
from manymaps.geography.settings import StateSettings
from manymaps.sampler.rule_settings import Goal
from manymaps.sampler.settings import GOAL_KEYS
from manymaps.scoring.expressions.scope import mean_seats_votes, region_scores
from manymaps.store.records import EnsembleRecord
from manymaps.study.rules import HAS_ENERGY, Requirements

REGION_MEANINGS = {
    "split": "How many regions of the column {} lie in more than one district.",
    "pairs": "How many pairs of a district and a region of the column {} overlap.",
    "most": "The most districts that meet any one region of the column {}.",
}


def implied_scores(state: StateSettings) -> dict[str, str]:
    """Say what each score means that follows from a state's elections, `cores` and regions."""
    meanings = {}
    if votes := mean_seats_votes(state.elections, state.composites):
        party = next(iter(state.elections[next(iter(votes))]))
        meanings["mean_seats"] = (
            f"The seats that {party} wins, as a mean over the elections {', '.join(votes)}."
        )
    if state.cores is not None:
        meanings["core_retention"] = (
            "The share of people who stay in their district, when districts are matched one to one"
            f' with those of plan "{state.cores}" so that the most do.'
        )
    for column in state.regions:
        if column.lower() == "county":  # its names are mostly those of the scores of counties
            continue
        for measure, name in region_scores(column).items():
            meanings[name] = REGION_MEANINGS[measure].format(column)
    return {name: meaning for name, meaning in meanings.items() if name not in state.scores}


def stored_meanings(ensembles: Sequence[Draws], state: str) -> dict[str, str]:
    """Say what each implied score of a state means, if any of its ensembles has that score.

    Those that an earlier release stored have none until they are rescored.
    """
    return {
        name: meaning
        for draws in ensembles
        if draws.settings.state == state
        for name, meaning in implied_scores(draws.state.settings).items()
        if name in draws.ledger.columns["plans"]
    }


def own_scores(draws: Draws) -> list[str]:
    """List the ensemble's stored plan scores that its study asked for, the user's own first."""
    state, stored = draws.state.settings, draws.ledger.columns["plans"]
    return [name for name in (*state.scores, *implied_scores(state)) if name in stored]


def headline_scores(state: StateSettings) -> list[str]:
    """List the scores of a state's own that a summary gives: one for each thing that it asks."""
    splits = [region_scores(column)["split"] for column in state.regions]
    wanted = ("mean_seats", "core_retention", *splits)
    return [*state.scores, *(name for name in implied_scores(state) if name in wanted)]


def rules(results: ResultsReader, record: EnsembleRecord) -> list[str]:
    """List the rules of an ensemble or a search, by the names that messages give them."""
    given = record.settings.rules
    if not given.model_dump(exclude_defaults=True):
        return []
    names = Requirements(record.settings, results.state(record.settings.state)).rule_names()
    names = [name for name in names if name != HAS_ENERGY]
    return [*names, f"frozen: {listing(given.frozen)}"] if given.frozen else names


def goals(search: EnsembleRecord) -> list[tuple[str, str]]:
    """List a search's goals in order, each as "maximize" or "minimize", and then what."""
    given = ((key, getattr(search.settings, key)) for key in GOAL_KEYS)
    return [(key.removeprefix("then_"), _goal(goal)) for key, goal in given if goal]


def _goal(goal: Goal) -> str:
    if goal.tally:
        return f"districts with {goal.tally} / {goal.of} > {goal.over}"
    return f"seats for {goal.party} in {goal.election}" if goal.election else goal.score
