"""Replacing several files of a directory in one transaction, which survives a kill at any point.

A commit creates a rollback journal, moves the old files into it, moves the new files in, and removes the journal.
While a journal exists, readers resolve each name to its old file, and the next writer rolls the directory back.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pdbn_jax.io.atomic_write import sync_files

STAGING_DIRECTORY = ".pdbn-staging"
JOURNAL_DIRECTORY = ".pdbn-journal"
_INDEX_FILE = ".index.json"  # in the journal: the names of the old files, and the checksums of the new ones


@contextmanager
def lock_directory(directory: Path, *, shared: bool) -> Iterator[None]:
    """Hold an advisory lock, if the platform and the file system support one. It is released if the process dies."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


@contextmanager
def open_transaction(directory: Path) -> Iterator[Path]:
    """Create and lock `directory`, and yield an empty staging directory for `commit_files`."""
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with lock_directory(directory, shared=False):
            _roll_back(directory)
            try:
                (directory / STAGING_DIRECTORY / "new").mkdir(parents=True)
                yield directory / STAGING_DIRECTORY / "new"
            finally:
                _roll_back(directory)
    except BaseException:
        for path in created_directories:
            with suppress(OSError):  # it is not empty if another job has written to it
                path.rmdir()
        raise


def commit_files(directory: Path, old_names: Collection[str]) -> None:
    """Replace the files `old_names` by the staged files. Any staged name that exists must be among `old_names`."""
    staging, journal = directory / STAGING_DIRECTORY, directory / JOURNAL_DIRECTORY
    new_paths, staged_journal = sorted((staging / "new").iterdir()), staging / "journal"
    staged_journal.mkdir()
    index = {"old": list(old_names), "new": {path.name: compute_checksum(path) for path in new_paths}}
    (staged_journal / _INDEX_FILE).write_text(json.dumps(index), "utf-8")
    sync_files([*new_paths, staged_journal / _INDEX_FILE])
    staged_journal.replace(journal)
    for name in old_names:
        (directory / name).replace(journal / name)
    for path in new_paths:
        path.replace(directory / path.name)
    journal.replace(staged_journal)  # the commit point


def resolve_committed_path(directory: Path, name: str) -> Path:
    """Return the path of the file `name` as of the last commit. The path does not exist if there was no such file."""
    old_path = directory / JOURNAL_DIRECTORY / name
    return old_path if old_path.exists() or is_uncommitted(directory / name) else directory / name


def is_uncommitted(path: Path) -> bool:
    """Return whether `path` is a new file of a transaction that did not reach its commit point."""
    journal = path.parent / JOURNAL_DIRECTORY
    if not (journal / _INDEX_FILE).exists() or not path.is_file():
        return False
    index = json.loads((journal / _INDEX_FILE).read_bytes())
    if path.name in index["old"] and not (journal / path.name).exists():
        return False  # the old file is in place, and may have the same checksum as the new one
    return path.name in index["new"] and compute_checksum(path) == index["new"][path.name]


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _roll_back(directory: Path) -> None:
    """Restore the last commit, and remove the journal and the staged files. It can be repeated after a kill."""
    journal = directory / JOURNAL_DIRECTORY
    if journal.exists():
        for path in list(filter(is_uncommitted, directory.iterdir())):
            path.unlink()
        (journal / _INDEX_FILE).unlink(missing_ok=True)
        for old_path in list(journal.iterdir()):
            if not os.path.lexists(directory / old_path.name):  # otherwise the user has created it since the kill
                old_path.replace(directory / old_path.name)
        shutil.rmtree(journal)
    shutil.rmtree(directory / STAGING_DIRECTORY, ignore_errors=True)
