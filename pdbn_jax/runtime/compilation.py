"""The process's one cache of compiled kernels."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from pdbn_jax.runtime.devices import Device
from pdbn_jax.runtime.timing import StageTimer

MAX_EXECUTABLES = 128  # an executable takes 1 to 20 MB, and one fit uses fewer than 40

type Kernel = Callable[..., Any]


class CompilationCache:
    """A thread-safe LRU cache of executables, keyed by kernel, device, static arguments and input shapes."""

    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self._executables: OrderedDict[Hashable, Kernel] = OrderedDict()
        self._access_lock, self._compile_lock = threading.Lock(), threading.Lock()

    def __len__(self) -> int:
        return len(self._executables)

    def get_executable(
        self, kernel: Kernel, arrays: tuple[Any, ...], static: Mapping[str, Hashable], device: Device, timer: StageTimer
    ) -> Kernel:
        """Return `kernel` compiled for `arrays`, with `static` bound as keyword arguments."""
        leaves, structure = jax.tree.flatten(arrays)
        signature = ((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
        key: Any = (kernel, device, structure, *static.items(), *signature)
        if executable := self._get(key):
            return executable
        with timer.measure(None), self._compile_lock:
            if executable := self._get(key):  # another thread has compiled it
                return executable
            with timer.measure("compile"):
                # JAX's own caches refer weakly to the jitted function, so a new `partial` keeps nothing alive in them.
                lowered = jax.jit(partial(kernel, **static)).lower(*arrays)
                executable = lowered.compile(getattr(kernel, "compiler_options", {}).get(device.platform))
            with self._access_lock:
                self._executables[key] = executable
                if len(self._executables) > self.max_size:
                    self._executables.popitem(last=False)
            return executable

    def _get(self, key: Hashable) -> Kernel | None:
        with self._access_lock:
            if executable := self._executables.get(key):
                self._executables.move_to_end(key)
            return executable


COMPILATION_CACHE = CompilationCache(MAX_EXECUTABLES)


def set_compiler_options[Function: Kernel](**options: Mapping[str, Any]) -> Callable[[Function], Function]:
    """Return a decorator that gives a kernel XLA compiler options by platform, as in `cpu={...}`."""

    def decorate_kernel(kernel: Function) -> Function:
        kernel.compiler_options = options  # type: ignore[attr-defined]
        return kernel

    return decorate_kernel


def round_up_size(size: int, bits: int = 3) -> int:
    """Round `size` up to `bits` significant bits, so that similar problems share shapes, and so executables."""
    step = 1 << max(0, int(size).bit_length() - bits)
    return -(-int(size) // step) * step
