"""The parameter step: the maximum-likelihood θ for given counts of events, and its standard errors."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pdbn_jax.models.count.definition import CountDefinition
from pdbn_jax.models.count.likelihood import Events, compute_log_probability, pad_events, sum_log_probabilities
from pdbn_jax.runtime.compilation import round_up_size
from pdbn_jax.runtime.context import Runtime

MAX_LOGIT = 25.0  # the sigmoid is then 1e-11 from its bound, and still distinct from it in float64
MAX_START_LOGIT = 4.0  # beyond this, the initial gradient is too small to leave the bound
MAX_LBFGS_STEPS = 200
PROBE_COUNT = 8


@dataclass(frozen=True, eq=False)
class EventTable:
    """A list of events, and how their probabilities depend on the model's parameters.

    Attributes:
        possible: whether the event has a probability above zero inside the bounds.
        dependence: whether the event's probability depends on the parameter.
        signature: the log-probabilities at PROBE_COUNT random θ. Events with equal signatures are equivalent.
    """

    model: CountDefinition
    events: Events
    possible: Bool[np.ndarray, " events"]
    dependence: Bool[np.ndarray, "parameters events"]
    signature: Float[np.ndarray, "probes events"]

    @classmethod
    def from_events(cls, model: CountDefinition, events: Events, runtime: Runtime) -> EventTable:
        """Build the table of `events`, padded by `pad_events`."""
        parameter_count = len(model.bounds)
        events = pad_events(events, round_up_size(max(len(events.outcome), 128), bits=1))
        # Each probe is evaluated as it is, and then with each parameter perturbed in turn.
        probes = np.random.default_rng(0).normal(size=(PROBE_COUNT, 1, parameter_count))
        thetas = model.to_constrained(probes + 0.5 * np.eye(1 + parameter_count, parameter_count, k=-1), np)
        tables = runtime.run_kernel("coefficients", _compute_tables, thetas, events, model=model)
        signature = tables[:, 0]
        return cls(model, events, (signature > -np.inf).all(0), (tables[:, 1:] != tables[:, :1]).any(0), signature)

    def __len__(self) -> int:
        return len(self.possible)

    def compute_log_probabilities(
        self, theta: Float[np.ndarray, " parameters"], runtime: Runtime
    ) -> Float[np.ndarray, " events"]:
        """Return the coefficient table, computed on the device in float64."""
        return runtime.run_kernel("coefficients", _compute_table, theta, self.events, model=self.model)

    def find_identified_parameters(self, counts: Float[np.ndarray, " events"]) -> Bool[np.ndarray, " parameters"]:
        return self.dependence @ (counts * self.possible) > 0

    def fit_parameters(
        self,
        counts: Float[np.ndarray, " events"],
        runtime: Runtime,
        start: Float[np.ndarray, " parameters"] | None = None,
    ) -> Float[np.ndarray, " parameters"]:
        """Return the maximum-likelihood θ, never worse than `start`. An unidentified parameter stays central."""
        model, counts = self.model, counts * self.possible
        theta = model.central_theta if start is None else start
        # L-BFGS can stall at a bound that is not optimal, so a result at a bound is restarted from MAX_START_LOGIT.
        for _ in range(2):
            unconstrained = model.to_unconstrained(theta).clip(-MAX_START_LOGIT, MAX_START_LOGIT)
            arrays = unconstrained, theta, self.events, counts
            theta = runtime.run_kernel(
                "parameters", _maximize_likelihood, *arrays, device=runtime.host_device, model=model
            )
            if abs(model.to_unconstrained(theta)).max() < 2 * MAX_START_LOGIT:
                break
        return np.where(self.find_identified_parameters(counts), theta, model.central_theta)

    def summarize_fit(
        self, counts: Float[np.ndarray, " events"], theta: Float[np.ndarray, " parameters"], runtime: Runtime
    ) -> tuple[dict[str, float], dict[str, float], float]:
        """Return the parameters by name (NaN if unidentified), their standard errors, and the log-likelihood."""
        occurs = counts > 0
        return (
            self.model.unpack_parameters(np.where(self.find_identified_parameters(counts), theta, np.nan).tolist()),
            self.model.unpack_parameters(self._compute_standard_errors(counts, theta, runtime).tolist()),
            float(counts[occurs] @ self.compute_log_probabilities(theta, runtime)[occurs]),
        )

    def _compute_standard_errors(
        self, counts: Float[np.ndarray, " events"], theta: Float[np.ndarray, " parameters"], runtime: Runtime
    ) -> Float[np.ndarray, " parameters"]:
        """Invert the observed information. The error is NaN at a bound or if unidentified, and ∞ if confounded."""
        low, high = np.array(list(self.model.bounds.values())).T
        is_interior = self.find_identified_parameters(counts) & (np.minimum(theta - low, high - theta) > 1e-6)
        arrays = theta, self.events, counts * self.possible
        hessian = runtime.run_kernel(
            "parameters", _compute_hessian, *arrays, device=runtime.host_device, model=self.model
        )
        information = -hessian[np.ix_(is_interior, is_interior)]
        scales = np.sqrt(abs(information.diagonal())) + 1e-30
        eigenvalues, eigenvectors = np.linalg.eigh(information / np.outer(scales, scales))
        is_singular = eigenvalues < 1e-6
        variances = eigenvectors[:, ~is_singular] ** 2 @ (1 / eigenvalues[~is_singular])
        errors = np.full(len(theta), np.nan)
        is_confounded = (eigenvectors[:, is_singular] ** 2).sum(1) > 1e-4
        errors[is_interior] = np.where(is_confounded, np.inf, np.sqrt(variances) / scales)
        return errors


def _compute_table(theta: Array, events: Events, model: CountDefinition) -> Array:
    log_probabilities = compute_log_probability(model, model.unpack_parameters(theta), events)
    return jnp.broadcast_to(log_probabilities, events.outcome.shape)


def _compute_tables(thetas: Array, events: Events, model: CountDefinition) -> Array:
    return jnp.vectorize(lambda theta: _compute_table(theta, events, model), signature="(p)->(e)")(thetas)


def _compute_hessian(theta: Array, events: Events, counts: Array, model: CountDefinition) -> Array:
    return jax.jacfwd(jax.jacfwd(sum_log_probabilities))(theta, events, counts, model)


def _maximize_likelihood(
    unconstrained: Array, incumbent: Array, events: Events, counts: Array, model: CountDefinition
) -> Array:
    """Run L-BFGS in unconstrained space. Unlike a projection onto the bounds, that reaches optima on the boundary."""
    import optax

    def constrain_parameters(unconstrained: Array) -> Array:
        limit = np.where(np.isfinite(list(model.bounds.values())).any(1), MAX_LOGIT, np.inf)
        return model.to_constrained(jnp.clip(unconstrained, -limit, limit))

    def compute_loss(unconstrained: Array) -> Array:
        return -sum_log_probabilities(constrain_parameters(unconstrained), events, counts, model)

    def run_step(carry: Any) -> Any:
        unconstrained, state, _ = carry
        value, gradient = optax.value_and_grad_from_state(compute_loss)(unconstrained, state=state)
        update, state = solver.update(gradient, state, unconstrained, value=value, grad=gradient, value_fn=compute_loss)
        return unconstrained + update, state, value - optax.tree.get(state, "value")

    def is_improving(carry: Any) -> Array:
        _, state, loss_decrease = carry
        return (loss_decrease > 1e-12) & (optax.tree.get(state, "count") < MAX_LBFGS_STEPS)

    # A long step can end where the sigmoid saturates, and the vanishing gradient would pass for convergence.
    def clip_direction(direction: Array, _: Array | None) -> Array:
        return -direction / jnp.maximum(1.0, abs(direction).max() / 2)

    solver = optax.chain(
        optax.scale_by_lbfgs(),
        optax.stateless(clip_direction),
        optax.scale_by_zoom_linesearch(20, max_learning_rate=2.0, initial_guess_strategy="one"),
    )
    initial_carry = unconstrained, solver.init(unconstrained), jnp.inf
    theta = constrain_parameters(jax.lax.while_loop(is_improving, run_step, initial_carry)[0])
    log_likelihood = sum_log_probabilities(theta, events, counts, model)
    return jnp.where(log_likelihood > sum_log_probabilities(incumbent, events, counts, model), theta, incumbent)
