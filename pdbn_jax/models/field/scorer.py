"""The field model bound to a survey."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from pdbn_jax.data.names import get_indices
from pdbn_jax.data.network import SIGNS
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import Transitions, compute_modal_states, get_covariate_names
from pdbn_jax.errors import InputError
from pdbn_jax.models.field.beta import compute_beta_coefficients
from pdbn_jax.models.field.dataset import Dataset
from pdbn_jax.models.field.hyperparameters import compute_parameter_change, update_beta, update_priors
from pdbn_jax.models.field.parameters import FieldTheta
from pdbn_jax.models.field.regression import MAX_ACCELERATOR_BATCH_SIZE
from pdbn_jax.models.field.search import Block, RegressionTask, SearchTask, SpeciesState
from pdbn_jax.models.field.set_evidence import ScoredSets, concatenate_scored_sets
from pdbn_jax.models.protocol import Parameters, SearchOptions
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.parallel import BlockMapper, split_indices
from pdbn_jax.search.combinatorics import check_species_count, count_sets
from pdbn_jax.search.edge_costs import EdgeCosts
from pdbn_jax.search.edge_marginals import EdgeMarginals
from pdbn_jax.search.scorer import SearchResult
from pdbn_jax.search.top_k import RankedSets, compute_max_per_target

SHORTLIST_LENGTH = 16
MAX_EXHAUSTIVE_SETS = 2e7
MAX_PARENTS = 12
CPU_BLOCK_SIZE = 16
DEFAULT_MAX_REGRET = 20.0  # sets further below their species' best are dropped, unless a solver requests them
COLD_START_PASSES = 3
MAX_PARAMETER_ITERATIONS = 30
PARAMETER_TOLERANCE = 0.01
BETA_STEP = 0.2  # of the finite differences in β


@dataclass(frozen=True, eq=False)
class SearchPass:
    """The sets of one search pass at `theta` that are within `max_regret` of their species' best."""

    theta: FieldTheta
    max_regret: float
    scored: ScoredSets


@dataclass(frozen=True, eq=False)
class FieldState:
    """Each species' current parent set and coefficients, by block, and the result of the latest search pass."""

    blocks: list[SpeciesState]
    search: SearchPass | None = None

    @property
    def sets(self) -> ParentSets:
        return ParentSets.concatenate([block.sets for block in self.blocks])

    @property
    def coefficients(self) -> Float[np.ndarray, "species terms"]:
        return np.concatenate([block.coefficients for block in self.blocks])

    @property
    def log_evidence(self) -> Float[np.ndarray, " species"]:
        return np.concatenate([block.log_evidence for block in self.blocks])

    def get_search(self, theta: FieldTheta) -> SearchPass | None:
        """Return the latest search, if it ran at `theta`."""
        return self.search if self.search and self.search.theta is theta else None


