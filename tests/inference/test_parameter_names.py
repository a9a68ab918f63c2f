"""A user's parameter has its own draws, or is rejected before the fit."""

import jax
import numpy as np
import pytest
from reference import simulated

import pdbn_jax as pdbn
from pdbn_jax.inference import posterior
from pdbn_jax.inference.nuts import Chain


def build_model(name):
    def compute_log_presence(theta, cell):
        return jax.nn.log_sigmoid((theta[name] - 10) * (cell.active["+"] - cell.active["-"]))

    return pdbn.CountModel("user", compute_log_presence, {name: (10, 12)})


@pytest.mark.parametrize("name", ["r/K", "chain", "draw", "", "a\0"])
def test_a_name_that_netcdf_cannot_store_is_rejected_before_the_fit(name):
    with pytest.raises(pdbn.InputError, match="Rename the parameter"):
        pdbn.posterior(simulated()[0], model=build_model(name), progress=lambda *_: pytest.fail("The fit was started."))


def test_a_name_that_the_prior_uses_has_its_own_draws(monkeypatch, tmp_path):
    def sample_near_mode(conditional, mode, draws, chains, rng):
        """Replaces NUTS, which is slow to compile."""
        positions = rng.normal(mode, 0.01, (chains, draws, len(mode)))
        return Chain(positions, {"diverging": np.zeros((chains, draws), bool)})

    monkeypatch.setattr(posterior, "_sample_parameters", sample_near_mode)
    result = pdbn.posterior(simulated()[0], model=build_model("odds"), max_parents=1, draws=10, chains=2)
    means = pdbn.load(result.save(tmp_path)).intervals["mean"].to_dict()
    assert means == pytest.approx({"odds": result.parameters["odds"], "prior_odds": result.prior["odds"]}, rel=0.05)
