"""BLAS's thread count is restored, whichever thread exits last."""

from concurrent.futures import ThreadPoolExecutor

import numpy  # noqa: F401 (it loads BLAS)
import pytest
from threadpoolctl import OpenBLASController, ThreadpoolController

from pdbn_jax.runtime.blas import limit_blas_threads


@pytest.fixture
def library():
    libraries = ThreadpoolController().select(internal_api="openblas").lib_controllers
    if not libraries or libraries[0].threading_layer != "pthreads":
        pytest.skip("needs OpenBLAS with a process-wide thread pool")
    original_count = libraries[0].num_threads
    libraries[0].set_num_threads(2)
    OpenBLASController.clear_controlling_thread()
    yield libraries[0]
    libraries[0].set_num_threads(original_count)
    OpenBLASController.clear_controlling_thread()


def test_the_last_context_restores_the_count_from_another_thread(library):
    second_context = limit_blas_threads()
    with ThreadPoolExecutor(1) as executor:
        with limit_blas_threads():
            executor.submit(second_context.__enter__).result()
        assert library.num_threads == 1
        executor.submit(second_context.__exit__, None, None, None).result()
    assert library.num_threads == 2


def test_an_exception_restores_the_count(library):
    with pytest.raises(KeyboardInterrupt), limit_blas_threads():
        raise KeyboardInterrupt
    assert library.num_threads == 2
