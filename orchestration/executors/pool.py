"""`Pool`, the interface to a run's workers, and `InProcess`, a pool that needs no Ray."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol


class Call(NamedTuple):
    """A function for a worker to call, with its arguments."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Pool(Protocol):
    """Some workers, each of which makes one call at a time."""

    def share(self, value: Any) -> Any:
        """Return a stand-in for `value` as an argument, so that many calls need one copy."""

    def scale_to(self, calls: int) -> None:
        """Start or stop workers, given that so many calls are running or waiting."""

    def has_room(self) -> bool:
        """Tell whether a worker is free to take a call."""

    def submit(self, key: int, call: Call) -> None:
        """Give a call to a free worker. Its result comes back under `key`."""

    def finished(self) -> list[tuple[int, Any]]:
        """Wait a while, and return each finished call's key with its result or exception."""


class InProcess:
    """A pool whose one worker is the calling process."""

    def __init__(self) -> None:
        self._waiting: list[tuple[int, Call]] = []

    def share(self, value: Any) -> Any:
        return value

    def scale_to(self, calls: int) -> None:
        pass

    def has_room(self) -> bool:
        return not self._waiting

    def submit(self, key: int, call: Call) -> None:
        self._waiting.append((key, call))

    def finished(self) -> list[tuple[int, Any]]:
        key, call = self._waiting.pop()
        return [(key, outcome(call.function, *call.arguments))]


def outcome(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function, and return its result, or the exception that it raised."""
    try:
        return function(*arguments)
    except Exception as error:
        return error
