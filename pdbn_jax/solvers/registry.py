"""The solvers that work with any scorer."""

from pdbn_jax.solvers.column_generation import solve_with_columns
from pdbn_jax.solvers.independent import solve_independently
from pdbn_jax.solvers.problem import Solver

GENERIC_SOLVERS = (
    Solver("ilp", solve_with_columns, searches_sets=True, supports_coupling=True),
    Solver("search", solve_independently, searches_sets=True),
)
