"""Run a study."""

import logging
import os
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from manymaps.errors import InputError, RunError, cause
from manymaps.orchestration.executors.pool import InProcess, Pool, Task, drive
from manymaps.orchestration.executors.ray_pool import ray_pool
from manymaps.orchestration.executors.ray_session import caller_has_ray
from manymaps.orchestration.progress import progress_display
from manymaps.store.backends.disk_lock import in_use
from manymaps.store.backends.folder import Folder
from manymaps.store.backends.locate import folder_at
from manymaps.store.backends.lock import writer_lock
from manymaps.store.cleanup import clean_out
from manymaps.store.records import Manifest, read_manifest, write_manifest
from manymaps.study.reading import Study, StudySource, read_study

if TYPE_CHECKING:
    from manymaps.analysis.results import Results
    from manymaps.study.setup import EnsembleSetup

log = logging.getLogger(__name__)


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
    """Draw, store and score a study's ensembles in OUT. The same call resumes and extends them.

    `study` is a TOML file, or a dictionary of the same shape. OUT is a folder or an s3:// URI.
    Chains run on a private local Ray, on the cluster at `address`, or `in_process`.
    MLflow's store at `tracking_uri` gets a run for each ensemble, in the experiment named
    `experiment`. Without `tracking`, MLflow is not used.
    `segment_steps` caps the steps in a shard. None of the options changes any plan.
    """
    if in_process and (address or workers):
        raise InputError("a run in process has no workers and no address.", "Choose one.")
    check_counts(workers, segment_steps)
    check_tracking(tracking, tracking_uri, experiment)
    folder, checked = folder_at(out), runnable(study)
    with ExitStack() as stack:
        # An OUT that exists is locked before it is read. A new one is not made for a wrong study.
        if (before := read_manifest(folder)) is not None:
            stack.enter_context(writer_lock(folder))
            before = read_manifest(folder)
        lazy = stack.enter_context(LazyPool(folder, workers, address, in_process))
        if before is None and lazy.private:  # its workers load while the inputs are read
            lazy.pool().staff(sum(e.settings.chains for e in checked.ensembles + checked.searches))
        # Imported only now, for the same reason.
        from manymaps.analysis.results import Results
        from manymaps.orchestration.commits import Commits
        from manymaps.orchestration.ensemble_run import EnsembleRun
        from manymaps.orchestration.reconcile.mending import mend
        from manymaps.orchestration.reconcile.work import prepare
        from manymaps.orchestration.tracking.tracker import Tracker

        if before is not None:
            mend(checked, folder, before)
        work = prepare(checked, folder, before)
        for caution in checked.cautions():
            log.warning("%s", caution)
        if before is None:
            stack.enter_context(writer_lock(folder))
            stack.callback(lazy.close)  # no worker outlives the lock
            if read_manifest(folder) is not None:
                raise in_use(folder)
        else:
            clean_out(folder, before)
        manifest = work.write(folder)
        failures: dict[str, Exception] = {}  # by search
        # Each round ends some, and may let others begin.
        while due := [each for each in work.searches if each.ensemble.name not in failures]:
            failures |= _search(lazy.pool(), due, folder, manifest, segment_steps, progress)
            work = prepare(checked, folder, manifest)
            manifest = work.write(folder)

        commits = Commits(folder, manifest)
        tracker = Tracker(folder, manifest, tracking_uri, experiment) if tracking else None
        if tracker:
            commits.watchers.append(tracker.update)
        ensembles = [EnsembleRun(job, commits) for job in work.jobs]
        try:
            for each in ensembles:
                each.begin()
            pool = lazy.pool() if any(each.has_work() for each in ensembles) else InProcess()
            if tracker:
                tracker.start()  # not before Ray: two threads that import at once can deadlock
            with progress_display(lambda: [each.steps() for each in ensembles], progress) as show:
                drive(pool, [each.life(pool, segment_steps, show) for each in ensembles])
        finally:
            for each in ensembles:
                with suppress(OSError):  # as on a full disk, which is then the error to report
                    each.interrupt()
            if tracker:
                tracker.finish()
            if lazy.private:  # on a cluster, a job's folder goes when it leaves Ray
                lazy.close()
            if tracker:
                tracker.wait()
    faults = [
        (f'search "{name}" stopped: {cause(error)}', error) for name, error in failures.items()
    ]
    faults += [
        (f'ensemble "{each.job.record.name}", {each.ledger.error}', each.failure)
        for each in ensembles
        if each.failure is not None
    ]
    _raise_faults(faults)
    return Results(out)


def runnable(study: StudySource | Study) -> Study:
    checked = study if isinstance(study, Study) else read_study(study)
    if not checked.ensembles and not checked.searches:
        raise InputError(f"{checked.name} has no [ensembles.NAME] or [searches.NAME] table.")
    return checked


def check_counts(workers: int | None, segment_steps: int | None) -> None:
    if any(value is not None and value < 1 for value in (workers, segment_steps)):
        raise InputError("workers and segment steps must be 1 or more.")


def check_tracking(tracking: bool, uri: str | None, experiment: str | None) -> None:
    if not tracking and (uri or experiment):
        raise InputError("a run without tracking has no tracking URI or experiment.", "Choose one.")
    if experiment is not None and not 0 < len(experiment.strip()) <= 256:
        raise InputError("an experiment's name must have from 1 to 256 characters.")


class LazyPool(ExitStack):
    """The run's pool, started when it is first needed."""

    def __init__(
        self, out: Folder, workers: int | None, address: str | None, in_process: bool
    ) -> None:
        super().__init__()
        self._out, self._workers, self._address = out, workers, address
        self._pool: Pool | None = InProcess() if in_process else None
        self.private = not (in_process or address or caller_has_ray())

    def pool(self) -> Pool:
        if self._pool is None:
            pool = self.enter_context(ray_pool(self._workers, self._address, self.private))
            if not self.private:
                self.enter_context(pool.checking_nodes(self._out))
            self._pool = pool
        return self._pool


def _search(
    pool: Pool,
    setups: "list[EnsembleSetup]",
    out: Folder,
    manifest: Manifest,
    most: int | None,
    progress: bool,
) -> dict[str, Exception]:
    """Commit each search as it ends. Gives the errors of those that fail."""
    from manymaps.orchestration.search_run import SearchRun

    searches = [SearchRun(setup, out) for setup in setups]

    def climb(search: SearchRun) -> Task:
        yield search.tasks(pool, most, show)
        if search.failure is None:
            manifest.searches.append(search.finish())
            write_manifest(out, manifest)
            search.drop_checkpoints()

    with progress_display(lambda: [each.steps() for each in searches], progress) as show:
        drive(pool, map(climb, searches))
    return {each.setup.ensemble.name: each.failure for each in searches if each.failure}


def _raise_faults(faults: list[tuple[str, Exception]]) -> None:
    lines = [line for line, _ in faults]
    if faults and all(isinstance(error, InputError) for _, error in faults):
        raise InputError(*lines)
    if faults:
        raise RunError("\n  ".join(lines)) from faults[0][1]
