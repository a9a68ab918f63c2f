"""Sampling the posterior: the parameters by NUTS with the network summed out, then networks given the parameters."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.inference.collapsed_density import CollapsedDensity, pad_feature_data
from pdbn_jax.inference.diagnostics import build_data_tree, merge_parameter_draws
from pdbn_jax.inference.edge_prior import EdgePrior
from pdbn_jax.inference.integrand import Integrand, Parameterization
from pdbn_jax.inference.nuts import CPU_COMPILER_OPTIONS, Chain, Gaussian, sample_chain
from pdbn_jax.runtime.compilation import set_compiler_options
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.parallel import map_threads
from pdbn_jax.search.edge_marginals import EdgeMarginals
from pdbn_jax.search.top_k import RankedSets

if TYPE_CHECKING:
    from xarray import DataTree

MAX_NETWORK_DRAWS = 400  # draws at which the edge marginals are computed and a network is sampled
MAX_LEADING_SETS = 16  # per species
MIN_CURVATURE = 0.25  # so that the Laplace approximation is no wider than the priors
PRUNING_PROBE_COUNT = 96  # positions at which the pool is pruned
PRUNING_PROBE_SCALE = 2.5  # their spread, relative to the Laplace approximation
PRUNING_TOLERANCE = 1e-4  # the probability that a species' pruned sets may have in total, at each of those positions
VALIDATION_PROBE_COUNT = 64  # draws at which the pruning is validated
VALIDATION_TOLERANCE = 2e-3  # the limit on the largest pruned probability of a species, averaged over those draws
LOG2_BIN_COUNT = 64


@dataclass(frozen=True, eq=False)
class PosteriorSample:
    """Draws from the joint posterior. Species are numbered in the scorer's order.

    Attributes:
        draws: the parameters and the sampler's statistics, in ArviZ's format.
        marginals: the edge probabilities, averaged over `network_draws`.
        network_draws: for each sampled network, the index of its draw among the concatenated chains.
        network_links: the edges of those networks, as rows of (network, source, target, label).
        leading_sets, set_weights: each species' most probable parent sets, and their posterior probabilities.
    """

    draws: DataTree
    marginals: EdgeMarginals
    network_draws: Int[np.ndarray, " networks"]
    network_links: Int[np.ndarray, "edges 4"]
    leading_sets: ParentSets
    set_weights: Float[np.ndarray, " sets"]


def sample_posterior(
    integrand: Integrand,
    prior: EdgePrior,
    phi: Float[np.ndarray, " prior_parameters"],
    *,
    draws: int,
    chains: int,
    seed: int,
    runtime: Runtime,
) -> PosteriorSample:
    """Return `draws` draws from each of `chains` chains, which start around `integrand.mode` and `phi`."""
    rng, pool, conditional = np.random.default_rng(seed), integrand.pool, SetConditional(integrand, prior, runtime)
    positions, statistics = _sample_parameters(conditional, np.r_[integrand.mode, phi], draws, chains, rng)

    network_draws = rng.permutation(chains * draws)[:MAX_NETWORK_DRAWS]
    mean_probabilities, network_links = np.zeros(len(pool.sets)), []
    for index, position in enumerate(positions.reshape(chains * draws, -1)[network_draws]):
        probabilities = conditional.compute_probabilities(position)
        mean_probabilities += probabilities / len(network_draws)
        links = pool.sets[pool.find_best_rows(np.log(probabilities) + rng.gumbel(size=len(probabilities)))].links
        network_links.append(np.c_[np.full(len(links), index), links])

    z_draws, phi_draws = np.split(positions, [len(integrand.mode)], axis=-1)
    model_draws = integrand.parameterization.unpack_parameters(z_draws)
    parameters = merge_parameter_draws(model_draws, prior.unpack_parameters(phi_draws))
    marginals = EdgeMarginals.from_weighted_sets(pool.sets, mean_probabilities)
    tree = build_data_tree(parameters, statistics)
    leading = RankedSets.from_scores(pool.sets, mean_probabilities, MAX_LEADING_SETS)
    return PosteriorSample(tree, marginals, network_draws, np.concatenate(network_links), leading.sets, leading.scores)


class SetConditional:
    """The distribution of each species' parent set, given a position: the model's z followed by the prior's φ."""

    def __init__(self, integrand: Integrand, prior: EdgePrior, runtime: Runtime) -> None:
        self.integrand, self.prior, self.runtime = integrand, prior, runtime
        self._edge_classes = prior.get_edge_classes(integrand.pool.sets)
        self._feature_data = runtime.copy_to_device(pad_feature_data(integrand), runtime.host_device)

    def compute_probabilities(self, position: Float[np.ndarray, " dimensions"]) -> Float[np.ndarray, " sets"]:
        pool, (z, phi) = self.integrand.pool, np.split(position, [len(self.integrand.mode)])
        coefficients = self.runtime.run_kernel(
            "parameters",
            _compute_coefficients,
            z,
            self._feature_data,
            device=self.runtime.host_device,
            parameterization=self.integrand.parameterization,
        )
        log_likelihoods = pool.features @ coefficients[: pool.features.shape[1]]
        return pool.compute_softmax(log_likelihoods + self.prior.compute_log_weights(phi, self._edge_classes))[0]

    def select_probable_sets(self, positions: Float[np.ndarray, "probes dimensions"]) -> Bool[np.ndarray, " sets"]:
        """Return a mask that excludes at most PRUNING_TOLERANCE of each species' probability at each position."""
        pool = self.integrand.pool
        is_kept, target = np.zeros(len(pool.sets), bool), pool.sets.target
        for probabilities in map(self.compute_probabilities, positions):
            # A histogram of −log₂ probability finds each species' threshold without a sort.
            bins = (-np.log2(probabilities)).astype(int).clip(0, LOG2_BIN_COUNT - 1)
            masses = np.bincount(LOG2_BIN_COUNT * target + bins, probabilities, LOG2_BIN_COUNT * len(pool.offsets))
            tail_masses = masses.reshape(-1, LOG2_BIN_COUNT)[:, ::-1].cumsum(1)[:, ::-1]
            is_kept |= (tail_masses > PRUNING_TOLERANCE)[target, bins]
        return is_kept

    def compute_pruned_mass(self, position: np.ndarray, is_kept: Bool[np.ndarray, " sets"]) -> float:
        """Return the largest probability that any species has outside the kept sets."""
        return np.add.reduceat(self.compute_probabilities(position) * ~is_kept, self.integrand.pool.offsets).max()

    def build_density(self, is_kept: Bool[np.ndarray, " sets"]) -> CollapsedDensity:
        density = CollapsedDensity.from_integrand(self.integrand, self.prior, is_kept)
        return self.runtime.copy_to_device(density, self.runtime.host_device)


