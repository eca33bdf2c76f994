"""Turns a share, the figure by which a plan's districts are ranked, into SQL over stored rows."""

from collections.abc import Iterable

from manymaps.errors import InputError, suggestion
from manymaps.scoring.engine import identifier
from manymaps.scoring.expressions.scope import (
    KEYS,
    election_score,
    find_election,
    read_expression,
)
from manymaps.scoring.expressions.to_sql import Query
from manymaps.scoring.expressions.tree import Expression, Input, Level, constant, in_order, measured

STORED = "stored"  # the source of an input that is a column of the `districts` view


class Shares:
    """The names that a share can use: an ensemble's columns of `districts`, and its elections."""

    def __init__(
        self, columns: Iterable[str], elections: dict[str, dict[str, str]], districts: int
    ) -> None:
        self._columns = {name.lower(): name for name in columns if name not in KEYS}
        self._elections, self._districts = elections, districts

    def sql(self, share: str, table: str) -> str:
        """A query for the share of each row of `table`, which has the columns of `districts`."""
        expression = read_expression(self._text(share), self, Level.DISTRICT, f'share "{share}"')
        if expression.level != Level.DISTRICT:
            raise InputError(
                f'share "{share}" is the same for every district, so it cannot rank them.',
                'Give an election, a district score, or an expression such as "black / vap".',
            )
        query = Query.of(in_order([expression]), [expression], 0)
        columns = (f"{identifier(each.name)} AS c{i}" for i, each in enumerate(query.inputs))
        return f"WITH inputs AS (SELECT {', '.join(columns)} FROM {table}) {query.sql}"

    def column(self, path: list[str], level: Level) -> Expression:
        """The stored column of that name, or for ELECTION.NAME, a score of that election."""
        if len(path) == 2:
            parties = self._elections[find_election(path[0], self._elections)]
            ours, theirs = (self.column([votes], level) for votes in parties.values())
            return election_score(path[1], ours, theirs, level)
        name = ".".join(path)
        if name.lower() in self._columns:
            return measured(Input(STORED, self._columns[name.lower()]), Level.DISTRICT)
        if name.lower() == "districts":
            return constant(self._districts)
        if name in self._elections:
            raise InputError(f'"{name}" is an election.', f"Write {identifier(name)}.share.")
        raise InputError(
            f'the view `districts` has no column "{name}".',
            suggestion(name, [*self._elections, *self._columns.values()]),
        )

    def holds(self, units: list[str]) -> Expression:
        """Refuse `holds`, since a district's stored scores do not say which units it has."""
        raise InputError(
            "a share cannot call holds.",
            "Put it in one of the state's `district_scores`, run the study, and name that score.",
        )

    def _text(self, share: str) -> str:
        """Write as an expression the forms that need no quotes: ELECTION, NAME and NAME/NAME."""
        if share in self._elections:
            return f"{identifier(share)}.share"
        names = self._columns.values()
        if share in names:
            return identifier(share)
        for part in names:
            if share.startswith(f"{part}/") and (whole := share[len(part) + 1 :]) in names:
                return f"{identifier(part)} / {identifier(whole)}"
        return share
