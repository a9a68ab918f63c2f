"""The evidence of parent sets in closed form, and a beam search over the sets of a shortlist.

The log-likelihood of a target is g·b − ½ bᵀHb in its sources' effects b. An edge's effect is Normal(sign · β, σ²), so
integrating it out leaves a quadratic in the others. A set's log-evidence is then `features @ (1, β, −β²/2)`.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.field.beta import compute_beta_coefficients, compute_sign_correction
from pdbn_jax.models.field.parameters import FieldTheta

SIGN_VALUES = np.array([1.0, -1.0])  # by label
GROWTH_MARGIN = 3.0  # a target's sets keep growing while the best of the largest is within this of its best
MAX_LARGE_SETS = 128  # per target, of each size above 2


class ScoredSets(NamedTuple):
    """Sets whose scores are `features @ (1, β, −β²/2)`."""

    sets: ParentSets
    features: Float[np.ndarray, "sets 3"]


class Beam(NamedTuple):
    """For each target, sets of one size, each with the quadratic in the other sources that it leaves.

    Attributes:
        edges: 2 · source + label, for each edge of the set.
        gradient, gradient_slope: the gradient is `gradient + β · gradient_slope`.
        curvature: the diagonal of H − `downdates`ᵀ `downdates`.
    """

    edges: Int[np.ndarray, "targets sets size"]
    features: Float[np.ndarray, "targets sets 3"]
    costs: Float[np.ndarray, "targets sets"]
    gradient: Float[np.ndarray, "targets sets sources"]
    gradient_slope: Float[np.ndarray, "targets sets sources"]
    curvature: Float[np.ndarray, "targets sets sources"]
    downdates: Float[np.ndarray, "targets sets size sources"]


def compute_set_features(
    gradient: Float[np.ndarray, " size"], curvature: Float[np.ndarray, "size size"], signs: np.ndarray, variance: float
) -> Float[np.ndarray, " 3"]:
    """Return the features of one set, relative to the empty set and with no sign correction. `variance` is σ²."""
    matrix = np.eye(len(signs)) + variance * curvature
    shrunk_gradient, shrunk_signs = np.linalg.solve(matrix, np.c_[gradient, signs]).T
    constant = variance * gradient @ shrunk_gradient - np.linalg.slogdet(matrix)[1]
    return np.array([constant / 2, signs @ shrunk_gradient, signs @ curvature @ shrunk_signs])


def compute_edge_features(
    gradient: np.ndarray, gradient_slope: np.ndarray, curvature: np.ndarray, theta: FieldTheta
) -> Float[np.ndarray, "*sources labels 3"]:
    """Return the change of a set's features when one source joins it, for each label."""
    gradient, slope, curvature = gradient[..., None], gradient_slope[..., None], curvature[..., None]
    variance = theta.beta_sd**2
    shrinkage = 1 / (1 + variance * curvature)
    signed_mean = shrinkage * (theta.beta + variance * SIGN_VALUES * (gradient + theta.beta * slope))
    features = np.empty((*gradient.shape[:-1], len(SIGN_VALUES), 3))
    features[..., 0] = (shrinkage * variance * gradient**2 + np.log(shrinkage)) / 2
    features[..., 0] += compute_sign_correction(signed_mean, variance * shrinkage)
    features[..., 1] = shrinkage * gradient * (variance * slope + SIGN_VALUES)
    features[..., 2] = shrinkage * (curvature - slope * (variance * slope + 2 * SIGN_VALUES))
    return features


