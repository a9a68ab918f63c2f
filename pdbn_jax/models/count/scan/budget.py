"""The work of an enumeration, and the sizes that the scan supports."""

import math

MAX_SHORTLIST_WORK = 3e5  # per species
MIN_SHORTLIST_LENGTH = 12
MAX_PATTERNS = 1 << 24  # labellings × patterns of presence, for one set
DIRECT_SET_WORK = 200  # for one set that the kernel does not support


def can_unroll(set_size: int, label_count: int, group_count: int) -> bool:
    """Return whether the kernel supports such sets. It unrolls their labellings and groups, which limits both."""
    return set_size <= 5 and label_count**set_size <= 81 and 0 < group_count <= 32


def estimate_work(candidate_count: int, label_count: int, max_parents: int, row_count: int, group_count: int) -> float:
    """Return the work for one species, in sets scored by the kernel on a short series, or ∞ if it is impossible."""
    if (2 * label_count) ** max_parents > MAX_PATTERNS:
        return math.inf
    work = 0
    for set_size in range(max_parents + 1):
        direct_work = DIRECT_SET_WORK * max(label_count, 2) ** set_size  # at least its patterns of presence
        work_per_set = label_count**set_size if can_unroll(set_size, label_count, group_count) else direct_work
        work += math.comb(candidate_count, set_size) * work_per_set
    return work * max(1.0, row_count / 600)


def choose_shortlist_length(label_count: int, max_parents: int, group_count: int) -> int:
    for length in (32, 16, 14):
        work = estimate_work(length, label_count, max_parents, 0, group_count)
        if length >= max_parents + 2 and work <= MAX_SHORTLIST_WORK:
            return length
    return MIN_SHORTLIST_LENGTH
