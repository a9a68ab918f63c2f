"""Merging of several spellings of one name."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def merge_spellings(
    names: Sequence[str], name_indices: NDArray[np.intp], groups: NDArray[np.integer], normalize: Callable[[str], str]
) -> dict[str, str]:
    """Map each variant spelling to the most frequent spelling with the same key.

    Row i holds `names[name_indices[i]]`. Spellings that occur in one of `groups` are distinct names, and stay apart.
    """
    distinct = pd.Index(sorted(set(names)), dtype=object)
    keys = pd.factorize(np.array([normalize(name) for name in distinct], object))[0]
    has_variants = np.bincount(keys)[keys] > 1
    if not has_variants.any():
        return {}
    spellings = distinct.get_indexer(names)[name_indices]
    is_variant = has_variants[spellings]
    rows = pd.DataFrame({"spelling": spellings[is_variant], "group": groups[is_variant]}).drop_duplicates()
    rows["key"] = keys[rows["spelling"]]
    conflicting_keys = set(rows.loc[rows.duplicated(["key", "group"]), "key"])
    frequencies = np.bincount(spellings, minlength=len(distinct))
    canonical: dict[int, str] = {}
    replacements = {}
    for index in sorted(np.flatnonzero(has_variants), key=lambda index: -frequencies[index]):
        if (
            keys[index] not in conflicting_keys
            and canonical.setdefault(keys[index], distinct[index]) != distinct[index]
        ):
            replacements[distinct[index]] = canonical[keys[index]]
    return replacements
