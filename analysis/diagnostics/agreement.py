"""Checks whether ensembles that have one target agree, as they must if each is a sample of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd
from scipy.special import ndtri

from manymaps.analysis.diagnostics import mixing
from manymaps.analysis.diagnostics.convergence import Verdict, diagnose
from manymaps.analysis.draws import Draws, Score, shares_of
from manymaps.analysis.reader import ResultsReader
from manymaps.analysis.wording import number
from manymaps.errors import InputError, counted
from manymaps.sampler.target.settings import target_of
from manymaps.store.shards import read_weights
from manymaps.study.ensembles import Ensemble
from manymaps.study.rules import Requirements

FALSE_ALARMS = 0.001  # the chance that two samples of one target are said to disagree
ROUNDING = 1e-9  # of a mean: the least error, for a score that varies only in its last digits
COLUMNS = ["score", "election", "rank", "first_mean", "second_mean", "error", "z"]


@dataclass(frozen=True, eq=False)
class Agreement:
    """The judgement of whether two ensembles of one target agree, which prints as a sentence."""

    first: str
    second: str
    agree: bool | None  # None if that cannot be told
    reason: str
    # By score: both means, the error of their difference, and that difference in errors.
    scores: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=COLUMNS), repr=False)

    def __str__(self) -> str:
        state = {True: "and agree", False: "but disagree", None: "but cannot be compared yet"}
        return (
            f'Ensembles "{self.first}" and "{self.second}" have one target, {state[self.agree]}:'
            f" {self.reason}."
        )


class _Mean(NamedTuple):
    """A score's mean in one ensemble. `sd` and `error` are 0 for a constant."""

    mean: float
    sd: float
    error: float


def agreements(
    results: ResultsReader,
    names: Sequence[str],
    shares: Sequence[str] = (),
    verdicts: Sequence[Verdict] = (),
) -> list[Agreement]:
    """Judge each pair of ensembles that has one target, and includes one of `names`.

    Passing the `verdicts` of diagnoses with the same `shares` saves computing them again.
    """
    ensembles = [Draws(results, name) for name in results.names()]
    own_shares = dict(zip(ensembles, shares_of(ensembles, shares), strict=True))
    known = {verdict.ensemble: verdict for verdict in verdicts}
    target = cache(_target)

    @cache
    def has_converged(draws: Draws) -> bool | None:
        return (known.get(draws.name) or diagnose(draws, own_shares[draws]).verdict).converged

    @cache
    def means(draws: Draws) -> dict[Score, _Mean]:
        return _means(draws, own_shares[draws])

    found = []
    for a, b in combinations(filter(_states_a_target, ensembles), 2):
        if not {a.name, b.name} & set(names) or _streams(a) == _streams(b):
            continue
        if a.settings.state != b.settings.state or not target(a) or target(a) != target(b):
            continue
        if reason := _why_not_yet([a, b], [has_converged(a), has_converged(b)]):
            found.append(Agreement(a.name, b.name, None, reason))
        else:
            found.append(_judge(a.name, b.name, means(a), means(b)))
    return found


def _states_a_target(draws: Draws) -> bool:
    if draws.around or draws.record.predicate or not draws.method:
        return False
    return target_of(Ensemble.stored(draws.record).settings) is not None


def _streams(draws: Draws) -> tuple[Any, ...]:
    """What keys an ensemble's random numbers. `Chain.store` can store the same ones twice."""
    origin, identity = draws.record.from_chain, Ensemble.stored(draws.record).identity
    return draws.settings.seed, origin.table if origin else identity[0], *identity[1:]


def _target(draws: Draws) -> dict[str, Any] | None:
    """An ensemble's target, with λ by its values, and its rules and energy as parsed expressions.

    It is None if what they read has left the study.
    """
    settings = Ensemble.stored(draws.record).settings
    target = target_of(settings) or {}
    weights = read_weights(draws.results.out / draws.record.folder)
    target |= {"weights": weights.tobytes(), "weights_sql": None, "mute": None}
    if settings.energy or settings.rules.model_dump(exclude_defaults=True):
        wanted = Requirements(settings, draws.results.state(settings.state))
        try:
            target["rules"] = {rule.formula.expression for rule in wanted.rules}
            target["energy"] = wanted.energy and wanted.energy.expression
        except InputError:
            return None
    return target | {"frozen": set(settings.rules.frozen)}


def _why_not_yet(pair: list[Draws], converged: list[bool | None]) -> str | None:
    behind = [f'"{draws.name}"' for draws, has in zip(pair, converged, strict=True) if not has]
    if behind:
        which = "neither has" if len(behind) > 1 else f"{behind[0]} has not"
        return f"{which} converged, so manymaps cannot tell whether they agree"
    for draws in pair:
        if draws.state.scores and draws.ledger.scores not in draws.state.scores:
            return f'"{draws.name}" still has the scores of earlier inputs. Run the study again'
    return None


def _means(draws: Draws, shares: Sequence[str]) -> dict[Score, _Mean]:
    means = {}
    for series in draws.series(draws.scores() + draws.ranks(shares)):
        values, error = series.defined(), mixing.share_error(series.matrix())
        if math.isnan(error):
            means[series.score] = _Mean(values.mean(), 0, 0)
        else:
            means[series.score] = _Mean(values.mean(), values.std(), error)
    return means


def _judge(
    first: str, second: str, a: Mapping[Score, _Mean], b: Mapping[Score, _Mean]
) -> Agreement:
    """Compare the means, with Bonferroni's limit for so many scores."""
    rows, least_a, least_b = {}, _least_size(a), _least_size(b)
    for score in filter(b.__contains__, a):
        sd, rounding = max(a[score].sd, b[score].sd), ROUNDING * max(1, abs(a[score].mean))
        error = math.hypot(_error(a[score], sd, least_a), _error(b[score], sd, least_b), rounding)
        z = (a[score].mean - b[score].mean) / error
        if sd or abs(z) > 1:  # one constant in both is no evidence
            rows[score] = (*score, a[score].mean, b[score].mean, error, z)
    scores = pd.DataFrame(rows.values(), columns=COLUMNS).astype({"rank": "Int32"})
    limit, sizes = -ndtri(FALSE_ALARMS / 2 / len(rows)), scores["z"].abs()
    worst = list(rows)[sizes.argmax()]
    gap = f"{number(sizes.max(), 2)} standard errors apart, where the limit is {limit:.1f}"
    if sizes.max() <= limit:
        reason = f"the means of {counted(len(rows), 'score')} are at most {gap}"
        return Agreement(first, second, True, reason, scores)
    reason = (
        f"the means of {worst} are {number(a[worst].mean)} and {number(b[worst].mean)}, which is"
        f" {gap}. At least one is not a sample of that target, so rely on neither"
    )
    return Agreement(first, second, False, reason, scores)


def _least_size(means: Mapping[Score, _Mean]) -> float:
    """The least effective sample size of an ensemble's means."""
    return min((each.sd / each.error) ** 2 for each in means.values() if each.error)


def _error(own: _Mean, sd: float, least_size: float) -> float:
    """The error of a mean, if the score has the larger of the two ensembles' spreads.

    An ensemble that has missed a score's rare values understates its spread. If it has by far,
    its own measure of how fast that score mixes is not trusted either.
    """
    return own.error * sd / own.sd if own.sd > sd / 2 else sd / math.sqrt(least_size)
