"""Knowledge from a TOML file."""

import tomllib
from dataclasses import fields
from os import PathLike
from pathlib import Path

from pdbn_jax.data.knowledge import Knowledge
from pdbn_jax.errors import InputError, check_choice


def read_knowledge(path: str | PathLike[str]) -> Knowledge:
    """Read knowledge from a TOML file whose keys are its attributes."""
    try:
        content = tomllib.loads(Path(path).read_text("utf-8-sig"))
        for key in content:
            check_choice("key", key, (field.name for field in fields(Knowledge)))
        return Knowledge(**content)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
