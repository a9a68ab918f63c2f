"""A GPU's batch sizes give the same results as a CPU's, and fit in a GPU's memory."""

from contextlib import suppress
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from reference import THETA, simulated

import pdbn_jax as pdbn
from pdbn_jax.models.count import scorer
from pdbn_jax.models.count.scan import enumeration, kernel, screening, tiling
from pdbn_jax.runtime.compilation import CompilationCache

OPTIONS = {"model": "foodweb", "max_parents": 3, "edge_penalty": 3}
MAX_TEMPORARY_BYTES = 4e9


def has_gpu():
    with suppress(RuntimeError):
        return bool(jax.local_devices(backend="gpu"))
    return False


def patch_gpu_batch_sizes(monkeypatch):
    """Give every device a GPU's batch sizes, and return a list that records each call for them."""
    calls = []

    def get_gpu_batch_sizes(_, *arguments, **options):
        calls.append(arguments)
        return tiling.get_batch_sizes(SimpleNamespace(platform="gpu"), *arguments, **options)

    for module in (enumeration, scorer, screening):
        monkeypatch.setattr(module, "get_batch_sizes", get_gpu_batch_sizes)
    return calls


@pytest.mark.parametrize("exhaustive", [True, False], ids=["exhaustive", "screened"])
def test_gpu_batch_sizes_give_the_same_network(monkeypatch, exhaustive):
    survey, options = simulated(40, parents=3)[0], {"solver": "search", "exhaustive": exhaustive, **OPTIONS}
    expected = pdbn.structure_step(survey, THETA, **options)
    calls = patch_gpu_batch_sizes(monkeypatch)
    actual = pdbn.structure_step(survey, THETA, **options)
    assert calls
    assert (actual.network, actual.objective) == (expected.network, expected.objective)


def test_gpu_batch_sizes_give_the_same_probabilities(monkeypatch):
    survey = simulated(40, parents=3)[0]
    expected = pdbn.edge_probabilities(survey, THETA, **OPTIONS)
    calls = patch_gpu_batch_sizes(monkeypatch)
    actual = pdbn.edge_probabilities(survey, THETA, **OPTIONS)
    assert calls
    np.testing.assert_allclose([*actual.values()], [*expected.values()], atol=1e-6)


@pytest.mark.skipif(not has_gpu(), reason="JAX sees no GPU")
def test_scan_of_a_long_survey_fits_in_gpu_memory(monkeypatch):
    """The scan runs on the GPU. XLA allocates an executable's temporary buffers statically, and reports their size."""
    temporary_bytes, get_executable = [], CompilationCache.get_executable

    def record_memory(cache, function, *arguments):
        executable = get_executable(cache, function, *arguments)
        if function is kernel.scan_tiles:
            temporary_bytes.append(executable.memory_analysis().temp_size_in_bytes)
        return executable

    monkeypatch.setattr(CompilationCache, "get_executable", record_memory)
    survey = simulated(30, times=100, sites=1000)[0]
    step = pdbn.structure_step(survey, THETA, solver="search", device="gpu", **OPTIONS | {"max_parents": 2})
    assert step.proven_optimal
    assert 0 < max(temporary_bytes) < MAX_TEMPORARY_BYTES
