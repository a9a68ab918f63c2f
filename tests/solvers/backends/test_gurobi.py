"""The Gurobi backend against SCIP and enumeration."""

import importlib.util
import sys

import pytest
from reference import THETA, simulated

import pdbn_jax as pdbn

requires_gurobi = pytest.mark.skipif(not importlib.util.find_spec("gurobipy"), reason="needs the gurobi extra")


def run_step(survey, solver, backend="gurobi", **options):
    return pdbn.structure_step(survey, THETA, model="foodweb", solver=solver, backend=backend, **options)


@requires_gurobi
@pytest.mark.parametrize("solver", ["ilp-compact", "ilp-original"])
def test_optimum_equals_search_and_nothing_is_printed(capfd, solver):
    survey = simulated(species=5, times=16, sites=1, missing=0.05)[0]
    result = run_step(survey, solver, edge_penalty=0.3)
    assert result.proven_optimal
    assert result.objective == pytest.approx(run_step(survey, "search", edge_penalty=0.3).objective)
    assert capfd.readouterr() == ("", "")


@requires_gurobi
@pytest.mark.parametrize(
    ("solver", "constraints"), [("lp", {}), ("lp-original", {}), ("ilp", {"acyclic": True, "max_edges": 3})]
)
def test_bound_equals_scip(solver, constraints):
    survey, knowledge = pdbn.Survey.from_arrays(simulated(times=16, sites=1)[0].presence), pdbn.Knowledge(**constraints)
    gurobi, scip = (run_step(survey, solver, backend, knowledge=knowledge) for backend in ("gurobi", "scip"))
    assert gurobi.bound == pytest.approx(scip.bound)


@requires_gurobi
@pytest.mark.parametrize("solver", ["ilp-compact", "lp"])
def test_infeasible_error_names_species(solver):
    survey = pdbn.Survey.from_arrays([[0, 1], [0, 1], [0, 0]], protected=[1, 1, 1], species=["vole", "owl"])
    with pytest.raises(pdbn.InfeasibleError, match='explain "owl":'):
        run_step(survey, solver)


@requires_gurobi
def test_bound_is_valid_after_time_limit():
    survey = simulated(species=40, times=60, sites=2)[0]
    optimum = run_step(survey, "search").objective
    result = run_step(survey, "ilp-compact", time_limit=0.3)
    assert (result.status, result.proven_optimal) == ("time_limit", False)
    assert result.objective - 1e-9 <= optimum <= result.bound


@requires_gurobi
def test_licence_size_limit_raises_input_error(monkeypatch):
    import gurobipy

    class SizeLimitedModel(gurobipy.Model):  # independent of the installed licence
        def optimize(self):
            raise gurobipy.GurobiError(gurobipy.GRB.Error.SIZE_LIMIT_EXCEEDED, "Model too large")

    monkeypatch.setattr(gurobipy, "Model", SizeLimitedModel)
    with pytest.raises(pdbn.InputError, match=r'licence.*2,000.*"scip"'):
        run_step(simulated()[0], "lp")


def test_missing_gurobipy_error_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gurobipy", None)
    with pytest.raises(pdbn.InputError, match=r"pdbn-jax\[gurobi\]"):
        run_step(simulated()[0], "lp")
