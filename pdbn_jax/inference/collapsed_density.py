"""The posterior density of the model's parameters z and the prior's parameters φ, with the network summed out."""

from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pdbn_jax.inference.edge_prior import EdgePrior
from pdbn_jax.inference.integrand import Integrand, Parameterization
from pdbn_jax.inference.prior_density import PriorDensity
from pdbn_jax.runtime.autodiff import force_forward_mode
from pdbn_jax.runtime.compilation import round_up_size

BUCKET_SIZE = 32  # terms of one species that are summed as a vector
MIN_BUCKET_COUNT = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CollapsedDensity:
    """log p(z, φ | data) = Σ_species log Σ_sets exp(features · coefficients(z) + log_weight(φ)) − log Z(φ) + priors.

    A position is z followed by φ. Parent sets whose scores are equal at every position are merged into one term. The
    terms are padded into buckets, each of which belongs to one species.

    Attributes:
        log_multiplicities: the log of the number of sets in each term, which is −∞ for padding.
        bucket_species: the species of each bucket, in ascending order.
    """

    features: Float[Array, "terms features"]
    edge_classes: Int[Array, "terms width"]
    log_multiplicities: Float[Array, " terms"]
    bucket_species: Int[Array, " buckets"]
    feature_data: Any
    prior: PriorDensity
    parameterization: Parameterization = field(metadata={"static": True})
    species_count: int = field(metadata={"static": True})

    @classmethod
    def from_integrand(cls, integrand: Integrand, prior: EdgePrior, is_kept: Bool[np.ndarray, " sets"]) -> Self:
        """Return the density that sums over the kept sets of the pool, which must include one of each species."""
        sets, features = integrand.pool.sets[is_kept], integrand.pool.features[is_kept]
        edge_classes = np.sort(prior.get_edge_classes(sets))
        terms, multiplicities = np.unique(np.c_[sets.target, edge_classes, features], axis=0, return_counts=True)
        targets, edge_classes, features = np.split(terms, [1, 1 + edge_classes.shape[1]], axis=1)

        term_counts = np.bincount(targets.ravel().astype(int))
        bucket_counts = -(-term_counts // BUCKET_SIZE)
        padding_offsets = BUCKET_SIZE * (bucket_counts.cumsum() - bucket_counts) - (term_counts.cumsum() - term_counts)
        padded_indices = np.arange(len(terms)) + np.repeat(padding_offsets, term_counts)
        bucket_count = round_up_size(max(MIN_BUCKET_COUNT, int(bucket_counts.sum())), bits=5)
        bucket_counts[-1] += bucket_count - bucket_counts.sum()
        term_indices = np.zeros(BUCKET_SIZE * bucket_count, int)
        term_indices[padded_indices] = np.arange(len(terms))
        log_multiplicities = np.full(len(term_indices), -np.inf)
        log_multiplicities[padded_indices] = np.log(multiplicities)

        feature_data = pad_feature_data(integrand)
        padding_width = len(jax.tree.leaves(feature_data)[0]) - features.shape[1]
        arrays: tuple[Any, Any, Any, Any] = (
            np.pad(features[term_indices], [(0, 0), (0, padding_width)]),
            edge_classes[term_indices].astype(int),
            log_multiplicities,
            np.repeat(range(len(term_counts)), bucket_counts),
        )
        return cls(*arrays, feature_data, prior.density, integrand.parameterization, len(term_counts))

    def compute_log_density(self, position: Float[Array, " dimensions"]) -> Float[Array, ""]:
        z, phi = jnp.split(position, [len(position) - len(self.prior.mean)])
        scores = self.features @ _compute_coefficients_forward(z, self.feature_data, self.parameterization)
        scores += self.log_multiplicities + self.prior.compute_log_weights(phi, self.edge_classes, jnp)
        scores = scores.reshape(-1, BUCKET_SIZE)
        segments = self.bucket_species, self.species_count
        max_scores = jax.ops.segment_max(jax.lax.stop_gradient(scores).max(1), *segments, indices_are_sorted=True)
        weights = jnp.exp(scores - max_scores[self.bucket_species, None])
        totals = jax.ops.segment_sum(weights.sum(1), *segments, indices_are_sorted=True)
        log_likelihood = (max_scores + jnp.log(totals)).sum() - self.prior.compute_log_normalizer(phi, jnp)
        return log_likelihood + self.prior.compute_log_density(phi) + self.parameterization.compute_log_prior(z)


def pad_feature_data(integrand: Integrand) -> Any:
    """Return `feature_data` with rows repeated up to a rounded length, so that similar surveys share executables."""
    length = round_up_size(integrand.pool.features.shape[1], bits=4)
    return jax.tree.map(lambda leaf: np.resize(leaf, length), integrand.feature_data)


def _compute_coefficients_forward(z: Array, feature_data: Any, parameterization: Parameterization) -> Array:
    return force_forward_mode(lambda z: parameterization.compute_coefficients(z, feature_data))(z)
