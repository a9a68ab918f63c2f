"""What every built-in model promises through the `Model` and `Scorer` protocols."""

import numpy as np
import pytest
from reference import simulated

import pdbn_jax as pdbn
from pdbn_jax.api.arguments import build_problem
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.models.registry import BUILT_IN_MODELS
from pdbn_jax.runtime.context import Runtime

SURVEY = pdbn.Survey.from_arrays(simulated(40, times=20, sites=6)[0].presence)


@pytest.mark.parametrize("model", BUILT_IN_MODELS.values(), ids=BUILT_IN_MODELS)
def test_scorer_results_depend_only_on_their_arguments(model):
    problem = build_problem(SURVEY, model, SearchOptions(2, exhaustive=False), Runtime(), edge_penalty=1)
    scorer, costs = problem.scorer, problem.costs
    theta, other_theta = (
        scorer.parse_parameters(dict.fromkeys(model.required_parameters or ["beta"], value)) for value in (0.7, 0.2)
    )
    result = scorer.find_best_sets(theta, costs, None, top_k=3)
    first, state = result.ranked, result.state
    cold_scores, warm_scores = (scorer.score_sets(theta, first.sets, start) for start in (None, state))
    np.testing.assert_allclose(warm_scores - costs.compute_set_costs(first.sets), first.scores)

    scorer.find_best_sets(other_theta, costs, state)
    second = scorer.find_best_sets(theta, costs, None, top_k=3).ranked
    assert second.sets.has_same_edges(first.sets)
    np.testing.assert_array_equal(second.scores, first.scores)
    np.testing.assert_array_equal(scorer.score_sets(theta, first.sets, None), cold_scores)
    np.testing.assert_array_equal(scorer.score_sets(theta, first.sets, state), warm_scores)


@pytest.mark.parametrize("solver", ["ilp-compact", "lp"])
def test_undeclared_solver_is_refused(solver):
    with pytest.raises(pdbn.InputError, match=f'"{solver}" needs a count model'):
        pdbn.structure_step(SURVEY, {}, model="field", solver=solver)
