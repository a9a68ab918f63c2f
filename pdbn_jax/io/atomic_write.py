"""Atomic writes of single files, and the checks and errors that all writers share."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pdbn_jax.errors import InputError

type FilePath = str | os.PathLike[str]


class _WriteError(InputError):
    """An OSError from a write, with a message that names the destination. The OSError is its `__cause__`."""


@contextmanager
def stage_file(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path with the same file name, which replaces `path` if the block succeeds."""
    with wrap_os_errors(path):
        destination = Path(path).resolve()
        if destination.exists() and not destination.is_file():
            raise InputError(f"Cannot write {path}: it exists and is not a file. Move it, or choose another path.")
        with _open_temporary_directory(destination.parent) as temporary_directory:
            staging_path = temporary_directory / destination.name
            yield staging_path
            sync_files([staging_path])
            destination.parent.mkdir(parents=True, exist_ok=True)
            staging_path.replace(destination)


@contextmanager
def wrap_os_errors(path: FilePath) -> Iterator[None]:
    """Convert an OSError to an InputError that names `path`, even if a nested call named a temporary path."""
    try:
        yield
    except (OSError, _WriteError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        reason = getattr(cause, "strerror", None) or cause
        raise _WriteError(f"Cannot write {path}: {reason}. Fix the error, or choose another path.") from cause


def check_writable(directory: FilePath) -> None:
    """Raise InputError unless files can be written in `directory`, which need not exist and is not created."""
    # A real write also detects a read-only mount, a full disk and a name that is too long, which os.access does not.
    with wrap_os_errors(directory):
        destination = Path(directory).resolve()
        with _open_temporary_directory(destination) as temporary_directory:
            probe_directory = temporary_directory / destination.name
            probe_directory.mkdir(exist_ok=True)
            (probe_directory / "probe").write_bytes(b"\0")


def sync_files(paths: Iterable[Path]) -> None:
    # Some file systems report ENOSPC only on fsync.
    for path in filter(Path.is_file, paths):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


@contextmanager
def _open_temporary_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory in `directory`, or in its nearest ancestor that exists."""
    # A rename is atomic only within one file system, and the system's temporary directory may be on another.
    parent = next(path for path in (directory, *directory.parents) if path.exists())
    with tempfile.TemporaryDirectory(prefix=".pdbn-", dir=parent, ignore_cleanup_errors=True) as name:
        yield Path(name)
