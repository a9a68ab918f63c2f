"""The posterior: against a grid integral, in storage and in use. Sampling is slow, so tests share fixtures."""

import gc
import itertools
import signal
import threading
import weakref
from dataclasses import dataclass, fields

import jax
import numpy as np
import pandas as pd
import pytest
from reference import Reference, simulated
from scipy.special import expit, logsumexp, softmax

import pdbn_jax as pdbn
from pdbn_jax.cli import run
from pdbn_jax.inference import diagnostics, nuts
from pdbn_jax.inference import posterior as posterior_module
from pdbn_jax.inference.integrand import Integrand
from pdbn_jax.runtime import context
from pdbn_jax.runtime.compilation import MAX_EXECUTABLES, CompilationCache

SURVEY, _ = simulated(species=3, times=24, sites=2, parents=1, missing=0.05, seed=1)
NAMES = ("epsilon", "rho_plus", "rho_minus", "mu")


@pytest.fixture(scope="module")
def posterior():
    return pdbn.posterior(SURVEY, model="foodweb", max_parents=2, draws=1500)


@pytest.fixture(scope="module")
def misspecified():
    """A posterior with no edges, for one species that rarely changes state and four that change at random."""
    flips = np.random.default_rng(0).random((4, 40, 5)) < [0.04, 0.5, 0.5, 0.5, 0.5]
    presence = flips.cumsum(1) % 2.0
    presence[:, ::2, 4] = np.nan
    return pdbn.posterior(pdbn.Survey.from_arrays(presence), model="foodweb", max_parents=0, draws=20, chains=2)


@pytest.fixture(scope="module")
def integral():
    """Each parameter's mean and sd, and the edge probabilities, by the midpoint rule."""
    midpoints = (np.arange(16) + 0.5) / 16
    *axes, log_odds = np.meshgrid(
        midpoints, midpoints, midpoints, midpoints, np.linspace(-9, 7, 17), indexing="ij", sparse=True
    )
    reference, theta = Reference(SURVEY), {name: axis[..., None] for name, axis in zip(NAMES, axes)}
    sets = [[*reference.scores(dict.fromkeys(NAMES, 0.5), target, 2)] for target in range(3)]

    def compute_score(target, parents):
        probability = reference.chances(theta, target, parents)
        with np.errstate(divide="ignore"):
            terms = np.log(np.where(reference.after[:, target] == 1, probability, 1 - probability))
        return terms[..., reference.observed[:, target]].sum(-1) + len(parents) * log_odds

    joint = [
        np.stack(np.broadcast_arrays(*(compute_score(target, s) for s in target_values)))
        for target, target_values in enumerate(sets)
    ]
    normalizer = 2 * np.log1p(2 * np.exp(log_odds))
    density = sum(logsumexp(target_values, 0) - normalizer for target_values in joint) - (log_odds + np.log(3)) ** 2 / 8
    weights, moments = softmax(density), {}
    for name, axis in zip((*NAMES, "log_odds"), (*axes, log_odds)):
        mean = (weights * axis).sum()
        moments[name] = mean, np.sqrt((weights * (axis - mean) ** 2).sum())
    edges = {label: np.zeros((3, 3)) for label in "+-"}
    for target, target_values in enumerate(sets):
        for parents, probability in zip(target_values, softmax(joint[target], 0)):
            for source, label in parents:
                edges[label][source, target] += (weights * probability).sum()
    return moments, edges


def test_the_draws_match_a_grid_integral(posterior, integral):
    draws = {name: posterior.draws["posterior"][name].to_numpy() for name in (*NAMES, "odds")}
    draws["log_odds"] = np.log(draws["odds"])
    for name, (mean, sd) in integral[0].items():
        assert draws[name].mean() == pytest.approx(mean, abs=0.1 * sd), name
        assert draws[name].std() == pytest.approx(sd, rel=0.08), name
    assert posterior.verdict.startswith("The chains agree")


def test_edge_probabilities_match_a_grid_integral(posterior, integral):
    assert posterior.edge_probability.approximation is None
    for label, expected in integral[1].items():
        assert posterior.edge_probability[label] == pytest.approx(expected, abs=0.04)


def test_the_step_size_is_fixed_after_warm_up(posterior):
    statistics = posterior.draws["sample_stats"]
    assert statistics["lp"].shape == (4, 1500)
    assert np.ptp(statistics["step_size"].to_numpy(), axis=1) == pytest.approx(0)
    assert 0.75 < statistics["acceptance_rate"].mean() < 0.97


