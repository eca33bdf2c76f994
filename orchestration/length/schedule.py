"""Decides which steps of an ensemble's chains to draw next, from the rounds measured so far.

Pilot rounds, which make up the burn-in, grow until one shows that the chains have mixed. That one
gives the length of a stored round, so the verdict is on plans that had no say in their own number.
A stored round that fails is not extended until it happens to pass. It is replaced by a longer one,
after more burn-in and with other random numbers: chains that share those soon share their plans.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from scipy.special import chdtri

from manymaps.analysis.diagnostics.convergence import MOST_RHAT, round_up
from manymaps.sampler.settings import (
    BURN_IN_PER_DISTRICT,
    LEAST_ESS,
    MOST_PLANS,
    MOST_STEPS,
    MOST_THIN,
    EnsembleSettings,
)
from manymaps.store.records import EnsembleRecord, Round, has_converged
from manymaps.study.ensembles import Ensemble

# The plans that a round measures or stores: so many in all, but for each chain within the limits.
PILOT_PLANS, PILOT_PLANS_A_CHAIN = 4000, (250, 1000)
STORED_PLANS, STORED_PLANS_A_CHAIN = 50_000, (1000, 12_500)
# A pilot round has mixed if every score has this effective sample size, and so much for each chain.
PILOT_ESS, PILOT_ESS_A_CHAIN = 60, 15
PILOT_GROWTH, STORED_GROWTH = (2, 4), (1.5, 8)  # the least and the most, from one round to the next
PILOT_SHARE = 1 / 3  # the most that one pilot round takes of the steps that the limit leaves
BURN_IN_SHARE = 1 / 8  # after a stored round fails, the pilot round is this share of the next one
# A stored round is so long that its slowest score fails R-hat with this chance, and has this much
# more than the effective sample size that is asked for.
CHANCE_OF_FAILING, MARGIN = 0.1, 1.25
LEAST_AIM = 700  # a lower aim fails so often that it costs no less in the end
# The default limit for each chain, about ten CPU minutes. Besides its effort, a step costs a little.
MOST_EFFORT, EFFORT_A_STEP = 36_000_000_000, 30


class Window(NamedTuple):
    """The steps of each chain that a round takes. `Round` describes its fields."""

    stored: bool
    burn_in: int
    thin: int
    steps: int
    stream: int = 0

    @staticmethod
    def of(measured: Round) -> "Window":
        """Return the window that a round took."""
        return Window(*(getattr(measured, name) for name in Window._fields))

    @staticmethod
    def stored_under(settings: EnsembleSettings) -> "Window":
        """Return the window of the plans that an ensemble stores under these settings."""
        return Window(
            True, settings.burn_in or 0, settings.thin, settings.steps, settings.stream or 0
        )

    @property
    def length(self) -> int:
        """The steps that each chain takes in it."""
        return self.steps * self.thin

    def extends(self, other: "Window") -> bool:
        """Tell whether it begins with all the plans of another window."""
        return self.steps >= other.steps and self._replace(steps=other.steps) == other


@dataclass(frozen=True)
class Schedule:
    """What a study asks of an ensemble that runs until converged."""

    chains: int
    districts: int
    effective_samples: int
    max_steps: int | None = None
    least_burn_in: int = 0
    least_thin: int = 1
    has_burn_in: bool = True  # false for a method whose plans are independent
    burn_in_counts_moves: bool = False

    @staticmethod
    def of(ensemble: Ensemble, asked: EnsembleSettings) -> "Schedule":
        """Return an ensemble's schedule. `asked` are its settings before any length was chosen."""
        return Schedule(
            chains=ensemble.settings.chains,
            districts=asked.districts,
            effective_samples=asked.effective_samples or LEAST_ESS,
            max_steps=asked.max_steps,
            least_burn_in=asked.burn_in or 0,
            least_thin=asked.thin,
            has_burn_in={"burn_in", "thin"} <= set(asked.TAKES),
            burn_in_counts_moves=bool(ensemble.method and ensemble.method.burn_in_counts_moves),
        )

    def next_window(self, rounds: list[Round]) -> Window | None:
        """Return the next round's steps, or None if the ensemble is finished."""
        left = self.limit(rounds) - steps_taken(rounds)
        if not rounds:
            return self._first_window(left)
        last, spare = rounds[-1], left - self._least_stored_length(rounds)
        if last.stored and (last.agrees or has_converged(rounds)):
            return self._extension(last, left)
        if last.stored and not self.has_burn_in:
            return self._stored_window(rounds, left) if spare >= 0 else None
        if last.stored:
            length = BURN_IN_SHARE * min(self.needed(rounds), left)
            pilot = self._pilot_window(rounds, length)
            return pilot if pilot.length <= spare else None
        if not self._has_mixed(last):
            growth = _within(PILOT_GROWTH, 2 * self._pilot_ess / max(last.ess, 1))
            pilot = self._pilot_window(rounds, last.length * growth)
            if pilot.length <= min(PILOT_SHARE * left, spare):
                return pilot
        return self._stored_window(rounds, left)

    def still_valid(self, rounds: list[Round], scores: str) -> list[Round]:
        """Return the first rounds, as far as a fresh run on these scores would have drawn the same.

        At least one round is always left to draw.
        """
        kept: list[Round] = []
        for each in rounds:
            is_same = (each.chains, each.scores) == (self.chains, scores)
            if not is_same or Window.of(each) != self.next_window(kept):
                break
            if self.next_window([*kept, each]) is None:
                break
            kept.append(each)
        return kept

    def limit(self, rounds: list[Round]) -> int:
        """Return the most steps that a chain may take. The first pilot shows what a step costs."""
        first = next((each for each in rounds if not each.stored), None)
        if self.max_steps or first is None:
            return self.max_steps or MOST_STEPS
        effort = first.effort / (first.length * first.chains) + EFFORT_A_STEP
        return round_up(MOST_EFFORT / effort)

    def needed(self, rounds: list[Round]) -> float:
        """Estimate how long a stored round must be to converge, with the precision asked for."""
        least = self._stored_plans * self.least_thin
        measured = [each for each in rounds if each.slowest]
        if not measured:
            return least
        last, failed = measured[-1], [each for each in measured if each.stored]
        if not failed:
            return max(least, last.length * self._aim / max(last.ess, 1))
        growth = _within(STORED_GROWTH, self._aim / max(failed[-1].ess, 1))
        return max(least, failed[-1].length * growth)

    @property
    def _aim(self) -> float:
        """The effective sample size that the slowest score should have.

        R-hat² - 1 is about the number of half chains over that size, times a chi-squared mean.
        """
        halves = 2 * self.chains
        spread = chdtri(halves - 1, CHANCE_OF_FAILING) / (halves - 1)
        by_rhat = halves * spread / (MOST_RHAT**2 - 1)
        return float(max(by_rhat, LEAST_AIM, MARGIN * self.effective_samples))

    @property
    def _pilot_ess(self) -> int:
        """The effective sample size that shows a pilot round to have mixed."""
        return max(PILOT_ESS, PILOT_ESS_A_CHAIN * self.chains)

    @property
    def _stored_plans(self) -> int:
        """The fewest plans that each chain stores. They are several for each effective sample."""
        usual = _within(STORED_PLANS_A_CHAIN, STORED_PLANS / self.chains)
        return min(MOST_PLANS, math.ceil(max(usual, 4 * self._aim / self.chains)))

    def _least_stored_length(self, rounds: list[Round]) -> float:
        """The steps to keep back for the next stored round."""
        return STORED_GROWTH[0] * max(_stored_lengths(rounds), default=0) + self.least_thin

    def _has_mixed(self, pilot: Round) -> bool:
        """Tell whether a pilot round can end the burn-in."""
        if self.burn_in_counts_moves and min(pilot.moves) < self.least_burn_in:
            return False
        if pilot.slowest is None:  # no score varies, which shows nothing until the plans have
            return min(pilot.moves) >= BURN_IN_PER_DISTRICT * self.districts
        return pilot.ess >= self._pilot_ess

    def _first_window(self, left: int) -> Window:
        """A pilot round as long as the usual burn-in, unless there is no need or no room for one."""
        most = int(PILOT_SHARE * (left - self.least_thin))
        length = max(self.least_burn_in, min(BURN_IN_PER_DISTRICT * self.districts, most))
        if self.has_burn_in and length:
            return self._pilot_window([], length)
        return self._stored_window([], left)

    def _pilot_window(self, rounds: list[Round], length: float) -> Window:
        """About so many more steps of burn-in, thinned to the plans that a pilot measures."""
        plans = _within(PILOT_PLANS_A_CHAIN, PILOT_PLANS / self.chains)
        thin = int(_within((1, MOST_THIN), length // plans))
        return Window(False, burned(rounds), thin, max(1, int(length // thin)))

    def _stored_window(self, rounds: list[Round], left: int) -> Window:
        """The plans to store: as many steps as are needed, or as the limit leaves."""
        pilots = [each for each in rounds if not each.stored]
        if self.burn_in_counts_moves and pilots:  # the next move that no chain has yet made
            burn_in = max(pilots[-1].moves) + 1
        else:
            burn_in = max(burned(rounds), self.least_burn_in)  # a pilot's length is rounded down
            left -= burn_in - burned(rounds)
        length, thin = max(1, min(self.needed(rounds), left)), 1
        if self.has_burn_in:
            wanted = max(int(length // self._stored_plans), math.ceil(length / MOST_PLANS))
            thin = min(max(wanted, self.least_thin), MOST_THIN)
        steps = max(1, min(round_up(length / thin), left // thin, MOST_PLANS))
        return Window(True, burn_in, thin, steps, len(_stored_lengths(rounds)))

    def _extension(self, last: Round, left: int) -> Window | None:
        """More of the same plans, if they agree but are short of the precision that is asked for."""
        if not last.agrees or last.slowest is None or last.ess >= self.effective_samples:
            return None
        wanted = round_up(last.steps * MARGIN * self.effective_samples / last.ess)
        steps = min(wanted, MOST_PLANS, last.steps + left // last.thin)
        return Window.of(last)._replace(steps=steps) if steps > last.steps else None


def is_measured(record: EnsembleRecord, scores: str) -> bool:
    """Tell whether an ensemble's last round is of the plans that its settings give, on these scores."""
    due = Window.stored_under(record.settings), record.settings.chains, scores
    return any((Window.of(last), last.chains, last.scores) == due for last in record.rounds[-1:])


def steps_taken(rounds: list[Round]) -> int:
    """Return the steps that each chain took in these rounds, those that were replaced included."""
    return burned(rounds) + sum(_stored_lengths(rounds))


def _stored_lengths(rounds: list[Round]) -> list[int]:
    """Return the length of each stored round, as it was last extended."""
    return list({each.stream: each.length for each in rounds if each.stored}.values())


def burned(rounds: list[Round]) -> int:
    """Return the steps of burn-in that each chain took in these rounds."""
    return sum(each.length for each in rounds if not each.stored)


def _within(limits: tuple[float, float], value: float) -> float:
    return min(max(value, limits[0]), limits[1])