def search_shortlists(
    gradient: Float[np.ndarray, "targets sources"],
    curvature: Float[np.ndarray, "targets sources sources"],
    costs: Float[np.ndarray, "targets sources labels"],
    theta: FieldTheta,
    max_parents: int,
) -> ScoredSets:
    """Return every allowed set of up to two parents, and the best larger ones while another parent is supported.

    Targets and parents are indices into the arguments, and the features are relative to the empty set.
    """
    (target_count, source_count), variance = gradient.shape, theta.beta_sd**2
    edge_count, targets, best_scores = 2 * source_count, np.arange(target_count), np.zeros(target_count)
    edge_hashes = np.random.default_rng(0).integers(1 << 56, size=edge_count)
    beam = _initialize_beam(gradient, curvature)
    parts = [ScoredSets(ParentSets.empty(targets), np.zeros((target_count, 3)))]
    for size in range(1, max_parents + 1):
        features = compute_edge_features(beam.gradient, beam.gradient_slope, beam.curvature, theta)
        features = (features + beam.features[:, :, None, None]).reshape(len(targets), -1, 3)
        set_costs = beam.costs[:, :, None, None] + costs[targets, None]
        np.put_along_axis(set_costs, beam.edges[..., None] // 2, np.inf, axis=2)
        set_costs = set_costs.reshape(len(targets), -1)
        scores = features @ compute_beta_coefficients(np.float64(theta.beta)) - set_costs
        hashes = edge_hashes[beam.edges].sum(2, keepdims=True) + edge_hashes
        _mask_duplicates(scores, hashes.reshape(len(targets), -1))

        rows = np.arange(len(targets))[:, None]
        order = np.argsort(-scores, axis=1)[:, : None if size <= 2 else MAX_LARGE_SETS]
        scores, features, set_costs = scores[rows, order], features[rows, order], set_costs[rows, order]
        origins, new_edges = np.divmod(order, edge_count)
        edges = np.concatenate([beam.edges[rows, origins], new_edges[..., None]], axis=2)
        is_allowed = scores > -np.inf
        sets = ParentSets(np.repeat(targets, is_allowed.sum(1)), *np.divmod(np.sort(edges[is_allowed]), 2))
        parts.append(ScoredSets(sets, features[is_allowed]))

        best_scores[targets] = np.maximum(best_scores[targets], scores[:, 0])
        is_growing = scores[:, 0] >= best_scores[targets] - (np.inf if size == 1 else GROWTH_MARGIN)
        if size == max_parents or not is_growing.any():
            break
        kept, targets = np.s_[is_growing, :edge_count], targets[is_growing]
        beam = Beam._make(array[rows[is_growing], origins[kept]] for array in beam)
        beam = _condition_on_edges(beam, new_edges[kept], curvature[targets], variance)
        beam = beam._replace(
            edges=edges[kept], features=features[kept], costs=np.where(is_allowed, set_costs, np.inf)[kept]
        )
    return concatenate_scored_sets(parts)


def concatenate_scored_sets(parts: list[ScoredSets]) -> ScoredSets:
    sets, features = zip(*parts)
    return ScoredSets(ParentSets.concatenate(sets), np.concatenate(features))


def _initialize_beam(gradient: np.ndarray, curvature: np.ndarray) -> Beam:
    """Return the beam that holds only the empty set."""
    shape, gradient = (len(gradient), 1), gradient[:, None]
    diagonal = curvature.diagonal(axis1=1, axis2=2)[:, None].clip(0)
    edges, downdates = np.zeros((*shape, 0), np.intp), np.zeros((*shape, 0, gradient.shape[2]))
    return Beam(edges, np.zeros((*shape, 3)), np.zeros(shape), gradient, np.zeros_like(gradient), diagonal, downdates)


def _condition_on_edges(
    beam: Beam, edges: Int[np.ndarray, "targets sets"], curvature: np.ndarray, variance: float
) -> Beam:
    """Integrate the effect of one more edge out of each set's quadratic."""
    sources, labels = np.divmod(edges, 2)
    targets, sets = np.ogrid[: edges.shape[0], : edges.shape[1]]
    gradient, slope, diagonal = (
        array[targets, sets, sources, None] for array in (beam.gradient, beam.gradient_slope, beam.curvature)
    )
    cross = curvature[targets, sources] - (beam.downdates[targets, sets, :, sources, None] * beam.downdates).sum(2)
    shrinkage = 1 / (1 + variance * diagonal)
    downdate = cross * np.sqrt(variance * shrinkage)
    return beam._replace(
        gradient=beam.gradient - cross * shrinkage * variance * gradient,
        gradient_slope=beam.gradient_slope - cross * shrinkage * (variance * slope + SIGN_VALUES[labels, None]),
        curvature=(beam.curvature - downdate**2).clip(0),
        downdates=np.concatenate([beam.downdates, downdate[:, :, None]], axis=2),
    )


def _mask_duplicates(scores: Float[np.ndarray, "targets sets"], hashes: Int[np.ndarray, "targets sets"]) -> None:
    """Set to −∞, in place, the scores of all but one of each target's allowed sets with equal hashes."""
    hashes = np.where(scores > -np.inf, hashes, -1)
    order = np.argsort(hashes, axis=1)
    rows, ranks = np.nonzero(np.diff(np.take_along_axis(hashes, order, axis=1)) == 0)
    scores[rows, order[rows, ranks + 1]] = -np.inf
