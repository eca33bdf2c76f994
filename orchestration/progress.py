"""The progress display, on stderr."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LOG_EVERY = 30  # seconds between lines, where stderr is not a terminal
RECENT = 200  # results over which the rate is taken


@contextmanager
def progress_display(
    steps: Callable[[], list[tuple[int, int]]], show: bool
) -> Iterator[Callable[[], None]]:
    """Gives a function to call when `steps`, the counts taken and left, have changed."""
    earlier, total = map(sum, zip((0, 0), *steps(), strict=True))
    console = Console(stderr=True, quiet=not (show and total), highlight=False)
    bar = Progress(
        BarColumn(20),
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )
    printed = time.monotonic()
    marks = deque([(printed, 0)], maxlen=RECENT)
    line = f"0 of {total:,} steps"
    task = bar.add_task(line, total=total)

    def update() -> None:
        nonlocal line, printed
        taken, left = map(sum, zip(*steps(), strict=True))
        now, done = time.monotonic(), taken - earlier
        if done > 0:
            # The first results wait for start-up and compilation, so the rate soon leaves them out.
            marks.append((now, done))
            then, by_then = marks[min(len(marks) // 4, 2)]
            rate = max(done - by_then, 1) / max(now - then, 1e-3)
            remaining = timedelta(seconds=round(left / rate))
            line = f"{done:,} of {done + left:,} steps, {rate:,.0f} steps/s, {remaining} left"
            bar.update(task, completed=done, total=done + left, description=line)
        if not console.is_terminal and now - printed > LOG_EVERY:
            printed = now
            console.print(line)

    with bar:
        yield update
    console.print(line)
