"""Which files of a directory belong to its saved result, and so may be replaced by the next one."""

import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pdbn_jax.errors import InputError
from pdbn_jax.io.transaction import compute_checksum, is_uncommitted, resolve_committed_path

# Version 0.1.0 recorded no checksums of its views, so they are recognized by these contents.
_VIEW_SIGNATURES = {"edges.csv": b"source,target,sign,probability\n", "report.html": b"Written by pdbn-jax"}


@dataclass(frozen=True)
class Manifest:
    """What fit.json records about a saved result: its status, and the checksums of its other files by name."""

    status: str
    checksums: dict[str, str]

    @property
    def file_names(self) -> set[str]:
        return {"fit.json", *_VIEW_SIGNATURES, *self.checksums}


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest of the result in `directory`, or None if it has no fit.json that this package wrote."""
    try:
        metadata = json.loads(resolve_committed_path(directory, "fit.json").read_bytes())
        return Manifest(metadata["status"], dict(metadata["sha256"])) if "format_version" in metadata else None
    except OSError, KeyError, TypeError, ValueError:
        return None


def list_result_files(directory: Path) -> list[Path]:
    """Return the paths of the files of the result in `directory`, including any that were edited or deleted."""
    manifest = read_manifest(directory)
    return [directory / name for name in sorted(manifest.file_names)] if manifest else []


def find_replaced_files(directory: Path, new_names: Collection[str], inputs: Collection[Path] = ()) -> list[str]:
    """Return the names of the files that a save replaces or deletes: the unmodified files of the earlier result.

    Raises:
        InputError: one of those is among `inputs`, or another file has one of `new_names`.
    """
    manifest, replaced_names = read_manifest(directory), []
    old_names = manifest.file_names if manifest else set()
    for name in sorted({*new_names, *old_names}):
        path = directory / name
        if path.name != name or not os.path.lexists(path) or is_uncommitted(path):
            continue
        if manifest and name in old_names and _is_unmodified(path, manifest):
            replaced_names.append(name)
        elif name not in new_names:
            continue
        if path.exists() and any(input_path.exists() and path.samefile(input_path) for input_path in inputs):
            raise InputError(f"{path} is an input, and would be overwritten. Copy it elsewhere, or give another --out.")
        if name not in replaced_names:
            reason = "was modified after it was saved" if name in old_names else "is not part of a saved result"
            raise InputError(f"{path} {reason}, and would be overwritten. Move it, or save to another directory.")
    return replaced_names


def _is_unmodified(path: Path, manifest: Manifest) -> bool:
    if not path.is_file():
        return False
    if path.name in manifest.checksums:
        return compute_checksum(path) == manifest.checksums[path.name]
    return path.name == "fit.json" or _VIEW_SIGNATURES[path.name] in path.read_bytes()
