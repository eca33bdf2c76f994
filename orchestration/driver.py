"""`run`, which takes a study to stored results: it prepares OUT, then searches, then samples.

The modules that sample, score and track are slow to import. They are imported within functions, so
that Ray's workers are already starting meanwhile.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from manymaps.errors import InputError, RunError, cause
from manymaps.orchestration.commits import Commits
from manymaps.orchestration.executors.lazy_pool import LazyPool
from manymaps.orchestration.executors.scheduler import drive
from manymaps.orchestration.options import check_counts, check_tracking, runnable_study
from manymaps.orchestration.progress import progress_display
from manymaps.store.backends.disk_lock import in_use
from manymaps.store.backends.folder import Folder
from manymaps.store.backends.locate import folder_at
from manymaps.store.backends.lock import writer_lock
from manymaps.store.cleanup import clean_out
from manymaps.store.records import Manifest, read_manifest
from manymaps.study.reading import Study, StudySource

if TYPE_CHECKING:
    from manymaps.analysis.results import Results
    from manymaps.orchestration.reconcile.jobs import Job
    from manymaps.orchestration.reconcile.prepare import PreparedStudy
    from manymaps.orchestration.tracking.tracker import Tracker

log = logging.getLogger(__name__)


class _Failure(NamedTuple):
    """An ensemble or a search that stopped early. The others go on."""

    message: str
    error: Exception


def run(
    study: StudySource | Study,
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    address: str | None = None,
    in_process: bool = False,
    tracking: bool = True,
    tracking_uri: str | None = None,
    experiment: str | None = None,
    segment_steps: int | None = None,
    progress: bool = True,
) -> "Results":
    """Draw, store and score a study's ensembles.

    The same call again resumes an interrupted run, or extends the ensembles if the study asks for
    more. None of the options changes any plan.

    Args:
        study: A TOML file, or a dictionary of the same shape. In a dictionary, a state's `file`
            may be a GeoDataFrame, a networkx or GerryChain graph or a `DualGraph`, a table's `file`
            a DataFrame, and a plan a Series, a dictionary or a GerryChain `Partition`.
        out: The folder or `s3://` URI for the results, which is called OUT.
        workers: How many workers draw chains. By default there is one for each CPU, or on a cluster
            one for each chain.
        address: A Ray cluster to join. By default a private Ray is started on this machine.
        in_process: Whether to run the chains in this process, without Ray.
        tracking: Whether to log each ensemble to MLflow.
        tracking_uri: MLflow's store. By default it is `MLFLOW_TRACKING_URI`, or else `mlflow.db` in
            OUT.
        experiment: MLflow's experiment. By default it is `MLFLOW_EXPERIMENT_NAME`, or else
            `manymaps`.
        segment_steps: The most steps in one segment, which is the work that fills one shard file.
        progress: Whether to show progress on stderr.

    Returns:
        The results in OUT.

    Raises:
        InputError: The study, its inputs or the options are wrong, or contradict what OUT holds.
        RunError: A chain or a search stopped early. All that was stored is kept.
        StoreError: OUT is damaged or cannot be reached.
    """
    if in_process and (address or workers):
        raise InputError("a run in process has no workers and no address.", "Choose one.")
    check_counts(workers, segment_steps)
    check_tracking(tracking, tracking_uri, experiment)
    folder, checked = folder_at(out), runnable_study(study)
    lazy_pool = LazyPool(folder, workers, address, in_process)
    with _preparing(checked, folder, lazy_pool) as prepared:
        from manymaps.analysis.results import Results
        from manymaps.orchestration.tracking.tracker import Tracker

        jobs, manifest, failures = _run_searches(
            prepared, folder, lazy_pool, segment_steps, progress
        )
        tracker = Tracker(folder, manifest, tracking_uri, experiment) if tracking else None
        commits = Commits(folder, manifest)
        failures += _run_ensembles(jobs, commits, lazy_pool, tracker, segment_steps, progress)
    _raise_failures(failures)
    return Results(out)


@contextmanager
def _preparing(study: Study, out: Folder, lazy_pool: LazyPool) -> Iterator["PreparedStudy"]:
    """Prepare the study and hold OUT's lock. The pool is closed before the lock is released."""
    with ExitStack() as stack:
        # An OUT that exists is locked before it is read. A new one is not made for a wrong study.
        if (before := read_manifest(out)) is not None:
            stack.enter_context(writer_lock(out))
            before = read_manifest(out)
        stack.enter_context(lazy_pool)
        if before is None and lazy_pool.private:  # its workers load while the inputs are read
            lazy_pool.pool().scale_to(
                sum(e.settings.chains for e in study.ensembles + study.searches)
            )
        from manymaps.orchestration.reconcile.mending import mend
        from manymaps.orchestration.reconcile.prepare import prepare_study

        if before is not None:
            mend(study, out, before)
        prepared = prepare_study(study, out, before)
        for caution in study.cautions():
            log.warning("%s", caution)
        if before is None:
            stack.enter_context(writer_lock(out))
            stack.callback(lazy_pool.close)
            if read_manifest(out) is not None:
                raise in_use(out)
        else:
            clean_out(out, before)
        yield prepared


