"""The integer programs, and their exported files, against brute force and enumeration."""

import os
import signal
import threading
import time

import jax.numpy as jnp
import numpy as np
import pytest
from reference import THETA, Reference, simulated

import pdbn_jax as pdbn
from pdbn_jax.api.arguments import build_problem
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.milp.cells import compute_minimal_bins
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.models.registry import resolve_model, resolve_solver
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.solvers.backends.program import run_cancellable

EXACT_SOLVERS = ["ilp-compact", "ilp-original"]
PROGRAM_SOLVERS = [*EXACT_SOLVERS, "lp", "lp-original"]
FOODWEB = resolve_model("foodweb")


def build_logistic_model(name, compute_predictor, labels=("+", "-")):
    def log_presence(theta, cell):
        return -jnp.logaddexp(0, 0.5 - cell.present - theta["b"] * compute_predictor(cell.active, cell.parents))

    return pdbn.CountModel(name, log_presence, {"b": (0, 5)}, labels)


ADDITIVE = build_logistic_model("additive", lambda active, _: active["+"] - active["-"])
NORMALIZED = build_logistic_model(
    "normalized", lambda active, parents: active["+"] / jnp.maximum(parents["+"], 1) - active["-"]
)
THREE_LABELS = build_logistic_model(
    "three_labels",
    lambda active, parents: active["a"] - parents["a"] / 2 - active["b"] + (parents["c"] > 1) * (active["c"] - 1),
    "abc",
)


def simulate_small_survey(seed=0, missing=0.0):
    return simulated(species=4, times=14, sites=1, seed=seed, missing=missing)[0]


def run_step(survey, solver, theta=THETA, model="foodweb", **options):
    return pdbn.structure_step(survey, theta, model=model, solver=solver, **{"edge_penalty": 0.3, **options})


def build_foodweb_problem(survey, penalty=0.0, max_parents=2):
    return build_problem(survey, FOODWEB, SearchOptions(max_parents, True), Runtime(), penalty, None)


@pytest.mark.parametrize("solver", EXACT_SOLVERS)
@pytest.mark.parametrize(("seed", "max_parents", "missing"), [(0, 2, 0), (1, 3, 0), (2, 2, 0.15)])
def test_equals_brute_force_without_enumerating(monkeypatch, solver, seed, max_parents, missing):
    monkeypatch.delattr(CountScorer, "find_best_sets")
    survey = simulate_small_survey(seed, missing)
    result, reference = run_step(survey, solver, max_parents=max_parents), Reference(survey)
    reference_objective = reference.log_likelihood(THETA, result.network) - 0.3 * len(result.network.links)
    assert result.proven_optimal
    assert [result.objective, result.bound, reference_objective] == pytest.approx(
        [reference.optimum(THETA, max_parents, 0.3)[0]] * 3
    )
    assert min(result.timings["build"], result.timings["solve"]) > 0


@pytest.mark.parametrize("solver", PROGRAM_SOLVERS)
def test_zero_max_parents(solver):
    survey = pdbn.Survey.from_arrays(simulate_small_survey().presence)
    assert run_step(survey, solver, max_parents=0).objective == pytest.approx(Reference(survey).optimum(THETA, 0, 0)[0])


@pytest.mark.parametrize(
    ("solver", "model"),
    [("ilp-original", ADDITIVE), ("ilp-compact", ADDITIVE), ("ilp-compact", NORMALIZED), ("ilp-compact", THREE_LABELS)],
)
def test_other_models_equal_enumeration(solver, model):
    result, expected = (
        run_step(simulate_small_survey(3, 0.05), name, {"b": 1.5}, model, max_parents=3) for name in (solver, "search")
    )
    assert len(expected.network.links)
    assert result.objective == pytest.approx(expected.objective)


@pytest.mark.parametrize(
    ("model", "expected_bins"),
    [(FOODWEB, ((0, 1), (0,))), (ADDITIVE, ((0,), (0,))), (THREE_LABELS, ((0, 1, 2, 3), (0,), (0, 2)))],
)
def test_parent_count_bins_are_minimal(model, expected_bins):
    assert (
        compute_minimal_bins(model.build_scorer(simulate_small_survey(), SearchOptions(3, True), Runtime()).entries)
        == expected_bins
    )


@pytest.mark.parametrize("model", [NORMALIZED, THREE_LABELS])
def test_original_formulation_rejects_unsupported_models(model):
    with pytest.raises(pdbn.InputError, match=f'"ilp-original".*"{model.name}".*ilp-compact'):
        run_step(simulate_small_survey(), "ilp-original", {"b": 1.5}, model, max_parents=3)


@pytest.mark.parametrize("solver", EXACT_SOLVERS)
def test_local_knowledge_equals_enumeration(solver):
    survey = pdbn.Survey.from_arrays(simulate_small_survey().presence, species=list("abcd"))
    forbidden = run_step(survey, "search").network.edges().to_numpy().tolist()[:1]
    knowledge = pdbn.Knowledge(required=[("d", "a", "-")], forbidden=forbidden, basal=["b"], levels={"c": 1, "d": 2})
    result, expected = (run_step(survey, name, knowledge=knowledge) for name in (solver, "search"))
    assert result.objective == pytest.approx(expected.objective)
    assert result.network.signs[3, 0] == -1


