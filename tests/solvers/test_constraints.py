"""Knowledge constraints: the constrained optimum against all networks of four species, and input validation."""

import itertools
from functools import cache, partial

import numpy as np
import pytest
from reference import THETA, Reference, simulated

import pdbn_jax as pdbn
from pdbn_jax import Knowledge, cli

run_step = partial(pdbn.structure_step, model="foodweb", max_parents=2)
learn = partial(pdbn.learn, model="foodweb", max_parents=2, edge_penalty=0.5)

SIGN_VALUES = {"+": 1, "-": -1}
LOCAL_KNOWLEDGE = {
    "required": Knowledge(required=[("s1", "s2", "-"), ("s4", "s2", "+")]),
    "forbidden": Knowledge(forbidden=[(j, i, "+") for j, i in itertools.permutations(("s1", "s2", "s3"), 2)]),
    "basal": Knowledge(basal=["s1", "s3"]),
    "levels": Knowledge(levels={"s1": 1, "s2": 2, "s4": 2}),
}
COUPLED_KNOWLEDGE = {
    "no edges": Knowledge(max_edges=0),
    "max_edges": Knowledge(max_edges=3),
    "acyclic": Knowledge(acyclic=True),
    "reciprocal": Knowledge(reciprocal=True),
    "all three": Knowledge(max_edges=4, acyclic=True, reciprocal=True),
    "mixed": Knowledge(required=[("s2", "s1", "-")], basal=["s3"], max_edges=5, acyclic=True, reciprocal=True),
}
ALL_KNOWLEDGE = LOCAL_KNOWLEDGE | COUPLED_KNOWLEDGE
UNCOUPLED_SOLVERS = ["search", "ilp-compact", "ilp-original", "lp", "lp-original", "em"]


def simulate_survey(seed=0, times=30, protection=True):
    survey, _ = simulated(species=4, times=times, sites=1, seed=seed)
    return survey if protection else pdbn.Survey.from_arrays(survey.presence)


def satisfies_knowledge(knowledge, signs):
    """Return whether each network signs[..., source, target] is feasible. The species are named s1, s2 and so on."""
    species_count, is_positive = signs.shape[-1], signs > 0
    indices, is_feasible = {f"s{i + 1}": i for i in range(species_count)}, np.ones(signs.shape[:-2], bool)
    for edges, is_expected in ((knowledge.required, True), (knowledge.forbidden, False)):
        for source, target, label in edges:
            is_feasible &= (signs[..., indices[source], indices[target]] == SIGN_VALUES[label]) == is_expected
    for name in knowledge.basal:
        is_feasible &= ~is_positive[..., indices[name]].any(-1)
    for (source, source_level), (target, target_level) in itertools.permutations(knowledge.levels.items(), 2):
        is_feasible &= (source_level < target_level) | ~is_positive[..., indices[source], indices[target]]
    if knowledge.max_edges is not None:
        is_feasible &= (signs != 0).sum((-2, -1)) <= knowledge.max_edges
    if knowledge.acyclic:
        is_feasible &= ~np.linalg.matrix_power(is_positive, species_count).any((-2, -1))
    if knowledge.reciprocal:
        is_feasible &= ((signs >= 0) | is_positive.swapaxes(-2, -1)).all((-2, -1))
    return is_feasible


@cache
def compute_feasibility_mask(name):
    """Return whether each combination of sets is feasible: one axis per species, in the reference's order of sets."""
    reference = Reference(simulate_survey())
    candidate_sets = [list(reference.scores(THETA, target, 2)) for target in range(4)]
    signs = np.zeros((*map(len, candidate_sets), 4, 4), np.int8)
    for target, sets in enumerate(candidate_sets):
        for set_index, parents in enumerate(sets):
            for source, label in parents:
                np.moveaxis(signs, target, 0)[set_index, ..., source, target] = SIGN_VALUES[label]
    return satisfies_knowledge(ALL_KNOWLEDGE[name], signs)


def compute_brute_force_optimum(survey, name, penalty, theta=THETA):
    scores = [list(Reference(survey).scores(theta, target, 2, lambda *_: penalty).values()) for target in range(4)]
    return sum(np.ix_(*scores))[compute_feasibility_mask(name)].max()


def assert_optimal(survey, name, penalty, **options):
    expected = compute_brute_force_optimum(survey, name, penalty)
    solve = partial(run_step, survey, THETA, knowledge=ALL_KNOWLEDGE[name], edge_penalty=penalty, **options)
    if expected == -np.inf:
        with pytest.raises(pdbn.InfeasibleError):
            solve()
        return
    result = solve()
    reference_objective = Reference(survey).log_likelihood(THETA, result.network) - penalty * len(result.network)
    assert result.proven_optimal
    assert satisfies_knowledge(ALL_KNOWLEDGE[name], result.network.signs)
    assert [result.objective, result.bound, reference_objective] == pytest.approx([expected] * 3, abs=1e-5)


