"""Checks that today's code gives an ensemble's plans the scores that are stored for them."""

import math
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from manymaps.analysis.draws import Draws, Score
from manymaps.errors import StoreError

if TYPE_CHECKING:
    from manymaps.scoring.scorer import Scorer

CHAINS = 4  # whose last plans are scored again
ROUNDING = 1e-9  # machines may differ in a score's last digits


class Rescorer:
    """A check that scores a few stored plans again, with the scorer that scored a plan file.

    It goes by the values, because most changes to the definitions leave the old scores right.
    """

    def __init__(self, scorer: "Scorer") -> None:
        self._scorer = scorer
        self._checked: set[tuple[str, str]] = set()

    def refuse_other_definitions(self, draws: Draws) -> None:
        """Raise `StoreError` if the last plans of the first chains now get other scores."""
        if (key := (draws.record.folder, draws.ledger.scores)) in self._checked:
            return
        for chain, step in zip(draws.chains[:CHAINS], draws.steps, strict=False):
            if difference := self._difference(draws, chain, step):
                raise StoreError(
                    f'ensemble "{draws.name}" was scored by other definitions than this release\'s,'
                    f" so it cannot be set beside a plan file: at step {step:,} of chain {chain},"
                    f" {difference}. Run the study again, which rescores the stored plans."
                )
        self._checked.add(key)

    def _difference(self, draws: Draws, chain: int, step: int) -> str | None:
        from manymaps.geography.plans import NamedPlan

        labels = [str(district) for district in range(draws.settings.districts)]
        tables = self._scorer.score_plan(NamedPlan(draws.last_plan(chain), labels))
        at_step = (pc.field("chain") == chain) & (pc.field("step") == step)
        for table in (name for name in ("plans", "outcomes") if name in tables):
            scanner = draws.views.scan(draws.record, table).scanner(filter=at_step)
            stored = {
                row.get("election"): row for row in scanner.to_reader().read_all().to_pylist()
            }
            for row in tables[table].to_pylist():
                election = row.pop("election", None)
                for score, now in row.items():
                    was = stored[election].get(score)
                    if None in (was, now):  # such a score is not compared
                        continue
                    if not math.isclose(was, now, rel_tol=ROUNDING, abs_tol=ROUNDING**2):
                        return f"{Score(score, election)} is stored as {was:.10g}, and is now {now:.10g}"
        return None
