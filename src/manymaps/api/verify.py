"""`verify`, which checks all that OUT holds against its ledgers, its rules and its seeds."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa

from manymaps.analysis.results import Results
from manymaps.errors import InputError, StoreError, counted
from manymaps.geography.state import State
from manymaps.orchestration.reconcile.jobs import Job
from manymaps.orchestration.reconcile.states import PreparedState, best_plan, stored_state
from manymaps.orchestration.reconcile.stored_inputs import (
    changed_input,
    has_inputs,
)
from manymaps.orchestration.segments import Segment, check_hash, replay
from manymaps.sampler.audit import Audit
from manymaps.sampler.core.changes import Changes
from manymaps.sampler.core.streams import STREAM_VERSION
from manymaps.scoring.plan_values import PlanValues
from manymaps.store.backends.folder import Folder
from manymaps.store.records import IMPORTED, EnsembleRecord, Manifest, Shard, read_ledger
from manymaps.store.shards import read_arrays, read_base, read_changes, read_weights
from manymaps.study.ensembles import Ensemble
from manymaps.study.setup import EnsembleSetup, district_labels

COLUMNS = ["ensemble", "status", "plans", "shards", "replayed", "skipped"]
MOST_FAULTS = 50  # in the message
Check = Callable[[], object]


def verify(
    out: str | os.PathLike[str], ensemble: str | None = None, *, replay_all: bool = False
) -> pd.DataFrame:
    """Check that the stored plans and scores are whole, and are what the study asked for.

    Every shard's hash, steps, plans and scores are checked. Each ensemble's first and last shards
    are also replayed, which is to draw them again from the seed. Nothing is written.

    Args:
        out: The results of a run.
        ensemble: The one ensemble to check. By default all are checked.
        replay_all: Whether to replay every shard, which costs as much as the run did.

    Returns:
        A row for each ensemble, with its `status`, its numbers of `plans`, `shards` and `replayed`
        shards, and in `skipped` any checks that could not be made, with the reason.

    Raises:
        StoreError: Something is wrong. The message names each file at fault.
    """
    results, rows = Results(out), []
    faults: list[str] = []
    manifest = results.manifest
    records = [manifest.ensemble(name) for name in results.names(ensemble)]
    with ThreadPoolExecutor(
        joblib.cpu_count()
    ) as threads:  # kernels, Arrow and DuckDB free the GIL
        for name in dict.fromkeys(record.settings.state for record in records):
            stored, state = manifest.states[name], results.state(name)
            own = [record for record in records if record.settings.state == name]
            hulls = any(record.settings.scores for record in own)
            prepared_state = stored_state(name, stored, state, hulls)
            if (
                prepared_state.record.folder == stored.folder
            ):  # or its scores are of other definitions
                named = [
                    partial(_check_named, results.out, prepared_state, plan) for plan in state.plans
                ]
                faults += filter(None, map(_fault, named))
            searches = [each for each in manifest.searches if each.settings.state == name]
            faults += filter(
                None, (_fault(partial(best_plan, results.out, s, state)) for s in searches)
            )
            inputs = [
                partial(_check_inputs, results.out, each, state) for each in (*searches, *own)
            ]
            faults += filter(None, map(_fault, inputs))
            for record in own:
                try:
                    checks = _EnsembleChecks(results.out, record, prepared_state, replay_all)
                except (StoreError, InputError) as error:
                    faults.append(str(error))
                    continue
                faults += checks.ledger_faults(results.manifest)
                faults += filter(None, threads.map(_fault, checks.shard_checks()))
                rows.append(checks.row())
    if faults := list(dict.fromkeys(faults)):
        lines = [f"{results.out} has {counted(len(faults), 'fault')}:", *faults[:MOST_FAULTS]]
        if len(faults) > MOST_FAULTS:
            lines.append(f"and {len(faults) - MOST_FAULTS:,} more.")
        lines.append(
            "Move each file out of OUT, and run the study again to have it made anew. Or restore it"
            " from a copy."
        )
        raise StoreError("\n  ".join(lines))
    return pd.DataFrame(rows, columns=COLUMNS)


def _fault(check: Check) -> str | None:
    """Run a check, and return its error's message, or None if it passes."""
    try:
        check()
    except StoreError as error:
        return str(error)
    return None


