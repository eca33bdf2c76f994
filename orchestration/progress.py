"""Shows a run's progress on stderr: a bar on a terminal, and otherwise a line now and then."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

LOG_EVERY = 30  # seconds between lines, where stderr is not a terminal
RECENT = 200  # results over which the rate is taken


class Stepping(Protocol):
    """An ensemble or a search that is being run."""

    open_ended: bool  # true if the steps that it has left are an estimate

    def steps(self) -> tuple[int, int]:
        """Return how many steps its chains have taken, stored or not, and how many are left."""


def _total_steps(runs: Sequence[Stepping]) -> tuple[int, int]:
    counts = [each.steps() for each in runs]
    return sum(taken for taken, _ in counts), sum(left for _, left in counts)


@contextmanager
def progress_display(runs: Sequence[Stepping], show: bool) -> Iterator[Callable[[], None]]:
    """Show the progress of `runs`, and yield a function to call when they have taken steps."""
    earlier, total = _total_steps(runs)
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
    history = deque([(printed, 0)], maxlen=RECENT)
    about = "about " if any(each.open_ended for each in runs) else ""
    line = f"0 of {about}{total:,} steps"
    task = bar.add_task(line, total=total)

    def update() -> None:
        nonlocal line, printed
        taken, left = _total_steps(runs)
        now, done = time.monotonic(), taken - earlier
        if done > 0:
            # The first results wait for start-up and compilation, so the rate soon leaves them out.
            history.append((now, done))
            then, done_then = history[min(len(history) // 4, 2)]
            rate = max(done - done_then, 1) / max(now - then, 1e-3)
            remaining = timedelta(seconds=round(left / rate))
            whole = f"{about if left else ''}{done + left:,}"
            line = f"{done:,} of {whole} steps, {rate:,.0f} steps/s, {remaining} left"
            bar.update(task, completed=done, total=done + left, description=line)
        if not console.is_terminal and now - printed > LOG_EVERY:
            printed = now
            console.print(line)

    with bar:
        yield update
    console.print(line)
