"""Mapping a task over blocks of species, on threads, devices and the workers of a cluster."""

import os
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from pdbn_jax.runtime.blas import limit_blas_threads
from pdbn_jax.runtime.cluster import MonitoredExecutor
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device

THREADS_PER_ACCELERATOR = 4  # so that it scans one block while the host prepares and rescores others
MAX_CACHED_DATASETS = 4

type BlockTask[Result] = Callable[[Any, Any, Runtime, Device], Result]
"""A function of the shared data, one block, the runtime and the device to use."""

_worker_data: dict[str, Any] = {}  # on a worker: the shared data of the latest mappers, by key


def get_thread_count(runtime: Runtime) -> int:
    if runtime.devices[0].platform == "cpu":
        return max(os.process_cpu_count() or 1, len(runtime.devices))
    return THREADS_PER_ACCELERATOR * len(runtime.devices)


def split_indices(count: int, max_block_size: int, worker_count: int = 1) -> list[np.ndarray]:
    """Split `range(count)` into blocks of at most `max_block_size`, with an equal number for each worker."""
    blocks_per_worker = -(-count // (max_block_size * worker_count))
    return np.array_split(np.arange(count), min(count, blocks_per_worker * worker_count))


@limit_blas_threads()
def map_threads[Result](
    task: Callable[[Any, Runtime, Device], Result], blocks: Sequence[Any], runtime: Runtime, stage: str
) -> list[Result]:
    """Return `task(block, runtime, device)` for each block, computed on the local threads and devices."""

    def run_task(index: int) -> Result:
        with runtime.timer.measure("search"):
            return task(blocks[index], runtime, runtime.devices[index % len(runtime.devices)])

    if len(blocks) == 1:
        return [run_task(0)]
    pool, results = ThreadPoolExecutor(get_thread_count(runtime)), []
    try:
        with runtime.timer.measure(None):
            for future in [pool.submit(run_task, index) for index in range(len(blocks))]:
                results.append(future.result())
                runtime.report_progress(stage, len(results) / len(blocks))
    except BaseException:
        runtime.cancellation.cancel("interrupted")  # so that the running tasks return too
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    return results


class BlockMapper:
    """Maps tasks over blocks that share one dataset, through `runtime.executor` if there is one."""

    def __init__(self, data: Any, runtime: Runtime) -> None:
        self.data, self.runtime = data, runtime
        self._data_key, self._max_pending = uuid.uuid4().hex, 1

    def map[Result](self, task: BlockTask[Result], blocks: Sequence[Any], stage: str) -> list[Result]:
        """Return each block's result, in order. After a cancellation, `task` must return its partial result at once."""
        executor = self.runtime.executor
        with self.runtime.timer.measure(None):
            results = {} if executor is None else self._map_remotely(executor, task, blocks, stage)
        remaining = [index for index in range(len(blocks)) if index not in results]
        local_results = map_threads(partial(task, self.data), [blocks[i] for i in remaining], self.runtime, stage)
        results.update(zip(remaining, local_results))
        return [results[index] for index in range(len(blocks))]

    def _map_remotely[Result](
        self, executor: Executor, task: BlockTask[Result], blocks: Sequence[Any], stage: str
    ) -> dict[int, Result]:
        """Return, by block index, the results that arrive before a cancellation.

        An executor cannot address a worker. So a task is submitted without the data, and resubmitted with it if its
        worker has no copy. The number of pending tasks starts at 1 and grows with each reply, which limits the copies.
        """
        runtime, monitored_executor, results = self.runtime, MonitoredExecutor(executor), {}
        queue, pending_futures = deque(range(len(blocks))), dict[Future, int]()

        def submit_block(index: int, data: Any) -> None:
            options = runtime.device, runtime.precision, runtime.cancellation.remaining_seconds
            future = monitored_executor.submit(_run_on_worker, self._data_key, data, task, blocks[index], options)
            pending_futures[future] = index

        try:
            while (queue or pending_futures) and not runtime.cancellation.should_stop():
                while queue and len(pending_futures) < self._max_pending:
                    submit_block(queue.popleft(), None)
                for future in monitored_executor.poll_completed(pending_futures):
                    index, reply = pending_futures.pop(future), future.result()
                    self._max_pending += 1
                    if reply is None:
                        submit_block(index, self.data)
                    else:
                        results[index], seconds, reason = reply
                        runtime.timer.add_seconds(seconds)
                        runtime.cancellation.cancel(reason)
                        runtime.report_progress(stage, len(results) / len(blocks))
        finally:
            for future in pending_futures:
                future.cancel()
        return results


def _run_on_worker[Result](
    data_key: str, data: Any, task: BlockTask[Result], block: Any, options: tuple[str | None, str | None, float]
) -> tuple[Result, dict[str, float], str | None] | None:
    """Return the block's result, timings and cancellation reason, or None if this worker lacks the data."""
    if data is not None:
        _worker_data[data_key] = data
        for stale_key in list(_worker_data)[:-MAX_CACHED_DATASETS]:
            _worker_data.pop(stale_key, None)
    if (data := _worker_data.get(data_key, data)) is None:
        return None
    device, precision, time_limit = options
    runtime = Runtime(device, precision, time_limit=time_limit)
    result = map_threads(partial(task, data), [block], runtime, "")[0]
    return result, runtime.timer.seconds, runtime.cancellation.reason
