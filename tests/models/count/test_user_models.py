"""The worked example of a user's model, executed from docs/user-models.md."""

import re
from pathlib import Path

import numpy as np
import pytest

import pdbn_jax as pdbn
from pdbn_jax.evaluation.model_draws import draw_models

EXAMPLE_PATH = Path(__file__).parents[3] / "docs" / "user-models.md"


@pytest.fixture(scope="module")
def example():
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", EXAMPLE_PATH.read_text("utf-8"), re.DOTALL)), namespace)
    return namespace


def test_all_three_labels_and_the_parameters_are_recovered(example):
    fit, sample = example["fit"], example["sample"]
    assert set(fit.edges()["sign"]) == set(fit.edge_probability) == {"calls", "shares", "loads"}
    assert fit.parameters == pytest.approx(example["theta"], abs=0.06)
    assert sample.network_at(0.05) == example["true"]
    assert sample.intervals["mean"][[*example["theta"]]].to_dict() == pytest.approx(example["theta"], abs=0.06)


def test_the_solvers_agree(example):
    def compute_objective(solver):
        step = pdbn.structure_step(example["short"], example["theta"], model=example["outages"], solver=solver)
        return step.objective

    assert compute_objective("ilp-compact") == pytest.approx(compute_objective("search"))
    assert compute_objective("lp") <= compute_objective("ilp") + 1e-9
    fit = pdbn.learn(example["short"], model=example["outages"], solver="em", edge_penalty=1)
    assert fit.log_likelihood > -np.inf


@pytest.mark.parametrize("solver", ["ilp-original", "lp-original"])
def test_original_formulation_rejects_the_model_by_name(example, solver):
    with pytest.raises(pdbn.InputError, match=f'"{solver}".*"outages"'):
        pdbn.structure_step(example["short"], example["theta"], model=example["outages"], solver=solver)


def test_a_saved_result_forecasts_only_with_its_model(example, tmp_path):
    assert np.array_equal(example["again"].predict(example["log"]), example["sample"].predict(example["log"]))
    example["fit"].save(tmp_path)
    with pytest.raises(pdbn.InputError, match="Pass it to `load`"):
        pdbn.load(tmp_path).predict(example["log"])


def test_a_posterior_runs_scenarios_on_its_own_draws(example):
    sample = example["sample"]
    posterior_values = set(sample.draws["posterior"]["cascade"].values.flat)
    assert {parameters["cascade"] for _, parameters in draw_models(sample, 20, None)} <= posterior_values
    assert sample.what_if(remove="database", draws=20).occupancy.loc["api", "difference_high"] < 0
    with pytest.raises(pdbn.InputError, match="does not use protection"):
        sample.what_if(protect=True)
