"""The errors that users are meant to read, and the phrases their messages share."""

import difflib
from collections.abc import Collection, Iterable
from itertools import islice


class InputError(ValueError):
    """The input is wrong. The message gives the cause, then the fix; the CLI exits 2."""

    def __init__(self, *lines: str) -> None:
        super().__init__("\n  ".join(line for line in lines if line))


class StoreError(OSError):
    """Stored results are damaged or cannot be reached. The CLI exits 1."""


class RunError(RuntimeError):
    """A run could not finish. What it had committed is kept. The CLI exits 1."""


def cause(error: Exception) -> str:
    """An error as text. One that was not written for users keeps its type, as it may have no text."""
    return str(error) if isinstance(error, InputError | OSError | RunError) else repr(error)


def listing(items: Collection[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in islice(items, most))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `word`, or else lists the choices."""
    by_lower = {str(choice).lower(): choice for choice in choices}
    if near := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f'Did you mean "{by_lower[near[0]]}"?'
    return f"The choices are: {listing(by_lower.values(), 30)}." if by_lower else ""
