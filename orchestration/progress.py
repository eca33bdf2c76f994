"""The progress display, on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LOG_EVERY = 30  # seconds between lines, where stderr is not a terminal


@contextmanager
def progress_display(total: int, show: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function to tell how many of the `total` steps are left."""
    console = Console(stderr=True, quiet=not (show and total), highlight=False)
    bar = Progress(
        BarColumn(20),
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )
    began = printed = time.monotonic()
    line = f"0 of {total:,} steps"
    task = bar.add_task(line, total=total)

    def update(left: int) -> None:
        nonlocal line, printed
        now, done = time.monotonic(), total - left
        if done > 0:
            rate = done / (now - began)
            remaining = timedelta(seconds=round(left / rate))
            line = f"{done:,} of {total:,} steps, {rate:,.0f} steps/s, {remaining} left"
            bar.update(task, completed=done, description=line)
        if not console.is_terminal and now - printed > LOG_EVERY:
            printed = now
            console.print(line)

    with bar:
        yield update
    console.print(line)
