"""A closed-form upper bound on each species' net score, for when no program has given a better one."""

import numpy as np
from jaxtyping import Float

from pdbn_jax.models.count.entry_index import STATE_COUNT
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.runtime.parallel import split_indices
from pdbn_jax.search.scores import score_counts
from pdbn_jax.solvers.problem import Problem

TARGET_BLOCK_SIZE = 256


def compute_closed_form_bounds(
    problem: Problem[CountScorer], table: Float[np.ndarray, " entries"]
) -> Float[np.ndarray, " species"]:
    """Put each transition in its most probable cell, and subtract the most negative edge costs.

    Raises:
        InfeasibleError: a species has an event with probability 0 under every parent set.
    """
    scorer, costs, transitions = problem.scorer, problem.costs, problem.scorer.transitions
    states = np.where(transitions.observed, 2 * transitions.before.astype(np.int8) + transitions.after, -1)
    max_log_probabilities, bounds = table[scorer.entries.index].max(0), np.zeros(costs.species_count)
    for context, coefficients in enumerate(max_log_probabilities.T):
        context_states = states[scorer.context == context]
        counts = np.stack([(context_states == state).sum(0) for state in range(STATE_COUNT)], axis=1)
        bounds += score_counts(counts, coefficients)
    if np.isinf(bounds).any():
        raise problem.build_infeasible_error(np.flatnonzero(np.isinf(bounds)))
    if costs.terms or costs.penalty < 0:
        sources = np.arange(costs.species_count)[None]
        for targets in split_indices(costs.species_count, TARGET_BLOCK_SIZE):
            bounds[targets] -= scorer.max_parents * costs.get_candidate_costs(targets, sources).min((1, 2)).clip(max=0)
    return bounds
