"""The pure JAX likelihood and simulator, on binary and on fractional edges."""

import jax
import numpy as np
import pytest
from reference import THETA, Reference, simulated

import pdbn_jax as pdbn


@pytest.fixture(autouse=True)
def enable_double_precision():
    with jax.enable_x64(True):
        yield


def encode_signs(signs):
    return np.stack([signs > 0, signs < 0]).astype(float)


def compute_log_likelihood(theta, weights, presence, protected=None):
    covariates = None if protected is None else {"protected": protected}
    return pdbn.compute_log_likelihood(theta, weights, presence, model="foodweb", covariates=covariates)


def test_binary_weights_equal_the_reference_under_vmap():
    survey, web = simulated(missing=0.03)
    extended_signs = np.where((web.signs == 0) & np.eye(6, k=1, dtype=bool), -1, web.signs)
    networks = [web, *map(pdbn.Network.from_signs, (np.maximum(web.signs, 0), extended_signs))]
    weights = np.stack([encode_signs(network.signs) + np.eye(6) for network in networks])
    actual = jax.vmap(compute_log_likelihood, (None, 0, None, None))(THETA, weights, survey.presence, survey.protected)
    expected = [Reference(survey).log_likelihood(THETA, network) for network in networks]
    assert np.isinf(expected).tolist() == [False, True, False]
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_gradients_on_fractional_weights_equal_central_differences():
    survey, _ = simulated(missing=0.03)
    rng = np.random.default_rng(0)
    point = THETA, rng.uniform(0.05, 0.9, (2, 6, 6))
    direction = dict.fromkeys(THETA, 0.3), rng.normal(size=(2, 6, 6))

    def evaluate_step(step_size):
        theta, weights = jax.tree.map(lambda value, delta: value + step_size * delta, point, direction)
        return compute_log_likelihood(theta, weights, survey.presence, survey.protected)

    evaluate_with_gradient = jax.jit(jax.value_and_grad(evaluate_step))
    (below, _), (_, derivative), (above, _) = map(evaluate_with_gradient, (-1e-7, 0.0, 1e-7))
    assert float(derivative) == pytest.approx(float(above - below) / 2e-7, rel=1e-5)


def test_one_fractional_edge_is_a_mixture_in_the_likelihood_and_the_simulator():
    """A predator without its prey survives only if the edge is absent."""
    weights, initial = np.zeros((2, 2, 2)), np.array([[0, 1]])
    weights[0, 0, 1] = 0.25
    survival, colonization = 0.75 * THETA["mu"], THETA["epsilon"] * THETA["mu"]
    actual = compute_log_likelihood(THETA, weights, [[[0, 1], [1, 1]]])
    assert actual == pytest.approx(np.log(survival * colonization), abs=1e-5)

    def sample_trajectory(key):
        return pdbn.sample_trajectories(key, THETA, weights, initial, model="foodweb", times=2)

    samples = np.asarray(jax.vmap(sample_trajectory)(jax.random.split(jax.random.key(0), 10_000)))
    np.testing.assert_allclose(samples.mean(0), [[[0, 1], [colonization, survival]]], atol=0.015)
    weights[0, 0, 1], weights[1, 0, 1] = 1, 0.5
    assert np.isfinite(compute_log_likelihood(THETA, weights, [[[0, 1], [1, 1]]]))


def test_a_new_network_causes_no_compilation(caplog):
    def run_both_functions(weights):
        samples = pdbn.sample_trajectories(jax.random.key(0), THETA, weights, [[0, 1]], model="foodweb", times=2)
        compute_log_likelihood(THETA, weights, samples)

    run_both_functions(np.zeros((2, 2, 2)))
    with jax.log_compiles():
        run_both_functions(np.full((2, 2, 2), 0.5))
    assert not caplog.records


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "field"}, "needs a count model"),
        ({"parameters": THETA | {"mu": 2}}, '"mu" is 2'),
        ({"edge_weights": np.zeros((3, 3, 2))}, r"\(2, 3, 3\).*got \(3, 3, 2\)"),
        ({"edge_weights": -np.ones((2, 3, 3))}, "from 0 to 1, got -1"),
        ({"presence": np.zeros((4, 3))}, r"\(sites, times, species\)"),
        ({"covariates": {"protected": np.zeros(3)}}, r'"protected" must have the shape \(1, 4\)'),
        ({"covariates": {"protect": np.zeros(4)}}, '"protect", which the foodweb model does not use'),
    ],
)
def test_error_names_the_invalid_argument(arguments, message):
    defaults = {"parameters": THETA, "edge_weights": np.zeros((2, 3, 3)), "presence": np.zeros((1, 4, 3))}
    with pytest.raises(pdbn.InputError, match=message):
        pdbn.compute_log_likelihood(**defaults | {"model": "foodweb"} | arguments)
