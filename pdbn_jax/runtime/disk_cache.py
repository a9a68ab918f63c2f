"""The command's persistent cache of compiled kernels.

JAX's own writes non-atomically, has no checksums, and never replaces an entry, so a truncated one fails on every run.
"""

import hashlib
import os
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
from jax._src import compilation_cache

DEFAULT_MAX_BYTES = 500_000_000
EVICTION_TARGET = 0.8  # the fraction of the limit that an eviction leaves, so that the next writes need no eviction
ENTRY_SUFFIX = ".pdbn-kernel"  # no other file is evicted, since other programs may share the directory
CHECKSUM_BYTES = hashlib.sha256().digest_size

_get_jax_file_cache = compilation_cache.get_file_cache


class DiskCache:
    """An LRU cache with JAX's CacheInterface that processes can share. A damaged entry or an OSError is a miss."""

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self._path, self.max_bytes = directory, max_bytes  # JAX reads `_path`
        self._free_bytes, self._lock = 0, threading.Lock()  # so that the first write measures the directory

    def get(self, key: str) -> bytes | None:
        path = self._path / f"{key}{ENTRY_SUFFIX}"
        try:
            content = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        checksum, value = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
        return value if hashlib.sha256(value).digest() == checksum else None

    def put(self, key: str, value: bytes) -> None:
        content = hashlib.sha256(value).digest() + value
        # With this suffix, a temporary file that a killed process leaves behind is eventually evicted.
        staging_path = self._path / f"{uuid.uuid4().hex}{ENTRY_SUFFIX}"
        with self._lock, suppress(OSError):
            self._path.mkdir(parents=True, exist_ok=True)
            try:
                staging_path.write_bytes(content)
                staging_path.replace(self._path / f"{key}{ENTRY_SUFFIX}")
            finally:
                staging_path.unlink(missing_ok=True)
            self._free_bytes -= len(content)
            if self._free_bytes < 0:
                self._free_bytes = self.max_bytes - self._evict_entries()

    def _evict_entries(self) -> int:
        """If the entries exceed `max_bytes`, delete the least recently used. Return the size of those that remain."""
        entries = []
        for path in self._path.glob(f"*{ENTRY_SUFFIX}"):
            with suppress(FileNotFoundError):  # another process has evicted it
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total_bytes = sum(size for _, size, _ in entries)
        if total_bytes > self.max_bytes:
            for _, size, path in sorted(entries):
                if total_bytes <= EVICTION_TARGET * self.max_bytes:
                    break
                path.unlink(missing_ok=True)
                total_bytes -= size
        return total_bytes


def install_disk_cache() -> None:
    """Make JAX use DiskCache for a local cache directory. JAX has no public hook for this."""

    def get_file_cache(path: str) -> Any:
        if "://" in path:
            return _get_jax_file_cache(path)
        max_bytes = jax.config.values["jax_compilation_cache_max_size"]
        return DiskCache(Path(path), DEFAULT_MAX_BYTES if max_bytes < 0 else max_bytes), path

    compilation_cache.get_file_cache = get_file_cache
