"""Names of species and sites."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from pdbn_jax.errors import InputError, build_unknown_error, format_names

# A separator between digits is significant: "sp 1_1" is not "sp 11".
_INSIGNIFICANT_PATTERN = re.compile(r"(?<![\d\s_])[\s_]+|[\s_]+(?![\d\s_])|\.$")
_LEADING_ZEROS_PATTERN = re.compile(r"(?<![\d.,])0+(?=\d)")


def resolve_species_names(names: Iterable[object] | None, count: int) -> tuple[str, ...]:
    """Return `names`, validated, or default names that sort in array order."""
    if names is None:
        return tuple(f"s{number:0{len(str(count))}}" for number in range(1, count + 1))
    texts = tuple(map(str, names))
    if len(texts) != count:
        raise InputError(f"There are {count} species but {len(texts)} names.")
    if len(set(texts)) != count:
        duplicates = [name for name, name_count in Counter(texts).items() if name_count > 1]
        raise InputError(f"Species names must differ, but {format_names(duplicates)} is repeated.")
    return texts


def get_indices(names: Iterable[str], known: Sequence[str], kind: str = "species") -> NDArray[np.intp]:
    """Return the index of each name in `known`."""
    index_by_name = {name: index for index, name in enumerate(known)}
    try:
        return np.array([index_by_name[name] for name in names], np.intp)
    except KeyError as error:
        raise build_unknown_error(kind, error.args[0], known) from None


def normalize_name(name: str) -> str:
    """Return a key that ignores letter case, spacing, underscores and a final period."""
    return _INSIGNIFICANT_PATTERN.sub("", unicodedata.normalize("NFKC", name).casefold())


def normalize_site_name(name: str) -> str:
    """Return `normalize_name(name)` without leading zeros, which spreadsheets remove."""
    return _LEADING_ZEROS_PATTERN.sub("", normalize_name(name))


def match_spellings(
    names: Iterable[str], known: Iterable[str], normalize: Callable[[str], str] = normalize_name
) -> list[str]:
    """Return `names`, each respelled as in `known` if exactly one known name has its key."""
    spellings: dict[str, set[str]] = {}
    for name in known:
        spellings.setdefault(normalize(name), set()).add(name)
    unique_spellings = {key: group.pop() for key, group in spellings.items() if len(group) == 1}
    return [unique_spellings.get(normalize(name), name) for name in names]
