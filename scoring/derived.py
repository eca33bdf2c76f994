"""Derives the columns of `districts`, `plans` and `outcomes` from sums, by the formulas in `sql/`.

The views and the scorer both come through here. Only what the wanted columns rest on is read.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from manymaps.errors import StoreError
from manymaps.scoring.engine import definition, identifier, nullable, run_sql
from manymaps.scoring.expressions.syntax import nodes, select_list
from manymaps.scoring.plan_rows import PlanRows
from manymaps.store.backends.folder import digest, one_array
from manymaps.store.records import Derivation, Ledger, StateRecord
from manymaps.store.scan import Array

BATCH_ROWS = 250_000  # of changes. A query takes milliseconds to begin, so small ones are joined.
Columns = dict[str, Any]  # of Arrow or NumPy
Read = Callable[[str], pa.Array | None]  # gives a stored column, or None if there is none so named


@dataclass(frozen=True)
class Sums:
    """What is stored of some plans. `docs/store.md` lists the columns."""

    rows: PlanRows
    of_district: Read  # by row
    of_plan: Read

    @staticmethod
    def joined(parts: Sequence["Sums"]) -> "Sums":
        """Put the plans of several segments one after another."""
        if len(parts) == 1:
            return parts[0]

        def concatenated(columns: list[pa.Array | None]) -> pa.Array | None:
            return None if any(each is None for each in columns) else pa.concat_arrays(columns)

        return Sums(
            PlanRows.joined([part.rows for part in parts]),
            lambda name: concatenated([part.of_district(name) for part in parts]),
            lambda name: concatenated([part.of_plan(name) for part in parts]),
        )


def defined(formulas: str) -> list[str]:
    """List the columns that `sql/FORMULAS.sql` gives."""
    return list(select_list(definition(formulas)))


def read_by(formulas: str, columns: Sequence[str] | None = None) -> list[str]:
    """List the inputs of `sql/FORMULAS.sql`, such as `total.area`, or those of some of its columns."""
    inputs = _inputs(definition(formulas))
    wanted = inputs if columns is None else columns
    return sorted({each for name in wanted for each in inputs.get(name, ())})


@cache
def _inputs(query: str) -> dict[str, set[str]]:
    inputs: dict[str, set[str]] = {}
    for name, formula in select_list(query).items():
        paths = [node["column_names"] for node in nodes(formula) if node["class"] == "COLUMN_REF"]
        inputs[name] = {each for path in map(".".join, paths) for each in inputs.get(path, [path])}
    return inputs


def formulas_digest() -> str:
    """A digest of the formulas that are applied to sums, without their comments and layout."""
    text = "".join(map(definition, ("districts", "plans", "contests", "outcomes")))
    return digest(re.sub("--.*", "", text).split())


def districts(sums: Sums, derivation: Derivation, names: Sequence[str]) -> Columns:
    """Return these columns of `districts`, by row."""
    found = _evaluate("districts", "sums", names, partial(_by_row, sums, derivation, "sum"))
    for name in set(names) - set(found):
        own = sums.of_district(f"score {name}")
        found[name] = _by_row(sums, derivation, "tally", name) if own is None else own
    return {name: found[name] for name in names}


def plans(sums: Sums, derivation: Derivation, names: Sequence[str]) -> Columns:
    """Return these columns of `plans`, by plan."""
    fields = [path.partition(".")[2] for path in read_by("plans", names)]
    of_sums = partial(_by_row, sums, derivation, "sum")
    by_district = _evaluate("districts", "sums", fields, of_sums)

    def read(path: str) -> pa.Array:
        group, field = path.split(".")
        if (stored := sums.of_plan(f"{group} {field}")) is not None:
            return stored.cast(pa.float64())
        if group == "county":
            return _nulls(sums.rows)
        column = by_district[field] if field in by_district else of_sums(field)
        return _over_districts(getattr(sums.rows, group), column, sums.rows)

    found = _evaluate("plans", "over_districts", names, read, districts=sums.rows.districts)
    return {name: found[name] if name in found else sums.of_plan(f"score {name}") for name in names}


def outcomes(
    sums: Sums, derivation: Derivation, names: Sequence[str], elections: Sequence[str]
) -> Iterator[Columns]:
    """Yield these columns of `outcomes`, by plan, for each of the elections."""
    size, count = max(1, BATCH_ROWS // len(sums.rows.district)), len(sums.rows.stop)
    for start in range(0, len(elections), size):
        batch = [derivation.votes[election] for election in elections[start : start + size]]
        votes = [
            np.concatenate([_by_row(sums, derivation, "tally", name) for name in party])
            for party in zip(*batch, strict=True)
        ]
        found = _outcomes(PlanRows.joined([sums.rows] * len(batch)), votes, names)
        for i in range(len(batch)):
            yield {name: values.slice(i * count, count) for name, values in found.items()}


def contests(votes: Sequence[Array], names: Sequence[str]) -> Columns:
    """Return these columns of `sql/contests.sql`, from the first party's votes and the second's."""
    returns = dict(zip(("ours", "theirs"), map(pa.array, votes), strict=True))
    return _evaluate("contests", "returns", names, returns.__getitem__)


def outcome_column(name: str, election: str) -> str:
    """Return the name under which a shard may hold a column of `outcomes` for one election."""
    return f"outcome {name} {election}"


def _outcomes(rows: PlanRows, votes: Sequence[Array], names: Sequence[str]) -> Columns:
    paths = [path.split(".") for path in read_by("outcomes", names)]
    by_district = contests(votes, ["share" if group == "shares" else name for group, name in paths])
    shares = {}
    if any(group == "shares" for group, _ in paths):
        from manymaps.scoring.kernels.over_districts import plan_shares  # numba is slow to import

        shares = plan_shares(rows.district, rows.stop, np.asarray(by_district["share"]))

    def read(path: str) -> Any:
        group, field = path.split(".")
        if group == "shares":
            return nullable(shares[field])
        return _over_districts(getattr(rows, group), by_district[field], rows)

    return _evaluate("outcomes", "over_districts", names, read, districts=rows.districts)


def _by_row(sums: Sums, derivation: Derivation, kind: str, name: str) -> pa.Array:
    """Read a sum or a tally in its own unit. It is NULL if the state lacks its inputs."""
    if (values := sums.of_district(column := f"{kind} {name}")) is None:
        return pa.nulls(len(sums.rows.district), pa.float64())
    divisor = derivation.divisors.get(column)
    return values if divisor is None else pa.array(values.to_numpy() / divisor)


def _over_districts(reduce: Callable[[Array], Array], column: Any, rows: PlanRows) -> pa.Array:
    if column.null_count == len(column):
        return _nulls(rows)
    return nullable(reduce(np.asarray(column.cast(pa.float64()) if column.null_count else column)))


def _nulls(rows: PlanRows) -> pa.Array:
    return pa.nulls(len(rows.stop), pa.float64())


def _evaluate(
    formulas: str, table: str, names: Sequence[str], read: Callable[[str], Any], **parameters: Any
) -> Columns:
    """Return those of `names` that `sql/FORMULAS.sql` defines. `read` gives the inputs of `table`."""
    if not (wanted := [name for name in defined(formulas) if name in names]):
        return {}
    given = {path: read(path) for path in read_by(formulas, wanted)}
    unread = pa.nulls(len(next(iter(given.values()))))
    columns: dict[str, dict[str, pa.Array]] = {}
    for path in read_by(formulas):
        column, _, field = path.partition(".")
        columns.setdefault(column, {})[field] = given.get(path, unread)
    inputs = {
        column: fields[""] if "" in fields else pa.StructArray.from_arrays(fields.values(), fields)
        for column, fields in columns.items()
    }
    query = f"SELECT {', '.join(map(identifier, wanted))} FROM ({definition(formulas)})"
    rows = run_sql(query, {table: pa.table(inputs)}, **parameters)
    return {name: one_array(rows[name]) for name in wanted}


def refuse_stale_scores(state: StateRecord, name: str, ledger: Ledger) -> None:
    """Refuse to compare a plan with an ensemble that has the scores of earlier inputs.

    Named plans get a changed input's scores at once, but an ensemble only once it is rescored. With
    a changed formula it is the other way round, since the views apply it as they are read.
    """
    if state.scores and ledger.scores not in state.scores:
        raise StoreError(
            f'ensemble "{name}" still has the scores of earlier inputs, so it cannot be set beside'
            " a plan. Run the study again, or wait for the run that is rescoring it."
        )
    if ledger.derivation and ledger.derivation.formulas != formulas_digest():
        raise StoreError(
            f'ensemble "{name}" was stored under other formulas than this release\'s, so it cannot'
            " be set beside a plan. Run the study again, which rescores the stored plans."
        )
