"""The SCIP implementation of `Program`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pdbn_jax.errors import InputError
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.solvers.backends.program import EMPTY_RESULT, POLL_INTERVAL_SECONDS, ProgramResult, run_cancellable


class ScipProgram:
    def __init__(self, runtime: Runtime, relaxed: bool) -> None:
        try:
            import pyscipopt
        except ImportError:
            raise InputError('This solver needs PySCIPOpt. Install it, or use solver "search".') from None

        self.runtime = runtime
        self.variable_type = "C" if relaxed else "B"
        self.sum_terms = pyscipopt.quicksum
        self.model = pyscipopt.Model()
        self.model.hideOutput()
        self.model.setMaximize()
        self.model.setParam("misc/catchctrlc", False)  # otherwise SCIP handles SIGINT, and Python never receives it
        if relaxed:  # these components speed up branch and bound, but only add overhead to a single LP
            for set_level in (self.model.setPresolve, self.model.setHeuristics, self.model.setSeparating):
                set_level(pyscipopt.SCIP_PARAMSETTING.OFF)
            self.model.disablePropagation()

    def add_variable(self, name: str, objective_coefficient: float = 0.0, upper_bound: float = 1.0) -> Any:
        return self.model.addVar(name, self.variable_type, ub=upper_bound, obj=objective_coefficient)

    def add_constraint(self, constraint: Any) -> None:
        self.model.addCons(constraint)

    def set_objective_coefficients(self, variables: Sequence[Any], coefficients: Sequence[float]) -> None:
        self.model.freeTransform()
        terms = (coefficient * variable for variable, coefficient in zip(variables, coefficients))
        self.model.setObjective(self.sum_terms(terms), "maximize", clear=False)

    def set_solution_limit(self, solution_count: int) -> None:
        self.model.setParam("limits/solutions", solution_count)

    def maximize(self) -> ProgramResult:
        model, cancellation = self.model, self.runtime.cancellation
        if cancellation.remaining_seconds < model.infinity():
            # Unlike an interrupt, SCIP's time limit also stops an LP that is in progress.
            model.setParam("limits/time", cancellation.remaining_seconds + POLL_INTERVAL_SECONDS)
        if not run_cancellable(model.optimizeNogil, self._interrupt_solve, self.runtime):
            return EMPTY_RESULT
        status, bound = model.getStatus(), model.getDualbound()
        solution = model.getBestSol() if model.getNSols() else None

        def get_values(variables: Sequence[Any]) -> np.ndarray:
            return np.array([model.getSolVal(solution, variable) for variable in variables])

        if status == "timelimit":
            cancellation.should_stop()  # records the time limit as the cancellation reason
        if status in ("infeasible", "inforunbd"):
            bound = -np.inf
        elif model.isInfinity(abs(bound)):
            bound = np.inf
        node_count = model.getNTotalNodes()
        return ProgramResult(None if solution is None else get_values, bound, status == "optimal", node_count)

    def _interrupt_solve(self) -> None:
        """Request a stop, except in the INITSOLVE stage, in which SCIP prints an error and PySCIPOpt raises."""
        from pyscipopt import SCIP_STAGE

        if self.model.getStage() != SCIP_STAGE.INITSOLVE:
            with suppress(Exception):  # the stage can change after the check, and PySCIPOpt raises the base class
                self.model.interruptSolve()

    def save(self, path: Path) -> None:
        """Write the program to `path`, whose suffix selects the file format."""
        self.model.writeProblem(str(path), verbose=False)
