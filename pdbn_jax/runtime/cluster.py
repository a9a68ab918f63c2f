"""Running tasks on an executor, with an error instead of an endless wait if it is a Dask cluster that has failed."""

import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from threading import Thread
from typing import Any

from pdbn_jax.errors import InputError

POLL_SECONDS = 0.05
PROBE_INTERVAL_SECONDS = 1.0
CLUSTER_TIMEOUT_SECONDS = 30.0  # long enough for Dask to restart a worker


class MonitoredExecutor:
    """Wraps an executor for one batch of tasks. If it is Dask's, the scheduler is probed while results are awaited."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        is_dask = any(base.__module__.startswith("distributed.") for base in type(executor).__mro__)
        self._client: Any = getattr(executor, "_client", None) if is_dask else None
        self._address = getattr(getattr(self._client, "scheduler", None), "address", "an unknown address")
        self._probe_thread: Thread | None = None
        self._last_probe_time = self._last_reply_time = self._last_worker_time = time.monotonic()

    def submit[Result](self, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        self._check_connection()
        return self._executor.submit(function, *arguments)

    def poll_completed(self, futures: Collection[Future]) -> set[Future]:
        """Return the futures that are done, after at most POLL_SECONDS. Raise InputError if the cluster has failed."""
        completed = wait(futures, POLL_SECONDS, FIRST_COMPLETED).done
        if self._client is None:
            return completed
        if any(future.cancelled() for future in completed):
            raise self._build_connection_error()
        if completed:
            self._last_reply_time = self._last_worker_time = time.monotonic()
        else:
            self._check_connection()
            self._check_workers()
        return completed

    def _check_connection(self) -> None:
        if self._client is not None and self._client.status != "running":
            raise self._build_connection_error()

    def _check_workers(self) -> None:
        now = time.monotonic()
        if now - self._last_worker_time > CLUSTER_TIMEOUT_SECONDS:
            if now - self._last_reply_time > CLUSTER_TIMEOUT_SECONDS / 2:
                raise self._build_connection_error()
            raise InputError(
                f"The Dask scheduler at {self._address} has had no workers for {CLUSTER_TIMEOUT_SECONDS:g} seconds. "
                "Start a worker, or call client.wait_for_workers(1) first."
            )
        is_probing = self._probe_thread is not None and self._probe_thread.is_alive()
        if not is_probing and now - self._last_probe_time > PROBE_INTERVAL_SECONDS:
            # On a thread, because a request to an unresponsive scheduler blocks, and must not delay `time_limit`.
            self._last_probe_time, self._probe_thread = now, Thread(target=self._probe_scheduler, daemon=True)
            self._probe_thread.start()

    def _probe_scheduler(self) -> None:
        with suppress(Exception):  # a failed request is reported by the timeout
            has_workers = bool(self._client.nthreads())
            self._last_reply_time = time.monotonic()
            if has_workers:
                self._last_worker_time = self._last_reply_time

    def _build_connection_error(self) -> InputError:
        return InputError(
            f"The Dask scheduler at {self._address} is unreachable, or has cancelled the tasks. "
            "Check that it is running and that the client is open, and run the job again."
        )


def map_on_executor[Item, Result](
    executor: Executor, task: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Return `task(item)` for each item, in order. The first exception cancels the remaining tasks."""
    monitored_executor, futures = MonitoredExecutor(executor), list[Future[Result]]()
    try:
        futures.extend(monitored_executor.submit(task, item) for item in list(items))
        pending_futures = set(futures)
        while pending_futures:
            for future in monitored_executor.poll_completed(pending_futures):
                future.result()
                pending_futures.remove(future)
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()
