"""The likelihood, the parameter step and the structure step, as single calls."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Array

from pdbn_jax.api.arguments import build_problem, check_network, check_solver, check_survey
from pdbn_jax.data.edge_values import EdgeArrays
from pdbn_jax.data.knowledge import Knowledge
from pdbn_jax.data.network import Network
from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import InfeasibleError, InputError
from pdbn_jax.models.protocol import Model, Parameters, SearchOptions
from pdbn_jax.models.registry import resolve_count_model, resolve_model, resolve_solver
from pdbn_jax.runtime.context import ProgressCallback, Runtime


@dataclass(frozen=True)
class ParameterStep:
    """The best parameters for a network.

    Attributes:
        parameters: NaN for those in `unidentified`, on which the likelihood does not depend.
        standard_errors: NaN for a parameter on its bound, and infinite for one confounded with another.
    """

    parameters: dict[str, float]
    standard_errors: dict[str, float]
    log_likelihood: float

    @property
    def unidentified(self) -> tuple[str, ...]:
        return tuple(name for name, value in self.parameters.items() if np.isnan(value))


@dataclass(frozen=True)
class StructureStep:
    """The best network found at given parameters.

    Attributes:
        objective: the whole survey's log-likelihood, minus the penalty.
        bound: an upper bound on the objective of every allowed network. It is infinite if none is known.
        proven_optimal: whether `objective` reaches `bound`.
        status: "converged" if the solver ran to its end, or else "time_limit" or "interrupted".
        nodes: the number of branch-and-bound nodes.
        timings: seconds by stage, summed over threads.
        edge_weights: by label, a relaxation's fractional edges as [source, target].
        species_scores: by species, its `objective`, an upper `bound` on that, and its `nodes`.
    """

    network: Network
    objective: float
    bound: float
    proven_optimal: bool
    status: str
    nodes: int
    timings: dict[str, float] = field(repr=False)
    edge_weights: EdgeArrays | None = field(repr=False)
    species_scores: pd.DataFrame = field(repr=False)

    @property
    def gap(self) -> float:
        return self.bound - self.objective


def log_likelihood(survey: Survey, network: Network, parameters: Parameters, *, model: str | Model) -> float:
    """Return the log-probability of the survey's transitions, in double precision: −∞ if one is impossible."""
    check_survey(survey)
    check_network(network)
    return resolve_model(model).compute_log_likelihood(survey, network, parameters, Runtime())


def log_likelihood_function(
    survey: Survey, network: Network, *, model: str | Model
) -> Callable[[Mapping[str, Array]], Array]:
    """Return the log-likelihood as a pure JAX function of the parameters, for `jit`, `grad` and `vmap`.

    It is vectorized over species × time, and computes in the precision that JAX is set to.
    """
    check_survey(survey)
    check_network(network)
    return resolve_count_model(model, "A pure JAX likelihood").build_log_likelihood(survey, network)


def parameter_step(survey: Survey, network: Network, *, model: str | Model) -> ParameterStep:
    """Return the maximum-likelihood parameters for a network. Raises `InfeasibleError` if none make it feasible."""
    check_survey(survey)
    check_network(network)
    estimate = resolve_model(model).fit_parameters(survey, network, Runtime())
    return ParameterStep(estimate.parameters, estimate.standard_errors, estimate.log_likelihood)


def structure_step(
    survey: Survey,
    parameters: Parameters,
    *,
    model: str | Model,
    max_parents: int | None = None,
    solver: str = "ilp",
    edge_penalty: float = 0,
    knowledge: Knowledge | None = None,
    exhaustive: bool | None = None,
    prune: bool = True,
    time_limit: float | None = None,
    executor: Executor | None = None,
    device: str | None = None,
    precision: str | None = None,
    backend: str | None = None,
    progress: ProgressCallback | None = None,
) -> StructureStep:
    """Return the best network at given parameters. The options are those of `learn`."""
    model = resolve_model(model)
    max_parents = model.default_max_parents if max_parents is None else max_parents
    method = resolve_solver(model, solver)
    if method.rounding and not method.gives_probabilities:
        raise InputError(
            f'Solver "{solver}" alternates with the parameter step, so it is for `learn`. For one step use "lp".'
        )
    runtime = Runtime(device, precision, backend, time_limit, executor, progress)
    search = SearchOptions(max_parents, exhaustive, prune, tight_bounds=True)
    with runtime.cancellation.catch_interrupt(), runtime.timer.measure("other"):
        problem = build_problem(survey, model, search, runtime, edge_penalty, knowledge)
        check_solver(method, problem)
        scorer = problem.scorer
        theta = scorer.parse_parameters(parameters)
        try:
            solution = (method.rounding or method.solve)(problem, theta, None)
        except InfeasibleError as error:
            raise InfeasibleError(f"{error} {scorer.explain_infeasibility(theta)}".rstrip()) from None
    assert solution.species_scores is not None
    species_scores = pd.DataFrame(solution.species_scores._asdict(), pd.Index(scorer.species, name="species"))
    return StructureStep(
        solution.sets.to_network(scorer.species, scorer.labels).over(survey.species),
        solution.objective,
        solution.bound,
        solution.is_proven,
        runtime.cancellation.reason or "converged",
        solution.nodes,
        dict(runtime.timer.seconds),
        solution.edge_weights.over(survey.species).to_dense() if solution.edge_weights else None,
        species_scores.loc[list(survey.species)],
    )
