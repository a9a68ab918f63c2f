"""The `mean-field` solver: fractional edges that are probabilities, found by annealed coordinate ascent."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.relax.blocks import DenseProblem, TargetBlock
from pdbn_jax.models.count.relax.fractional import FractionalSets, extract_edges
from pdbn_jax.models.count.relax.mean_field_kernel import NO_REQUIRED_EDGE, Automaton, Slots, run_sweep
from pdbn_jax.models.count.relax.solution import Rounding
from pdbn_jax.runtime.devices import Device
from pdbn_jax.search.top_k import rank_within_target
from pdbn_jax.solvers.problem import Problem, Solution

# The cost of an impossible event in each sweep of a cold start. One parent of several is often infeasible alone, so a
# high cost from the start would block the path to the best set.
EVENT_PENALTIES = (1.5, 1.9, 2.4, 3.1, 3.9, 5.0, 6.3, 8.0)
MAX_FINAL_SWEEPS = 6  # at the last penalty
WEIGHT_TOLERANCE = 0.05  # on a sweep's total change of the edge probabilities, per target
MAX_WARM_START_DISTANCE = 0.05  # on the mean change of an event's log-probability since annealing
MIN_EDGE_WEIGHT = 1e-5
PILOT_TARGET_COUNT = 64
MAX_PILOT_ITERATIONS = 5


@dataclass(frozen=True, eq=False)
class WarmStart:
    """The slots of each block by its first target, the table at which they were annealed, and their expected counts."""

    slots: dict[int, Slots]
    table: Float[np.ndarray, " entries"]
    counts: Float[np.ndarray, " entries"]

    def is_valid_for(self, table: Float[np.ndarray, " entries"]) -> bool:
        """Return whether `table` is near enough. From further away, the slots would stay in a poor local optimum."""
        changes = abs(table.clip(-EVENT_PENALTIES[-1]) - self.table.clip(-EVENT_PENALTIES[-1]))
        return bool(self.counts @ changes <= MAX_WARM_START_DISTANCE * self.counts.sum())


def solve_mean_field(problem: Problem, theta: Any, current: ParentSets | None) -> Solution:
    """Return the rounded network, with the edge probabilities as `edge_weights`."""
    return round_mean_field(problem, theta, current).build_integral_solution()


def solve_fractional_mean_field(problem: Problem, theta: Any, current: ParentSets | None) -> Solution:
    """Return the expected counts and objective, in which an impossible event costs the last of EVENT_PENALTIES."""
    return round_mean_field(problem, theta, current).build_fractional_solution()


def round_mean_field(problem: Problem, theta: Any, current: ParentSets | None) -> Rounding:
    dense = DenseProblem.from_problem(problem, theta)
    rounding = Rounding(dense, current, *_optimize_slots(dense, problem.warm_start))
    rounding.repair_by_search()
    return rounding


def estimate_pilot_parameters(problem: Problem, theta: Any) -> Any:
    """Return θ fitted to a sample of the targets, so that the others need to be annealed only once."""
    species_count = problem.costs.species_count
    if species_count <= 2 * PILOT_TARGET_COUNT:
        return theta
    targets, previous = np.arange(PILOT_TARGET_COUNT) * species_count // PILOT_TARGET_COUNT, None
    for _ in range(MAX_PILOT_ITERATIONS):
        dense = DenseProblem.from_problem(problem, theta)
        if previous and previous.is_valid_for(dense.table):
            break
        _, previous = _optimize_slots(dense, None, targets)
        if problem.runtime.cancellation.should_stop():
            break
        theta = problem.scorer.fit_expected_features(theta, previous.counts)
    return theta


def _optimize_slots(
    dense: DenseProblem, start: WarmStart | None, targets: Int[np.ndarray, " targets"] | None = None
) -> tuple[list[FractionalSets], WarmStart]:
    scorer, runtime = dense.problem.scorer, dense.problem.runtime
    if start is None or not start.is_valid_for(dense.table):
        start = WarmStart({}, dense.table, np.zeros_like(dense.table))
    if not scorer.max_parents:
        return [], start
    automaton = Automaton.from_entries(scorer.entries)
    group_entries = dense.get_group_entries(scorer.entries.index[automaton.cells])
    values = dense.get_group_values(group_entries)
    presence = {device: runtime.copy_to_device(dense.presence, device) for device in runtime.devices}

    def optimize_block(block: TargetBlock, device: Device) -> tuple[FractionalSets, Slots]:
        required = _assign_required_slots(block, scorer.max_parents)
        slots, annealing_penalties = start.slots.get(block.targets[0]), list[float]()
        if slots is None:
            slots, annealing_penalties = _build_initial_slots(block, required, dense.presence), [*EVENT_PENALTIES[:-1]]
        arrays = block.groups, block.costs.astype(np.float32), required, automaton.successors, automaton.predecessors
        slots, arrays = runtime.copy_to_device((slots, arrays), device)
        for index, penalty in enumerate([*annealing_penalties, *[EVENT_PENALTIES[-1]] * MAX_FINAL_SWEEPS]):
            finite_values = np.where(np.isinf(values), -penalty, values).astype(np.float32)
            slots, counts, weights, change = runtime.launch_kernel(
                "solve", run_sweep, slots, presence[device], finite_values, *arrays, device=device
            )
            is_converged = np.asarray(change)[: len(block.targets)].mean() <= WEIGHT_TOLERANCE
            if (index >= len(annealing_penalties) and is_converged) or runtime.cancellation.should_stop():
                break
        links, weights = extract_edges(block.targets, np.asarray(weights).clip(max=1), MIN_EDGE_WEIGHT)
        counts = dense.count_entries(block.targets, group_entries, np.asarray(counts))
        target_indices = np.searchsorted(block.targets, links[:, 1])
        costs = np.bincount(target_indices, weights * dense.problem.costs(*links.T), len(block.targets))
        objectives = counts @ np.where(np.isinf(dense.table), -EVENT_PENALTIES[-1], dense.table) - costs
        return FractionalSets(block.targets, links, weights, counts, objectives, np.full(len(counts), np.inf)), slots

    elements_per_target = scorer.max_parents * len(values) * dense.presence.shape[1]
    results = dense.map_blocks(optimize_block, elements_per_target, "Updating edge probabilities", targets)
    slots = start.slots | {sets.targets[0]: slots for sets, slots in results}
    counts = sum((sets.entry_counts.sum(0) for sets, _ in results), np.zeros_like(dense.table))
    return [sets for sets, _ in results], WarmStart(slots, start.table, counts)


def _assign_required_slots(block: TargetBlock, slot_count: int) -> Int[np.ndarray, "slots block"]:
    source, index, label = block.required.T
    required = np.full((slot_count, len(block.groups)), NO_REQUIRED_EDGE, np.int32)
    required[rank_within_target(index), index] = label * block.costs.shape[2] + source
    return required


def _build_initial_slots(block: TargetBlock, required: np.ndarray, presence: np.ndarray) -> Slots:
    """Return slots that are empty, except for those of the required edges."""
    slot, index = np.nonzero(required != NO_REQUIRED_EDGE)
    label, source = np.divmod(required[slot, index], len(presence))
    weights, active = (np.zeros((len(required), *block.costs.shape[:2], size), np.float32) for size in presence.shape)
    weights[slot, label, index, source], active[slot, label, index] = 1, presence[source]
    return Slots._make((weights, active))