class _EnsembleChecks:
    """The checks of one stored ensemble, and a note of those that cannot be made."""

    def __init__(
        self, out: Folder, record: EnsembleRecord, prepared_state: PreparedState, replay_all: bool
    ) -> None:
        self._record, self._folder = record, out / record.folder
        self._ledger, self._skipped = read_ledger(out, record), []
        ensemble = Ensemble.stored(record)
        self._job = Job(ensemble, prepared_state, None, read_base(out, record), record)
        # Scores of another release or of earlier inputs may rightly differ from today's.
        self._may_differ, self._differs = (
            self._job.empty_ledger.scores != self._ledger.scores,
            False,
        )
        self._shards = list(self._ledger.shards())
        self._replayed = self._shards
        if not replay_all and len(self._shards) > 2:
            self._replayed = [self._shards[0], self._shards[-1]]
        self._setup, self._audit, self._rules = None, None, None
        if ensemble.method is None:
            method = ensemble.settings.method
            why = (
                "the plans were imported"
                if method == IMPORTED
                else f'method "{method}" is not registered'
            )
            self._skipped.append(f"contiguity, rules and replay, as {why}")
            self._replayed = []
            return
        if record.stream_version != STREAM_VERSION:
            release = record.versions["manymaps"]
            self._skipped.append(f"replay, as manymaps {release} had another random stream")
            self._replayed = []
        elif record.predicate:
            self._skipped.append(
                f"replay and the Python predicate {record.predicate}, as OUT cannot run it"
            )
            self._replayed = []
        if record.from_chain:  # its random streams are those of the table that it came from
            ensemble = replace(ensemble, table=record.from_chain.table)
        weights = read_weights(self._folder)
        setup = EnsembleSetup(ensemble, prepared_state.state, prepared_state.graph, weights)
        if not has_inputs(record, prepared_state.state) or changed_input(
            out, record, prepared_state.state
        ):
            self._skipped.append("contiguity, rules and replay, as its state has other inputs now")
            self._replayed = []
            return
        self._setup = setup
        self._audit = Audit(
            ensemble.settings,
            setup.problem,
            district_labels(ensemble.settings, prepared_state.state),
        )
        if rules := [rule.formula.expression for rule in setup.requirements.rules]:
            self._rules = PlanValues(prepared_state.state, rules)

    def row(self) -> tuple[object, ...]:
        """Return the ensemble's row of `verify`'s table."""
        counts = sum(self._ledger.steps()), len(self._shards), len(self._replayed)
        stale = ["scores, which the next run will recompute"] if self._differs else []
        return self._record.name, self._ledger.status, *counts, "; ".join(stale + self._skipped)

    def ledger_faults(self, now: Manifest) -> Iterator[str]:
        """Name the ledger's faults, such as gaps in its steps. `now` shows if it was since extended."""
        ledger, settings = self._ledger, self._record.settings
        where = f"{self._folder}/ledger.json"
        if not self._may_differ and ledger.scoring() != self._job.empty_ledger.scoring():
            yield f"{where} describes other scores than its state gives."
        for chain, shards in enumerate(ledger.chains):
            due = 1
            for shard in shards:
                if (shard.chain, shard.first_step) != (chain, due):
                    yield f"{where} lists {shard.file} where step {due:,} of chain {chain} is due."
                due = shard.last_step + 1
        if ledger.status == "complete" and self._setup and self._record in now.ensembles:
            steps = ledger.steps() + [0] * (settings.chains - len(ledger.chains))
            for chain, found in enumerate(steps):
                if found != (due := settings.steps):
                    yield f"{where} is complete with {found:,} steps of chain {chain}, not {due:,}."

    def shard_checks(self) -> list[Check]:
        """Return a check for each shard. They may run on several threads."""
        replayed = {shard.file for shard in self._replayed}
        return [partial(self._check, shard, shard.file in replayed) for shard in self._shards]

    def _check(self, shard: Shard, replays: bool) -> None:
        check_hash(self._folder, shard)
        changes = read_changes(self._folder / "assignments", shard.file)
        name = f"{self._folder}/assignments/{shard.file}"
        fault = self._audit and self._audit.fault(changes, shard.first_step, shard.last_step)
        if fault := fault or self._broken_rule(changes):
            raise StoreError(f"{name} is wrong: {fault}.")
        if replays and not self._replays(shard, changes):
            raise StoreError(f"{name} does not hold the plans that its seed gives.")
        job = self._job
        scorer = job.prepared_state.scorer
        if self._ledger.derivation:
            expected = scorer.to_store(changes, job.hulls, job.base)
        else:
            expected = scorer.score(changes, shard.last_step, job.hulls, job.base)
        for table in self._ledger.score_tables():
            folder = self._folder / self._ledger.scores / table
            if not self._may_differ:
                _check_scores(folder, shard.file, expected[table])
                continue
            found = folder.read_table(shard.file)
            if table not in expected or _differing_column(expected[table], found):
                self._differs = True

    def _broken_rule(self, changes: Changes) -> str | None:
        """Name the first plan that breaks a rule. SQL judges that, and not the chains' kernel."""
        if not (self._setup and self._rules):
            return None
        steps, values = self._rules.of(changes, self._job.base)
        if not len(broken := np.argwhere(values.T != 1)):
            return None
        plan, rule = broken[0]
        name = self._setup.requirements.rule_names()[rule]
        return f"at step {steps[plan]:,}, the plan breaks the rule {name}"

    def _replays(self, shard: Shard, stored: Changes) -> bool:
        """Tell whether drawing a shard's segment again gives the stored plans.

        Another release may end a segment sooner, so the steps that both have are compared.
        """
        setup = self._setup
        assert setup is not None  # or nothing is replayed
        segment = Segment.of(self._ledger.chains[shard.chain], shard)
        end, drawn, *_ = replay(setup.spec, self._folder, segment)
        last = end.stored
        assert drawn is not None
        if shard.saved and last == shard.last_step:
            saved = read_arrays(self._folder / "saved", shard.file)
            if not all(
                np.array_equal(values, saved.get(key, ())) for key, values in end.saved.items()
            ):
                return False
        rows = int(np.searchsorted(stored.first_step, last, "right"))
        steps, district, offset, runs = stored
        same = steps[:rows], district[:rows], offset[: rows + 1], runs[: offset[rows]]
        return all(map(np.array_equal, drawn, same))


