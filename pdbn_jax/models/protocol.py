"""What the rest of the package needs of a model. Nothing outside `models` tests which model it has."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Int

from pdbn_jax.data.network import Network
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.survey import Survey
from pdbn_jax.inference.estimator import Estimator, ParameterEstimate, TrainingOptions
from pdbn_jax.inference.training import TrainingResult
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.search.scorer import Scorer
from pdbn_jax.solvers.problem import Solver

type Parameters = Mapping[str, float | None]

type Predictor = Callable[
    [Int[np.ndarray, " rows"], Int[np.ndarray, " rows"], Bool[np.ndarray, "rows species"], Bool[np.ndarray, " rows"]],
    Float[np.ndarray, "rows species"],
]
"""Maps site and time indices, the presence then, and whether any of it is imputed, to P(present one step later)."""


@dataclass(frozen=True)
class Counterfactual:
    """What both arms of a what-if run share.

    Attributes:
        baseline: the survey with unchanged covariates. Latent states are inferred from it in both arms.
        is_removed: the species that the intervention removes.
    """

    baseline: Survey
    is_removed: Bool[np.ndarray, " species"]


@dataclass(frozen=True)
class ParameterSpec:
    """How to bound and present one parameter.

    Attributes:
        is_primary: whether summaries show it. The others are in the report's details.
        requires_edges: whether its value is meaningless for a network with no edges.
        has_calibrated_interval: whether summaries may show its standard error or its posterior interval.
    """

    description: str = ""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    is_primary: bool = True
    requires_edges: bool = False
    has_calibrated_interval: bool = True


@dataclass(frozen=True)
class SearchOptions:
    """The options of `learn` that define a scorer's search.

    Attributes:
        tight_bounds: whether to spend time on the bounds of a search that proves nothing.
    """

    max_parents: int
    exhaustive: bool | None = None
    prune: bool = True
    tight_bounds: bool = False


@runtime_checkable
class Model(Protocol):
    """A family of dynamic Bayesian networks with labelled edges."""

    @property
    def name(self) -> str: ...

    @property
    def labels(self) -> tuple[str, ...]: ...

    @property
    def solvers(self) -> tuple[Solver, ...]: ...

    @property
    def required_parameters(self) -> tuple[str, ...]:
        """The parameters that have no default value."""

    @property
    def default_max_parents(self) -> int:
        """The limit on a species' parents where the user gives none."""

    @property
    def has_shared_rates(self) -> bool:
        """Whether all species have the same rates, so that an edge can substitute for a difference between them."""

    @property
    def has_exact_scores(self) -> bool:
        """Whether scores are exact, so that a network can be proven optimal."""

    @property
    def uses_effort(self) -> bool: ...

    def uses_covariate(self, name: str) -> bool: ...

    def get_parameter_spec(self, name: str) -> ParameterSpec: ...

    def build_scorer(self, survey: Survey, options: SearchOptions, runtime: Runtime) -> Scorer[Any, Any]: ...

    def build_estimator(self, scorer: Any, options: TrainingOptions) -> Estimator:
        """Return the steps of a fit. `scorer` is from `build_scorer`."""

    def build_predictor(
        self,
        survey: Survey,
        sets: ParentSets,
        parameters: Mapping[str, float],
        predictor_state: Mapping[str, np.ndarray],
        rng: np.random.Generator | None,
        counterfactual: Counterfactual | None = None,
    ) -> Predictor:
        """Return a fit's predictor for `survey`, which has the fitted species in the fitted order.

        With `rng`, effects that the fit did not estimate, such as a new year's, are drawn once instead of averaged.
        A what-if run also passes `counterfactual`, and the draw then includes the effects of pairs outside `sets`.
        """

    def compute_log_likelihood(
        self, survey: Survey, network: Network, parameters: Parameters, runtime: Runtime
    ) -> float:
        """Return the log-probability of the survey's transitions. Species are matched by name."""

    def fit_parameters(self, survey: Survey, network: Network, runtime: Runtime) -> ParameterEstimate:
        """Return the best parameters for one network."""

    def simulate_presence(
        self,
        design: Survey,
        sets: ParentSets,
        parameters: Parameters,
        initial_presence: Bool[np.ndarray, "sites species"],
        rng: np.random.Generator,
    ) -> Bool[np.ndarray, "sites times species"]:
        """Draw trajectories at the sites, times and covariates of `design`."""


@runtime_checkable
class EffectModel(Protocol):
    """The extra methods of a `Model` that gives each pair its own effect. NaN means not estimable."""

    def has_effects(self, predictor_state: Mapping[str, np.ndarray]) -> bool:
        """Return False for a result that was saved before the model had effects."""

    def estimate_effects(
        self,
        survey: Survey,
        network: Network,
        parameters: Parameters,
        predictor_state: Mapping[str, np.ndarray],
        pairs: Int[np.ndarray, "pairs 2"],
    ) -> tuple[Float[np.ndarray, " pairs"], Float[np.ndarray, " pairs"]]:
        """Return the effect of each (source, target), given the target's other parents, and its standard error."""

    def estimate_covariate_effects(
        self, species: tuple[str, ...], predictor_state: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, Float[np.ndarray, "species effects"], Float[np.ndarray, "species effects"]]:
        """Return the names of the covariates' effects, their estimates and their standard errors."""

    def average_effects(
        self, training: TrainingResult, sets: ParentSets, weights: Float[np.ndarray, " sets"]
    ) -> dict[str, np.ndarray]:
        """Return the predictor state with the effects averaged over each species' weighted `sets`."""