class FieldScorer:
    """The field model's `Scorer`. A set's features are the terms of a quadratic in β."""

    exhaustive = False
    approximation: str | None = (
        "the field model integrates each species' own terms out by Laplace's method, and sums over the sets among its "
        "most probable parents"
    )

    def __init__(self, survey: Survey, options: SearchOptions, runtime: Runtime) -> None:
        import scipy.linalg  # noqa: F401 - JAX would load its BLAS during a pass, too late for the thread limit

        self.transitions, self.runtime = Transitions.from_survey(survey, get_covariate_names(survey)), runtime
        self.species, self.site_names = self.transitions.species, survey.sites
        self.labels: tuple[str, ...] = SIGNS
        self.max_parents = min(options.max_parents, len(self.species) - 1)
        check_species_count(len(self.species))
        self.shortlist_length = _get_shortlist_length(len(self.species), self.max_parents, options.exhaustive)
        self.dataset = Dataset.from_survey(survey, self.transitions)
        self.modal_states = compute_modal_states(survey)[get_indices(self.species, survey.species)]
        self._mappers: dict[tuple[bool, int], BlockMapper] = {}

    def get_mapper(self, theta: FieldTheta) -> BlockMapper:
        """Return the mapper over the dataset that has the site trends and the factors of `theta`."""
        key = theta.has_site_trends, theta.factor_count
        if key not in self._mappers:
            dataset = self.dataset.select_terms(*key)
            dataset.source_squares, dataset.columns, dataset.regional  # noqa: B018 - cached before the threads start
            self._mappers = {key: BlockMapper(dataset, self.runtime)}
        return self._mappers[key]

    def get_dataset(self, theta: FieldTheta) -> Dataset:
        return self.get_mapper(theta).data

    def parse_parameters(self, parameters: Parameters) -> FieldTheta:
        return FieldTheta.from_mapping(parameters, self.dataset.groups, self.dataset.factor_count)

    def split_blocks(self, theta: FieldTheta, sets: ParentSets, state: FieldState | None) -> list[Block]:
        """Split `sets` into tasks, which start from the coefficients in `state` or else from the prior means."""
        prior_mean = self.get_dataset(theta).get_prior(theta)[0]
        start = state.coefficients if state else np.tile(prior_mean, (len(self.species), 1))
        is_cpu = self.runtime.devices[0].platform == "cpu"
        blocks = split_indices(len(sets), CPU_BLOCK_SIZE if is_cpu else MAX_ACCELERATOR_BATCH_SIZE, 2)
        return [(sets[rows], start[sets.target[rows]]) for rows in blocks]

    def fit_coefficients(self, theta: FieldTheta, sets: ParentSets, state: FieldState | None) -> FieldState:
        """Regress each set's target on it."""
        blocks = self.split_blocks(theta, sets, state)
        return FieldState(self.get_mapper(theta).map(RegressionTask(theta), blocks, "Fitting each species"))

    def search_sets(
        self,
        theta: FieldTheta,
        costs: EdgeCosts,
        state: FieldState | None,
        edge_margin: float = 0.0,
        max_regret: float = DEFAULT_MAX_REGRET,
    ) -> tuple[SearchPass, FieldState]:
        """Score the sets around each species' current set, and move to the best at `costs` plus `edge_margin`."""
        sets = state.sets if state else ParentSets.from_links(costs.required, len(self.species))
        task = SearchTask(theta, costs, self.max_parents, self.shortlist_length, edge_margin, max_regret)
        results = self.get_mapper(theta).map(task, self.split_blocks(theta, sets, state), "Scoring parent sets")
        search = SearchPass(theta, max_regret, concatenate_scored_sets([scored for _, scored in results]))
        return search, FieldState([block for block, _ in results], search)

    def _score_candidates(
        self, theta: FieldTheta, costs: EdgeCosts, state: FieldState | None, max_regret: float
    ) -> tuple[RankedSets, FieldState | None]:
        """Return the unsorted feasible sets of a search at `theta`, net of `costs`. It reuses the one in `state`."""
        search = state.get_search(theta) if state else None
        if search is None:
            for _ in range(COLD_START_PASSES):
                search, state = self.search_sets(theta, costs, state)
        if search is None or max_regret > search.max_regret:
            search, state = self.search_sets(theta, costs, state, max_regret=max_regret)
        sets = search.scored.sets
        scores = search.scored.features @ self.compute_coefficients(theta) - costs.compute_set_costs(sets)
        return RankedSets(sets, scores)[scores > -np.inf], state

    def find_best_sets(
        self,
        theta: FieldTheta,
        costs: EdgeCosts,
        state: FieldState | None,
        top_k: float = 1,
        max_regret: float = np.inf,
    ) -> SearchResult[FieldState]:
        candidates, state = self._score_candidates(theta, costs, state, DEFAULT_MAX_REGRET if top_k == 1 else np.inf)
        best_scores = compute_max_per_target(candidates.sets.target, candidates.scores)[candidates.sets.target]
        candidates = candidates[candidates.scores >= best_scores - (1e-6 if top_k == 1 else max_regret)]
        ranked, count = RankedSets.from_scores(candidates.sets, candidates.scores, top_k), len(self.species)
        return SearchResult(ranked, state, np.full(count, np.inf), np.zeros(count, int))

    def compute_edge_marginals(self, theta: FieldTheta, costs: EdgeCosts, state: FieldState | None) -> EdgeMarginals:
        candidates, _ = self._score_candidates(theta, costs, state, DEFAULT_MAX_REGRET)
        return EdgeMarginals.from_ranked_sets(candidates, len(self.species))

    def score_sets(self, theta: FieldTheta, sets: ParentSets, state: FieldState | None) -> Float[np.ndarray, " sets"]:
        """A set that the search in `state` scored keeps that score, so that a solver sees one objective."""
        scores = np.full(len(sets), np.nan)
        if state and (search := state.get_search(theta)):
            rows = search.scored.sets.find_rows(sets)
            scores[rows >= 0] = search.scored.features[rows[rows >= 0]] @ self.compute_coefficients(theta)
        if (is_new := np.isnan(scores)).any():
            scores[is_new] = self.fit_coefficients(theta, sets[is_new], state).log_evidence
        return scores

    def fit_parameters(self, theta: FieldTheta, sets: ParentSets, state: FieldState | None) -> FieldTheta:
        for _ in range(MAX_PARAMETER_ITERATIONS):
            state = self.fit_coefficients(theta, sets, state)
            updated = update_priors(theta, self.get_dataset(theta), state.blocks)
            previous, theta = theta, update_beta(updated, *self.estimate_beta_derivatives(theta, state))
            if compute_parameter_change(previous, theta) < PARAMETER_TOLERANCE:
                break
        return theta

    def estimate_beta_derivatives(self, theta: FieldTheta, state: FieldState) -> tuple[float, float]:
        """Return g and h such that the score of the network in `state` is β·g − ½β²·h + constant, to second order."""
        sets = state.sets
        if not sets.mask.any():
            return 0.0, 0.0
        sets = sets[sets.sizes > 0]
        low, high = (
            self.fit_coefficients(replace(theta, beta=theta.beta + step), sets, state).log_evidence.sum()
            for step in (-BETA_STEP, BETA_STEP)
        )
        curvature = max(0.0, (2 * state.log_evidence[sets.target].sum() - low - high) / BETA_STEP**2)
        return (high - low) / (2 * BETA_STEP) + curvature * theta.beta, curvature

    def compute_coefficients(self, theta: FieldTheta) -> Float[np.ndarray, " 3"]:
        return compute_beta_coefficients(np.float64(theta.beta))

    def fit_expected_features(self, theta: FieldTheta, features: Float[np.ndarray, " 3"]) -> FieldTheta:
        return update_beta(theta, *features[1:])

    def explain_infeasibility(self, theta: FieldTheta) -> str:
        return ""


def _get_shortlist_length(species_count: int, max_parents: int, exhaustive: bool | None) -> int:
    if max_parents > MAX_PARENTS:
        raise InputError(f"max_parents is {max_parents}, and the limit for the field model is {MAX_PARENTS}.")
    set_count = species_count * count_sets(species_count - 1, len(SIGNS), min(max_parents, 2))
    if exhaustive and set_count > MAX_EXHAUSTIVE_SETS:
        raise InputError(
            f"An exhaustive search would score {set_count:.1e} parent sets, and the limit for the field model is "
            f"{MAX_EXHAUSTIVE_SETS:.1e}. Lower max_parents, or leave `exhaustive` unset to screen."
        )
    if not max_parents:
        return 0
    return species_count - 1 if exhaustive else min(species_count - 1, SHORTLIST_LENGTH)