@pytest.mark.parametrize("protection", [False, True])
@pytest.mark.parametrize("name", ALL_KNOWLEDGE)
def test_equals_brute_force(name, protection):
    for seed, penalty in itertools.product(range(4), [0, 1]):
        assert_optimal(simulate_survey(seed, protection=protection), name, penalty)


@pytest.mark.parametrize("name", COUPLED_KNOWLEDGE)
def test_ties_give_an_equal_objective(name):
    presence = simulate_survey(times=5).presence
    presence[..., 1] = presence[..., 0]
    assert_optimal(pdbn.Survey.from_arrays(presence), name, 0)


@pytest.mark.parametrize("solver", ["search", "ilp-compact", "ilp-original"])
@pytest.mark.parametrize("name", LOCAL_KNOWLEDGE)
def test_other_exact_solvers_equal_brute_force(name, solver):
    assert_optimal(simulate_survey(times=15, protection=False), name, 0.5, solver=solver)


@pytest.mark.parametrize("solver", UNCOUPLED_SOLVERS)
def test_uncoupled_solvers_satisfy_local_constraints(solver):
    knowledge = Knowledge([("s1", "s2", "-")], [("s4", "s3", "+")], basal=["s4"], levels={"s1": 1, "s2": 2, "s3": 3})
    fit = learn(simulate_survey(times=15, protection=False), solver=solver, knowledge=knowledge, edge_penalty=0)
    assert satisfies_knowledge(knowledge, fit.network.signs)


@pytest.mark.parametrize("solver", UNCOUPLED_SOLVERS)
@pytest.mark.parametrize("name", ["max_edges", "acyclic", "reciprocal"])
def test_coupling_error_names_solver_and_constraint(name, solver):
    with pytest.raises(pdbn.InputError, match=f'"{solver}".*{name}'):
        learn(simulate_survey(), solver=solver, knowledge=COUPLED_KNOWLEDGE[name])


def test_infeasible_error_names_coupling_constraint():
    survey = pdbn.Survey.from_arrays([[1, 1], [0, 0]], protected=[1, 1])  # each extinction requires its own edge
    assert len(run_step(survey, THETA, knowledge=Knowledge(max_edges=2)).network) == 2
    with pytest.raises(pdbn.InfeasibleError, match=r"There is no network.*max_edges"):
        run_step(survey, THETA, knowledge=Knowledge(max_edges=1))


def test_coupling_with_zero_max_parents():
    result = run_step(simulate_survey(protection=False), THETA, max_parents=0, knowledge=COUPLED_KNOWLEDGE["all three"])
    assert (len(result.network), result.proven_optimal) == (0, True)


@pytest.mark.parametrize("restarts", [1, 4])
@pytest.mark.parametrize("name", ["max_edges", "acyclic", "reciprocal", "mixed"])
def test_learn_converges_to_coupled_optimum(name, restarts):
    survey = simulate_survey(1, protection=False)
    fit = learn(survey, knowledge=COUPLED_KNOWLEDGE[name], restarts=restarts)
    assert (fit.status, fit.proven_optimal) == ("converged", True)
    assert satisfies_knowledge(COUPLED_KNOWLEDGE[name], fit.network.signs)
    assert (np.diff(fit.history["objective"]) >= -1e-6).all()
    theta = {key: 0.5 if np.isnan(value) else value for key, value in fit.parameters.items()}
    assert fit.objective == pytest.approx(compute_brute_force_optimum(survey, name, 0.5, theta), abs=1e-4)


@pytest.mark.parametrize("name", ["max_edges", "acyclic", "reciprocal"])
def test_restarts_do_not_decrease_objective_under_coupling(name):
    for seed in (9, 11, 13):
        survey = pdbn.Survey.from_arrays(simulated(species=8, sites=1, seed=seed)[0].presence)
        fit = partial(learn, survey, knowledge=COUPLED_KNOWLEDGE[name], edge_penalty=0)
        assert fit(restarts=20).objective >= fit(restarts=1).objective - 1e-6, f"seed {seed}"


def test_knowledge_is_invariant_to_species_order():
    survey = simulate_survey(protection=False)
    reversed_survey = pdbn.Survey.from_arrays(survey.presence[..., ::-1], species=survey.species[::-1])
    result = run_step(reversed_survey, THETA, knowledge=COUPLED_KNOWLEDGE["mixed"])
    assert satisfies_knowledge(COUPLED_KNOWLEDGE["mixed"], result.network.over(survey.species).signs)
    assert result.objective == pytest.approx(compute_brute_force_optimum(survey, "mixed", 0))


