"""Branch and bound against brute force, on random coefficient tables. They share one shape, and so executables."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import softmax

import pdbn_jax as pdbn
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.transitions import Transitions
from pdbn_jax.models.count.entry_index import EntryIndex
from pdbn_jax.models.count.pruning import evaluator, summation, tree_search
from pdbn_jax.models.count.pruning.schedule import BranchAndBound
from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.models.count.scan.enumeration import SearchRequest
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.parallel import BlockMapper
from pdbn_jax.search.edge_costs import EdgeCosts

SPECIES_COUNT, MAX_PARENTS, ROW_COUNT = 10, 4, 100
TOTALS = [counts for counts in itertools.product(range(MAX_PARENTS + 1), repeat=2) if sum(counts) <= MAX_PARENTS]
CELLS = np.array([(active, totals) for active in TOTALS for totals in TOTALS if np.less_equal(active, totals).all()])
TABLE_SHAPE = len(CELLS), 4, 2  # cells, states, contexts
ENTRIES = EntryIndex(CELLS, np.arange(np.prod(TABLE_SHAPE)).reshape(TABLE_SHAPE))
# Every labelled set, as 0 for no edge and 1 + label, in the order of the tie rule.
SETS = np.array(
    [
        np.bincount(parents, np.add(labels, 1), SPECIES_COUNT) if size else np.zeros(SPECIES_COUNT)
        for size in range(MAX_PARENTS + 1)
        for parents in itertools.combinations(range(SPECIES_COUNT), size)
        for labels in itertools.product(range(2), repeat=size)
    ],
    int,
)
TABLE_KINDS = ["random", "concave", "linear", "impossible", "covering", "ties", "near ties", "extreme", "-1e9", "-1e40"]


def draw_table(kind, rng):
    if kind.startswith("-"):  # a finite value in place of −∞
        return draw_table("covering", rng).clip(float(kind))
    active, totals = CELLS[:, 0], CELLS[:, 1]
    if kind in ("linear", "concave", "covering"):
        table = np.einsum("cl,lsx->csx", active, rng.normal(size=(2, 4, 2))) - 8
        if kind != "linear":
            table = -np.logaddexp(0, -table - 8)
        if kind == "covering":  # one state needs a present parent of label 0, and such parents pay
            table += 0.3 * totals[:, :1, None]
            table[(totals[:, 0] > 0) & (active[:, 0] == 0), 3] = -np.inf
        return table
    if kind in ("ties", "near ties"):
        return -1.0 * (rng.random(TABLE_SHAPE) < 0.1) - (kind == "near ties") * 1e-6 * rng.integers(3, size=TABLE_SHAPE)
    table = -rng.exponential(size=TABLE_SHAPE)
    if kind == "extreme":
        return table * 10.0 ** rng.integers(-6, 3, TABLE_SHAPE)
    return np.where(rng.random(TABLE_SHAPE) < 0.1, -np.inf, table) if kind == "impossible" else table


@dataclass
class Instance:
    """A search, and the net score of each of SETS for each target."""

    request: SearchRequest
    packed: PackedTransitions
    scores: np.ndarray

    def start_search(self, known_sets=(), **runtime_options):
        return BranchAndBound(self.request, BlockMapper(self.packed, Runtime(**runtime_options)), list(known_sets))


def draw_instance(kind, seed, top_k=1, max_regret=np.inf):
    """Odd seeds have edge costs that vary, are negative or forbid the edge, and required edges."""
    rng = np.random.default_rng(seed)
    presence = 1.0 * (rng.random((ROW_COUNT + 1, SPECIES_COUNT)) < rng.uniform(0.3, 0.95, SPECIES_COUNT))
    presence[:, 7] = presence[:, 2]
    presence[rng.random(presence.shape) < 0.02] = np.nan
    rows, context = Transitions.from_survey(pdbn.Survey.from_arrays(presence)), np.arange(ROW_COUNT) % 2
    table, costs = draw_table(kind, rng), EdgeCosts(SPECIES_COUNT, 2, float(seed % 3))
    edge_costs, required = np.full((SPECIES_COUNT, SPECIES_COUNT, 2), costs.penalty), []
    if seed % 2:
        required = [(1, 0, 1), (2, 3, 0), (5, 3, 0), *((source, 4, 1) for source in (0, 1, 2, 3))]
        edge_costs = rng.choice([-1, 0, 2, np.inf], edge_costs.shape)
        edge_costs[*np.transpose(required)] = 1
        costs = EdgeCosts(SPECIES_COUNT, 2, required=np.array(required))
        costs = costs.add_group_costs(np.arange(SPECIES_COUNT), np.arange(SPECIES_COUNT), edge_costs)

    dense_table = np.zeros((MAX_PARENTS + 1,) * 4 + TABLE_SHAPE[1:])
    dense_table[*CELLS.reshape(-1, 4).T] = table
    active = [(code == SETS) @ rows.before.T.astype(int) for code in (1, 2)]
    totals = [(code == SETS).sum(1, keepdims=True) for code in (1, 2)]
    scores = np.empty((SPECIES_COUNT, len(SETS)))
    for target in range(SPECIES_COUNT):
        terms = dense_table[*active, *totals, 2 * rows.before[:, target] + rows.after[:, target], context]
        set_costs = np.where(SETS > 0, edge_costs[range(SPECIES_COUNT), target, SETS - 1], 0).sum(1)
        is_allowed = SETS[:, target] == 0
        for source, _, label in (edge for edge in required if edge[1] == target):
            is_allowed &= SETS[:, source] == 1 + label
        scores[target] = np.where(is_allowed, terms[:, rows.observed[:, target]].sum(1) - set_costs, -np.inf)
    packed = PackedTransitions.from_transitions(rows, context, ENTRIES, table.size)
    return Instance(SearchRequest(table.ravel(), costs, MAX_PARENTS, top_k, max_regret), packed, scores)


def encode_sets(sets):
    codes = np.zeros((len(sets), SPECIES_COUNT + 1), int)
    np.put_along_axis(codes, sets.parents, 1 + sets.labels, 1)
    return codes[:, :-1]


def decode_sets(codes):
    target, source = np.nonzero(codes)
    return ParentSets.from_links(np.c_[source, target, codes[target, source] - 1], SPECIES_COUNT)


def assert_finds_optimum(instance, search):
    search.prove_sets(np.inf, np.inf)
    best_scores = instance.scores.max(1)
    feasible = np.flatnonzero(best_scores > -np.inf)
    expected = SETS[(instance.scores >= best_scores[:, None] - 1e-9).argmax(1)]
    assert not len(search.open_targets)
    np.testing.assert_array_equal(search.incumbents.sets.target, feasible)
    np.testing.assert_array_equal(encode_sets(search.incumbents.sets), expected[feasible])
    np.testing.assert_allclose(search.incumbents.scores, best_scores[feasible], rtol=1e-12, atol=1e-12)


@pytest.fixture(autouse=True)
def filter_small_nodes(monkeypatch):
    monkeypatch.setattr(tree_search, "MIN_FILTERED_CHILDREN", 1)
    monkeypatch.setattr(tree_search, "MIN_COVERED_TRANSITIONS", 1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", TABLE_KINDS)
def test_search_without_an_incumbent_equals_brute_force(kind, seed):
    instance = draw_instance(kind, seed)
    assert_finds_optimum(instance, instance.start_search())


@pytest.mark.parametrize("kind", ["ties", "near ties", "linear"])
def test_an_incumbent_that_ties_or_is_second_best_is_replaced(kind):
    instance = draw_instance(kind, 0)
    runners_up = decode_sets(SETS[np.argsort(-instance.scores.round(10), kind="stable")[:, 1]])
    assert_finds_optimum(instance, instance.start_search([runners_up]))


@pytest.mark.parametrize(("top_k", "max_regret"), [(7, np.inf), (500, 3.0)])
@pytest.mark.parametrize("kind", ["concave", "covering"])
def test_top_k_equals_brute_force(kind, top_k, max_regret):
    instance = draw_instance(kind, 1, top_k, max_regret)
    search = instance.start_search()
    search.dive_for_incumbents()
    search.prove_sets(np.inf, np.inf)
    for target, scores in enumerate(instance.scores):
        expected = np.sort(scores[np.isfinite(scores) & (scores >= scores.max() - max_regret)])[::-1][:top_k]
        np.testing.assert_allclose(search.incumbents.scores[search.incumbents.sets.target == target], expected)


def test_root_bounds_of_a_linear_model_are_the_optimum_and_never_below_it():
    """The relaxation of a linear model is exact unless one candidate leads both labels, so no tighter bound passes."""
    instance = draw_instance("linear", 0, top_k=10**6)
    search = instance.start_search()
    search.bound_roots()
    set_totals = np.stack([(code == SETS).sum(1) for code in (1, 2)], axis=1)
    roots = zip(search.roots.target, CELLS[search.roots.node_type, 1])
    optima = np.array([instance.scores[target, (set_totals == totals).all(1)].max() for target, totals in roots])
    slack = search.roots.bound - optima
    assert slack.min() >= 0
    assert np.mean(slack < 1e-3) > 0.5


def test_the_properties_detect_a_bound_that_is_too_tight(monkeypatch):
    evaluate_nodes = evaluator.NodeEvaluator.evaluate_nodes

    def tighten_bounds(*arguments):
        evaluation = evaluate_nodes(*arguments)
        return evaluation._replace(bound=evaluation.bound - 1e-7)

    monkeypatch.setattr(evaluator.NodeEvaluator, "evaluate_nodes", tighten_bounds)
    with pytest.raises(AssertionError):
        test_an_incumbent_that_ties_or_is_second_best_is_replaced("ties")


@pytest.mark.parametrize("kind", ["random", "impossible", "concave"])
def test_bounds_are_valid_and_tighten_with_each_round(kind):
    instance = draw_instance(kind, 1)
    search, optima, gaps = instance.start_search(), instance.scores.max(1), []
    for run_round in (
        lambda: None,
        search.bound_roots,
        search.dive_for_incumbents,
        lambda: search.prove_sets(200, 1e9),
    ):
        run_round()
        bounds = search.open_bounds
        np.maximum.at(bounds, search.incumbents.sets.target, search.incumbents.scores)
        assert (bounds >= optima - 1e-9).all()
        gaps.append((bounds[optima > -np.inf] - optima[optima > -np.inf]).sum())
    assert np.inf > gaps[0] > gaps[1] >= gaps[2] > gaps[3]


def test_a_cancelled_proof_with_no_limits_returns():
    search = draw_instance("random", 0).start_search(time_limit=0)
    search.prove_sets(np.inf, np.inf)
    assert len(search.open_targets) == SPECIES_COUNT


def test_the_covering_filter_keeps_exactly_the_candidates_of_covering_pairs():
    search, rng = draw_instance("covering", 0).start_search(), np.random.default_rng(0)
    runtime, present = Runtime(), search.packed.present
    arguments = search.packed, search.types, search.request.costs, np.arange(2), runtime, runtime.devices[0]
    node_evaluator = evaluator.NodeEvaluator(*arguments)
    masks = np.bitwise_and.reduce(rng.integers(1 << 50, size=(3, 20, len(present)), dtype=np.uint64))
    is_allowed = rng.random((20, node_evaluator.candidate_count)) < 0.7
    is_allowed[:, SPECIES_COUNT:] = False
    covers = ((masks[:, :, None, None] & ~(present[:, :, None] | present[:, None])) == 0).all(1)
    expected = is_allowed[:, :SPECIES_COUNT] & (covers & is_allowed[:, None, :SPECIES_COUNT]).any(2)
    np.testing.assert_array_equal(node_evaluator.filter_by_cover(masks, is_allowed)[:, :SPECIES_COUNT], expected)
    assert 0 < expected.sum() < is_allowed.sum()


@pytest.mark.parametrize("max_pruned_probability", [1e-9, 1e-2])
@pytest.mark.parametrize(
    ("kind", "seed"), [("concave", 0), ("concave", 1), ("covering", 2), ("impossible", 3), ("-1e40", 2)]
)
def test_marginals_are_within_the_stated_neglected_probability(monkeypatch, kind, seed, max_pruned_probability):
    monkeypatch.setattr(summation, "MAX_PRUNED_PROBABILITY", max_pruned_probability)
    instance = draw_instance(kind, seed)
    search = instance.start_search()
    search.dive_for_incumbents()
    marginals, open_targets = search.sum_sets(np.inf)
    actual = np.zeros((SPECIES_COUNT, SPECIES_COUNT, 2))
    actual[*marginals.links.T] = marginals.values
    assert marginals.neglected_probability < 100 * max_pruned_probability
    for target in np.setdiff1d(range(SPECIES_COUNT), open_targets):
        is_feasible = instance.scores[target].max() > -np.inf
        assert is_feasible == (target not in marginals.infeasible_targets)
        if is_feasible:
            expected = np.stack([softmax(instance.scores[target]) @ (code == SETS) for code in (1, 2)], axis=1)
            np.testing.assert_allclose(actual[:, target], expected, atol=marginals.neglected_probability + 2e-9, rtol=0)
    assert len(open_targets) <= 2  # only a target with no root
