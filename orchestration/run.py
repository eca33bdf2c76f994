"""Run a study."""

import os
from contextlib import ExitStack, suppress
from functools import partial

from manymaps.analysis.results import Results
from manymaps.errors import InputError, RunError
from manymaps.orchestration import tracking_store
from manymaps.orchestration.dashboard import summarise
from manymaps.orchestration.pool import InProcess, Pool, drive
from manymaps.orchestration.prepare import Work, prepare
from manymaps.orchestration.progress import progress_display
from manymaps.orchestration.ray_pool import ray_pool
from manymaps.orchestration.running import Running
from manymaps.orchestration.samplers import Sampler
from manymaps.orchestration.searches import Searching
from manymaps.orchestration.study import StudySource, read_study
from manymaps.orchestration.tracking import Tracker
from manymaps.store.folder import Folder
from manymaps.store.lock import in_use, writer_lock
from manymaps.store.records import SearchRecord, read_manifest, write_manifest


def run(
    study: StudySource,
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    address: str | None = None,
    in_process: bool = False,
    tracking_uri: str | None = None,
    segment_steps: int | None = None,
    progress: bool = True,
) -> Results:
    """Draw, store and score a study's ensembles in OUT. The same call resumes and extends them.

    `study` is a TOML file, or a dictionary of the same shape. Chains run on a private local Ray,
    on the cluster at `address`, or `in_process`. `segment_steps` caps the steps in a shard. None
    of the options changes any plan.
    """
    if in_process and (address or workers):
        raise InputError("a run in process has no workers and no address.", "Choose one.")
    if any(value is not None and value < 1 for value in (workers, segment_steps)):
        raise InputError("workers and segment steps must be 1 or more.")
    folder, checked = Folder.at(out), read_study(study)
    if not checked.ensembles and not checked.searches:
        raise InputError(f"{checked.name} has no [ensembles.NAME] or [searches.NAME] table.")
    work = prepare(checked, folder, read_manifest(folder))
    with writer_lock(folder), ExitStack() as stack:
        if read_manifest(folder) != work.before:
            raise in_use(folder)
        manifest = work.write(folder)
        pool: Pool = InProcess()
        if not in_process and (tasks := _count_tasks(work, folder)):
            pool = stack.enter_context(ray_pool(workers, address, tasks))
        while work.searches:  # each round finishes some, and may let others begin
            manifest.searches += _search(pool, work.searches, folder, progress)
            write_manifest(folder, manifest)
            work = prepare(checked, folder, manifest)
            manifest = work.write(folder)

        results = Results(out)
        uri = tracking_store.tracking_uri(folder, tracking_uri)
        tracker = Tracker(uri, manifest, partial(summarise, results))
        ensembles = [Running(job, folder) for job in work.jobs]
        try:
            for each in ensembles:
                each.watchers.append(lambda one: tracker.update(one.job.record, one.ledger))
                each.begin()
            tracker.start()  # not before Ray: two threads that import at once can deadlock
            _work(pool, ensembles, segment_steps, progress)
        finally:
            stack.close()
            with suppress(OSError):  # as on a full disk, which is then the error to report
                for each in ensembles:
                    each.interrupt()
            tracker.close()
    _raise_failures(ensembles)
    return results


def _count_tasks(work: Work, out: Folder) -> int:
    """The most calls that could run at once."""
    if work.searches:
        return sum(each.settings.chains for each in (*work.study.searches, *work.study.ensembles))
    ensembles = [Running(job, out) for job in work.jobs]
    return sum(len(each.stale_shards()) + sum(map(bool, each.steps_left())) for each in ensembles)


def _search(pool: Pool, samplers: list[Sampler], out: Folder, progress: bool) -> list[SearchRecord]:
    searches = [Searching(sampler) for sampler in samplers]

    def steps_left() -> int:
        return sum(each.steps_left() for each in searches)

    with progress_display(steps_left(), progress) as show:
        drive(pool, [each.tasks(pool, lambda: show(steps_left())) for each in searches])
    return [each.finish(out) for each in searches]


def _work(pool: Pool, ensembles: list[Running], segment_steps: int | None, progress: bool) -> None:
    drive(pool, [each.rescoring(pool) for each in ensembles])
    for each in ensembles:
        each.adopt_scores()

    def steps_left() -> int:
        return sum(sum(each.steps_left()) for each in ensembles)

    with progress_display(steps_left(), progress) as show:
        for each in ensembles:
            each.watchers.append(lambda _: show(steps_left()))
        drive(pool, [each.sampling(pool, segment_steps) for each in ensembles])


def _raise_failures(ensembles: list[Running]) -> None:
    failed = [each for each in ensembles if each.failure is not None]
    lines = [f'ensemble "{each.job.record.name}", {each.ledger.error}' for each in failed]
    if failed and all(isinstance(each.failure, InputError) for each in failed):
        raise InputError(*lines)
    if failed:
        raise RunError("\n  ".join(lines)) from failed[0].failure
