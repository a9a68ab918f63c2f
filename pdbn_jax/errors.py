"""The exceptions that users see, and shared argument checks."""

import difflib
import math
import numbers
from collections.abc import Iterable


class InputError(ValueError):
    """The user's data or options are invalid. The message names the location, the value and the remedy."""


class InfeasibleError(Exception):
    """No allowed network gives the survey a probability above zero."""


def format_names(names: Iterable[object], max_count: int = 8) -> str:
    """Return the quoted names for a message, truncated after `max_count`."""
    quoted = [f'"{name}"' for name in names]
    suffix = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def build_unknown_error(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """Return the error for a `name` that is not among `choices`. It suggests the closest match, if there is one."""
    choices = list(choices)
    matches = difflib.get_close_matches(str(name), choices, n=1)
    remedy = f'Did you mean "{matches[0]}"?' if matches else f"Choose from {format_names(choices)}."
    return InputError(f'Unknown {kind} "{name}". {remedy}')


def check_choice(kind: str, name: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if name not in choices:
        raise build_unknown_error(kind, name, choices)


def check_number(name: str, value: object, *, minimum: float = -math.inf, finite: bool = True) -> None:
    if not isinstance(value, numbers.Real) or not float(value) >= minimum or (finite and not math.isfinite(value)):
        expected = "a finite number" if finite else "a number"
        if math.isfinite(minimum):
            expected += f" >= {minimum:g}"
        raise InputError(f"{name} must be {expected}, got {value!r}.")


def check_integer(name: str, value: object, minimum: int = 0) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < minimum:
        raise InputError(f"{name} must be an integer >= {minimum}, got {value!r}.")


def check_fraction(name: str, value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, got {value!r}.")


def check_type(value: object, expected_type: type, remedy: str) -> None:
    if not isinstance(value, expected_type):
        raise InputError(f"Expected {expected_type.__name__}, not {type(value).__name__}. Use {remedy}.")