@pytest.mark.parametrize("solver", [*PROGRAM_SOLVERS, "em"])
def test_coupling_error_names_solver(solver):
    with pytest.raises(pdbn.InputError, match=f'"{solver}".*acyclic'):
        pdbn.learn(simulate_small_survey(), model="foodweb", solver=solver, knowledge=pdbn.Knowledge(acyclic=True))


@pytest.mark.parametrize("solver", PROGRAM_SOLVERS)
def test_infeasible_error_names_species(solver):
    survey = pdbn.Survey.from_arrays([[0, 1], [0, 1], [0, 0]], protected=[1, 1, 1], species=["vole", "owl"])
    with pytest.raises(pdbn.InfeasibleError, match='explain "owl":'):
        run_step(survey, solver)


@pytest.mark.parametrize("solver", EXACT_SOLVERS)
def test_oversized_program_is_rejected(solver):
    survey = pdbn.Survey.from_arrays(np.random.default_rng(0).random((600, 700)) < 0.5)
    with pytest.raises(pdbn.InputError, match=f'too large for solver "{solver}"'):
        run_step(survey, solver)


@pytest.mark.parametrize("solver", PROGRAM_SOLVERS)
def test_tie_keeps_current_set(solver):
    survey = pdbn.Survey.from_arrays([[1, 1, 1], [1, 1, 0], [0, 0, 1], [0, 0, 1]])
    for source in (0, 1):
        current = ParentSets.from_links(np.array([[source, 2, 1]]), 3)
        sets = (
            resolve_solver(FOODWEB, solver)
            .solve(build_foodweb_problem(survey, 0.1, max_parents=1), FOODWEB.pack_parameters(THETA), current)
            .sets
        )
        assert sets[[2]].has_same_edges(current)


@pytest.fixture(scope="module")
def large_instance():
    survey = simulated(species=30, times=60, sites=3, parents=3)[0]
    return survey, run_step(survey, "search", max_parents=3).objective


def assert_valid_cancelled_result(result, status, survey, optimum):
    reference_objective = Reference(survey).log_likelihood(THETA, result.network) - 0.3 * len(result.network.links)
    assert (result.status, result.proven_optimal) == (status, False)
    assert result.objective == pytest.approx(reference_objective)
    assert -np.inf < result.objective <= optimum + 1e-9 <= result.bound < 0


@pytest.mark.parametrize(("solver", "time_limit"), [("ilp-compact", 0.5), ("ilp-original", 0.05), ("lp", 0)])
def test_time_limit_returns_incumbent(large_instance, solver, time_limit):
    start = time.perf_counter()
    result = run_step(large_instance[0], solver, max_parents=3, time_limit=time_limit)
    assert time.perf_counter() - start < time_limit + 4
    assert_valid_cancelled_result(result, "time_limit", *large_instance)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_sigint_returns_incumbent(large_instance):
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    try:
        timer.start()
        result = run_step(large_instance[0], "ilp-original", max_parents=3, time_limit=20)
    finally:
        timer.cancel()
    assert_valid_cancelled_result(result, "interrupted", *large_instance)


def test_solver_that_ignores_interrupts_is_detached():
    released = threading.Event()
    assert not run_cancellable(released.wait, lambda: None, Runtime(time_limit=0))
    released.set()


@pytest.mark.parametrize("solver", EXACT_SOLVERS)
@pytest.mark.parametrize("name", ["step.lp", "step.MPS"])
def test_exported_program_has_same_optimum(tmp_path, capfd, solver, name):
    from pyscipopt import Model

    survey = pdbn.Survey.from_arrays(
        simulate_small_survey(missing=0.05).presence[:, :9], protected=np.arange(9) > 4, species=[*"dcba"]
    )
    options = {"model": "foodweb", "edge_penalty": 0.3, "knowledge": pdbn.Knowledge(required=[("a", "c", "-")])}
    pdbn.write_program(survey, THETA, tmp_path / name, solver=solver, **options)
    assert capfd.readouterr() == ("", "")
    program = Model()
    program.hideOutput()
    program.readProblem(str(tmp_path / name))
    program.optimize()
    assert program.getObjVal() == pytest.approx(pdbn.structure_step(survey, THETA, **options).objective)
    assert {variable.name: program.getVal(variable) for variable in program.getVars()}["g_0_2_1"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("step.txt", {}, r"\.mps"),
        ("step.lp", {"solver": "search"}, "ilp-compact"),
        ("step.lp", {"knowledge": pdbn.Knowledge(max_edges=1)}, "max_edges"),
    ],
)
def test_rejected_export_writes_no_file(tmp_path, name, options, message):
    with pytest.raises(pdbn.InputError, match=message):
        pdbn.write_program(simulate_small_survey(), THETA, tmp_path / name, model="foodweb", **options)
    assert not list(tmp_path.iterdir())
