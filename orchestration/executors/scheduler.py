"""The loop that feeds a pool's workers with the calls of many tasks, such as one for each chain."""

import heapq
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

from manymaps.orchestration.executors.pool import Call, Pool

# A task is a generator. It yields a call, and is sent its result or thrown its exception. Or it
# yields a list of tasks, and goes on once they have all ended.
Task = Generator["Call | list[Task]", Any, None]


@dataclass
class _StartedTask:
    task: Task
    rank: int  # of its topmost task; a lower one goes first
    parent: "_StartedTask | None" = None
    turns: int = 0  # calls so far
    children: int = 0  # that have not ended


def drive(pool: Pool, tasks: Iterable[Task]) -> None:
    """Run all tasks to their end. Earlier tasks go first; a task's own tasks take turns."""
    keys = count()
    waiting: list[tuple[int, int, int, Call, _StartedTask]] = []
    running: dict[int, _StartedTask] = {}

    def resume(started: _StartedTask, result: Any = None) -> None:
        try:
            task = started.task
            step = task.throw(result) if isinstance(result, Exception) else task.send(result)
        except StopIteration:
            if started.parent:
                child_ended(started.parent)
            return
        if isinstance(step, Call):
            started.turns += 1
            heapq.heappush(waiting, (started.rank, started.turns, next(keys), step, started))
            return
        started.children = len(step) + 1  # one more, so that it waits until all have begun
        for child in step:
            resume(_StartedTask(child, started.rank, started))
        child_ended(started)

    def child_ended(parent: _StartedTask) -> None:
        parent.children -= 1
        if not parent.children:
            resume(parent)

    for rank, task in enumerate(tasks):
        resume(_StartedTask(task, rank))
    while waiting or running:
        pool.scale_to(len(waiting) + len(running))
        while waiting and pool.has_room():
            *_, key, call, started = heapq.heappop(waiting)
            running[key] = started
            pool.submit(key, call)
        for key, result in pool.finished():
            resume(running.pop(key), result)