def test_drawn_networks_are_possible_and_follow_the_edge_probabilities(posterior):
    networks = posterior.networks()
    signs, reference = np.array([network.signs for network in networks]), Reference(SURVEY)
    assert (signs == 1).mean(0) == pytest.approx(posterior.edge_probability["+"], abs=0.08)
    assert (signs == -1).mean(0) == pytest.approx(posterior.edge_probability["-"], abs=0.08)
    assert all(np.isfinite(reference.log_likelihood(dict.fromkeys(NAMES, 0.5), network)) for network in networks)
    assert posterior.networks(3) == networks[:3]
    with pytest.raises(pdbn.InputError, match="keeps 400"):
        posterior.networks(401)


@pytest.mark.parametrize("rate", [0, 0.05, 0.2, 0.4, 1])
def test_network_at_is_the_largest_within_the_rate(posterior, rate):
    plus, minus = posterior.edge_probability.values()
    signs, best = posterior.network_at(rate).signs, np.maximum(plus, minus)
    ranked = np.sort(best[best > 0])[::-1]
    count = sum((1 - ranked[: size + 1]).mean() <= rate for size in range(len(ranked)))
    assert sorted([*plus[signs > 0], *minus[signs < 0]], reverse=True) == pytest.approx(ranked[:count])


def test_the_predictive_check_passes_the_true_model(posterior):
    table = posterior.predictive_check(100)
    changes = abs(np.diff(SURVEY.presence, axis=1))
    assert table.loc["turnover", "observed"].to_numpy() == pytest.approx(np.nanmean(changes, (0, 1)))
    assert table["p"].min() > 0.01


def test_the_predictive_check_detects_a_misspecified_model(misspecified):
    turnover = misspecified.predictive_check().loc["turnover"].iloc[0]
    assert turnover["observed"] < turnover["low"]
    assert turnover["p"] < 0.01


def test_a_species_without_consecutive_observations_has_no_check(misspecified):
    table = misspecified.predictive_check()
    assert table.xs(misspecified.survey.species[4], level="species").isna().all(axis=None)
    assert table.drop(misspecified.survey.species[4], level="species").notna().all(axis=None)


@pytest.mark.parametrize("name", ["replicas", "seed"])
def test_the_predictive_check_names_an_invalid_argument(misspecified, name):
    with pytest.raises(pdbn.InputError, match=name):
        misspecified.predictive_check(**{name: -1})


def test_no_parents_gives_no_edges(misspecified):
    assert not misspecified.edge_probability["+"].any()
    assert misspecified.edges().empty
    assert [len(network) for network in misspecified.networks()] == [0] * 40


def test_too_few_draws_fail_the_verdict(misspecified):
    assert misspecified.verdict.startswith("Do not rely on these draws")
    assert "effective draws, under 400" in misspecified.verdict


@pytest.mark.parametrize(
    ("transform", "divergences", "expected"),
    [
        (lambda draws: draws, 0, "The chains agree"),
        (lambda draws: draws + np.arange(4)[:, None], 0, "R-hat reaches"),
        (lambda draws: draws[:1], 0, "two or more chains"),
        (lambda draws: 0 * draws, 0, "non-constant draws"),
        (lambda draws: draws, 50, "50 draws diverged"),
    ],
)
def test_the_verdict_names_the_failed_diagnostic(transform, divergences, expected):
    draws = transform(np.random.default_rng(0).normal(size=(4, 500)))
    table = diagnostics.summarize_draws(diagnostics.build_data_tree({"mu": expit(draws)}, {"lp": draws}))
    assert expected in diagnostics.describe_convergence(table, divergences, draws.size)


def test_a_saved_posterior_round_trips(posterior, tmp_path):
    posterior.save(tmp_path)
    loaded = pdbn.load(tmp_path)
    assert type(loaded) is type(posterior)
    assert loaded.draws.identical(posterior.draws)
    assert loaded.draws["sample_stats"]["diverging"].dtype == bool
    assert (loaded.verdict, loaded.networks()) == (posterior.verdict, posterior.networks())
    for field in fields(posterior):
        if isinstance(value := getattr(posterior, field.name), dict | str | float | int | tuple | np.ndarray):
            np.testing.assert_equal(getattr(loaded, field.name), value, field.name)
    np.testing.assert_equal(dict(loaded.edge_probability), dict(posterior.edge_probability))
    pd.testing.assert_frame_equal(loaded.intervals, posterior.intervals)
    pd.testing.assert_frame_equal(loaded.predictive_check(5), posterior.predictive_check(5))


def test_the_saved_draws_open_in_arviz(posterior, tmp_path):
    import arviz

    posterior.save(tmp_path)
    assert set(arviz.summary(arviz.from_netcdf(str(tmp_path / "posterior.nc"))).index) == {*NAMES, "odds"}