EDGE, REVERSE_EDGE = ("s1", "s2", "+"), ("s2", "s1", "+")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"required": [EDGE], "forbidden": [EDGE]}, '"s1" → "s2".*also forbidden'),
        ({"required": [EDGE, ("s1", "s2", "-")]}, "another label"),
        ({"required": [("s1", "s1", "+")]}, "self edge"),
        ({"required": [EDGE], "basal": ["s2"]}, '"s2" is basal'),
        ({"required": [EDGE], "levels": {"s1": 2, "s2": 2}}, "does not rise"),
        ({"required": [EDGE, REVERSE_EDGE], "acyclic": True}, '"s1" → "s2" → "s1"'),
        ({"required": [EDGE, REVERSE_EDGE], "max_edges": 1}, "max_edges is 1"),
        ({"required": [(name, "s4", "-") for name in ("s1", "s2", "s3")]}, '"s4" has 3 required parents'),
        ({"required": [("s2", "s1", "-")], "forbidden": [EDGE], "reciprocal": True}, "by reciprocal.*forbidden"),
        ({"required": [("s2", "s1", "-")], "max_edges": 1, "reciprocal": True}, "max_edges is 1"),
        ({"forbidden": [("s1", "owl", "+")]}, '"owl"'),
        ({"basal": ["owl"]}, '"owl"'),
        ({"levels": {"owl": 1}}, '"owl"'),
        ({"required": [("s1", "s2", "eats")]}, 'label "eats"'),
        ({"required": EDGE}, "list of edges"),
        ({"levels": {"s1": "top"}}, 'level of "s1"'),
        ({"max_edges": -1}, "max_edges must be an integer >= 0, got -1"),
        ({"acyclic": "no"}, "true or false"),
    ],
)
def test_invalid_knowledge_raises_input_error(fields, message):
    with pytest.raises(pdbn.InputError, match=message):
        run_step(simulate_survey(), THETA, knowledge=Knowledge(**fields))


TOML = """
required = [["s2", "s1", "-"]]
forbidden = [["s3", "s4", "+"]]
basal = ["s3"]
max_edges = 5
acyclic = true
reciprocal = true

[levels]
s1 = 1
s2 = 2.5
"""
TOML_KNOWLEDGE = Knowledge([("s2", "s1", "-")], [("s3", "s4", "+")], ["s3"], {"s1": 1, "s2": 2.5}, 5, True, True)


@pytest.fixture
def run_learn_command(tmp_path):
    def run_command(toml, survey):
        survey_path, knowledge_path = tmp_path / "survey.csv", tmp_path / "knowledge.toml"
        pdbn.write_survey(survey, survey_path)
        knowledge_path.write_text(toml)
        arguments = ["learn", survey_path, "--model", "foodweb", "--edge-penalty", 0.5, "--knowledge", knowledge_path]
        return cli.run([*map(str, arguments), "--out", str(tmp_path / "fit")])

    return run_command


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_read_knowledge_parses_toml(tmp_path, encoding):
    (tmp_path / "knowledge.toml").write_text(TOML, encoding)
    assert pdbn.read_knowledge(tmp_path / "knowledge.toml") == TOML_KNOWLEDGE


def test_cli_result_equals_api_result(run_learn_command, tmp_path):
    survey = simulate_survey(protection=False)
    assert run_learn_command(TOML, survey) == 0
    saved = pdbn.load(tmp_path / "fit")
    assert saved.network == learn(survey, knowledge=TOML_KNOWLEDGE).network
    assert Knowledge(**saved.options["knowledge"]) == TOML_KNOWLEDGE


def test_knowledge_with_numpy_scalars_round_trips(tmp_path):
    knowledge = Knowledge(max_edges=np.int64(3), acyclic=np.True_)
    learn(simulate_survey(protection=False), knowledge=knowledge).save(tmp_path)
    assert Knowledge(**pdbn.load(tmp_path).options["knowledge"]) == knowledge


@pytest.mark.parametrize(
    ("toml", "status", "message"),
    [
        ("max_edge = 3", 2, 'Did you mean "max_edges"'),
        ("acyclic = yes", 2, "knowledge.toml"),
        ("max_edges = true", 2, "max_edges must be an integer >= 0, got True"),
        ("[levels]\ns1 = 1\nacyclic = true", 2, "acyclic"),
        ('required = [["s1", "s2", "+"]]\nbasal = ["s2"]', 2, "contradicts"),
        ("max_edges = 0", 3, "max_edges"),
    ],
)
def test_cli_reports_invalid_knowledge_file(run_learn_command, capsys, toml, status, message):
    assert run_learn_command(toml, pdbn.Survey.from_arrays([[1, 1], [0, 0]], protected=[1, 1])) == status
    assert message in capsys.readouterr().err


def test_missing_file_error_names_path(tmp_path):
    with pytest.raises(pdbn.InputError, match=r"absent\.toml"):
        pdbn.read_knowledge(tmp_path / "absent.toml")
