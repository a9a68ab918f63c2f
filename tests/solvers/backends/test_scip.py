"""Cancellation while SCIP initializes."""

from threading import Event

import pyscipopt

from pdbn_jax.runtime.context import Runtime
from pdbn_jax.solvers.backends import program as program_module
from pdbn_jax.solvers.backends.program import run_cancellable
from pdbn_jax.solvers.backends.scip import ScipProgram


def test_a_cancellation_in_the_initsolve_stage_returns_the_incumbent(monkeypatch, capfd):
    runtime, interrupt_attempted, stages = Runtime(), Event(), []
    program = ScipProgram(runtime, relaxed=False)
    model, original_interrupt = program.model, program._interrupt_solve

    class BlockingHandler(pyscipopt.Eventhdlr):
        def eventinitsol(self):
            stages.append(model.getStage())
            runtime.cancellation.cancel("interrupted")
            interrupt_attempted.wait(10)

    def interrupt_and_notify():
        original_interrupt()
        interrupt_attempted.set()

    variables = [program.add_variable(f"x{index}", 1.0) for index in range(3)]
    program.add_constraint(program.sum_terms(variables) <= 2)
    model.setPresolve(pyscipopt.SCIP_PARAMSETTING.OFF)
    model.includeEventhdlr(BlockingHandler(), "block", "Blocks until an interrupt is attempted")
    monkeypatch.setattr(program, "_interrupt_solve", interrupt_and_notify)
    monkeypatch.setattr(program_module, "INTERRUPT_TIMEOUT_SECONDS", 30)
    result = program.maximize()
    assert stages == [pyscipopt.SCIP_STAGE.INITSOLVE]
    assert interrupt_attempted.is_set()
    assert result.get_values(variables).sum() <= 2 <= result.bound
    assert capfd.readouterr().err == ""


def test_a_detached_solve_is_still_interrupted(monkeypatch):
    monkeypatch.setattr(program_module, "INTERRUPT_TIMEOUT_SECONDS", 0)
    initialized, stopped = Event(), Event()

    def interrupt_if_initialized():
        if initialized.is_set():
            stopped.set()

    assert not run_cancellable(lambda: stopped.wait(30), interrupt_if_initialized, Runtime(time_limit=0))
    initialized.set()
    assert stopped.wait(30)
