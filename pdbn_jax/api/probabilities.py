"""Each edge's probability at given parameters."""

from concurrent.futures import Executor

from pdbn_jax.api.arguments import build_problem
from pdbn_jax.data.edge_values import EdgeArrays
from pdbn_jax.data.knowledge import Knowledge
from pdbn_jax.data.survey import Survey
from pdbn_jax.inference.edge_probabilities import build_probabilities
from pdbn_jax.models.protocol import Model, Parameters, SearchOptions
from pdbn_jax.models.registry import resolve_model
from pdbn_jax.runtime.context import ProgressCallback, Runtime


def edge_probabilities(
    survey: Survey,
    parameters: Parameters,
    *,
    model: str | Model,
    max_parents: int | None = None,
    edge_penalty: float,
    knowledge: Knowledge | None = None,
    exhaustive: bool | None = None,
    prune: bool = True,
    executor: Executor | None = None,
    device: str | None = None,
    progress: ProgressCallback | None = None,
) -> EdgeArrays:
    """Return, by label, each edge's probability as [source, target], when its prior odds are exp(−`edge_penalty`).

    They are exact at these parameters, unless the result's `approximation` says how they are not.
    """
    model = resolve_model(model)
    max_parents = model.default_max_parents if max_parents is None else max_parents
    runtime = Runtime(device, executor=executor, progress=progress)
    search = SearchOptions(max_parents, exhaustive, prune)
    problem = build_problem(survey, model, search, runtime, edge_penalty, knowledge)
    marginals = problem.scorer.compute_edge_marginals(problem.scorer.parse_parameters(parameters), problem.costs, None)
    return build_probabilities(problem, marginals).over(survey.species).to_dense()
