"""All species' integer programs as one SCIP model."""

from typing import Any

from pdbn_jax.models.count.milp.exact import FORMULATIONS
from pdbn_jax.models.count.milp.formulation import MAX_PROGRAM_COEFFICIENTS, check_program_size
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.solvers.backends.scip import ScipProgram
from pdbn_jax.solvers.problem import Problem


def build_joint_program(problem: Problem[CountScorer], theta: Any, solver: str) -> ScipProgram:
    """Return the program of `solver`, a key of FORMULATIONS, whose maximum is the structure step's objective."""
    formulation = FORMULATIONS[solver]
    subproblems = formulation.build_subproblems(problem, theta, solver)
    size = sum(map(formulation.estimate_size, subproblems))
    check_program_size(size, MAX_PROGRAM_COEFFICIENTS, solver, "in one file")
    program = ScipProgram(problem.runtime, relaxed=False)
    for subproblem in subproblems:
        formulation.add_likelihood(program, subproblem, subproblem.add_edge_variables(program))
    return program
