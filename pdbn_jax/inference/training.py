"""A whole fit of any model: EM with the network summed out, and then the search for one network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pdbn_jax.data.edge_values import EdgeValues
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.errors import InfeasibleError, InputError, format_names
from pdbn_jax.inference.edge_prior import EdgePrior
from pdbn_jax.inference.em import EmResult, run_em
from pdbn_jax.inference.estimator import Estimator, ParameterEstimate, TrainingOptions
from pdbn_jax.inference.fixed_prior import FixedPrior
from pdbn_jax.search.candidate_pool import CandidatePool
from pdbn_jax.solvers.alternation import (
    OptimizationResult,
    alternate_steps,
    refit_parameters,
    run_pooled_restarts,
    run_restarts,
)
from pdbn_jax.solvers.constraints import forbid_sources, get_level_groups
from pdbn_jax.solvers.problem import Problem


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """The end of a fit.

    Attributes:
        problem: with the edge costs under which the network was chosen, and the scorer's last state.
        em: None if EM was not needed.
        prior_parameters: those of the edge prior, by name. It is empty if an edge penalty was given.
        imposed_edges: the log-likelihood ratio for each required edge, or None if there is none.
    """

    problem: Problem
    estimator: Estimator
    em: EmResult | None
    prior_parameters: dict[str, float]
    optimization: OptimizationResult
    estimate: ParameterEstimate
    imposed_edges: EdgeValues | None


def train_model(problem: Problem, estimator: Estimator, options: TrainingOptions) -> TrainingResult:
    """Fit the model. A constant species only substitutes for a rate, so it is a parent only if feasibility needs it."""
    scorer = problem.scorer
    if isinstance(options.start, ParentSets) and (size := options.start.sizes.max()) > scorer.max_parents:
        raise InputError(
            f"The start network has {size} parents for a species, but max_parents is {scorer.max_parents}. "
            "Raise max_parents."
        )
    is_constant = scorer.transitions.constant
    if options.edge_penalty == 0 or not is_constant.any():
        return _run_stages(problem, estimator, options)
    try:
        result = _run_stages(forbid_sources(problem, is_constant), estimator, options)
        consequence = "and so excluded as parents"
    except InfeasibleError:
        result = _run_stages(problem, estimator, options)
        consequence = "but allowed as parents because no network is possible without"
    note = (
        f"Never changing before the last visit, {consequence}: {format_names(np.array(scorer.species)[is_constant])}."
    )
    return replace(result, estimate=replace(result.estimate, notes=(*result.estimate.notes, note)))


def _run_stages(problem: Problem, estimator: Estimator, options: TrainingOptions) -> TrainingResult:
    initialization = estimator.init_parameters(problem)
    problem, starts = replace(problem, state=initialization.state), initialization.starts
    em, prior_parameters = None, {}
    if options.edge_penalty is None:
        scorer = problem.scorer
        level_groups = get_level_groups(options.knowledge, scorer.species)
        prior = EdgePrior.from_costs(problem.costs, scorer.labels, scorer.max_parents, *level_groups)
        em = run_em(problem, estimator, prior, starts)
        prior_parameters = {name: float(value) for name, value in prior.unpack_parameters(em.estimate.phi).items()}
        problem = replace(problem, costs=prior.to_edge_costs(em.estimate.phi, min_cost=0, margin=estimator.edge_margin))
    elif not estimator.has_sufficient_statistics:
        em = run_em(problem, estimator, FixedPrior(problem.costs), starts)

    if em is None:
        optimization = _optimize_network(problem, estimator, options, starts, initialization.current, None)
    else:
        search = em.last_round.search
        problem = replace(problem, state=search.state, warm_start=search.warm_start)
        if estimator.has_sufficient_statistics:
            starts = [em.estimate.theta, *starts[1:]] if options.start is None else starts
            optimization = _optimize_network(problem, estimator, options, starts, initialization.current, search.pool)
        else:
            step = alternate_steps(problem, options.solver.solve, em.estimate.theta, None, max_iterations=1)
            optimization = replace(step, is_converged=em.is_converged)

    problem = replace(problem, state=optimization.solution.state)
    estimate = estimator.summarize_fit(
        problem, optimization.theta, optimization.solution, em.last_round if em else None
    )
    if not estimator.has_sufficient_statistics:  # the solver's objective may hold approximate scores
        solution = optimization.solution
        objective = estimate.log_likelihood - float(problem.costs.compute_set_costs(solution.sets).sum())
        optimization = replace(optimization, solution=replace(solution, objective=objective))
    imposed_edges = _compute_imposed_evidence(problem, optimization)
    return TrainingResult(problem, estimator, em, prior_parameters, optimization, estimate, imposed_edges)


def _compute_imposed_evidence(problem: Problem, optimization: OptimizationResult) -> EdgeValues | None:
    """Return the log-likelihood that each required edge adds to the rest of the network, or None if there is none."""
    scorer, links = problem.scorer, problem.costs.required
    if not len(links):
        return None
    with_edge = optimization.solution.sets[links[:, 1]]
    set_rows, columns = np.nonzero(with_edge.mask & (with_edge.parents != links[:, :1]))
    other_links = np.c_[with_edge.parents[set_rows, columns], set_rows, with_edge.labels[set_rows, columns]]
    without_edge = replace(ParentSets.from_links(other_links, len(links)), target=with_edge.target)
    scores = scorer.score_sets(optimization.theta, ParentSets.concatenate([with_edge, without_edge]), None)
    with np.errstate(invalid="ignore"):  # after a cancellation, both sets may be infeasible
        return EdgeValues(scorer.species, scorer.labels, links, scores[: len(links)] - scores[len(links) :])


def _optimize_network(
    problem: Problem,
    estimator: Estimator,
    options: TrainingOptions,
    starts: Sequence[Any],
    current: ParentSets | None,
    pool: CandidatePool | None,
) -> OptimizationResult:
    """Alternate from each start, and end on an integral network with θ fitted to it."""
    solver = options.solver
    if solver.searches_sets and current is None and (pool or len(starts) > 1):
        if pool is None:
            search = estimator.search_pool(problem, starts, None)
            pool, problem = search.pool, replace(problem, state=search.state)
        result = run_pooled_restarts(problem, solver.solve, starts, pool, options.max_iterations)
    else:
        result = run_restarts(problem, solver.solve, starts, current, options.max_iterations)
    if solver.rounding:
        rounded = solver.rounding(problem.resume_from(result.solution), result.theta, result.solution.sets)
        return refit_parameters(problem, result, replace(rounded, edge_weights=result.solution.edge_weights))
    return result if result.is_converged else refit_parameters(problem, result, result.solution)
