"""The choice between enumeration, pruning and screening. Work is counted, not timed, so load changes no result.

The unit of work is one parent set scored by the tiled scan on a short series.
"""

import math
from dataclasses import dataclass

from pdbn_jax.errors import InputError
from pdbn_jax.models.count.scan.budget import choose_shortlist_length, estimate_work
from pdbn_jax.models.protocol import SearchOptions

WORK_BUDGET = 1.2e10  # up to this, a search is exhaustive by default: a second or two on two cores
MAX_PROOF_WORK = 8 * WORK_BUDGET  # at which a proof that was not requested is abandoned
MAX_ROOT_BOUND_WORK = 4 * WORK_BUDGET
GPU_WORK_BUDGET = 128 * WORK_BUDGET  # up to this, a GPU enumerates without screening first: a few seconds
MAX_SCAN_WORK = 2e14  # hours
MAX_PRUNING_WORK = 2e13  # expected; the hardest species can take several times the rest
EXPECTED_NODES_PER_ROOT = 10
MIN_SCAN_NODES_PER_ROOT = 20  # a species whose scan costs fewer nodes than this is not worth pruning
MAX_DEFAULT_PROOF_PARENTS = 6
MAX_FLOAT32_INTEGER = 1 << 24  # the kernel's counts are exact below this
MAX_MAJORANT_COUNT = 2e7  # the slopes of all node types


@dataclass(frozen=True)
class ProblemSize:
    species_count: int
    label_count: int
    max_parents: int
    row_count: int
    group_count: int

    @property
    def scan_work(self) -> float:
        """The work to enumerate one species' sets."""
        return estimate_work(
            self.species_count - 1, self.label_count, self.max_parents, self.row_count, self.group_count
        )

    @property
    def root_count(self) -> int:
        return math.comb(self.max_parents + self.label_count, self.label_count) - 1

    @property
    def class_count(self) -> int:
        """The maximum number of classes of a node that is not a leaf."""
        return self.group_count * self._count_grid_points(max(0, self.max_parents - 2))

    @property
    def node_work(self) -> float:
        """The work to bound one node: a fixed part, and for each class and candidate, the gains and the popcounts."""
        return 8e4 + self.class_count * self.species_count * (10 + self.row_count / 140)

    @property
    def supports_pruning(self) -> bool:
        type_count = math.comb(self.max_parents + 2 * self.label_count, 2 * self.label_count)
        facet_count = (2**self.label_count + 1) * self._count_grid_points(self.max_parents)
        majorant_count = type_count * facet_count * self.class_count * self.label_count
        return (
            self.max_parents >= 2 and 0 < majorant_count <= MAX_MAJORANT_COUNT and self.row_count < MAX_FLOAT32_INTEGER
        )

    def _count_grid_points(self, parent_count: int) -> int:
        """Return the maximum number of combinations of parents present per label, reached by an even split."""
        return math.prod((parent_count + label) // self.label_count + 1 for label in range(self.label_count))


@dataclass(frozen=True)
class SearchPlan:
    """How to search.

    Attributes:
        is_exhaustive: whether every search for a network covers all sets, unless it is cancelled.
        prunes: whether such a search starts with branch and bound.
        node_budget: the maximum number of nodes of one search.
        scan_nodes: the number of nodes that cost as much as the enumeration of one species.
        bounds_roots: whether a search that only screens also computes each root's bound.
        shortlist_length: the number of candidates that screening keeps, or None if enumeration needs no screening.
    """

    is_exhaustive: bool
    prunes: bool
    node_budget: float
    scan_nodes: float
    bounds_roots: bool
    shortlist_length: int | None


def plan_search(size: ProblemSize, options: SearchOptions, is_gpu: bool) -> SearchPlan:
    """Choose the plan, or raise if `options` require a proof past the limits. `is_gpu` changes no completed result."""
    exhaustive, scan_work = options.exhaustive, size.species_count * size.scan_work
    root_work = size.species_count * size.root_count * size.node_work
    scan_nodes, pruning_work = size.scan_work / size.node_work, EXPECTED_NODES_PER_ROOT * root_work
    can_prune = options.prune and size.supports_pruning
    is_pruning_faster = can_prune and scan_nodes >= MIN_SCAN_NODES_PER_ROOT * size.root_count
    if exhaustive and scan_work > MAX_SCAN_WORK and not (can_prune and pruning_work <= MAX_PRUNING_WORK):
        raise _build_size_error(size, options)

    length: int | None = choose_shortlist_length(size.label_count, size.max_parents, size.group_count)
    scan_budget = GPU_WORK_BUDGET if exhaustive and is_gpu else WORK_BUDGET
    if (exhaustive is not False and scan_work <= scan_budget) or (length or 0) >= size.species_count - 1:
        length = None
    is_exhaustive = bool(exhaustive) or length is None
    is_affordable = pruning_work <= WORK_BUDGET and size.max_parents <= MAX_DEFAULT_PROOF_PARENTS
    return SearchPlan(
        is_exhaustive,
        prunes=is_pruning_faster and (is_exhaustive or (exhaustive is None and is_affordable)),
        node_budget=math.inf if is_exhaustive else MAX_PROOF_WORK / size.node_work,
        scan_nodes=scan_nodes,
        bounds_roots=options.tight_bounds and can_prune and root_work <= MAX_ROOT_BOUND_WORK,
        shortlist_length=length,
    )


def _build_size_error(size: ProblemSize, options: SearchOptions) -> InputError:
    if options.prune:
        cause = "the limits of both pruning and enumeration"
    else:
        cause = "the limit of enumeration, though prune=True may prove it"
    return InputError(
        f"An exhaustive search of {size.species_count:,} species with max_parents={size.max_parents} and "
        f"{size.row_count:,} transitions exceeds {cause}. Lower max_parents, or leave `exhaustive` unset."
    )
