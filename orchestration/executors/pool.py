"""Workers, and the loop that feeds them."""

import heapq
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, Protocol


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


# Yields a call, and is sent its result or thrown its exception. Or yields a list of tasks, and
# goes on once they have all ended.
Task = Generator["Call | list[Task]", Any, None]


class Pool(Protocol):
    def share(self, value: Any) -> Any:
        """A stand-in for `value` as an argument, so that many calls need one copy."""

    def staff(self, calls: int) -> None:
        """So many calls are running or waiting."""

    def has_room(self) -> bool: ...

    def submit(self, key: int, call: Call) -> None: ...

    def finished(self) -> list[tuple[int, Any]]:
        """Wait for something to happen. Gives each finished call's key and result or exception."""


class InProcess:
    def __init__(self) -> None:
        self._waiting: list[tuple[int, Call]] = []

    def share(self, value: Any) -> Any:
        return value

    def staff(self, calls: int) -> None:
        pass

    def has_room(self) -> bool:
        return not self._waiting

    def submit(self, key: int, call: Call) -> None:
        self._waiting.append((key, call))

    def finished(self) -> list[tuple[int, Any]]:
        key, call = self._waiting.pop()
        return [(key, outcome(call.function, *call.arguments))]


def outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return error


@dataclass
class _Live:
    task: Task
    rank: int
    parent: "_Live | None" = None
    turns: int = 0
    children: int = 0


def drive(pool: Pool, tasks: Iterable[Task]) -> None:
    """Run all tasks to their end. Earlier tasks go first; a task's own tasks take turns."""
    keys = count()
    ready: list[tuple[int, int, int, Call, _Live]] = []
    running: dict[int, _Live] = {}

    def resume(live: _Live, result: Any = None) -> None:
        try:
            step = (live.task.throw if isinstance(result, Exception) else live.task.send)(result)
        except StopIteration:
            if live.parent:
                child_ended(live.parent)
            return
        if isinstance(step, Call):
            live.turns += 1
            heapq.heappush(ready, (live.rank, live.turns, next(keys), step, live))
            return
        live.children = len(step) + 1  # one more, so that it waits until all have begun
        for task in step:
            resume(_Live(task, live.rank, live))
        child_ended(live)

    def child_ended(parent: _Live) -> None:
        parent.children -= 1
        if not parent.children:
            resume(parent)

    for rank, task in enumerate(tasks):
        resume(_Live(task, rank))
    while ready or running:
        pool.staff(len(ready) + len(running))
        while ready and pool.has_room():
            *_, key, call, running[key] = heapq.heappop(ready)
            pool.submit(key, call)
        for key, result in pool.finished():
            resume(running.pop(key), result)
