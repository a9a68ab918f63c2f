"""Held-out scores and the permutation test."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import pdbn_jax as pdbn
from pdbn_jax.cli import run
from pdbn_jax.evaluation.validation import compare_losses, shuffle_visits, split_by_site, split_by_time

THETA = {"epsilon": 0.5, "rho_plus": 0.8, "rho_minus": 0.8, "mu": 0.8}
TRUE_NETWORK = pdbn.Network.from_signs([[0, -1, 0, 0], [0, 0, -1, 0], [0, 0, 0, -1], [0, 0, 0, 0]])
OPTIONS = {"model": "foodweb", "edge_penalty": 5, "restarts": 1}


def simulate_survey(network=TRUE_NETWORK, theta=THETA, **options):
    return pdbn.simulate(network, theta, model="foodweb", times=16, sites=12, **options)


@pytest.fixture
def indexed_survey():
    """A survey with missing visits, whose effort and covariate both equal the visit index."""
    rng, visit_indices = np.random.default_rng(0), np.arange(60.0).reshape(5, 12)
    presence = np.where(rng.random((5, 12, 1)) < 0.2, np.nan, rng.random((5, 12, 6)) < 0.5)
    return replace(pdbn.Survey.from_arrays(presence, covariates={"visit_index": visit_indices}), effort=visit_indices)


def test_a_permutation_moves_complete_visits_within_sites(indexed_survey):
    permuted_survey = shuffle_visits(indexed_survey, np.random.default_rng(1))
    assert np.array_equal(permuted_survey.visited, indexed_survey.visited)
    assert np.array_equal(np.sort(permuted_survey.effort), indexed_survey.effort)
    assert not np.array_equal(permuted_survey.effort, indexed_survey.effort)
    assert np.array_equal(
        permuted_survey.presence,
        indexed_survey.presence.reshape(60, 6)[permuted_survey.effort.astype(int)],
        equal_nan=True,
    )


def test_training_data_exclude_the_held_out_visits(indexed_survey):
    by_site, by_time = split_by_site(indexed_survey, 3, np.random.default_rng(0)), split_by_time(indexed_survey, 2)
    assert np.array_equal(sum(fold.held_out for fold in by_site), indexed_survey.paired)
    assert 0 < sum(fold.held_out for fold in by_time).sum() <= indexed_survey.n_transitions / 3
    for training, held_out in by_site + by_time:
        assert not np.isin(
            indexed_survey.effort[:, 1:][held_out], [training.effort, training.covariates["visit_index"]]
        ).any()
        assert training.presence.shape[:2] == training.effort.shape


@pytest.mark.parametrize("axis", [0, 1])
def test_a_balanced_contrast_is_a_paired_t_test(axis):
    baseline_losses, model_losses = np.random.default_rng(0).random((2, 7, 5, 3))
    mean_differences = (baseline_losses - model_losses).mean((1 - axis, 2))
    expected = (
        mean_differences.mean(),
        stats.sem(mean_differences),
        stats.ttest_1samp(mean_differences, 0, alternative="greater").pvalue,
    )
    assert compare_losses(baseline_losses, model_losses, axis) == pytest.approx(expected)


def test_true_edges_give_a_signal():
    stages = []
    result = pdbn.validate(
        simulate_survey(), **OPTIONS, hold_out="sites", progress=lambda stage, _: stages.append(stage)
    )
    assert (result.signal, result.edges, result.permutation_p) == (True, 3, 0.05)
    assert repr(result).startswith("The edges carry signal")
    assert set(stages) == {"Holding out", "Shuffling"}


def test_unrelated_species_give_no_signal():
    result = pdbn.validate(simulate_survey(pdbn.Network.from_signs(np.zeros((4, 4)))), **OPTIONS)
    assert not result.signal
    assert result.verdict.startswith("No signal")


def test_permutations_reject_edges_that_only_model_unequal_rates():
    presence = np.random.default_rng(0).random((12, 16, 4)) < [0.9, 0.9, 0.2, 0.2]
    result = pdbn.validate(pdbn.Survey.from_arrays(presence), **OPTIONS)
    assert result.held_out_p < 0.05 < result.permutation_p
    assert not result.signal


def test_several_max_parents_values_are_compared():
    two_parent_network = pdbn.Network.from_signs([[0, 0, -1, -1], [0, 0, -1, -1], [0] * 4, [0] * 4])
    survey = pdbn.simulate(two_parent_network, THETA, model="foodweb", times=16, sites=60)
    scores = pdbn.validate(survey, **OPTIONS, max_parents=[1, 2], hold_out="times", permutations=0).scores
    assert scores.index.tolist() == [("foodweb", 2), ("foodweb", 1), ("foodweb", 0)]
    assert scores["behind"].to_numpy() == pytest.approx(scores["log_loss"] - scores["log_loss"].min())


def test_an_impossible_event_is_counted():
    survey = simulate_survey(pdbn.Network.from_signs([[0, 1, 0, 0], [0] * 4, [0] * 4, [0] * 4]))
    survey.presence[0, -2:, :2] = 0, 1  # s2 survives without its only positive parent
    result = pdbn.validate(survey, **OPTIONS, hold_out="times", folds=1, permutations=0)
    assert result.scores.loc["foodweb", 2][["log_loss", "impossible"]].tolist() == [np.inf, 1]
    assert "impossible under foodweb" in repr(result)


def test_an_infeasible_model_is_reported():
    result = pdbn.validate(simulate_survey(protected=np.ones(16)), **OPTIONS, folds=2)
    assert result.verdict.startswith("Cannot tell")
    assert "No score for foodweb with no edges" in repr(result)


def test_required_edges_leave_the_baseline_empty():
    knowledge = pdbn.Knowledge(required=[("s1", "s2", "-")])
    result = pdbn.validate(simulate_survey(), **OPTIONS, knowledge=knowledge, permutations=0)
    assert result.scores.loc[("foodweb", 0), "edges"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hold_out": "site"}, 'Did you mean "sites"'),
        ({"folds": 1, "hold_out": "sites"}, "two folds"),
        ({"permutations": 5}, "19 or more"),
        ({"max_parents": 0}, "no edges to validate"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(pdbn.InputError, match=message):
        pdbn.validate(simulate_survey(), **OPTIONS, **options)


def test_the_validate_command(tmp_path, capsys):
    pdbn.write_survey(simulate_survey(), tmp_path / "survey.csv")
    options = "--model foodweb --max-parents 1 --max-parents 2 --edge-penalty 5 --restarts 1 --permutations 0"
    assert run(["validate", str(tmp_path / "survey.csv"), *options.split()]) == 0
    assert capsys.readouterr().out.startswith("The edges carry signal")
