"""The persistent cache replaces damaged entries and stays within its size limit."""

import os
import subprocess
import sys

import pytest

from pdbn_jax.runtime.disk_cache import ENTRY_SUFFIX, DiskCache

COMPILE_AND_DAMAGE = """
import os, pathlib, jax
from pdbn_jax.runtime.disk_cache import install_disk_cache

install_disk_cache()
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
for is_damaged in (False, False, True, False):
    if is_damaged:
        for path in pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*.pdbn-kernel"):
            os.truncate(path, 100)
    jax.clear_caches()
    events.clear()
    assert jax.jit(jax.lax.neg)(1.0) == -1
    print("/jax/compilation_cache/cache_hits" in events)
"""


@pytest.mark.parametrize("damage_content", [lambda _: b"", lambda data: data[:-1], lambda data: data[:-1] + b"!"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, damage_content):
    cache, path = DiskCache(tmp_path, 1000), tmp_path / f"key{ENTRY_SUFFIX}"
    cache.put("key", b"value")
    path.write_bytes(damage_content(path.read_bytes()))
    assert cache.get("key") is None
    cache.put("key", b"value")
    assert cache.get("key") == b"value"


def test_the_least_recently_used_entries_are_evicted(tmp_path):
    (tmp_path / "user").write_bytes(bytes(10_000))
    cache = DiskCache(tmp_path, 4500)
    for timestamp, key in enumerate("abcd"):
        cache.put(key, bytes(1000))
        os.utime(tmp_path / f"{key}{ENTRY_SUFFIX}", (timestamp, timestamp))
    cache.get("a")
    cache.put("e", bytes(1000))
    assert {path.stem for path in tmp_path.iterdir()} == {"a", "d", "e", "user"}


def test_an_unwritable_directory_disables_the_cache(tmp_path):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file/cache", 1000)
    cache.put("key", b"value")
    assert cache.get("key") is None


def test_jax_recompiles_a_damaged_entry_once(tmp_path):
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_ENABLE_COMPILATION_CACHE": "true",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    output = subprocess.check_output([sys.executable, "-c", COMPILE_AND_DAMAGE], env=environment, text=True)
    assert output.split() == ["False", "True", "False", "True"]