def _check_inputs(out: Folder, record: EnsembleRecord, state: State) -> None:
    if change := changed_input(out, record, state):
        raise StoreError(
            f"{Ensemble.stored(record)} is scored on other inputs than it was drawn on: {change}."
            " Run its study with the inputs that it had."
        )


def _check_named(out: Folder, prepared_state: PreparedState, plan: str) -> None:
    for table, expected in prepared_state.scorer.score_plan(
        prepared_state.state.plans[plan]
    ).items():
        _check_scores(out / prepared_state.record.plans[plan].folder, f"{table}.parquet", expected)


def _check_scores(folder: Folder, name: str, expected: pa.Table) -> None:
    found = folder.read_table(name)
    # A column too many would be read in place of the one that should be derived.
    if column := _differing_column(found, expected) or _differing_column(expected, found):
        raise StoreError(f"{folder}/{name} has other values of {column} than its plans.")


def _differing_column(found: pa.Table, expected: pa.Table) -> str | None:
    """Name a column that differs. Fractions may in their last digits, as atan does by machine."""
    for name in expected.column_names:
        if name not in found.column_names or len(found) != len(expected):
            return name
        ours, theirs = found[name], expected[name]
        if pa.types.is_dictionary(theirs.type):
            ours, theirs = ours.cast(pa.string()), theirs.cast(pa.string())
        if not ours.equals(theirs) and not (
            pa.types.is_floating(ours.type)
            and np.allclose(ours.to_numpy(), theirs.to_numpy(), 1e-12, 1e-14, equal_nan=True)
        ):
            return name
    return None
