"""The steps of the field model's fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.errors import InputError, format_names
from pdbn_jax.inference.estimator import EmRound, Initialization, ParameterEstimate, PoolSearch, TrainingOptions
from pdbn_jax.inference.integrand import Integrand
from pdbn_jax.models.field.beta import compute_beta_log_prior
from pdbn_jax.models.field.dataset import Dataset
from pdbn_jax.models.field.effects import EffectTask, compute_effect_blocks
from pdbn_jax.models.field.hyperparameters import compute_parameter_change, compute_standard_errors, update_priors
from pdbn_jax.models.field.integrand import build_integrand
from pdbn_jax.models.field.latent_factors import MIN_SPECIES
from pdbn_jax.models.field.parameters import FieldTheta
from pdbn_jax.models.field.predictor_state import PredictorState
from pdbn_jax.models.field.scorer import FieldScorer, FieldState
from pdbn_jax.search.candidate_pool import CandidatePool
from pdbn_jax.solvers.problem import Problem, Solution

EDGE_LOG_ODDS_MARGIN = float(np.log(2))  # requiring odds of 2:1 removes a third of the false edges, and few true ones
WARM_UP_ROUNDS = 3  # updates of the priors before the first search
MAX_ROUNDS = 20
CONVERGENCE_TOLERANCE = 0.06
SITE_TREND_Z_SCORE = 4.0  # above this, each site gets a trend of its own
COUNT_MODELS = 'The count models, "foodweb" and "labelled", need no more visits, but they do not allow for habitat.'


class FieldEstimator:
    """The field model's `Estimator`. EM on a pool fits β, and the priors of the coefficients change between pools."""

    has_sufficient_statistics = False
    is_pool_complete = False
    max_pool_iterations = 8
    # A few percent of overdispersion in the scores of many unrelated pairs would otherwise keep the prior odds high.
    sparsity_weight = 0.3

    def __init__(self, scorer: FieldScorer, options: TrainingOptions) -> None:
        self.scorer, self.start = scorer, options.start
        self.max_rounds = min(MAX_ROUNDS, options.max_iterations)
        self.edge_margin = EDGE_LOG_ODDS_MARGIN if options.edge_penalty is None else 0.0
        self.notes = _check_visit_counts(scorer)
        if constant := [
            name for name in scorer.transitions.covariates if name not in scorer.dataset.column_spec.covariates
        ]:
            self.notes.append(f"The same at every visit, and so left out: {format_names(constant)}.")

    def init_parameters(self, problem: Problem) -> Initialization:
        scorer, sets = self.scorer, problem.required_sets
        if isinstance(self.start, ParentSets):
            theta = scorer.parse_parameters({})
            sets = self.start.where(np.isfinite(problem.costs.compute_set_costs(self.start)), sets)
        else:
            theta = scorer.parse_parameters({} if self.start is None else self.start)
        state = None
        for _ in range(WARM_UP_ROUNDS):
            state = scorer.fit_coefficients(theta, sets, state)
            theta = update_priors(theta, scorer.get_dataset(theta), state.blocks)
            if problem.runtime.cancellation.should_stop():
                break
        return Initialization([theta], state=state)

    def search_pool(self, problem: Problem, starts: Sequence[FieldTheta], previous: EmRound | None) -> PoolSearch:
        theta = starts[0]
        search, state = self.scorer.search_sets(theta, problem.costs, problem.state, self.edge_margin)
        tests_trends = previous is not None and previous.index == 0 and self.max_rounds > 2
        if tests_trends and self._has_site_trends(state) and not problem.runtime.cancellation.should_stop():
            theta = replace(theta, has_site_trends=True)
            search, state = self.scorer.search_sets(theta, problem.costs, state, self.edge_margin)
        return PoolSearch(CandidatePool(search.scored.sets, search.scored.features, np.arange(3)), [theta], state)

    def _has_site_trends(self, state: FieldState) -> bool:
        """A score test for a slope per site."""
        statistic, mean, variance = np.sum([block.trend_statistics for block in state.blocks], axis=0)
        return len(self.scorer.dataset.site) > 1 and statistic - mean > SITE_TREND_Z_SCORE * np.sqrt(2 * variance)

    def compute_log_prior(self, theta: FieldTheta) -> float:
        return compute_beta_log_prior(theta.beta)

    def finish_round(self, current: EmRound, previous: EmRound | None) -> tuple[FieldTheta, bool]:
        initial, final, state = current.initial, current.final, current.search.state
        theta = update_priors(final.theta, self.scorer.get_dataset(final.theta), state.blocks)
        if previous is None:
            return theta, False
        change = max(compute_parameter_change(initial.theta, theta), abs(final.phi - initial.phi).max(initial=0) / 4)
        is_same_network = state.sets.has_same_edges(previous.search.state.sets)
        return theta, change < (CONVERGENCE_TOLERANCE if is_same_network else CONVERGENCE_TOLERANCE / 2)

    def summarize_fit(
        self, problem: Problem, theta: FieldTheta, solution: Solution, em: EmRound | None
    ) -> ParameterEstimate:
        assert em is not None
        scorer, notes = self.scorer, [*self.notes, *_describe_factors(self.scorer.dataset, theta)]
        if theta.has_site_trends:
            notes.append("Sites have trends of their own. Allowing for them makes edges harder to detect.")
        if (
            0 < scorer.max_parents < len(scorer.species) - 1
            and (is_full := solution.sets.sizes == scorer.max_parents).any()
        ):
            names = format_names(np.array(scorer.species)[is_full])
            notes.append(f"At the limit of max_parents={scorer.max_parents}, so more parents were not tested: {names}.")
        blocks = compute_effect_blocks(scorer, EffectTask(theta), solution.sets, problem.state)
        return ParameterEstimate(
            theta.to_mapping(),
            compute_standard_errors(theta, _compute_beta_information(em)),
            float(sum(block.state.log_evidence.sum() for block in blocks)),
            PredictorState.from_blocks(scorer, theta, blocks).to_arrays(),
            tuple(notes),
        )

    def build_integrand(self, pool: CandidatePool, theta: FieldTheta) -> Integrand:
        return build_integrand(pool, theta.beta)


