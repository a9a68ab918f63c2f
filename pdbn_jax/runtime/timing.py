"""Elapsed time by stage."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# "search" is the host's work on a block of species, and "other" is the rest of the call.
STAGES = ("compile", "transfer", "coefficients", "scan", "search", "build", "solve", "parameters", "other")


class StageTimer:
    """Accumulates `seconds` by stage, summed over threads. A stage's time excludes that of the stages inside it."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = dict.fromkeys(STAGES, 0.0)
        self._lock, self._thread_state = threading.Lock(), threading.local()

    def add_seconds(self, seconds: Mapping[str, float]) -> None:
        with self._lock:
            for stage, duration in seconds.items():
                self.seconds[stage] += duration

    @contextmanager
    def measure(self, stage: str | None) -> Iterator[None]:
        """Time a block as `stage`. None counts it nowhere, which suits a wait for work that another thread times."""
        state, start = self._thread_state, time.perf_counter()
        outer_nested_seconds, state.nested_seconds = getattr(state, "nested_seconds", 0.0), 0.0
        try:
            yield
        finally:
            elapsed = time.perf_counter() - start
            if stage:
                self.add_seconds({stage: elapsed - state.nested_seconds})
            state.nested_seconds = outer_nested_seconds + elapsed