def _sample_parameters(
    conditional: SetConditional, mode: np.ndarray, draws: int, chains: int, rng: np.random.Generator
) -> Chain:
    """Return the chains, stacked along a leading axis.

    Most sets have negligible probability anywhere near the posterior, so they are pruned from the sum. If the draws
    show that too much probability was pruned, the chains run again with more sets.
    """
    approximation, seeds = _fit_laplace_approximation(conditional, mode), rng.integers(1 << 62, size=chains).tolist()
    # The probes determine the kernels' shapes. Their seed is fixed so that changing `seed` causes no recompilation.
    offsets = np.random.default_rng(0).normal(size=(PRUNING_PROBE_COUNT, len(mode)))
    probes = approximation.to_position(PRUNING_PROBE_SCALE * offsets)
    is_kept = conditional.select_probable_sets(np.vstack([mode, probes]))
    while True:
        result = _sample_chains(conditional.build_density(is_kept), approximation, draws, seeds, conditional.runtime)
        probes = result.positions.reshape(-1, len(mode))[:: max(1, chains * draws // VALIDATION_PROBE_COUNT)]
        if np.mean([conditional.compute_pruned_mass(probe, is_kept) for probe in probes]) < VALIDATION_TOLERANCE:
            return result
        is_kept |= conditional.select_probable_sets(probes)


def _sample_chains(
    density: CollapsedDensity, approximation: Gaussian, draws: int, seeds: list[int], runtime: Runtime
) -> Chain:
    chains = map_threads(
        lambda seed, *_: sample_chain(density, approximation, draws, seed, runtime), seeds, runtime, "Sampling"
    )
    return jax.tree.map(lambda *parts: np.stack(parts), *chains)


def _fit_laplace_approximation(conditional: SetConditional, mode: Float[np.ndarray, " dimensions"]) -> Gaussian:
    runtime, density = conditional.runtime, conditional.build_density(conditional.select_probable_sets(mode[None]))
    hessian = runtime.run_kernel("parameters", _compute_hessian, density, mode, device=runtime.host_device)
    curvatures, directions = np.linalg.eigh(-hessian)
    return Gaussian(mode, directions / np.sqrt(curvatures.clip(MIN_CURVATURE)))


@set_compiler_options(cpu=CPU_COMPILER_OPTIONS)
def _compute_hessian(density: CollapsedDensity, position: Array) -> Float[Array, "dimensions dimensions"]:
    return jax.hessian(density.compute_log_density)(position)


@set_compiler_options(cpu=CPU_COMPILER_OPTIONS)
def _compute_coefficients(z: Array, feature_data: Any, parameterization: Parameterization) -> Array:
    return parameterization.compute_coefficients(z, feature_data)
