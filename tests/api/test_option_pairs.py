"""Every combination of model, solver, knowledge and missing data satisfies the knowledge or raises an error."""

from functools import partial

import networkx as nx
import numpy as np
import pytest
from reference import simulated

import pdbn_jax as pdbn

SOLVERS = ("ilp", "search", "ilp-compact", "ilp-original", "lp", "lp-original", "em", "mean-field")
SURVEYS = {"complete": simulated(4, 12)[0], "incomplete": simulated(4, 12, missing=0.15)[0]}
A, B, C, D = SURVEYS["complete"].species
PER_SPECIES_CONSTRAINTS = {
    "none": {},
    "required": {"required": [(A, B, "+"), (D, A, "-")]},
    "infeasible": {"required": [(D, C, "-")]},
    "forbidden": {"forbidden": [(A, target, sign) for target in (B, C, D) for sign in "+-"]},
    "basal": {"basal": [B, C]},
    "levels": {"levels": {A: 3, B: 2, C: 2, D: 1}},
}
COUPLING_CONSTRAINTS = {"max_edges": {"max_edges": 4}, "acyclic": {"acyclic": True}, "reciprocal": {"reciprocal": True}}
CONSTRAINTS = PER_SPECIES_CONSTRAINTS | COUPLING_CONSTRAINTS


def assert_satisfies_knowledge(knowledge, network):
    edges = set(network.edges()[["source", "target", "sign"]].itertuples(index=False, name=None))
    positive_edges = {(source, target) for source, target, sign in edges if sign == "+"}
    assert abs(network.signs).sum(0).max() <= 2
    assert edges >= set(knowledge.required)
    assert edges.isdisjoint(knowledge.forbidden)
    assert {target for _, target in positive_edges}.isdisjoint(knowledge.basal)
    assert not knowledge.levels or all(
        knowledge.levels[source] < knowledge.levels[target] for source, target in positive_edges
    )
    assert knowledge.max_edges is None or len(edges) <= knowledge.max_edges
    assert not knowledge.acyclic or nx.is_directed_acyclic_graph(nx.DiGraph(list(positive_edges)))
    reversed_negative_edges = {(target, source) for source, target, sign in edges if sign == "-"}
    assert not knowledge.reciprocal or reversed_negative_edges <= positive_edges


@pytest.mark.parametrize("survey_name", SURVEYS)
@pytest.mark.parametrize("constraint", CONSTRAINTS)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("model", ["field", "foodweb", "labelled"])
def test_each_combination_satisfies_the_knowledge_or_is_rejected(model, solver, constraint, survey_name):
    knowledge = pdbn.Knowledge(**CONSTRAINTS[constraint])
    # A penalty of 0 adds edges until the constraints bind. None fits the edge prior.
    penalty = 0 if survey_name == "complete" else None
    options = {"model": model, "solver": solver, "edge_penalty": penalty, "restarts": 1, "max_iterations": 3}
    learn_network = partial(pdbn.learn, SURVEYS[survey_name], max_parents=2, knowledge=knowledge, **options)
    if model == "field" and solver not in ("ilp", "search"):
        with pytest.raises(pdbn.InputError, match=f'"{solver}" needs a count model'):
            learn_network()
    elif constraint in COUPLING_CONSTRAINTS and solver != "ilp":
        with pytest.raises(pdbn.InputError, match=f'"{solver}".*{constraint}'):
            learn_network()
    elif (model, constraint, survey_name) == ("foodweb", "infeasible", "complete"):
        # Every parent set of C that contains the required edge has zero likelihood.
        with pytest.raises(pdbn.InfeasibleError, match=f'"{C}".*knowledge'):
            learn_network()
    else:
        fit = learn_network()
        assert np.isfinite([fit.objective, fit.log_likelihood]).all()
        assert_satisfies_knowledge(knowledge, fit.network)
