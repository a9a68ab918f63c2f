"""The backend interface: maximize a linear objective over variables in [0, 1], subject to linear constraints."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from threading import Thread
from typing import Any, Protocol

import numpy as np

from pdbn_jax.runtime.context import Runtime

POLL_INTERVAL_SECONDS = 0.05
INTERRUPT_TIMEOUT_SECONDS = 1.0


@dataclass(frozen=True)
class ProgramResult:
    """The outcome of `Program.maximize`.

    Attributes:
        get_values: returns the values of variables in the best solution. It is None if no solution was found.
        bound: an upper bound on the objective. It is −∞ if the program is infeasible.
        is_optimal: whether the solution attains the bound.
        node_count: the number of branch-and-bound nodes.
    """

    get_values: Callable[[Sequence[Any]], np.ndarray] | None
    bound: float
    is_optimal: bool
    node_count: int


EMPTY_RESULT = ProgramResult(None, np.inf, False, 0)


class Program(Protocol):
    """Variables support +, − and scalar *, which build expressions, and <=, >= and ==, which build constraints."""

    def add_variable(self, name: str, objective_coefficient: float = 0.0, upper_bound: float = 1.0) -> Any:
        """Return a new variable in [0, `upper_bound`]."""

    def sum_terms(self, terms: Iterable[Any]) -> Any: ...

    def add_constraint(self, constraint: Any) -> None: ...

    def set_objective_coefficients(self, variables: Sequence[Any], coefficients: Sequence[float]) -> None:
        """Change the coefficients of `variables`. The constraints and the previous solution are kept."""

    def set_solution_limit(self, solution_count: int) -> None:
        """Make `maximize` return once it has found `solution_count` feasible solutions."""

    def maximize(self) -> ProgramResult:
        """Solve the program. Return early if the run is cancelled."""


def run_cancellable(solve: Callable[[], object], interrupt: Callable[[], object], runtime: Runtime) -> bool:
    """Call `solve` on a worker thread, while this thread polls for the time limit and Ctrl-C. Return whether it ended.

    SCIP handles an interrupt only between LPs. If `solve` is still running INTERRUPT_TIMEOUT_SECONDS after the first
    `interrupt`, the thread is detached and the result is False. The caller must then not access the backend's model.
    """
    future: Future[object] = Future()

    def run_solver() -> None:
        try:
            future.set_result(solve())
        except BaseException as error:
            future.set_exception(error)

    def interrupt_until_done() -> None:
        # A solver ignores an interrupt while it initializes, so the calls continue after the thread is detached.
        while not future.done():
            interrupt()
            wait([future], POLL_INTERVAL_SECONDS)

    with runtime.timer.measure("solve"):
        Thread(target=run_solver, daemon=True).start()
        try:
            while wait([future], POLL_INTERVAL_SECONDS).not_done and not runtime.cancellation.should_stop():
                pass
        finally:
            if not future.done():
                interrupt_thread = Thread(target=interrupt_until_done, daemon=True)
                interrupt_thread.start()
                interrupt_thread.join(INTERRUPT_TIMEOUT_SECONDS)
    if not future.done():
        return False
    future.result()
    return True
