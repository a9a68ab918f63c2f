"""Create a program on the selected backend."""

from pdbn_jax.errors import InputError
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.solvers.backends.gurobi import GurobiProgram
from pdbn_jax.solvers.backends.program import Program
from pdbn_jax.solvers.backends.scip import ScipProgram


def create_program(runtime: Runtime, relaxed: bool = False) -> Program:
    """Return an empty program on `runtime.backend`, with binary variables, or continuous ones if `relaxed`."""
    if runtime.backend == "jax":
        raise InputError('Backend "jax" solves only the LP of solvers "lp" and "em". Use backend "scip" or "gurobi".')
    if runtime.backend == "gurobi":
        return GurobiProgram(runtime, relaxed)
    return ScipProgram(runtime, relaxed)
