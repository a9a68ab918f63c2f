"""The `Model` protocol for count models, derived from a model's one function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pdbn_jax.data.network import Network
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import Transitions
from pdbn_jax.errors import InfeasibleError, InputError, format_names
from pdbn_jax.inference.estimator import ParameterEstimate, TrainingOptions
from pdbn_jax.models.count.definition import CountDefinition
from pdbn_jax.models.count.estimator import CountEstimator
from pdbn_jax.models.count.likelihood import (
    build_events,
    compute_log_probability,
    count_distinct_events,
    get_covariate_grids,
)
from pdbn_jax.models.count.milp.exact import solve_compact, solve_original
from pdbn_jax.models.count.outcomes import SparseEdges
from pdbn_jax.models.count.parameter_step import EventTable
from pdbn_jax.models.count.predictor import build_count_predictor
from pdbn_jax.models.count.relax.lp import solve_fractional_lp, solve_lp, solve_original_lp
from pdbn_jax.models.count.relax.mean_field import solve_fractional_mean_field, solve_mean_field
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.models.count.trajectories import compute_log_likelihood, sample_trajectories
from pdbn_jax.models.protocol import Counterfactual, Parameters, ParameterSpec, Predictor, SearchOptions
from pdbn_jax.runtime.compilation import round_up_size
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.solvers.problem import Solver
from pdbn_jax.solvers.registry import GENERIC_SOLVERS

MIN_PADDED_TIMES = 8


@dataclass(frozen=True, eq=False)
class CountModel(CountDefinition):
    """A parameterized dynamic Bayesian network, given by one function.

    Attributes:
        name: what results call the model.
        log_presence: a JAX function from the parameters, by name, and a `Cell` to the log-probability that the species
            is present at the next step. It is 0 or −∞ where the outcome is certain.
        bounds: each parameter's lowest and highest value. Either may be infinite.
        labels: the kinds of edge.
        covariates: the discrete covariates that the function reads. "protected" is the survey's protection.
        descriptions: what each parameter means, for summaries and reports.
    """

    default_max_parents = 2
    has_shared_rates = True
    has_exact_scores = True
    uses_effort = False
    solvers = (
        *GENERIC_SOLVERS,
        Solver("ilp-compact", solve_compact),
        Solver("ilp-original", solve_original),
        Solver("lp", solve_lp),
        Solver("lp-original", solve_original_lp),
        Solver("em", solve_fractional_lp, rounding=solve_lp),
        Solver("mean-field", solve_fractional_mean_field, rounding=solve_mean_field, gives_probabilities=True),
    )

    @property
    def required_parameters(self) -> tuple[str, ...]:
        return tuple(self.bounds)

    def uses_covariate(self, name: str) -> bool:
        return name in self.covariates

    def get_parameter_spec(self, name: str) -> ParameterSpec:
        return ParameterSpec(self.descriptions.get(name, ""), self.bounds[name])

    def build_scorer(self, survey: Survey, options: SearchOptions, runtime: Runtime) -> CountScorer:
        return CountScorer(self, Transitions.from_survey(survey, self.covariates), options, runtime)

    def build_estimator(self, scorer: CountScorer, options: TrainingOptions) -> CountEstimator:
        return CountEstimator(scorer, options)

    def build_predictor(
        self,
        survey: Survey,
        sets: ParentSets,
        parameters: Mapping[str, float],
        predictor_state: Mapping[str, np.ndarray],
        rng: np.random.Generator | None,
        counterfactual: Counterfactual | None = None,
    ) -> Predictor:
        return build_count_predictor(self, self.pack_parameters(parameters), sets, survey)

    def compute_log_likelihood(
        self, survey: Survey, network: Network, parameters: Parameters, runtime: Runtime
    ) -> float:
        theta, (edges, *series) = self.pack_parameters(parameters), self._build_arrays(survey, network)
        arrays = theta, edges, *jax.tree.map(_pad_series, series)
        return float(runtime.run_kernel("scan", compute_log_likelihood, *arrays, model=self))

    def build_log_likelihood(self, survey: Survey, network: Network) -> Callable[[Mapping[str, Array]], Array]:
        """Return the log-likelihood as a pure JAX function of the parameters."""
        edges, presence, covariates = jax.tree.map(jnp.asarray, self._build_arrays(survey, network))

        def evaluate_parameters(parameters: Mapping[str, Array]) -> Array:
            theta = jnp.stack([parameters[name] for name in self.bounds])
            return compute_log_likelihood(theta, edges, presence, covariates, self)

        return evaluate_parameters

    def fit_parameters(self, survey: Survey, network: Network, runtime: Runtime) -> ParameterEstimate:
        transitions = Transitions.from_survey(survey, self.covariates)
        sets = ParentSets.from_network(network.over(transitions.species, self.labels))
        events = build_events(self, sets, transitions)
        distinct_events, counts = count_distinct_events(events, transitions.observed)
        event_table = EventTable.from_events(self, distinct_events, runtime)
        counts = np.pad(counts, (0, len(event_table) - len(counts)))
        if counts[~event_table.possible].any():
            with jax.enable_x64(True):
                log_probabilities = compute_log_probability(self, self.unpack_parameters(self.central_theta), events)
            is_infeasible = (transitions.observed & np.isinf(log_probabilities)).any(0)
            raise InfeasibleError(
                f"Under this network, a transition of {format_names(np.array(transitions.species)[is_infeasible])} is "
                "impossible whatever the parameters. Change its parents, or use another model."
            )
        return ParameterEstimate(
            *event_table.summarize_fit(counts, event_table.fit_parameters(counts, runtime), runtime)
        )

    def simulate_presence(
        self,
        design: Survey,
        sets: ParentSets,
        parameters: Parameters,
        initial_presence: Bool[np.ndarray, "sites species"],
        rng: np.random.Generator,
    ) -> Bool[np.ndarray, "sites times species"]:
        theta = self.pack_parameters(parameters)
        for name, value in parameters.items():
            if value is None or np.isnan(float(value)):
                raise InputError(f'Parameter "{name}" has no value. A simulation needs them all.')
        with jax.enable_x64(True):
            key = jax.random.key(rng.integers(1 << 62))
        arrays = key, theta, SparseEdges.from_sets(sets), initial_presence, get_covariate_grids(self, design)
        return Runtime().run_kernel("scan", sample_trajectories, *arrays, model=self, times=len(design.times))

    def _build_arrays(self, survey: Survey, network: Network) -> tuple[SparseEdges, np.ndarray, dict[str, np.ndarray]]:
        """Return the edges, presence and covariates that `compute_log_likelihood` takes."""
        Transitions.from_survey(survey, self.covariates)  # raises if no transition is usable
        sets = ParentSets.from_network(network.over(survey.species, self.labels))
        return SparseEdges.from_sets(sets), survey.presence, get_covariate_grids(self, survey)


def _pad_series(values: Float[np.ndarray, "sites times *axes"]) -> Float[np.ndarray, "padded_sites padded_times *axes"]:
    """Append unobserved sites and times, so that surveys of a similar size share an executable."""
    site_count, time_count, *axes = values.shape
    shape = round_up_size(site_count), round_up_size(max(time_count, MIN_PADDED_TIMES)), *axes
    return np.pad(values, [(0, new - old) for new, old in zip(shape, values.shape)], constant_values=np.nan)
