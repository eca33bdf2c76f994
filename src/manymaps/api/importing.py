"""`import_plans`, which stores another tool's plans as an ensemble."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from manymaps.analysis.reference_plans import partition_key
from manymaps.analysis.results import Results
from manymaps.api.adding import NewEnsemble
from manymaps.errors import InputError, listing, suggestion
from manymaps.geography.graph import DualGraph
from manymaps.geography.limits import MAX_DISTRICTS
from manymaps.geography.plans import NamedPlan, pieces_fault
from manymaps.jit import Array
from manymaps.orchestration.reconcile.jobs import Job
from manymaps.sampler.recording import segments_of
from manymaps.store.formats.ensemble_files import read_plans
from manymaps.store.formats.renumbering import renumbered
from manymaps.store.records import IMPORTED
from manymaps.study.ensembles import Ensemble, ImportedSettings
from manymaps.study.reading import StudySource, read_study

log = logging.getLogger(__name__)
File = str | os.PathLike[str]
FIRST_PLANS = 100  # plans; two files are read further only if these are the same


def import_plans(
    study: StudySource,
    files: File | Sequence[File],
    out: File,
    *,
    name: str,
    state: str | None = None,
    order: Sequence[str] | None = None,
    scores: Sequence[str] = (),
    allow_pieces: bool = False,
    independent: bool = False,
) -> Results:
    """Add another tool's plans to OUT as one ensemble, to score, diagnose and compare.

    Each file becomes a chain. A file whose plans are those of another, or its first ones, is left
    out.

    Args:
        study: A TOML file, or a dictionary of the same shape. It describes the state.
        files: One or more `.ben`, `.xben`, `.jsonl` or pcompress `.chain` files.
        out: New or existing results.
        name: A name for the ensemble, which OUT must not have yet.
        state: The study's state that the plans divide. It is needed if there are several.
        order: The units' ids, in the order in which the files list them. By default that is the
            order of the state's own file.
        scores: Which of the costly scores, `reock` and `convex_hull`, to compute too.
        allow_pieces: Whether to accept districts that are not contiguous.
        independent: Whether the plans are independent draws, so that even one file can be judged.

    Returns:
        The results in OUT.
    """
    checked = read_study(study)
    paths = [Path(each) for each in ([files] if isinstance(files, str | os.PathLike) else files)]
    state = next(iter(checked.states)) if state is None and len(checked.states) == 1 else state
    if state is None or state not in checked.states:
        raise InputError("name one of the study's states.", suggestion(state or "", checked.states))
    if set(scores) - {"reock", "convex_hull"}:
        raise InputError('the scores that can be asked for are "reock" and "convex_hull".')
    new = NewEnsemble(checked, state, out, name, hulls=bool(scores))

    graph = new.state.state.graph
    column = graph.row if order is None else _columns(graph, order)
    firsts = [next(_checked_batches(path, graph, column, allow_pieces), None) for path in paths]
    counts = {0 if first is None else int(first.max()) + 1 for first in firsts}
    if len(counts) != 1 or min(counts) < 2:
        raise _wrong_count()
    if len(paths) > 1:
        paths = _distinct(paths, lambda path: _checked_batches(path, graph, column, allow_pieces))
    settings = ImportedSettings(
        state=state,
        method=IMPORTED,
        districts=counts.pop(),
        chains=len(paths),
        scores=cast(Any, list(scores)),
        source={f"{chain}: {path.name}": _sha256(path) for chain, path in enumerate(paths)},
        independent=independent,
    )
    job = Job(Ensemble(name, name, settings), new.state, None, None, None)
    job.check()
    batches = (_checked_batches(path, graph, column, allow_pieces) for path in paths)
    new.write(job, (segments_of(each, settings.districts) for each in batches))
    return Results(out)


def _wrong_count() -> InputError:
    return InputError(
        f"the files must hold plans of one district count, from 2 to {MAX_DISTRICTS:,}."
    )


def _distinct(paths: list[Path], read: Callable[[Path], Iterator[Array]]) -> list[Path]:
    """Keep the longest file of each chain. Formats and district numbers may differ among copies."""

    def plans(path: Path) -> Iterator[bytes]:
        return (partition_key(plan) for batch in read(path) for plan in batch)

    def is_same_chain(a: Path, b: Path) -> bool:
        return all(
            all(x == y for x, y in zip(keys(a), keys(b), strict=False))
            for keys in (first_plans.__getitem__, plans)
        )

    first_plans = {path: list(islice(plans(path), FIRST_PLANS)) for path in paths}
    kept: list[Path] = []
    for path in paths:
        copy = next((each for each in kept if is_same_chain(each, path)), None)
        if copy is None:
            kept.append(path)
            continue
        shorter, longer = sorted((path, copy), key=lambda each: sum(map(len, read(each))))
        kept[kept.index(copy)] = longer
        log.warning("%s is left out: its plans are the same chain as those of %s.", shorter, longer)
    return kept


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _columns(graph: DualGraph, order: Sequence[str]) -> Array:
    """Return each unit's place in `order`."""
    ids = pd.Index([str(each) for each in order])
    if wrong := sorted(set(ids) ^ set(graph.unit)) or list(ids[ids.duplicated()]):
        raise InputError(
            f"the order must have each of the state's units once, unlike {listing(wrong)}."
        )
    return ids.get_indexer(graph.unit)


def _checked_batches(
    path: Path, graph: DualGraph, column: Array, allow_pieces: bool
) -> Iterator[Array]:
    """Read and check a file's plans, in batches, in the graph's order and with districts from 0."""
    labels, done, position = None, 0, np.argsort(column)
    for batch in read_plans(path, len(graph.unit)):
        if not len(batch):
            continue
        labels = np.unique(batch[0]) if labels is None else labels
        if len(labels) > MAX_DISTRICTS:
            raise _wrong_count()
        plans = renumbered(batch, labels, position)
        done += len(plans)
        if len(plans) < len(batch):
            raise InputError(
                f"plan {done + 1:,} of {path.name} has other districts than its first plan."
            )
        # In any but the true order, districts fall apart.
        if not allow_pieces and (
            fault := pieces_fault(NamedPlan(plans[-1], list(map(str, labels))), graph)
        ):
            raise InputError(
                f"in plan {done:,} of {path.name}, {fault[0]}",
                "Most likely it lists the units in another order than the state's file: give that"
                " order. If its plans truly have districts in pieces, allow them.",
            )
        yield plans
