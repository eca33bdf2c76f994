"""Workers, and the loop that feeds them."""

import heapq
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, Protocol


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


# Yields one call at a time, and is sent its result or thrown its exception.
Task = Generator[Call, Any, None]


class Pool(Protocol):
    def share(self, value: Any) -> Any:
        """A stand-in for `value` as an argument, so that many calls need one copy."""

    def has_room(self) -> bool: ...

    def submit(self, key: int, call: Call) -> None: ...

    def finished(self) -> list[tuple[int, Any]]:
        """Wait for something to happen. Gives each finished call's key and result or exception."""


class InProcess:
    def __init__(self) -> None:
        self._waiting: list[tuple[int, Call]] = []

    def share(self, value: Any) -> Any:
        return value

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


def drive(pool: Pool, groups: Iterable[Iterable[Task]]) -> None:
    """Run all tasks to their end. Earlier groups go first; a group's tasks take turns."""
    tasks = [(rank, task) for rank, group in enumerate(groups) for task in group]
    turns = [0] * len(tasks)
    ready: list[tuple[int, int, int, Call]] = []

    def resume(key: int, result: Any) -> None:
        rank, task = tasks[key]
        try:
            call = task.throw(result) if isinstance(result, Exception) else task.send(result)
        except StopIteration:
            return
        turns[key] += 1
        heapq.heappush(ready, (rank, turns[key], key, call))

    for key in range(len(tasks)):
        resume(key, None)
    running = 0
    while ready or running:
        while ready and pool.has_room():
            *_, key, call = heapq.heappop(ready)
            pool.submit(key, call)
            running += 1
        for key, result in pool.finished():
            running -= 1
            resume(key, result)
