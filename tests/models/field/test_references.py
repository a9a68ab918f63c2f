"""The field model's algebra against dense NumPy."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from models.field.surveys import (
    SPECIES,
    TRUE_EDGES,
    TRUE_NETWORK,
    build_survey,
    get_default_fit,
    get_edges,
    simulate_presence,
)
from scipy.special import expit, log_expit
from scipy.stats import multivariate_normal

import pdbn_jax as pdbn
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.field import regression
from pdbn_jax.models.field.beta import compute_beta_coefficients
from pdbn_jax.models.field.effects import WEAK_PRECISION
from pdbn_jax.models.field.grouping import Grouping
from pdbn_jax.models.field.parameters import FieldTheta
from pdbn_jax.models.field.residualization import Projection
from pdbn_jax.models.field.scorer import FieldScorer
from pdbn_jax.models.field.set_evidence import compute_set_features, search_shortlists
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.runtime.context import Runtime

SHAPES = pytest.mark.parametrize("sites, times", [(30, 17), (16, 31)], ids=["more sites", "more times"])
PARAMETERS = {"beta": 1.7, "beta_sd": 0.4, "site_sd": 0.8}


def compute_residuals(values, design):
    return values - design @ np.linalg.lstsq(design, values, rcond=None)[0]


class DenseRegression:
    """One species' regression with a column for every coefficient: those of `Layout`, and then the parents'."""

    def __init__(self, scorer, theta, target, signs):
        rows, dataset = scorer.transitions, scorer.dataset
        site, time = np.eye(len(dataset.site))[rows.site], np.eye(len(dataset.time))[rows.time]
        states, columns, parents = rows.before * 1.0, dataset.projection.columns.T, np.flatnonzero(signs)
        centred = compute_residuals(states, np.c_[site, time, columns])
        regional = time @ np.linalg.lstsq(time, compute_residuals(states[:, target], site), rcond=None)[0]
        minor, major = (site, time) if time.shape[1] > site.shape[1] else (time, site)
        sources = compute_residuals(centred[:, parents], centred[:, [target]])
        self.design = np.c_[minor, np.ones(len(site)), states[:, target], regional, columns, major, sources]
        groups = dataset.get_group_indices(theta)
        self.outcome, self.is_used = rows.after[:, target], groups >= 0
        self.is_site = np.array(dataset.prior_names)[self.is_used] == "site"
        self.mean = np.r_[theta.mean[groups[self.is_used]], theta.beta * signs[parents]]
        self.precision = np.r_[theta.sd[groups[self.is_used]], np.full(len(parents), theta.beta_sd)] ** -2.0

    def fit_laplace(self):
        """Return the mode, the posterior variances and the log-evidence."""
        mode = self.mean
        for _ in range(15):
            logit, deviation = self.design @ mode, mode - self.mean
            gradient = self.design.T @ (self.outcome - expit(logit)) - self.precision * deviation
            curvature = self.design.T * (expit(logit) * expit(-logit)) @ self.design + np.diag(self.precision)
            mode = mode + np.linalg.solve(curvature, gradient).clip(-1, 1)
        log_joint = log_expit(np.where(self.outcome, logit, -logit)).sum() - self.precision @ deviation**2 / 2
        log_volume = np.log(self.precision).sum() - np.linalg.slogdet(curvature)[1]
        return mode, np.linalg.inv(curvature).diagonal(), log_joint + log_volume / 2


def build_regressions(survey, network, parameters):
    scorer = FieldScorer(survey, SearchOptions(2), Runtime())
    theta = scorer.parse_parameters(parameters)
    return scorer, theta, [DenseRegression(scorer, theta, *item) for item in enumerate(network.signs.T)]


def build_ragged_survey(sites, times):
    presence = simulate_presence(TRUE_EDGES, sites, times)
    presence[:4, -3:] = presence[5, 6] = np.nan
    return build_survey(presence)


@SHAPES
def test_the_kernel_matches_the_dense_laplace_approximation(sites, times):
    survey = build_ragged_survey(sites, times)
    scorer, theta, references = build_regressions(survey, TRUE_NETWORK, PARAMETERS)
    state = scorer.fit_coefficients(theta, ParentSets.from_network(TRUE_NETWORK), None)
    variances = np.concatenate([block.variances for block in state.blocks])
    for target, reference in enumerate(references):
        mode, variance, log_evidence = reference.fit_laplace()
        count = reference.is_used.sum()
        np.testing.assert_allclose(state.coefficients[target, reference.is_used], mode[:count], atol=5e-3)
        np.testing.assert_allclose(variances[target, reference.is_used], variance[:count], rtol=0.03)
        assert state.log_evidence[target] == pytest.approx(log_evidence, abs=0.15)
    assert pdbn.log_likelihood(survey, TRUE_NETWORK, PARAMETERS, model="field") == state.log_evidence.sum()


def test_the_vectorized_kernel_of_accelerators_matches_the_loop(monkeypatch):
    fit = get_default_fit()
    scorer, runtime = FieldScorer(fit.survey, SearchOptions(2), Runtime()), Runtime()
    theta, sets = scorer.parse_parameters(PARAMETERS), ParentSets.from_network(TRUE_NETWORK)[1:]
    start = np.zeros((len(sets), sum(scorer.dataset.layout)))
    arguments = scorer.dataset, theta, sets, start, runtime, runtime.devices[0]
    expected, run_kernel = regression.fit_regressions(*arguments), runtime.run_kernel
    monkeypatch.setattr(
        runtime, "run_kernel", lambda *args, **options: run_kernel(*args, **options | {"is_vectorized": True})
    )
    actual = regression.fit_regressions(*arguments)
    np.testing.assert_allclose(actual.log_evidence, expected.log_evidence)
    np.testing.assert_allclose(actual.effects, expected.effects, atol=1e-9)


@SHAPES
def test_forecasts_of_the_fitted_times_are_the_fitted_regression(sites, times):
    fit = pdbn.learn(build_survey(simulate_presence(TRUE_EDGES, sites, times)))
    assert get_edges(fit) == TRUE_EDGES
    scorer, _, references = build_regressions(fit.survey, fit.network, fit.parameters)
    probabilities = fit.predict(fit.survey)
    for target, reference in enumerate(references):
        mode, variance, _ = reference.fit_laplace()
        site_variance = variance[np.flatnonzero(reference.is_site)][scorer.transitions.site]
        expected = expit(reference.design @ mode / np.sqrt(1 + np.pi / 8 * site_variance))
        np.testing.assert_allclose(probabilities[..., target].ravel(), expected, atol=5e-3)


@pytest.mark.parametrize("source", "eah", ids=["a parent", "another species", "an unrelated species"])
def test_an_effect_is_the_coefficient_of_the_dense_regression_with_that_source_added(source):
    fit, target = get_default_fit(), SPECIES.index("f")
    scorer, signs = FieldScorer(fit.survey, SearchOptions(2), Runtime()), TRUE_NETWORK.signs[:, target].copy()
    signs[SPECIES.index(source)] = 1
    theta = replace(scorer.parse_parameters(fit.parameters), beta=0.0, beta_sd=WEAK_PRECISION**-0.5)
    mode, variance, _ = DenseRegression(scorer, theta, target, signs).fit_laplace()
    index = -np.count_nonzero(signs[SPECIES.index(source) :])
    row = fit.estimate_effects(source, "f").iloc[0]
    assert row["effect"] == pytest.approx(mode[index], abs=0.03)
    assert (row["high"] - row["low"]) / 3.92 == pytest.approx(np.sqrt(variance[index]), rel=0.06)


@pytest.mark.parametrize("has_site_trends", [False, True])
@pytest.mark.parametrize("has_time_means", [False, True])
@pytest.mark.parametrize("gaps", ["visits", "cells"])
def test_the_projection_is_least_squares(gaps, has_time_means, has_site_trends):
    rng = np.random.default_rng(0)
    site, time = np.nonzero(rng.random((12, 10)) > 0.2)
    columns, progress = rng.normal(size=(2, len(site))), time / 9
    values = rng.logistic(size=(3, len(site))) < 2 * columns[0]
    is_observed = rng.random(values.shape) > (0.15 if gaps == "cells" else 0)
    groupings = Grouping.from_values(site), Grouping.from_values(time)
    projection = Projection(*groupings, progress, columns, has_time_means, has_site_trends)
    residuals, centring = projection.compute_residuals(values, is_observed)
    assert not residuals[~is_observed].any()
    by_site = np.eye(12)[site]
    design = np.c_[by_site, columns.T, np.eye(10)[time] * has_time_means, by_site * progress[:, None] * has_site_trends]
    fitted = (
        centring.site[:, site]
        + centring.slope[:, site] * progress
        + centring.time[:, time]
        + centring.columns @ columns
    )
    for index, mask in enumerate(is_observed):
        expected = compute_residuals(values[index, mask] * 1.0, design[mask])
        np.testing.assert_allclose(residuals[index, mask], expected, atol=5e-3)
        np.testing.assert_allclose(residuals[index, mask], (values - fitted)[index, mask], atol=1e-4)


def test_the_beam_scores_every_set_by_its_gaussian_integral_and_its_signs():
    rng, theta = np.random.default_rng(0), replace(FieldTheta.from_defaults(()), beta=1.3, beta_sd=0.5)
    factor = rng.normal(size=(4, 9))
    curvature, costs = factor @ factor.T, np.zeros((1, 4, 2))
    gradient, costs[0, 2, 1] = curvature @ [1.5, -1, 1, 2], np.inf
    sets, features = search_shortlists(gradient[None], curvature[None], costs, theta, max_parents=4)
    signs = [
        tuple(np.bincount(row[row >= 0], 1 - 2 * labels[row >= 0], 4)) for row, labels in zip(sets.parents, sets.labels)
    ]
    allowed = {row for row in itertools.product((-1, 0, 1), repeat=4) if row[2] != -1}
    assert len(set(signs)) == len(signs) and (1, -1, 1, 1) in signs
    assert {row for row in allowed if np.count_nonzero(row) <= 2} <= set(signs) <= allowed
    corrections = {}
    for row, set_features in zip(np.array(signs)[1:], features[1:]):
        indices = np.flatnonzero(row)
        arguments = gradient[indices], curvature[np.ix_(indices, indices)], row[indices]
        covariance = np.linalg.inv(arguments[1])
        estimate, prior_covariance = covariance @ arguments[0], theta.beta_sd**2 * np.eye(len(indices))
        expected = multivariate_normal.logpdf(estimate, theta.beta * row[indices], covariance + prior_covariance)
        expected -= multivariate_normal.logpdf(estimate, cov=covariance)
        coefficients = compute_beta_coefficients(np.float64(theta.beta))
        assert compute_set_features(*arguments, theta.beta_sd**2) @ coefficients == pytest.approx(expected)
        corrections[tuple(row)] = set_features @ coefficients - expected
    assert max(corrections.values()) < 1e-9 and corrections[1, -1, 1, 1] == pytest.approx(0, abs=1e-9)
    assert min(corrections.values()) < -1


def test_edge_probabilities_are_the_softmax_of_the_dense_evidence():
    fit, target, penalty, parameters = get_default_fit(), 7, 0.5, {"beta": 0.4, "beta_sd": 0.1}
    scorer = FieldScorer(fit.survey, SearchOptions(1), Runtime())
    sets = np.vstack([np.eye(8)[:target], -np.eye(8)[:target], np.zeros(8)])
    references = [DenseRegression(scorer, scorer.parse_parameters(parameters), target, signs) for signs in sets]
    scores = np.array([reference.fit_laplace()[2] for reference in references]) - penalty * abs(sets).sum(1)
    expected = np.exp(scores - np.logaddexp.reduce(scores))[:-1]
    actual = pdbn.edge_probabilities(fit.survey, parameters, model="field", max_parents=1, edge_penalty=penalty)
    np.testing.assert_allclose(np.r_[actual["+"][:target, target], actual["-"][:target, target]], expected, atol=0.01)
