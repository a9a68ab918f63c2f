"""The bounded cache of executables."""

import gc
import weakref

import jax
import numpy as np

from pdbn_jax.runtime.compilation import CompilationCache
from pdbn_jax.runtime.timing import StageTimer


class Scale:
    """A static argument that, like a user's model, is hashed by identity."""

    def __init__(self, factor):
        self.factor = factor


def multiply_array(values, scale):
    return values * scale.factor


def compile_kernel(cache, scale, length=3):
    arrays = (np.ones(length, np.float32),)
    return cache.get_executable(multiply_array, arrays, {"scale": scale}, jax.devices()[0], StageTimer())


def test_executable_is_reused_only_for_equal_shapes_and_static_arguments():
    cache, double, triple = CompilationCache(8), Scale(2), Scale(3)
    executable = compile_kernel(cache, double)
    assert compile_kernel(cache, double) is executable
    assert compile_kernel(cache, double, length=4) is not executable
    assert compile_kernel(cache, triple)(np.ones(3, np.float32)).tolist() == [3, 3, 3]


def test_least_recently_used_executable_is_evicted():
    cache, (first, second, third) = CompilationCache(2), map(Scale, range(3))
    first_executable, second_executable = compile_kernel(cache, first), compile_kernel(cache, second)
    compile_kernel(cache, first)
    compile_kernel(cache, third)
    assert len(cache) == 2
    assert compile_kernel(cache, first) is first_executable
    assert compile_kernel(cache, second) is not second_executable


def test_eviction_releases_the_static_arguments():
    cache, scale = CompilationCache(1), Scale(2)
    compile_kernel(cache, scale)
    reference = weakref.ref(scale)
    del scale
    gc.collect()
    assert reference() is not None
    compile_kernel(cache, Scale(3))
    gc.collect()
    assert reference() is None
