"""Fixtures for every test."""

import os
import signal

import jax
import pytest

from pdbn_jax.runtime.disk_cache import install_disk_cache

# Compilation takes most of the tests' time, and this saves over a quarter of it. Subprocesses inherit the flags.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true")


@pytest.fixture(scope="session", autouse=True)
def share_executables(tmp_path_factory, worker_id):
    """Let the processes of one test run share compiled kernels. Return the function that enables it in another."""
    base_directory = tmp_path_factory.getbasetemp()
    run_directory = base_directory if worker_id == "master" else base_directory.parent

    def enable_cache():
        install_disk_cache()
        jax.config.update("jax_compilation_cache_dir", str(run_directory / "executables"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    enable_cache()
    return enable_cache


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """Install the default handler: a test runner started in the background inherits SIG_IGN."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)
