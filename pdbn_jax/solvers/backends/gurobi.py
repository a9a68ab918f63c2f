"""The Gurobi implementation of `Program`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pdbn_jax.errors import InputError
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.solvers.backends.program import EMPTY_RESULT, ProgramResult, run_cancellable


class GurobiProgram:
    def __init__(self, runtime: Runtime, relaxed: bool) -> None:
        try:
            import gurobipy
        except ImportError:
            raise InputError(
                'Backend "gurobi" needs gurobipy. Run pip install "pdbn-jax[gurobi]", or use backend "scip".'
            ) from None

        self.runtime, self.relaxed, self.gurobi = runtime, relaxed, gurobipy
        try:
            # An environment is not thread-safe, and prints a licence banner unless OutputFlag is 0 at creation.
            self.model = gurobipy.Model(env=gurobipy.Env(params={"OutputFlag": 0}))
        except gurobipy.GurobiError as error:
            raise InputError(f'Gurobi cannot start: {error}. Check its licence, or use backend "scip".') from None
        self.model.ModelSense = gurobipy.GRB.MAXIMIZE
        self.model.Params.MIPGap = 0  # the default terminates at a relative gap of 0.01%
        self.model.Params.Threads = 1  # the species' programs already run in parallel

    def add_variable(self, name: str, objective_coefficient: float = 0.0, upper_bound: float = 1.0) -> Any:
        return self.model.addVar(
            ub=upper_bound, obj=objective_coefficient, vtype="C" if self.relaxed else "B", name=name
        )

    def sum_terms(self, terms: Iterable[Any]) -> Any:
        return self.gurobi.quicksum(terms)

    def add_constraint(self, constraint: Any) -> None:
        self.model.addLConstr(constraint)

    def set_objective_coefficients(self, variables: Sequence[Any], coefficients: Sequence[float]) -> None:
        self.model.setAttr("Obj", list(variables), list(coefficients))

    def set_solution_limit(self, solution_count: int) -> None:
        self.model.Params.SolutionLimit = solution_count

    def maximize(self) -> ProgramResult:
        model, constants = self.model, self.gurobi.GRB
        try:
            if not run_cancellable(model.optimize, model.terminate, self.runtime):
                return EMPTY_RESULT
        except self.gurobi.GurobiError as error:
            if error.errno != constants.Error.SIZE_LIMIT_EXCEEDED:
                raise
            raise InputError(
                f"This program has {model.NumVars:,} variables and {model.NumConstrs:,} constraints, and the licence "
                'bundled with gurobipy allows at most 2,000 of each. Get a full licence, or use backend "scip".'
            ) from None

        def get_values(variables: Sequence[Any]) -> np.ndarray:
            return np.array(model.getAttr("X", list(variables)))

        is_optimal, node_count = model.Status == constants.OPTIMAL, int(model.NodeCount)
        if model.Status in (constants.INFEASIBLE, constants.INF_OR_UNBD):  # all variables are bounded
            return ProgramResult(None, -np.inf, False, node_count)
        if not model.IsMIP:
            return ProgramResult(get_values, model.ObjVal, True, node_count) if is_optimal else EMPTY_RESULT
        bound = getattr(model, "ObjBound", np.inf)  # undefined after early termination
        if abs(bound) >= constants.INFINITY:
            bound = np.inf
        return ProgramResult(get_values if model.SolCount else None, bound, is_optimal, node_count)
