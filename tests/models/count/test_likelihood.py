"""The likelihood equals the reference, and is −∞ exactly for the model's impossible events."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import DOUBT, THETA, Reference, simulated

import pdbn_jax as pdbn

NAN = np.nan


def compute_log_likelihood(survey, network, **theta):
    return pdbn.log_likelihood(survey, network, THETA | theta, model="foodweb")


def build_star_network(sign, parent_count=1):
    """Return a network in which every other species is a parent of the last."""
    signs = np.zeros((parent_count + 1, parent_count + 1), int)
    signs[:-1, -1] = sign
    return pdbn.Network.from_signs(signs)


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("parents", [1, 4])
def test_equals_the_reference(parents, missing):
    survey, web = simulated(parents=parents, missing=missing)
    expected = Reference(survey).log_likelihood(THETA, web)
    assert math.isfinite(expected)
    assert compute_log_likelihood(survey, web) == pytest.approx(expected, rel=1e-12)


def test_ragged_sites_and_skipped_times_equal_the_sum_over_segments():
    survey, web = simulated()
    presence, protected = survey.presence.copy(), survey.protected
    presence[0, 10] = presence[1, :3] = presence[1, 20:] = NAN
    segments = [np.s_[0, :10], np.s_[0, 11:], np.s_[1, 3:20]]
    parts = [pdbn.Survey.from_arrays(presence[segment], protected=protected[segment]) for segment in segments]
    expected = sum(compute_log_likelihood(part, web) for part in parts)
    assert compute_log_likelihood(pdbn.Survey.from_arrays(presence, protected=protected), web) == pytest.approx(
        expected
    )


def test_missing_covariate_excludes_its_transition():
    survey = pdbn.Survey.from_arrays([[0, 0], [1, 0], [1, 1]], protected=[1, NAN, 1])
    assert compute_log_likelihood(survey, build_star_network(0)) == pytest.approx(math.log(0.6 * 0.4))


def test_surviving_without_prey_is_impossible():
    assert compute_log_likelihood(pdbn.Survey.from_arrays([[0, 1], [0, 1]]), build_star_network(+1)) == -math.inf


def test_extinction_without_negative_parents_is_impossible_only_under_protection():
    presence = [[0, 1], [0, 0]]
    assert (
        compute_log_likelihood(pdbn.Survey.from_arrays(presence, protected=[1, 0]), build_star_network(-1)) == -math.inf
    )
    expected = math.log((1 - 0.85 * 0.6) * 0.15)
    assert compute_log_likelihood(pdbn.Survey.from_arrays(presence), build_star_network(-1)) == pytest.approx(expected)


def test_imputed_parent_makes_no_event_impossible():
    survey = pdbn.Survey.from_arrays([[0, 0], [NAN, 1], [NAN, 1]], protected=[1, 1, 1])
    assert compute_log_likelihood(survey, build_star_network(+1)) == pytest.approx(math.log(0.6 * DOUBT))


@pytest.mark.parametrize("failure_probability", [1e-2, 1e-6, 1e-12])
def test_rounding_does_not_make_extinction_impossible(failure_probability):
    survey = pdbn.Survey.from_arrays([[1, 1, 1, 1, 1], [1, 1, 1, 1, 0]], protected=[1, 1])
    rho = 1 - failure_probability
    expected = 4 * math.log(1 - rho)
    assert compute_log_likelihood(survey, build_star_network(+1, 4), rho_plus=rho) == pytest.approx(expected, rel=1e-9)


def test_rounding_does_not_make_survival_impossible():
    survey = pdbn.Survey.from_arrays([[1, 1], [1, 1]], protected=[1, 1])
    assert compute_log_likelihood(survey, build_star_network(+1), rho_plus=1e-200) == pytest.approx(math.log(1e-200))


@pytest.mark.parametrize("name", THETA)
@pytest.mark.parametrize("bound", [0.0, 1.0])
def test_parameters_on_a_bound(name, bound):
    survey, web = simulated(times=4, sites=1)
    expected = Reference(survey).log_likelihood(THETA | {name: bound}, web)
    assert compute_log_likelihood(survey, web, **{name: bound}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("theta", "message"),
    [({"mu": 1.5}, "mu.*between 0 and 1"), ({"rho_plu": 0.5}, "rho_plus"), ({"mu": "x"}, "number")],
)
def test_error_names_the_invalid_parameter(theta, message):
    with pytest.raises(pdbn.InputError, match=message):
        compute_log_likelihood(*simulated(), **theta)


def test_the_pure_function_under_jit_grad_and_vmap():
    survey, web = simulated(missing=0.02)
    function, reference = pdbn.log_likelihood_function(survey, web, model="foodweb"), Reference(survey)

    def evaluate_reference(name, delta):
        return reference.log_likelihood(THETA | {name: THETA[name] + delta}, web)

    batch = {name: jnp.array([value, value - 0.2 * (name == "mu")]) for name, value in THETA.items()}
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(function)))(batch)
    expected = [evaluate_reference("mu", 0), evaluate_reference("mu", -0.2)]
    assert np.asarray(values) == pytest.approx(expected, rel=1e-5)
    for name in THETA:
        central_difference = (evaluate_reference(name, 1e-6) - evaluate_reference(name, -1e-6)) / 2e-6
        assert float(gradients[name][0]) == pytest.approx(central_difference, abs=1e-2)


def test_x64_stays_disabled_globally():
    compute_log_likelihood(*simulated())
    assert jnp.zeros(1).dtype == jnp.float32