def _compute_beta_information(em: EmRound) -> float:
    """Return the observed information on β with the network summed out, by Louis's identity."""
    pool, probabilities = em.search.pool, em.initial.probabilities
    gradients = pool.features[:, 1] - em.initial.theta.beta * pool.features[:, 2]
    mean_gradients = np.add.reduceat(probabilities * gradients, pool.offsets)
    return float(probabilities @ (pool.features[:, 2] - gradients**2) + mean_gradients @ mean_gradients)


def _describe_factors(dataset: Dataset, theta: FieldTheta) -> list[str]:
    if not dataset.can_identify_factors:
        return [
            f"Latent local factors are not identifiable: they need at least {MIN_SPECIES} species that change often. "
            "An unmeasured local driver, or a change of observer, can therefore appear as edges."
        ]
    if theta.factor_count:
        return [
            f"Latent local factors in the model: {theta.factor_count}. They adjust for unmeasured drivers, such as a "
            "disturbance or a change of observer, that act on many species at one site and time. They measure a "
            "driver only in part, so effects are biased towards 0 and their intervals cover less than 95%."
        ]
    return []


def _check_visit_counts(scorer: FieldScorer) -> list[str]:
    """Edges are identified only by changes within a site. Raise if there are none, and return a note if few."""
    if not scorer.max_parents:
        return []
    transition_counts = np.unique(scorer.transitions.site, return_counts=True)[1]
    if transition_counts.max() < 2:
        raise InputError(
            "No site has more than one transition, so this survey cannot separate edges from habitat. The field model "
            f"needs three or more visits to a site. {COUNT_MODELS}"
        )
    if (transition_counts - 1).sum() <= 0.55 * transition_counts.sum():
        return [
            "With about three visits to a site, this survey can hardly separate edges from habitat, and finding none "
            f"says little. {COUNT_MODELS}"
        ]
    return []
