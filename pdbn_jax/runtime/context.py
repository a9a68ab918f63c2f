"""The execution context of one public call."""

from collections.abc import Callable, Hashable
from concurrent.futures import Executor
from typing import Any

import jax
import numpy as np

from pdbn_jax.errors import InputError, check_choice
from pdbn_jax.runtime.cancellation import CancellationToken
from pdbn_jax.runtime.compilation import COMPILATION_CACHE, Kernel
from pdbn_jax.runtime.devices import Device, get_host_device, resolve_devices
from pdbn_jax.runtime.timing import StageTimer

type ProgressCallback = Callable[[str, float], None]
"""Called with the name of the current stage and the fraction of it that is complete."""


class Runtime:
    """The caller's execution options, with the devices, cancellation token and timer that they define.

    The arguments are those of `learn`.
    """

    def __init__(
        self,
        device: str | None = None,
        precision: str | None = None,
        backend: str | None = None,
        time_limit: float | None = None,
        executor: Executor | None = None,
        progress: ProgressCallback | None = None,
    ) -> None:
        check_choice("precision", precision or "single", ("single", "double"))
        check_choice("backend", backend or "scip", ("scip", "gurobi", "jax"))
        _check_executor(executor)
        self.device, self.precision, self.backend = device, precision, backend
        self.time_limit, self.executor, self.progress = time_limit, executor, progress
        self.cancellation = CancellationToken(time_limit)
        self.timer = StageTimer()
        self.devices = resolve_devices(device)

    @property
    def host_device(self) -> Device:
        return get_host_device(self.devices[0])

    def report_progress(self, stage: str, fraction: float) -> None:
        if self.progress and not self.cancellation.reason:
            self.progress(stage, fraction)

    def copy_to_device(self, arrays: Any, device: Device = None) -> Any:
        """Copy a pytree of arrays to `device`, by default the first, keeping 64-bit types."""
        with jax.enable_x64(True), self.timer.measure("transfer"):
            return jax.block_until_ready(jax.device_put(arrays, device or self.devices[0]))

    def launch_kernel(self, stage: str, kernel: Kernel, *arrays: Any, device: Device = None, **static: Hashable) -> Any:
        """Run a JAX function with 64-bit types enabled, timed as `stage`. The results stay on the device."""
        device = device or self.devices[0]
        with jax.enable_x64(True), jax.default_device(device):
            executable = COMPILATION_CACHE.get_executable(kernel, arrays, static, device, self.timer)
            with self.timer.measure(stage):
                return jax.block_until_ready(executable(*arrays))

    def run_kernel(self, stage: str, kernel: Kernel, *arrays: Any, device: Device = None, **static: Hashable) -> Any:
        """Like `launch_kernel`, but return NumPy arrays."""
        results = self.launch_kernel(stage, kernel, *arrays, device=device, **static)
        with self.timer.measure("transfer"):
            return jax.tree.map(np.asarray, results)


def _check_executor(executor: Executor | None) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise InputError("executor must be a concurrent.futures executor, such as a Dask client's get_executor().")
    if (context := getattr(executor, "_mp_context", None)) and context.get_start_method() == "fork":
        raise InputError('A forked process can hang in JAX. Pass mp_context=multiprocessing.get_context("spawn").')
