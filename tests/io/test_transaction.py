"""A transaction that stops at any file operation leaves the old files or the new ones."""

import os
import shutil

import pytest

from pdbn_jax.io.transaction import commit_files, open_transaction, resolve_committed_path

OLD_FILES = {"changed": "old", "deleted": "old", "unchanged": "same"}
NEW_FILES = {"added": "new", "changed": "new", "unchanged": "same"}


def write_files(directory, files):
    directory.mkdir(exist_ok=True)
    for name, text in files.items():
        (directory / name).write_text(text)


def read_committed_files(directory):
    paths = {name: resolve_committed_path(directory, name) for name in OLD_FILES | NEW_FILES}
    return {name: path.read_text() for name, path in paths.items() if path.exists()}


def read_directory(directory):
    return {path.name: path.is_file() and path.read_text() for path in directory.iterdir()}


def replace_files(directory):
    with open_transaction(directory) as staging_directory:
        write_files(staging_directory, NEW_FILES)
        commit_files(directory, OLD_FILES)


def recover_directory(directory):
    with open_transaction(directory):
        pass


def record_snapshots(function, directory):
    """Return copies of `directory` as a kill would leave it after each rename or deletion in `function`."""
    snapshots = []

    def wrap_operation(operation):
        def run_and_copy(*arguments, **options):
            operation(*arguments, **options)
            snapshots.append(shutil.copytree(directory, f"{directory}-{len(snapshots)}"))

        return run_and_copy

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, wrap_operation(getattr(os, name)))
        function(directory)
    return [directory.parent / snapshot for snapshot in snapshots]


def test_a_kill_during_a_commit_or_its_recovery_leaves_one_complete_version(tmp_path):
    write_files(tmp_path / "out", OLD_FILES | {"user": "user"})
    snapshots = record_snapshots(replace_files, tmp_path / "out")
    versions = list(map(read_committed_files, snapshots))
    assert versions == [OLD_FILES] * 7 + [NEW_FILES] * (len(versions) - 7)
    for snapshot, version in zip(snapshots, versions):
        for recovery_snapshot in record_snapshots(recover_directory, snapshot):
            assert read_committed_files(recovery_snapshot) == version
            recover_directory(recovery_snapshot)
            assert read_directory(recovery_snapshot) == version | {"user": "user"}


def test_recovery_keeps_files_that_the_user_wrote_after_the_kill(tmp_path):
    write_files(tmp_path / "out", OLD_FILES)
    snapshot = record_snapshots(replace_files, tmp_path / "out")[6]
    user_files = {"added": "user", "deleted": "user"}
    write_files(snapshot, user_files)
    recover_directory(snapshot)
    assert read_directory(snapshot) == OLD_FILES | user_files
