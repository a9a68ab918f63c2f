"""Validation of a user's arguments, and the problem that they define."""

from pdbn_jax.data.knowledge import Knowledge
from pdbn_jax.data.network import Network
from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import InputError, check_integer, check_number, check_type
from pdbn_jax.models.protocol import Model, SearchOptions
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.search.edge_costs import EdgeCosts
from pdbn_jax.solvers.constraints import apply_knowledge
from pdbn_jax.solvers.problem import Problem, Solver

MAX_EDGE_PENALTY = 1e9


def check_survey(survey: Survey) -> None:
    check_type(survey, Survey, "read_survey or Survey.from_arrays")


def check_network(network: Network) -> None:
    check_type(network, Network, "read_network or Network.from_signs")


def check_solver(solver: Solver, problem: Problem) -> None:
    if not solver.supports_coupling:
        problem.coupling.check_uncoupled(solver.name)


def validate_knowledge(knowledge: Knowledge | None) -> Knowledge:
    knowledge = Knowledge() if knowledge is None else knowledge
    check_type(knowledge, Knowledge, "Knowledge or read_knowledge")
    return knowledge


def build_problem(
    survey: Survey,
    model: Model,
    search: SearchOptions,
    runtime: Runtime,
    edge_penalty: float = 0,
    knowledge: Knowledge | None = None,
) -> Problem:
    check_survey(survey)
    check_integer("max_parents", search.max_parents)
    check_number("edge_penalty", edge_penalty, minimum=0)
    if edge_penalty > MAX_EDGE_PENALTY:
        raise InputError(f"edge_penalty is {edge_penalty:g}, and the limit is 1e9. For no edges, set max_parents to 0.")
    if len(survey.species) < 2:
        raise InputError("The survey has one species. A network needs at least two.")
    scorer = model.build_scorer(survey, search, runtime)
    costs = EdgeCosts(len(scorer.species), len(scorer.labels), float(edge_penalty))
    return apply_knowledge(Problem(scorer, costs), validate_knowledge(knowledge))
