"""The prior over networks as functions of its parameters φ. `xp` is NumPy or `jax.numpy` throughout."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int


class CandidateProfiles(NamedTuple):
    """The candidate edges of each target. Targets with equal candidates form a profile, and equal sources a group.

    Attributes:
        edge_classes: the class of an edge from the group with each label, or −1 if that edge is not a candidate.
        source_counts: the number of sources in each group, which is 0 for padding.
        max_sizes: the number of parents that a target may have besides its required ones.
        target_counts: the number of targets with each profile.
    """

    edge_classes: Int[np.ndarray, "profiles groups labels"]
    source_counts: Int[np.ndarray, "profiles groups"]
    max_sizes: Int[np.ndarray, " profiles"]
    target_counts: Int[np.ndarray, " profiles"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PriorDensity:
    """The arrays of an `EdgePrior`, as a pytree that a kernel can take as an argument.

    Attributes:
        mean, scale: the mean and standard deviation of φ's Gaussian hyperprior.
        parameter_indices, level_differences: as in `EdgePrior`.
    """

    mean: Float[np.ndarray, " parameters"]
    scale: Float[np.ndarray, " parameters"]
    parameter_indices: Int[np.ndarray, " classes"]
    level_differences: Float[np.ndarray, " classes"]
    profiles: CandidateProfiles
    max_parents: int = field(metadata={"static": True})

    def compute_log_density(self, phi: Any) -> Any:
        """Return the log hyperprior, up to a constant. It is weak, but keeps the odds finite for a short series."""
        return -0.5 * (((phi - self.mean) / self.scale) ** 2).sum(-1)

    def compute_log_odds(self, phi: Any, xp: Any = np) -> Float[np.ndarray, "... classes"]:
        class_phi = phi[..., self.parameter_indices]
        return xp.where(self.level_differences < 0, xp.exp(class_phi) * self.level_differences, class_phi)

    def compute_log_weights(self, phi: Any, edge_classes: Any, xp: Any = np) -> Float[np.ndarray, " sets"]:
        """Return each set's unnormalized log prior. Entries of `edge_classes` that are −1 contribute 0."""
        if len(self.parameter_indices) == 1:
            return self.compute_log_odds(phi, xp) * (edge_classes >= 0).sum(1)
        return xp.append(self.compute_log_odds(phi, xp), 0.0)[edge_classes].sum(1)

    def compute_log_normalizer(self, phi: Any, xp: Any = np) -> Any:
        """Return the log of the total weight of all allowed networks.

        The total weight of a target's sets of size k is the k-th elementary symmetric polynomial in its sources' odds.
        Newton's identities give those polynomials from the power sums.
        """
        edge_classes, source_counts, max_sizes, target_counts = self.profiles
        odds = xp.where(edge_classes >= 0, xp.exp(self.compute_log_odds(phi, xp))[..., edge_classes], 0).sum(-1)
        signed_power_sums = [-(source_counts * (-odds) ** degree).sum(-1) for degree in range(1, self.max_parents + 1)]
        polynomials = xp.ones((1, *odds.shape[:-1]))
        power_sums = xp.stack([polynomials[0], *signed_power_sums])
        for size in range(1, self.max_parents + 1):
            polynomial = (polynomials * power_sums[size:0:-1]).sum(0, keepdims=True) / size
            polynomials = xp.concatenate([polynomials, polynomial])
        max_sizes = xp.minimum(max_sizes, (source_counts * (edge_classes >= 0).any(-1)).sum(-1))
        totals = sum(xp.maximum(weight, 0) * (size <= max_sizes) for size, weight in enumerate(polynomials))
        return xp.log(totals) @ target_counts
