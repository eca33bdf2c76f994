"""The SQL views over OUT."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from manymaps.scoring.derived import refuse_stale_scores
from manymaps.scoring.derived_scans import DistrictScan, OutcomeScan, PlanScan
from manymaps.scoring.engine import identifier, literal
from manymaps.scoring.matches import MatchScan
from manymaps.store.backends.folder import Folder
from manymaps.store.records import (
    EnsembleRecord,
    Ledger,
    Manifest,
    read_ledger,
)
from manymaps.store.scan import AssignmentScan, StepRange, StepScan
from manymaps.store.shards import read_base

Part = tuple[dict[str, str], Any]  # constant columns, and an Arrow table or dataset
# What a view of outcomes shows where no state has an election.
NO_OUTCOMES = {"election": "string"} | dict.fromkeys(
    ("seats", "ties", "competitive_districts"), "int32"
)
NO_OUTCOMES |= dict.fromkeys(
    ("efficiency_gap", "mean_median", "partisan_bias", "partisan_gini", "declination"), "double"
)
_FIRST_COLUMN = {"searches": "search"}


class Views:
    """The views over OUT, as it stood when this was made."""

    def __init__(self, out: Folder, manifest: Manifest) -> None:
        self.out, self.manifest = out, manifest
        self.makers: dict[str, Callable[[], Iterator[Part]]] = {
            "ensembles": self._ensembles,
            "plans": lambda: self._sampled("plans"),
            "districts": lambda: self._sampled("districts"),
            "outcomes": lambda: self._sampled("outcomes"),
            "assignments": lambda: self._sampled("assignments"),
            "matches": lambda: self._sampled("matches"),
            "units": lambda: self._states("units", "position"),
            "edges": lambda: self._states("edges", "position_a", "position_b"),
            "rejections": self._rejections,
            "swaps": self._swaps,
            "searches": self._searches,
            "named_plans": lambda: self._named("plans"),
            "named_districts": lambda: self._named("districts"),
            "named_outcomes": lambda: self._named("outcomes"),
            "named_assignments": lambda: self._named("assignments"),
        }
        self._unit_ids: dict[str, pa.Array] = {}

    @cached_property
    def ledgers(self) -> dict[str, Ledger]:
        """Each ensemble's ledger, by the ensemble's name."""
        return {record.name: read_ledger(self.out, record) for record in self.manifest.ensembles}

    def create(self, connection: duckdb.DuckDBPyConnection, view: str) -> None:
        """Make one view. Each ensemble is a branch with its name as a constant, so a filter prunes."""
        branches = []
        for number, (constants, rows) in enumerate(self.makers[view]()):
            source = f"_{view}_{number}"
            connection.register(source, rows)
            columns = [f"{literal(text)} AS {name}" for name, text in constants.items()]
            branches.append(f"SELECT {', '.join([*columns, '*'])} FROM {source}")
        branches = branches or [f"SELECT '' AS {_FIRST_COLUMN.get(view, 'ensemble')} LIMIT 0"]
        connection.execute(f"CREATE VIEW {identifier(view)} AS {_union(branches)}")

    def scan(self, record: EnsembleRecord, table: str, every: int = 1) -> StepScan:
        """One ensemble's rows of a view."""
        ledger, settings = self.ledgers[record.name], record.settings
        parts = [StepRange(s.chain, s.first_step, s.last_step, s.file) for s in ledger.shards()]
        folder = self.out / record.folder
        if table == "matches":
            state = self.manifest.states[settings.state]
            return MatchScan(self.out, record, state, parts if state.settings.cores else [])
        if table == "assignments":
            units = self.unit_ids(settings.state)
            node = read_base(self.out, record)
            node = np.arange(len(units)) if node is None else node
            return AssignmentScan(folder / table, parts, units, node, every)
        folder = folder / ledger.scores
        if table not in ledger.columns:
            return StepScan(folder, [], NO_OUTCOMES, "election", 1)
        scan, slot, width = {
            "plans": (PlanScan, None, 1),
            "districts": (DistrictScan, "district", settings.districts),
            "outcomes": (OutcomeScan, "election", len(ledger.elections)),
        }[table]
        if ledger.derivation is None:
            return StepScan(folder / table, parts, ledger.columns[table], slot, width, every)
        return scan(folder, parts, ledger.columns[table], ledger.derivation, width, every)

    def unit_ids(self, state: str) -> pa.Array:
        """A state's unit ids, in the order that its shards use."""
        if state not in self._unit_ids:
            folder = self.out / self.manifest.states[state].folder
            self._unit_ids[state] = folder.read_table("units.parquet", ["unit"])[0].combine_chunks()
        return self._unit_ids[state]

    def _sampled(self, table: str) -> Iterator[Part]:
        for record in self.manifest.ensembles:
            yield {"ensemble": record.name}, self.scan(record, table)

    def _ensembles(self) -> Iterator[Part]:
        for record in self.manifest.ensembles:
            ledger = self.ledgers[record.name]
            row = flat_settings(record) | {"status": ledger.status, "plans": sum(ledger.steps())}
            table = pa.Table.from_pylist([row | {"error": ledger.error}])
            predicate = pa.array([record.predicate], pa.string())
            yield {"ensemble": record.name}, table.append_column("predicate", predicate)

    def _rejections(self) -> Iterator[Part]:
        for name, ledger in self.ledgers.items():
            counts = ledger.rejections()
            reasons = pa.array(counts, pa.string())
            rows = {"reason": reasons, "proposals": pa.array(counts.values(), pa.int64())}
            yield {"ensemble": name}, pa.table(rows)

    def _swaps(self) -> Iterator[Part]:
        names = "chain", "rung", "offers", "swaps", "round_trips"
        for name, ledger in self.ledgers.items():
            rows = [
                (chain, rung, offers, ladder["swaps"][rung], ladder["round_trips"][0])
                for chain, ladder in ledger.ladders().items()
                for rung, offers in enumerate(ladder["offers"])
            ]
            columns = np.array(rows, np.int64).reshape(-1, len(names)).T
            yield {"ensemble": name}, pa.table(dict(zip(names, columns, strict=True)))

    def _searches(self) -> Iterator[Part]:
        for record in self.manifest.searches:
            row = {"best": record.best} | flat_settings(record)
            yield {"search": record.name}, pa.Table.from_pylist([row])

    def _states(self, table: str, *hidden: str) -> Iterator[Part]:
        for name, state in self.manifest.states.items():
            rows = (self.out / state.folder).read_table(f"{table}.parquet")
            if table == "units" and state.settings.regions:
                regions = (self.out / state.folder).read_table("regions.parquet")
                for column, labels in zip(regions.column_names, regions.columns, strict=True):
                    if column.lower() not in ("state", *map(str.lower, rows.column_names)):
                        rows = rows.append_column(column, labels)
            yield {"state": name}, rows.drop_columns(list(hidden))

    def _named(self, table: str) -> Iterator[Part]:
        for each in self.manifest.ensembles if table != "assignments" else ():
            own = self.manifest.states[each.settings.state]
            if own.plans:
                refuse_stale_scores(own, each.name, self.ledgers[each.name])
        for state, record in self.manifest.states.items():
            for name, plan in record.plans.items():
                folder = self.out / plan.folder
                if table == "assignments":
                    units = self.unit_ids(state)
                    part = StepRange(0, 1, 1, "assignments.parquet")
                    scan = AssignmentScan(folder, [part], units, np.arange(len(units)))
                    rows = scan.scanner(["unit", "district"]).to_reader().read_all()
                    labels = folder.read_table("districts.parquet", ["label"])["label"]
                    rows = rows.append_column("label", labels.take(rows["district"].to_numpy() - 1))
                elif table == "outcomes" and not record.settings.elections:
                    continue
                else:
                    rows = folder.read_table(f"{table}.parquet")
                yield {"state": state, "plan": name}, rows
        # Gives the view its columns where there is no named plan.
        for ensemble in self.manifest.ensembles[:1]:
            empty = self.scan(ensemble, table).schema.empty_table().drop_columns(["chain", "step"])
            yield {"state": "", "plan": ""}, empty


def flat_settings(record: EnsembleRecord) -> dict[str, Any]:
    """An ensemble's settings, with lists and tables as JSON."""
    return {
        key: json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
        for key, value in record.settings.recorded().items()
    }


def _union(branches: list[str]) -> str:
    """Balanced, because DuckDB limits the depth of a statement."""
    if len(branches) == 1:
        return branches[0]
    half = len(branches) // 2
    return f"({_union(branches[:half])}) UNION ALL BY NAME ({_union(branches[half:])})"