def _run_searches(
    prepared: "PreparedStudy",
    out: Folder,
    lazy_pool: LazyPool,
    segment_steps: int | None,
    progress: bool,
) -> tuple[list["Job"], Manifest, list[_Failure]]:
    """Write the study to OUT, and run its searches.

    Returns the ensembles that can then run, the manifest, and the searches that failed.
    """
    from manymaps.orchestration.reconcile.prepare import prepare_study
    from manymaps.orchestration.reconcile.writing import write_prepared
    from manymaps.orchestration.search_run import SearchRun

    manifest = write_prepared(prepared, out)
    failures: dict[str, _Failure] = {}
    # Each round ends some searches, whose plans may let others begin.
    while due := [each for each in prepared.searches if each.ensemble.name not in failures]:
        pool, searches = lazy_pool.pool(), [SearchRun(setup, out) for setup in due]
        with progress_display(searches, progress) as show:
            drive(pool, [each.task(pool, manifest, segment_steps, show) for each in searches])
        for search in searches:
            if (error := search.failure) is not None:
                name = search.setup.ensemble.name
                failures[name] = _Failure(f'search "{name}" stopped: {cause(error)}', error)
        prepared = prepare_study(prepared.study, out, manifest)
        manifest = write_prepared(prepared, out)
    return prepared.jobs, manifest, list(failures.values())


def _run_ensembles(
    jobs: list["Job"],
    commits: Commits,
    lazy_pool: LazyPool,
    tracker: "Tracker | None",
    segment_steps: int | None,
    progress: bool,
) -> list[_Failure]:
    """Bring every ensemble up to date, and return those that failed."""
    from manymaps.orchestration.ensemble_run import EnsembleRun
    from manymaps.orchestration.until_converged import UntilConverged

    if tracker:
        commits.watchers.append(tracker.update)
    ensembles = [
        UntilConverged(job, commits) if job.chooses_length else EnsembleRun(job, commits)
        for job in jobs
    ]
    try:
        for each in ensembles:
            each.begin()
        pool = lazy_pool.pool_for(sum(each.seconds_of_work() for each in ensembles))
        if tracker:
            tracker.start()  # not before Ray: two threads that import at once can deadlock
        with progress_display(ensembles, progress) as show:
            drive(pool, [each.task(pool, segment_steps, show) for each in ensembles])
    finally:
        for each in ensembles:
            with suppress(OSError):  # as on a full disk, which is then the error to report
                each.interrupt()
        if tracker:
            tracker.finish()
        if lazy_pool.private:  # on a cluster, a job's folder goes when it leaves Ray
            lazy_pool.close()
        if tracker:
            tracker.wait()
    return [
        _Failure(f'ensemble "{each.job.record.name}", {each.ledger.error}', each.failure)
        for each in ensembles
        if each.failure is not None
    ]


def _raise_failures(failures: list[_Failure]) -> None:
    if not failures:
        return
    messages = [each.message for each in failures]
    if all(isinstance(each.error, InputError) for each in failures):
        raise InputError(*messages)
    raise RunError("\n  ".join(messages)) from failures[0].error
