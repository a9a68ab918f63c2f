"""Cooperative cancellation, by a time limit or by Ctrl-C."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pdbn_jax.errors import check_number


class CancellationToken:
    """Long-running code polls `should_stop`, and then returns its best result so far.

    Attributes:
        reason: None, or "time_limit" or "interrupted" once some work has been cancelled.
    """

    def __init__(self, time_limit: float | None = None) -> None:
        if time_limit is not None:
            check_number("time_limit", time_limit, minimum=0, finite=False)
        self.deadline = time.perf_counter() + (math.inf if time_limit is None else time_limit)
        self.reason: str | None = None

    @property
    def remaining_seconds(self) -> float:
        return max(0.0, self.deadline - time.perf_counter())

    def cancel(self, reason: str | None) -> None:
        """Record `reason`, unless an earlier one is recorded."""
        self.reason = self.reason or reason

    def should_stop(self) -> bool:
        """Return whether to stop. Call it only while work remains: a timeout becomes the status of the result."""
        if self.reason is None and self.remaining_seconds == 0:
            self.reason = "time_limit"
        return self.reason is not None

    @contextmanager
    def catch_interrupt(self) -> Iterator[None]:
        """Turn the first SIGINT into a cancellation. A second one raises KeyboardInterrupt."""
        previous_handler = signal.getsignal(signal.SIGINT)
        is_main_thread = threading.current_thread() is threading.main_thread()
        if not is_main_thread or previous_handler is not signal.default_int_handler:
            yield
            return

        def handle_interrupt(*_: object) -> None:
            self.reason = "interrupted"
            signal.signal(signal.SIGINT, previous_handler)

        signal.signal(signal.SIGINT, handle_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous_handler)
