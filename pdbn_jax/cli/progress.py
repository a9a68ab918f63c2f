"""Progress output on standard error, for commands that run longer than INITIAL_DELAY_SECONDS."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

INITIAL_DELAY_SECONDS = 2.0
BAR_INTERVAL_SECONDS = 0.1
LOG_INTERVAL_SECONDS = 10.0

type ProgressCallback = Callable[[str, float], None]


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a progress callback that draws a transient bar on a terminal, and otherwise prints periodic lines."""
    next_update_time = monotonic() + INITIAL_DELAY_SECONDS
    display: ProgressCallback | None = None

    with ExitStack() as stack:

        def report_progress(stage: str, fraction: float) -> None:
            nonlocal next_update_time, display
            if monotonic() < next_update_time:
                return
            if display is None:
                display = stack.enter_context(_open_bar()) if _supports_bar() else _print_line
            next_update_time = monotonic() + (LOG_INTERVAL_SECONDS if display is _print_line else BAR_INTERVAL_SECONDS)
            display(stage, fraction)

        yield report_progress


def _print_line(stage: str, fraction: float) -> None:
    print(f"{stage}: {fraction:.0%}", file=sys.stderr, flush=True)


def _supports_bar() -> bool:
    """Return whether standard error is a terminal that can redraw a line, which excludes TERM=dumb."""
    if not sys.stderr.isatty():
        return False
    from rich.console import Console

    return Console(stderr=True).is_interactive


@contextmanager
def _open_bar() -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    # With redirect_stdout=True, rich would send the command's standard output to standard error.
    bar = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)
    task_id = bar.add_task("", total=1, visible=False)

    def update_bar(stage: str, fraction: float) -> None:
        bar.update(task_id, description=stage, completed=fraction, visible=True, refresh=True)

    with bar:
        yield update_bar
