"""The device kernel against brute force. Small problems bypass it, so the tests force it, on several tiles."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import THETA, Reference, parent_sets, simulated

import pdbn_jax as pdbn
from pdbn_jax.models.count.scan import enumeration, quantization, readout
from pdbn_jax.models.count.scan.block import Block
from pdbn_jax.models.count.scan.tiling import BatchSizes
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.models.registry import resolve_model
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.search.edge_costs import EdgeCosts

SPECIES_COUNT = 19
TARGETS = (0, 9, 18)  # brute force is slow, so larger sets are checked for these alone


@pytest.fixture(autouse=True, scope="module")
def force_kernel():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(enumeration, "MAX_DIRECT_WORDS", 0)
        yield


def run_search(survey, max_parents, costs, top_k, max_regret=np.inf, model="foodweb", theta=THETA, precision=None):
    """Return the `RankedSets` of an exhaustive search, and whether it launched a kernel."""
    model, runtime = resolve_model(model), Runtime(precision=precision)
    scorer = model.build_scorer(survey, SearchOptions(max_parents, True), runtime)
    ranked = scorer.find_best_sets(model.pack_parameters(theta), costs, None, top_k, max_regret).ranked
    return ranked, runtime.timer.seconds["scan"] > 0


def find_best_sets(survey, max_parents, costs, top_k=1, model="foodweb", theta=THETA):
    """Return a dictionary for each target, from its best sets to their scores."""
    ranked, used_kernel = run_search(survey, max_parents, costs, top_k, model=model, theta=theta)
    assert used_kernel
    sets, label_names = ranked.sets, resolve_model(model).labels
    actual = [{} for _ in survey.species]
    for target, parents, labels, score in zip(sets.target, sets.parents, sets.labels, ranked.scores):
        actual[target][tuple((j, label_names[label]) for j, label in zip(parents, labels) if j >= 0)] = score
    return actual


def assert_top_k(actual, scores, top_k=1):
    expected = sorted((score for score in scores.values() if score > -np.inf), reverse=True)[:top_k]
    assert [*actual.values()] == pytest.approx(expected, rel=1e-11)
    assert [scores[parents] for parents in actual] == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    ("design", "precision"),
    [({}, "single"), ({}, "double"), ({"missing": 0.03}, None), ({"sites": 70}, None)],
    ids=["single", "double", "unobserved", "several chunks"],
)
def test_structure_step_equals_brute_force(design, precision):
    survey, _ = simulated(SPECIES_COUNT, **design)
    step = pdbn.structure_step(survey, THETA, model="foodweb", max_parents=2, edge_penalty=0.5, precision=precision)
    objective, sets = Reference(survey).optimum(THETA, 2, 0.5)
    assert step.timings["scan"] > 0
    assert step.objective == pytest.approx(objective, rel=1e-11)
    assert parent_sets(step.network) == sets


@pytest.mark.parametrize("top_k", [1, 7])
def test_three_parents_equal_brute_force(top_k):
    survey, _ = simulated(SPECIES_COUNT, parents=3)
    actual, reference = find_best_sets(survey, 3, EdgeCosts(SPECIES_COUNT, 2), top_k), Reference(survey)
    for target in TARGETS:
        assert_top_k(actual[target], reference.scores(THETA, target, 3), top_k)


def generate_half_occupied_survey(transition_count):
    """Return a survey of two times per site, where each species starts at about half of the sites, in shuffled order.

    Every second species is present at all sites at the second time.
    """
    rng = np.random.default_rng(0)
    presence = rng.random((transition_count, 2, 35)) < 0.8
    for species in range(35):
        presence[:, 0, species] = rng.permutation(transition_count) < transition_count // 2 - 16 + species * 11 % 35
    presence[:, 1, 1::2] = presence[:, 0, 0] = True
    return pdbn.Survey.from_arrays(presence, protected=[0, 0])


def assert_scan_equals_direct_scoring(monkeypatch, survey, top_k, max_regret, max_parents=2, precision="single"):
    """The scan uses many launches of a few small steps, so that targets share steps."""
    batch_sizes = BatchSizes(targets=64, tiles_per_step=7, step_count=10, fits_cache=True)
    monkeypatch.setattr(enumeration, "get_batch_sizes", lambda *_: batch_sizes)
    costs, actual = EdgeCosts(len(survey.species), 2), []
    for max_direct_words in (0, np.inf):
        monkeypatch.setattr(enumeration, "MAX_DIRECT_WORDS", max_direct_words)
        ranked, used_kernel = run_search(survey, max_parents, costs, top_k, max_regret, precision=precision)
        assert used_kernel == (max_direct_words == 0)
        assert len(ranked.sets.find_unique_rows()) == len(ranked)
        actual.append(np.c_[ranked.sets.target, ranked.scores])
    np.testing.assert_allclose(*actual, rtol=1e-11, atol=1e-11)


TOP_K_CASES = [(1, np.inf), (6, np.inf), (np.inf, 1)]


@pytest.mark.parametrize(("top_k", "max_regret"), TOP_K_CASES)
@pytest.mark.parametrize("transition_count", [256, 2048], ids=["one chunk", "several chunks"])
def test_halved_layout_is_used_only_for_targets_that_fit(monkeypatch, transition_count, top_k, max_regret):
    fits_half, fits_layout = [], Block.fits_layout

    def record_result(block, layout):
        result = fits_layout(block, layout)
        fits_half.extend(result)
        return result

    monkeypatch.setattr(Block, "fits_layout", record_result)
    monkeypatch.setattr(enumeration, "MIN_STEPS_FOR_HALVING", 0)
    assert_scan_equals_direct_scoring(monkeypatch, generate_half_occupied_survey(transition_count), top_k, max_regret)
    assert 0.2 < np.mean(fits_half) < 0.9


@pytest.mark.parametrize(("top_k", "max_regret"), TOP_K_CASES)
def test_coarse_quantization_loses_no_set(monkeypatch, top_k, max_regret):
    monkeypatch.setattr(quantization, "get_excluded_score", lambda _: -(2**11))
    assert_scan_equals_direct_scoring(monkeypatch, simulated(35)[0], top_k, max_regret)


@pytest.mark.parametrize(("top_k", "max_regret"), TOP_K_CASES)
def test_results_too_large_to_copy_are_read_on_the_device(monkeypatch, top_k, max_regret):
    monkeypatch.setattr(readout, "MAX_FULL_COPY_BYTES", 0)
    monkeypatch.setattr(readout, "GATHER_SIZES", (8, 32))
    assert_scan_equals_direct_scoring(monkeypatch, simulated(35)[0], top_k, max_regret)


@pytest.mark.parametrize(
    ("species", "max_parents", "design", "precision"),
    [(17, 4, {}, "single"), (11, 5, {}, "single"), (14, 3, {"missing": 0.03}, "double"), (13, 3, {"sites": 70}, None)],
    ids=["a full tile", "five parents", "unobserved", "several chunks"],
)
def test_list_kernel_equals_direct_scoring(monkeypatch, species, max_parents, design, precision):
    for top_k, max_regret in TOP_K_CASES:
        survey = simulated(species, parents=max_parents, **design)[0]
        assert_scan_equals_direct_scoring(monkeypatch, survey, top_k, max_regret, max_parents, precision)


def test_four_parents_equal_direct_scoring(monkeypatch):
    survey, _ = simulated(SPECIES_COUNT, parents=4)
    options = {"model": "foodweb", "max_parents": 4, "edge_penalty": 0}
    scanned = pdbn.structure_step(survey, THETA, **options)
    monkeypatch.setattr(enumeration, "MAX_DIRECT_WORDS", np.inf)
    direct = pdbn.structure_step(survey, THETA, **options)
    assert scanned.timings["scan"] > direct.timings["scan"] == 0
    assert scanned.network == direct.network
    assert max(map(len, parent_sets(scanned.network))) == 4


@pytest.mark.parametrize("top_k", [1, 5])
@pytest.mark.parametrize("species", [SPECIES_COUNT, 14], ids=["tiled", "listed"])
def test_costs_with_forbidden_and_required_edges(species, top_k):
    survey, rng = simulated(species, parents=3)[0], np.random.default_rng(0)
    table = np.where(rng.random((species, species, 2)) < 0.2, np.inf, rng.normal(1, 2, (species, species, 2)))
    required = np.array([[species - 2, 0, 1], [2, 9, 1], [species - 1, 9, 1]])
    table[tuple(required.T)] = 50
    groups = np.arange(species)
    costs = EdgeCosts(species, 2, required=required).add_group_costs(groups, groups, table)
    actual, reference = find_best_sets(survey, 3, costs, top_k), Reference(survey)
    for target in (0, 9, species - 1):
        required_parents = {(source, "+-"[label]) for source, edge_target, label in required if edge_target == target}
        scores = reference.scores(THETA, target, 3, lambda j, i, label: table[j, i, "+-".index(label)])
        assert actual[target]
        allowed = {parents: score for parents, score in scores.items() if required_parents <= set(parents)}
        assert_top_k(actual[target], allowed, top_k)


@pytest.mark.parametrize("species", [SPECIES_COUNT, 14], ids=["tiled", "listed"])
def test_three_labels_with_all_states_responsive(species):
    theta = {"stay": 0.5, "a": 1.0, "b": -1.2, "c": 0.4}

    def compute_logit(theta, present, active):
        return theta["stay"] * present + sum(theta[label] * active[label] for label in "abc")

    def compute_probability(theta, present, active, *_):
        return 1 / (1 + np.exp(-compute_logit(theta, present, active)))

    model = pdbn.CountModel(
        "three",
        lambda theta, cell: jax.nn.log_sigmoid(compute_logit(theta, cell.present, cell.active)),
        bounds=dict.fromkeys(theta, (-jnp.inf, jnp.inf)),
        labels="abc",
    )
    survey, _ = simulated(species)
    actual = find_best_sets(survey, 2, EdgeCosts(species, 3), 4, model, theta)
    reference = Reference(survey, compute_probability, "abc")
    for target in (0, 9, species - 1):
        assert_top_k(actual[target], reference.scores(theta, target, 2), 4)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(seed=st.integers(0, 999), theta=st.fixed_dictionaries(dict.fromkeys(THETA, st.floats(0.01, 0.99))))
def test_scores_equal_the_likelihood(seed, theta):
    survey, _ = simulated(SPECIES_COUNT, seed=seed)
    step = pdbn.structure_step(survey, theta, model="foodweb", max_parents=2, edge_penalty=0, solver="search")
    assert step.objective == pytest.approx(pdbn.log_likelihood(survey, step.network, theta, model="foodweb"))
    target = seed % SPECIES_COUNT
    scores = Reference(survey).scores(theta, target, 2)
    assert scores[parent_sets(step.network)[target]] == pytest.approx(max(scores.values()))


def test_similar_survey_triggers_no_compilation(caplog):
    first, second = simulated(SPECIES_COUNT)[0], simulated(SPECIES_COUNT + 2, times=28, seed=1)[0]
    pdbn.structure_step(first, THETA, model="foodweb", max_parents=2, edge_penalty=0)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        step = pdbn.structure_step(second, THETA | {"mu": 0.5}, model="foodweb", max_parents=2, edge_penalty=1)
    assert step.timings["scan"] > step.timings["compile"] == 0
    assert "Compiling" not in caplog.text
