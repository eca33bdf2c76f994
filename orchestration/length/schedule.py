"""Decides which steps of an ensemble's chains to draw next, from the rounds measured so far.

Pilot rounds, which make up the burn-in, grow until one shows that the chains have mixed. That one
gives the length of a stored round, so the verdict is on plans that had no say in their own number.
A stored round that fails is not extended until it happens to pass. It is replaced by a longer one,
after more burn-in.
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
from manymaps.store.records import Round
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
    """The steps of each chain that a round takes."""

    stored: bool
    burn_in: int
    thin: int
    steps: int

    @staticmethod
    def of(measured: Round) -> "Window":
        """Return the window that a round took."""
        return Window(measured.stored, measured.burn_in, measured.thin, measured.steps)

    @property
    def length(self) -> int:
        """The steps that each chain takes in it."""
        return self.steps * self.thin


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
            first = max(BURN_IN_PER_DISTRICT * self.districts, self.least_burn_in)
            return self._first_window(first, left)
        last = rounds[-1]
        if not self.has_burn_in or any(each.stored and each.agrees for each in rounds):
            return self._extension(last, left)
        if last.stored:
            return self._pilot_after_failure(rounds, left)
        if not self._has_mixed(last):
            growth = _within(PILOT_GROWTH, 2 * self._pilot_ess / max(last.ess, 1))
            pilot = self._pilot(rounds, last.length * growth)
            spare = left - self._least_stored(rounds)
            if pilot.length <= min(PILOT_SHARE * left, spare):
                return pilot
        return self._stored(rounds, left)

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
        return max(PILOT_ESS, PILOT_ESS_A_CHAIN * self.chains)

    @property
    def _stored_plans(self) -> int:
        usual = _within(STORED_PLANS_A_CHAIN, STORED_PLANS / self.chains)
        return min(MOST_PLANS, math.ceil(max(usual, 4 * self._aim / self.chains)))

    def _least_stored(self, rounds: list[Round]) -> float:
        """The steps to keep back for the next stored round."""
        longest = max((each.length for each in rounds if each.stored), default=0)
        return STORED_GROWTH[0] * longest + self.least_thin

    def _has_mixed(self, pilot: Round) -> bool:
        if pilot.slowest is None:  # no score varies, which shows nothing until the plans have
            return min(pilot.moves) >= BURN_IN_PER_DISTRICT * self.districts
        return pilot.ess >= self._pilot_ess

    def _first_window(self, burn_in: int, left: int) -> Window:
        length = max(self.least_burn_in, min(burn_in, int(PILOT_SHARE * (left - self.least_thin))))
        return self._pilot([], length) if self.has_burn_in and length else self._stored([], left)

    def _pilot(self, rounds: list[Round], length: float) -> Window:
        plans = _within(PILOT_PLANS_A_CHAIN, PILOT_PLANS / self.chains)
        thin = int(_within((1, MOST_THIN), length // plans))
        return Window(False, burned(rounds), thin, max(1, int(length // thin)))

    def _pilot_after_failure(self, rounds: list[Round], left: int) -> Window | None:
        """More burn-in, unless the limit leaves too little for a longer stored round after it."""
        spare = left - self._least_stored(rounds)
        pilot = self._pilot(rounds, BURN_IN_SHARE * min(self.needed(rounds), max(left, 1)))
        return pilot if pilot.length <= spare else None

    def _stored(self, rounds: list[Round], left: int) -> Window:
        burn_in = max(burned(rounds), self.least_burn_in)  # a pilot's length is rounded down
        left -= burn_in - burned(rounds)
        length, thin = max(1, min(self.needed(rounds), left)), 1
        if self.has_burn_in:
            wanted = max(int(length // self._stored_plans), math.ceil(length / MOST_PLANS))
            thin = min(max(wanted, self.least_thin), MOST_THIN)
        steps = max(1, min(round_up(length / thin), left // thin, MOST_PLANS))
        pilots = [each for each in rounds if not each.stored]
        if self.burn_in_counts_moves and pilots:  # the next move that no chain has yet made
            burn_in = max(max(pilots[-1].moves) + 1, self.least_burn_in)
        return Window(True, burn_in, thin, steps)

    def _extension(self, last: Round, left: int) -> Window | None:
        """More of the same plans, for precision. Plans that have once converged are never replaced."""
        if last.agrees and (last.slowest is None or last.ess >= self.effective_samples):
            return None
        growth = MARGIN * max(1, self.effective_samples / max(last.ess, 1))
        steps = min(round_up(last.steps * growth), MOST_PLANS, last.steps + left // last.thin)
        return Window(True, last.burn_in, last.thin, steps) if steps > last.steps else None


def steps_taken(rounds: list[Round]) -> int:
    """Return the steps that each chain took in these rounds, those that were replaced included."""
    stored = {each.burn_in: each.length for each in rounds if each.stored}  # as last extended
    return burned(rounds) + sum(stored.values())


def burned(rounds: list[Round]) -> int:
    """Return the steps of burn-in that each chain took in these rounds."""
    return sum(each.length for each in rounds if not each.stored)


def _within(limits: tuple[float, float], value: float) -> float:
    return min(max(value, limits[0]), limits[1])
