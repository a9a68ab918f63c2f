"""Formatting for the readers' notes and error messages.

Notes appear in shared reports, so they locate a site by its row and never contain a site's name or a path.
"""

from collections.abc import Hashable

import numpy as np


def format_count(count: int | np.integer, noun: str) -> str:
    """Return, for example, "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_option(name: str) -> str:
    """Return an option's name in Python and on the command line."""
    return f"`{name}` (--{name.replace('_', '-')})"


def format_row(label: Hashable) -> str:
    """Return the location of a row. A tuple holds the sheet or the column of origin, then the row number."""
    *context, number = label if isinstance(label, tuple) else (label,)
    return ", ".join([*map(str, context), f"row {number}"])
