"""The `--model` option: a built-in model's name, or FILE.py:NAME for a `CountModel` in the user's own file.

Only this option runs a user's code. A saved result never names a file to load.
"""

import runpy
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pdbn_jax as pdbn
from pdbn_jax.errors import InputError, format_names

if TYPE_CHECKING:
    from pdbn_jax.api.fit import Fit
    from pdbn_jax.models.protocol import Model


def load_model(option: str) -> "Model":
    from pdbn_jax.models.registry import resolve_model

    file_name, separator, name = option.rpartition(":")
    if option.endswith(".py"):
        file_name, name = option, ""
    elif not separator:
        return resolve_model(option)
    namespace = _run_file(Path(file_name))
    names = [key for key, value in namespace.items() if isinstance(value, pdbn.CountModel)]
    if name in names:
        return resolve_model(namespace[name])
    remedy = f"Its models are {format_names(names)}." if names else "It defines no CountModel."
    raise InputError(f'--model must be FILE.py:NAME, where NAME is a CountModel in FILE.py, got "{option}". {remedy}')


def load_result(directory: Path, model_option: str | None) -> "Fit":
    return pdbn.load(directory, model=None if model_option is None else load_model(model_option))


def _run_file(path: Path) -> dict[str, Any]:
    """Return the file's globals. As for a script, it can import the modules beside it, but it is not `__main__`."""
    if path.suffix != ".py" or not path.is_file():
        raise InputError(f'--model: "{path}" is not an existing .py file. Give FILE.py:NAME.')
    directory = str(path.resolve().parent)
    sys.path.insert(0, directory)
    try:
        return runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        location = f"{path}, line {frames[-1].lineno}" if frames else path
        raise InputError(f"{location}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(directory)
