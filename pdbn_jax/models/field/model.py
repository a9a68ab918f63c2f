"""The `Model` protocol for the field model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int

from pdbn_jax.data.names import get_indices
from pdbn_jax.data.network import SIGNS, Network
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.survey import Survey
from pdbn_jax.inference.estimator import ParameterEstimate, TrainingOptions
from pdbn_jax.inference.training import TrainingResult
from pdbn_jax.models.field.effects import (
    EffectTask,
    PairTable,
    average_pair_tables,
    compute_effect_blocks,
    encode_pairs,
)
from pdbn_jax.models.field.estimator import FieldEstimator
from pdbn_jax.models.field.hyperparameters import compute_standard_errors
from pdbn_jax.models.field.predictor import FieldPredictor
from pdbn_jax.models.field.predictor_state import PredictorState
from pdbn_jax.models.field.scorer import MAX_PARENTS, FieldScorer
from pdbn_jax.models.field.simulation import simulate_presence
from pdbn_jax.models.protocol import Counterfactual, Parameters, ParameterSpec, Predictor, SearchOptions
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.solvers.registry import GENERIC_SOLVERS

EFFECT_SPECS = {
    "beta": ParameterSpec(
        "the typical size of an edge's effect, in log-odds; at least 1",
        (0, np.inf),
        requires_edges=True,
        has_calibrated_interval=False,
    ),
    "beta_sd": ParameterSpec("how much the edges' effects differ in size", (0, np.inf), False, requires_edges=True),
}
SECONDARY_DESCRIPTIONS = {
    "baseline": "a typical species' log-odds of appearing",
    "persistence": "what being present already adds to them",
    "regional": "the effect of being common at the other sites",
    "site_sd": "how much a species' log-odds differ between sites",
    "time_sd": "how much they differ between good and bad times",
    "trend_sd": "the size of slow trends",
    "season_sd": "the size of seasonal cycles",
    "habitat_sd": "the effect of habitat, judged from a site's first visit",
    "factor_sd": "the size of the species' responses to latent local factors",
    "factor_count": "the number of latent local factors",
    "site_trends": "1 if a slope for each site is projected out of the sources",
}


@dataclass(frozen=True)
class FieldModel:
    """The default model. It is an `EffectModel`, and `linear_predictor` has its formula."""

    name = "field"
    labels = SIGNS
    solvers = GENERIC_SOLVERS
    required_parameters = ()
    default_max_parents = MAX_PARENTS  # the search adds a parent only while one is supported
    has_shared_rates = False
    has_exact_scores = False
    uses_effort = True

    def uses_covariate(self, name: str) -> bool:
        return True

    def get_parameter_spec(self, name: str) -> ParameterSpec:
        if name in EFFECT_SPECS:
            return EFFECT_SPECS[name]
        if name in SECONDARY_DESCRIPTIONS:
            return ParameterSpec(SECONDARY_DESCRIPTIONS[name], is_primary=False)
        if name.endswith("_sd"):
            return ParameterSpec(f"how much species differ in {name.removesuffix('_sd')}", is_primary=False)
        return ParameterSpec("on a typical species' log-odds" if name.startswith("effect of ") else "")

    def build_scorer(self, survey: Survey, options: SearchOptions, runtime: Runtime) -> FieldScorer:
        return FieldScorer(survey, options, runtime)

    def build_estimator(self, scorer: FieldScorer, options: TrainingOptions) -> FieldEstimator:
        return FieldEstimator(scorer, options)

    def build_predictor(
        self,
        survey: Survey,
        sets: ParentSets,
        parameters: Mapping[str, float],
        predictor_state: Mapping[str, np.ndarray],
        rng: np.random.Generator | None,
        counterfactual: Counterfactual | None = None,
    ) -> Predictor:
        state = PredictorState.from_arrays(predictor_state)
        return FieldPredictor(state, parameters, sets, survey, rng, counterfactual)

    def compute_log_likelihood(
        self, survey: Survey, network: Network, parameters: Parameters, runtime: Runtime
    ) -> float:
        scorer, sets = _bind_network(survey, network, runtime)
        return float(scorer.score_sets(scorer.parse_parameters(parameters), sets, None).sum())

    def fit_parameters(self, survey: Survey, network: Network, runtime: Runtime) -> ParameterEstimate:
        scorer, sets = _bind_network(survey, network, runtime)
        theta = scorer.fit_parameters(scorer.parse_parameters({}), sets, None)
        state = scorer.fit_coefficients(theta, sets, None)
        parameters = theta.to_mapping() if len(network) else theta.to_mapping() | {"beta": np.nan, "beta_sd": np.nan}
        standard_errors = compute_standard_errors(theta, scorer.estimate_beta_derivatives(theta, state)[1])
        return ParameterEstimate(parameters, standard_errors, float(state.log_evidence.sum()))

    def simulate_presence(
        self,
        design: Survey,
        sets: ParentSets,
        parameters: Parameters,
        initial_presence: Bool[np.ndarray, "sites species"],
        rng: np.random.Generator,
    ) -> Bool[np.ndarray, "sites times species"]:
        return simulate_presence(design, sets, parameters, initial_presence, rng)

    def has_effects(self, predictor_state: Mapping[str, np.ndarray]) -> bool:
        return "weak_sd" in predictor_state and PredictorState.from_arrays(predictor_state).has_effects

    def estimate_effects(
        self,
        survey: Survey,
        network: Network,
        parameters: Parameters,
        predictor_state: Mapping[str, np.ndarray],
        pairs: Int[np.ndarray, "pairs 2"],
    ) -> tuple[Float[np.ndarray, " pairs"], Float[np.ndarray, " pairs"]]:
        """A pair that the fit did not store, in a very large or a cancelled fit, is computed now."""
        state = PredictorState.from_arrays(predictor_state)
        sources, targets = get_indices(survey.species, state.species.tolist())[pairs].T
        table, is_stored = state.pairs.select_pairs(encode_pairs(sources, targets))
        effects, errors = table.estimate_effects()
        if (is_missing := ~is_stored).any():
            scorer, sets = _bind_network(survey, network, Runtime())
            task = EffectTask(scorer.parse_parameters(parameters), np.unique(sources[is_missing]))
            blocks = compute_effect_blocks(scorer, task, sets[np.unique(targets[is_missing])], None)
            computed = PairTable.concatenate([block.pairs for block in blocks]).select_pairs(table.keys[is_missing])[0]
            effects[is_missing], errors[is_missing] = computed.estimate_effects()
        return effects, errors

    def estimate_covariate_effects(
        self, species: tuple[str, ...], predictor_state: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, Float[np.ndarray, "species effects"], Float[np.ndarray, "species effects"]]:
        state = PredictorState.from_arrays(predictor_state)
        order = get_indices(species, state.species.tolist())
        return state.contrast_names, state.contrast_effects[order], state.contrast_errors[order]

    def average_effects(
        self, training: TrainingResult, sets: ParentSets, weights: Float[np.ndarray, " sets"]
    ) -> dict[str, np.ndarray]:
        problem, task = training.problem, EffectTask(training.optimization.theta)
        pairs = average_pair_tables(compute_effect_blocks(problem.scorer, task, sets, problem.state), weights)
        return replace(PredictorState.from_arrays(training.estimate.predictor_state), pairs=pairs).to_arrays()


def _bind_network(survey: Survey, network: Network, runtime: Runtime) -> tuple[FieldScorer, ParentSets]:
    scorer = FieldScorer(survey, SearchOptions(max_parents=0), runtime)
    return scorer, ParentSets.from_network(network.over(scorer.species, SIGNS))


FIELD = FieldModel()
