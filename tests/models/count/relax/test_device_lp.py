"""The first-order LP solver against SCIP and brute force. The surveys pad to one shape, so they share a kernel."""

import sys

import jax.numpy as jnp
import numpy as np
import pytest
from reference import THETA, Reference, simulated

import pdbn_jax as pdbn
from pdbn_jax.api.arguments import build_problem
from pdbn_jax.models.count.relax import device_lp, lp
from pdbn_jax.models.count.relax.blocks import DenseProblem
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.models.registry import resolve_model
from pdbn_jax.runtime.context import Runtime

FOODWEB = resolve_model("foodweb")
PACKED_THETA = FOODWEB.pack_parameters(THETA)
PENALTY = 0.5
KNOWLEDGE = pdbn.Knowledge(required=[("s1", "s2", "-")], forbidden=[("s3", "s4", "+")], basal=["s5"])


def run_step(survey, solver="lp", theta=THETA, **options):
    return pdbn.structure_step(survey, theta, solver=solver, **{"model": "foodweb", "edge_penalty": PENALTY} | options)


def build_device_problem(survey, knowledge=None):
    return build_problem(survey, FOODWEB, SearchOptions(2, True), Runtime(backend="jax"), PENALTY, knowledge)


def compute_normalized_log_presence(theta, cell):
    active, parents = cell.active, cell.parents
    predictor = active["+"] / jnp.maximum(parents["+"], 1) - (parents["-"] > 1) * active["-"]
    return -jnp.logaddexp(0, 0.5 - cell.present - theta["b"] * predictor)


NORMALIZED = pdbn.CountModel("normalized", compute_normalized_log_presence, {"b": (0, 5)})


@pytest.mark.parametrize(
    ("seed", "options"),
    [(0, {}), (1, {"edge_penalty": 0}), (2, {"knowledge": KNOWLEDGE}), (3, {"model": NORMALIZED, "theta": {"b": 1.5}})],
)
def test_bound_lies_between_the_optimum_and_that_of_scip(seed, options):
    survey = pdbn.Survey.from_arrays(simulated(seed=seed)[0].presence)
    device, scip = (run_step(survey, backend=backend, **options) for backend in ("jax", "scip"))
    exact = run_step(survey, "search", **options)
    assert (device.species_scores["bound"] >= exact.species_scores["objective"] - 1e-9).all()
    assert device.bound <= scip.bound + 3e-3 * abs(scip.bound)
    assert exact.objective - 2 < device.objective <= exact.objective + 1e-9
    assert device.timings["build"] == 0 < scip.timings["build"]


def test_fractional_solution_equals_that_of_scip():
    survey = simulated()[0]
    device = lp.solve_fractional_lp(build_device_problem(survey), PACKED_THETA, None)
    scip_problem = build_problem(survey, FOODWEB, SearchOptions(2, True), Runtime(backend="scip"), PENALTY)
    scip = lp.solve_fractional_lp(scip_problem, PACKED_THETA, None)
    assert device.objective == pytest.approx(scip.objective, rel=3e-3)
    assert abs(device.expected_counts - scip.expected_counts).sum() < 0.05 * scip.expected_counts.sum()


@pytest.mark.parametrize("knowledge", [None, KNOWLEDGE])
def test_any_dual_point_gives_a_valid_bound(knowledge):
    survey, rng = pdbn.Survey.from_arrays(simulated(missing=0.05)[0].presence), np.random.default_rng(0)
    dense = DenseProblem.from_problem(build_device_problem(survey, knowledge), PACKED_THETA)
    program, block = device_lp.DeviceProgram.from_problem(dense), dense.build_block(np.arange(6), 8)
    optima = run_step(survey, "search", knowledge=knowledge).species_scores["objective"]
    dual = program.build_initial_iterate(block).dual
    for scale in (0, 0.01, 0.1, 1):
        features, one_label = (scale * rng.normal(size=array.shape) for array in (dual.features, dual.one_label))
        bounds = program.compute_bounds(block, dual._replace(features=features, one_label=abs(one_label)))
        assert np.isfinite(bounds).all()
        assert (bounds + dense.compute_constant_terms(block.targets) >= optima - 1e-9).all()


def test_edge_weights_satisfy_knowledge():
    step = run_step(pdbn.Survey.from_arrays(simulated()[0].presence), backend="jax", knowledge=KNOWLEDGE)
    plus, minus = step.edge_weights.values()
    assert (minus[0, 1], plus[2, 3], plus[:, 4].sum(), (plus + minus).trace()) == (1, 0, 0, 0)
    assert (plus + minus).max() <= 1 + 1e-6
    assert (plus + minus).sum(0).max() <= 2 + 1e-6


def test_warm_start_continues_from_the_last_iterate(monkeypatch):
    problem = build_device_problem(simulated()[0])
    converged = lp.solve_lp(problem, PACKED_THETA, None)
    monkeypatch.setattr(device_lp, "MAX_RESTARTS", 1)
    cold, warm = (lp.solve_lp(start, PACKED_THETA, None) for start in (problem, problem.resume_from(converged)))
    assert abs(warm.bound - converged.bound) < 0.2 * (cold.bound - converged.bound)


def test_cancellation_between_restarts_keeps_a_valid_bound(monkeypatch):
    survey, launch_kernel = simulated()[0], Runtime.launch_kernel
    converged = run_step(survey, backend="jax")

    def launch_and_cancel(runtime, stage, *arguments, **options):
        if stage == "solve":
            runtime.cancellation.cancel("time_limit")
        return launch_kernel(runtime, stage, *arguments, **options)

    monkeypatch.setattr(Runtime, "launch_kernel", launch_and_cancel)
    step, trivial = run_step(survey, backend="jax"), run_step(survey, backend="jax", time_limit=0)
    assert (step.status, trivial.status) == ("time_limit", "time_limit")
    assert -np.inf < step.objective <= Reference(survey).optimum(THETA, 2, PENALTY)[0] + 1e-9
    assert converged.bound < step.bound < trivial.bound < 0


def test_default_backend_depends_on_the_size(monkeypatch):
    survey = simulated()[0]
    assert run_step(survey).timings["build"] > 0
    monkeypatch.setattr(lp, "MAX_DEFAULT_SCIP_COEFFICIENTS", 100)
    assert run_step(survey).timings["build"] == 0 < run_step(survey, backend="scip").timings["build"]


def test_default_backend_needs_no_pyscipopt(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyscipopt", None)
    assert np.isfinite(run_step(simulated()[0]).objective)


@pytest.mark.parametrize("solver", ["ilp-compact", "lp-original"])
def test_other_programs_reject_the_device_backend(solver):
    with pytest.raises(pdbn.InputError, match=r'"jax".*"lp" and "em"'):
        run_step(simulated()[0], solver, backend="jax")


@pytest.mark.parametrize("options", [{"backend": "jax"}, {"solver": "mean-field"}])
def test_infeasible_species_is_named(options):
    survey, knowledge = simulated()[0], pdbn.Knowledge(basal=["s1", "s2", "s3", "s4", "s5", "s6"])
    with pytest.raises(pdbn.InfeasibleError) as expected:
        run_step(survey, "search", knowledge=knowledge)
    with pytest.raises(pdbn.InfeasibleError) as actual:
        run_step(survey, knowledge=knowledge, **options)
    assert str(actual.value) == str(expected.value)