def test_the_command_with_knowledge(tmp_path, monkeypatch, capsys):
    """The columns are unsorted, so the survey's species indices differ from the scorer's."""
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(simulated(species=4, sites=1)[0].presence[0], columns=["vole", "owl", "grass", "fox"])
    table.to_csv("survey.csv", index_label="time")
    (tmp_path / "knowledge.toml").write_text(
        'required = [["owl", "vole", "-"]]\nacyclic = true\n[levels]\ngrass = 1\nvole = 2\nowl = 3\n'
    )
    command = "posterior survey.csv --model foodweb --knowledge knowledge.toml --draws 30 --chains 2 --out result"
    assert run(command.split()) == 0
    printed, loaded = " ".join(capsys.readouterr().out.split()), pdbn.load("result")
    assert "Do not rely on these draws" in printed
    assert "ignore acyclic" in printed
    assert set(loaded.intervals.index) == {*NAMES, "odds", "alpha", "beta_1", "beta_2"}
    assert loaded.edge_probability["-"][1, 0] == pytest.approx(1)
    assert loaded.edge_probability["+"][0, 2] == 0
    assert all(network.signs[1, 0] == -1 for network in loaded.networks())
    assert pd.read_csv("result/edges.csv").iloc[0, :5].tolist() == ["owl", "vole", "-", pytest.approx(1), True]


@pytest.mark.parametrize("model", ["foodweb", "field"])
def test_a_second_posterior_of_the_same_shapes_compiles_nothing(model, monkeypatch):
    """The second survey has rotated columns, so its result shows whether an executable retained the first's data."""
    cache, order = CompilationCache(MAX_EXECUTABLES), [1, 2, 0]
    monkeypatch.setattr(context, "COMPILATION_CACHE", cache)
    rotated = pdbn.Survey.from_arrays(SURVEY.presence[..., order], protected=SURVEY.protected)
    first = pdbn.posterior(SURVEY, model=model, draws=200, chains=2)
    entry_count = len(cache)
    assert any(key[0] is nuts.sample_batch for key in cache._executables)
    second = pdbn.posterior(rotated, model=model, draws=150, chains=3, seed=1)
    assert len(cache) == entry_count
    for label, probabilities in first.edge_probability.items():
        assert second.edge_probability[label] == pytest.approx(probabilities[np.ix_(order, order)], abs=0.1)


def test_the_chains_rerun_if_too_many_sets_were_pruned(posterior, monkeypatch):
    select_sets, masks = posterior_module.SetConditional.select_probable_sets, []

    def select_too_few_sets_at_first(self, positions):
        is_kept = select_sets(self, positions)
        if len(masks) == 1:  # the first call is for the Laplace approximation
            is_kept[:] = False
            is_kept[self.integrand.pool.offsets] = True
        masks.append(is_kept)
        return is_kept

    monkeypatch.setattr(posterior_module.SetConditional, "select_probable_sets", select_too_few_sets_at_first)
    result = pdbn.posterior(SURVEY, model="foodweb")
    assert len(masks) > 2
    for label, expected in posterior.edge_probability.items():
        assert result.edge_probability[label] == pytest.approx(expected, abs=0.05)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GaussianDensity:
    scales: np.ndarray

    def compute_log_density(self, position):
        return -0.5 * ((position / self.scales) ** 2).sum()


def test_the_warm_up_corrects_a_poor_initial_covariance():
    """With the initial mass matrix, a trajectory would need about 30 steps to cross the wider dimension."""
    scales = np.array([1e-4, 3e-3])
    approximation = nuts.Gaussian(np.zeros(2), 1e-4 * np.eye(2))
    chain = nuts.sample_chain(GaussianDensity(scales), approximation, 2010, 0, context.Runtime())
    assert chain.positions.shape == (2010, 2)
    assert chain.positions.std(0) == pytest.approx(scales, rel=0.1)
    assert chain.statistics["n_steps"].mean() < 8


def test_ctrl_c_stops_the_chains_and_frees_the_pool(monkeypatch):
    pools, batch_numbers = [], itertools.count()
    run_kernel, initialize_integrand = context.Runtime.run_kernel, Integrand.__init__

    def record_pool(self, *arguments, **options):
        initialize_integrand(self, *arguments, **options)
        pools.append(weakref.ref(self.pool))

    def interrupt_first_batch(self, stage, kernel, *arrays, **options):
        if kernel is nuts.sample_batch and next(batch_numbers) == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return run_kernel(self, stage, kernel, *arrays, **options)

    monkeypatch.setattr(Integrand, "__init__", record_pool)
    monkeypatch.setattr(context.Runtime, "run_kernel", interrupt_first_batch)
    with pytest.raises(KeyboardInterrupt):
        pdbn.posterior(SURVEY, model="foodweb", draws=50_000, chains=2)
    gc.collect()
    assert next(batch_numbers) < 1000  # the number of batches in one chain
    assert pools[0]() is None


@pytest.mark.parametrize("options", [{"draws": 3}, {"chains": 0}, {"seed": -1}, {"max_parents": -1}])
def test_invalid_options_are_named(options):
    with pytest.raises(pdbn.InputError, match=next(iter(options))):
        pdbn.posterior(SURVEY, model="foodweb", **options)
