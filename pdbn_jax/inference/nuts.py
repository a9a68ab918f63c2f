"""One chain of the No-U-Turn sampler, with a windowed warm-up, run in batches of one compiled kernel."""

from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pdbn_jax.runtime.compilation import set_compiler_options
from pdbn_jax.runtime.context import Runtime

BATCH_SIZE = 50  # draws between checks for cancellation
WARMUP_WINDOWS = ((50, False), (100, True), (100, True), (50, False))  # (draws, whether to update the covariance)
INITIAL_STEP_SIZE = 0.5
TARGET_ACCEPTANCE_RATE = 0.85
COVARIANCE_SHRINKAGE = 20  # the weight of the previous covariance in each window's estimate, as a number of draws
CPU_COMPILER_OPTIONS = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the chains already use every core
    "xla_cpu_experimental_ynn_fusion_type": "",  # YNNPACK's matrix-vector products double the time per draw
}


class Density(Protocol):
    """An unnormalized probability density. It must be a pytree, so that its arrays are arguments of the kernels."""

    def compute_log_density(self, position: Float[Array, " dimensions"]) -> Float[Array, ""]: ...


class Gaussian(NamedTuple):
    """The distribution of `mean + scale @ u` for standard normal u."""

    mean: Float[np.ndarray, " dimensions"]
    scale: Float[np.ndarray, "dimensions dimensions"]

    def to_position(self, whitened: Any) -> Any:
        return self.mean + whitened @ self.scale.T


class Chain(NamedTuple):
    """Draws, with the sampler's statistics for each under ArviZ's names."""

    positions: Float[np.ndarray, "*chains draws dimensions"]
    statistics: dict[str, np.ndarray]


class ChainState(NamedTuple):
    """The position, and blackjax's state for the dual averaging of the step size."""

    position: Float[Array, " dimensions"]
    adaptation: Any


def sample_chain(density: Density, approximation: Gaussian, draws: int, seed: int, runtime: Runtime) -> Chain:
    """Return `draws` draws after the warm-up. Raise KeyboardInterrupt if `runtime` is cancelled.

    The chain starts at a draw from `approximation`, whose covariance is the initial inverse mass matrix.
    `blackjax.window_adaptation` is not used, because it cannot be interrupted and would compile NUTS a second time.
    """
    rng, run_kernel = np.random.default_rng(seed), partial(runtime.run_kernel, "parameters", device=runtime.host_device)

    def sample_window(
        position: np.ndarray, step_size: np.float64, covariance: np.ndarray, length: int, is_warmup: bool
    ) -> tuple[Chain, np.float64]:
        state, batches = run_kernel(initialize_state, position, step_size), []
        for batch_seed in rng.integers(1 << 62, size=-(-length // BATCH_SIZE)):
            if runtime.cancellation.reason:
                raise KeyboardInterrupt
            state, batch = run_kernel(sample_batch, density, covariance, state, np.bool_(is_warmup), batch_seed)
            batches.append(batch)
        window = jax.tree.map(lambda *parts: np.concatenate(parts)[:length], *batches)
        return window, np.exp(state.adaptation.log_step_size_avg)

    position = approximation.to_position(rng.normal(size=len(approximation.mean)))
    step_size, covariance = np.float64(INITIAL_STEP_SIZE), approximation.scale @ approximation.scale.T
    for length, updates_covariance in WARMUP_WINDOWS:
        window, step_size = sample_window(position, step_size, covariance, length, is_warmup=True)
        position = window.positions[-1]
        if updates_covariance:
            weight = length / (length + COVARIANCE_SHRINKAGE)
            covariance = weight * np.cov(window.positions.T) + (1 - weight) * covariance
    return sample_window(position, step_size, covariance, draws, is_warmup=False)[0]


def initialize_state(position: Float[Array, " dimensions"], step_size: Float[Array, ""]) -> ChainState:
    from blackjax.adaptation.step_size import dual_averaging_adaptation

    initialize_adaptation, _, _ = dual_averaging_adaptation(TARGET_ACCEPTANCE_RATE)
    return ChainState(position, initialize_adaptation(step_size))


@set_compiler_options(cpu=CPU_COMPILER_OPTIONS)
def sample_batch(
    density: Density,
    covariance: Float[Array, "dimensions dimensions"],
    state: ChainState,
    is_warmup: Bool[Array, ""],
    seed: Int[Array, ""],
) -> tuple[ChainState, Chain]:
    """Advance a chain by BATCH_SIZE draws. `is_warmup` is a traced argument, because NUTS is slow to compile."""
    import blackjax
    from blackjax.adaptation.step_size import dual_averaging_adaptation

    _, update_adaptation, _ = dual_averaging_adaptation(TARGET_ACCEPTANCE_RATE)

    def take_step(carry: tuple[Any, Any], key: Array) -> tuple[tuple[Any, Any], Chain]:
        nuts_state, adaptation = carry
        step_size = jnp.exp(adaptation.log_step_size)
        nuts_state, info = blackjax.nuts(density.compute_log_density, step_size, covariance).step(key, nuts_state)
        updated = update_adaptation(adaptation, info.acceptance_rate)
        adaptation = jax.tree.map(partial(jnp.where, is_warmup), updated, adaptation)
        statistics = {
            "lp": nuts_state.logdensity,
            "energy": info.energy,
            "diverging": info.is_divergent,
            "acceptance_rate": info.acceptance_rate,
            "n_steps": info.num_integration_steps,
            "tree_depth": info.num_trajectory_expansions,
            "step_size": step_size,
        }
        return (nuts_state, adaptation), Chain(nuts_state.position, statistics)

    carry = blackjax.nuts.init(state.position, density.compute_log_density), state.adaptation
    keys = jax.random.split(jax.random.key(seed), BATCH_SIZE)
    (nuts_state, adaptation), batch = jax.lax.scan(take_step, carry, keys)
    return ChainState(nuts_state.position, adaptation), batch
