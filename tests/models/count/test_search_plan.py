"""A search over the size limits is rejected before it starts, and a large search can be cancelled."""

import signal

import numpy as np
import pytest
from reference import THETA, simulated

import pdbn_jax as pdbn
from pdbn_jax.models.count import search_plan
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.models.count.search_plan import ProblemSize, plan_search
from pdbn_jax.models.protocol import SearchOptions

OPTIONS = {"model": "foodweb", "max_parents": 4, "edge_penalty": 6.0}


def generate_random_survey(species_count, times=10):
    return pdbn.Survey.from_arrays(np.random.default_rng(0).random((times, species_count)) < 0.5)


@pytest.fixture
def fail_on_scoring(monkeypatch):
    monkeypatch.setattr(
        CountScorer, "find_best_sets", lambda *_, **__: pytest.fail("Scoring started before the limits were checked.")
    )


@pytest.mark.usefixtures("fail_on_scoring")
@pytest.mark.parametrize(
    ("species_count", "options", "message"),
    [
        (50_001, {}, "50,001 species, and the limit is 50,000"),
        (20, {"max_parents": 13, "exhaustive": True}, "max_parents=13.*exceeds"),
        (2000, {"exhaustive": True, "prune": False}, "prune=True may prove.*or leave `exhaustive` unset"),
        (200, {"max_parents": 12, "exhaustive": True}, "both pruning and enumeration"),
        (40_000, {"exhaustive": True}, "both pruning and enumeration"),
    ],
    ids=["species", "parents", "enumeration", "parents for pruning", "species for pruning"],
)
def test_size_limits_raise_before_scoring(species_count, options, message):
    survey = generate_random_survey(species_count, 200)
    with pytest.raises(pdbn.InputError, match=message):
        pdbn.structure_step(survey, THETA, **OPTIONS | options)
    with pytest.raises(pdbn.InputError, match=message):
        pdbn.learn(survey, **OPTIONS | options)


def test_oversized_simulation_is_rejected():
    with pytest.raises(pdbn.InputError, match="the limit is"):
        pdbn.simulate(pdbn.random_web(1000), THETA, model="foodweb", times=10**6, sites=10**3)


@pytest.mark.parametrize(
    ("size", "exhaustive", "is_gpu", "expected_exhaustive", "expected_pruning", "expected_screening"),
    [
        ((13, 4, 30), None, False, True, False, False),
        ((100, 3, 200), None, False, True, False, False),
        ((300, 4, 1000), None, False, False, True, True),
        ((300, 4, 1000), False, False, False, False, True),
        ((1000, 4, 1000), None, False, False, False, True),
        ((1000, 4, 1000), None, True, False, False, True),
        ((1000, 3, 200), True, False, True, True, True),
        ((1000, 3, 200), True, True, True, True, False),
        ((10_000, 4, 1000), True, True, True, True, True),
    ],
)
def test_plan_follows_the_work(size, exhaustive, is_gpu, expected_exhaustive, expected_pruning, expected_screening):
    species_count, max_parents, row_count = size
    options = SearchOptions(max_parents, exhaustive)
    plan = plan_search(ProblemSize(species_count, 2, max_parents, row_count, 4), options, is_gpu)
    assert (plan.is_exhaustive, plan.prunes) == (expected_exhaustive, expected_pruning)
    assert (plan.shortlist_length is not None) == expected_screening


@pytest.fixture(scope="module")
def survey():
    return simulated(130, times=200, sites=3, parents=4)[0]


def build_sigint_callback(stage):
    """Return a progress callback that raises SIGINT at the first report of `stage`."""
    pending_stages = {stage}

    def report_progress(current_stage, _):
        if current_stage in pending_stages:
            pending_stages.clear()
            signal.raise_signal(signal.SIGINT)

    return report_progress


def compute_net_score(survey, network, theta):
    return pdbn.log_likelihood(survey, network, theta, model="foodweb") - OPTIONS["edge_penalty"] * len(network)


def test_interrupted_exhaustive_search_keeps_the_screening_result(monkeypatch):
    # Small blocks, so that the first report comes soon.
    monkeypatch.setattr(CountScorer, "split_targets", lambda _, targets: list(targets.reshape(-1, 2)))
    monkeypatch.setattr(search_plan, "WORK_BUDGET", 1e6)  # so that a small enumeration screens first
    options = OPTIONS | {"max_parents": 2, "prune": False}
    survey = simulated(260, times=100)[0]
    screened = pdbn.structure_step(survey, THETA, exhaustive=False, **options)
    progress = build_sigint_callback("Scoring every parent set")
    result = pdbn.structure_step(survey, THETA, exhaustive=True, progress=progress, **options)
    assert (result.status, result.proven_optimal) == ("interrupted", False)
    assert result.objective < result.bound < screened.bound < np.inf
    assert result.objective == pytest.approx(compute_net_score(survey, result.network, THETA))
    assert result.objective >= screened.objective - 1e-6


@pytest.mark.parametrize("exhaustive", [None, True])
@pytest.mark.parametrize("status", ["time_limit", "interrupted"])
def test_fit_cancelled_during_screening_is_feasible_and_reports_its_status(survey, status, exhaustive):
    stop_options = (
        {"time_limit": 0} if status == "time_limit" else {"progress": build_sigint_callback("Screening parent sets")}
    )
    edge = (*survey.species[-2:], "-")
    knowledge = pdbn.Knowledge(required=[edge])
    fit = pdbn.learn(survey, exhaustive=exhaustive, knowledge=knowledge, **stop_options, **OPTIONS)
    assert (fit.status, fit.proven_optimal) == (status, False)
    assert edge in fit.network.edges().itertuples(index=False)
    assert fit.objective == pytest.approx(compute_net_score(survey, fit.network, fit.parameters))
