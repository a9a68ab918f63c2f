"""Results saved in format 1, which every later version must load completely. Never regenerate these directories."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import pdbn_jax as pdbn

FIXTURE_DIRECTORY = Path(__file__).with_name("format1")
EXPECTED_EDGES = {("alga", "limpet", "+"), ("limpet", "alga", "-"), ("=crab", "limpet", "-")}


@pytest.mark.parametrize(
    ("model", "presence_count", "log_likelihood", "min_probability", "mean_forecast"),
    [("field", 467, -262.245747, 0.981149, 0.619566), ("foodweb", 329, -146.045994, 0.999865, 0.696501)],
)
def test_a_result_loads_forecasts_and_round_trips(
    tmp_path, model, presence_count, log_likelihood, min_probability, mean_forecast
):
    pdbn.load(FIXTURE_DIRECTORY / model).save(tmp_path)
    for fit in (pdbn.load(FIXTURE_DIRECTORY / model), pdbn.load(tmp_path)):
        assert (fit.model, fit.survey.species) == (model, ("limpet", "alga", "=crab", "écume"))
        assert set(fit.network.edges().itertuples(index=False, name=None)) == EXPECTED_EDGES
        assert np.nansum(fit.survey.presence) == presence_count
        assert fit.log_likelihood == pytest.approx(log_likelihood)
        assert fit.edges()["probability"].min() == pytest.approx(min_probability)
        assert np.nanmean(fit.predict(fit.survey)) == pytest.approx(mean_forecast, abs=1e-5)


def test_a_field_result_keeps_what_if_and_needs_a_refit_for_effects(tmp_path):
    pdbn.load(FIXTURE_DIRECTORY / "field").save(tmp_path)
    assert json.loads((tmp_path / "fit.json").read_text())["format_version"] == 2
    assert not (tmp_path / "effects.csv").exists()
    for fit in (pdbn.load(FIXTURE_DIRECTORY / "field"), pdbn.load(tmp_path)):
        scenario = fit.what_if(remove="alga", steps=2, draws=5)
        assert scenario.occupancy.loc["limpet", "difference"] < -0.05 and "format 1" in scenario.notes[0]
        for estimate in (fit.estimate_effects, fit.estimate_covariate_effects):
            with pytest.raises(pdbn.InputError, match="Refit"):
                estimate()


def test_required_edges_are_marked_without_evidence(tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY / "foodweb", tmp_path / "fit")
    metadata = json.loads((directory / "fit.json").read_text())
    metadata["options"]["knowledge"]["required"] = [["alga", "limpet", "+"]]
    (directory / "fit.json").write_text(json.dumps(metadata))
    imposed = pdbn.load(directory).edges().query("imposed")
    assert imposed["source"].tolist() == ["alga"] and imposed["evidence"].isna().all()


def test_a_posterior_keeps_its_draws():
    result = pdbn.load(FIXTURE_DIRECTORY / "field")
    assert result.intervals["mean"].to_dict() == pytest.approx({"beta": 1.886290, "odds": 1.587172})
    assert len(result.networks()) == 40


def test_a_relaxation_keeps_its_edge_weights():
    assert pdbn.load(FIXTURE_DIRECTORY / "foodweb").edge_weights["+"].sum() == pytest.approx(2)
