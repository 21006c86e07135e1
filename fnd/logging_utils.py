"""Log messages and progress, on standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_TERMINAL_INTERVAL_SECONDS = 0.5
_LOG_INTERVAL_SECONDS = 20

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    """Prints above any progress bar. Unlike `RichHandler`, it does not wrap lines, so commands can be copied."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(self.format(record))


logger = logging.getLogger("fnd")
if not logger.handlers:  # the user's configuration takes precedence
    logger.addHandler(_ConsoleHandler())
    logger.propagate = False
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def format_duration(seconds: float) -> str:
    """Format an estimated duration in seconds, minutes or hours."""
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{round(seconds / 60)} min" if seconds < 6_000 else f"{seconds / 3_600:,.1f} h"


@contextmanager
def track_progress(title: str, step_count: int) -> Iterator[Callable[[str], None]]:
    """Yield a callback that takes a short status after each of `step_count` steps.

    A terminal gets a progress bar. Any other stream gets a log line every `_LOG_INTERVAL_SECONDS`.
    """
    columns = (TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"))
    interval_seconds = _TERMINAL_INTERVAL_SECONDS if console.is_terminal else _LOG_INTERVAL_SECONDS
    with Progress(
        *columns,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        auto_refresh=False,
        disable=not console.is_terminal,
    ) as progress_bar:
        task_id = progress_bar.add_task("", total=step_count)
        start_time = last_update_time = time.monotonic()
        completed_count = 0

        def advance_progress(status: str) -> None:
            nonlocal completed_count, last_update_time
            completed_count += 1
            now = time.monotonic()
            if now - last_update_time >= interval_seconds:
                last_update_time = now
                progress_bar.update(task_id, completed=completed_count, description=status, refresh=True)
                if not console.is_terminal:
                    remaining_time = timedelta(
                        seconds=round((now - start_time) / completed_count * (step_count - completed_count))
                    )
                    logger.info(f"{title} {completed_count}/{step_count}, {status}, {remaining_time} left")

        yield advance_progress
