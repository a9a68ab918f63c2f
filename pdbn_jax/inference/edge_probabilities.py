"""Edge probabilities as a result: summed by edge, with the reasons why they are approximate."""

from dataclasses import replace

from pdbn_jax.data.edge_values import EdgeValues
from pdbn_jax.inference.training import TrainingResult
from pdbn_jax.search.edge_marginals import EdgeMarginals
from pdbn_jax.solvers.problem import Problem, Solver

POOL_APPROXIMATION = "they sum over each species' most probable parent sets only"
MEAN_FIELD_APPROXIMATION = "The edge probabilities are approximate: they are those of the mean-field solver."


def compute_fit_probabilities(training: TrainingResult, solver: Solver) -> EdgeValues | None:
    """Return the probabilities at the EM estimate, or else the final θ. None means that a cancellation came first."""
    problem, em = training.problem, training.em
    scorer, cancellation = problem.scorer, problem.runtime.cancellation
    if solver.gives_probabilities:
        weights = training.optimization.solution.edge_weights
        return None if cancellation.reason or not weights else replace(weights, approximation=MEAN_FIELD_APPROXIMATION)
    if em is None:
        theta, costs = training.optimization.theta, problem.costs
    elif em.is_cancelled:
        return None
    else:
        theta, costs = em.estimate.theta, em.prior.to_edge_costs(em.estimate.phi)

    needs_search = em is None or (scorer.exhaustive and not training.estimator.is_pool_complete)
    if needs_search and not cancellation.should_stop():
        marginals = scorer.compute_edge_marginals(theta, costs, problem.state)
        if not cancellation.reason:
            return build_probabilities(problem, marginals)
    if em is None:
        return None
    marginals = EdgeMarginals.from_weighted_sets(em.last_round.search.pool.sets, em.estimate.probabilities)
    return build_probabilities(problem, marginals, POOL_APPROXIMATION if needs_search else None)


def build_probabilities(problem: Problem, marginals: EdgeMarginals, approximation: str | None = None) -> EdgeValues:
    """Sum `marginals` by edge. `approximation` is a reason to add to those of the scorer and the constraints."""
    scorer = problem.scorer
    if len(marginals.infeasible_targets):
        raise problem.build_infeasible_error(marginals.infeasible_targets)
    reasons = [reason for reason in (approximation, scorer.approximation) if reason]
    if marginals.neglected_probability:
        reasons.append(
            f"they omit pruned sets with at most {marginals.neglected_probability:.1e} of a species' probability"
        )
    if problem.coupling:
        reasons.append(f"they treat each species alone, and so ignore {' and '.join(problem.coupling.names)}")
    edges = EdgeValues.from_repeated_links(scorer.species, scorer.labels, marginals.links, marginals.values)
    sentence = f"The edge probabilities are approximate: {'; '.join(reasons)}." if reasons else None
    return replace(edges, values=edges.values.clip(max=1), approximation=sentence)
