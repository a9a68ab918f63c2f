"""The matrix of effects that a forecast uses: the posterior mean for a network, or one draw."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from pdbn_jax.models.field.effects import PAIR_KEY_BASE, PairTable, encode_pairs

MIN_WEAK_SD, MAX_WEAK_SD = 0.05, 0.5
# An unselected effect of a removed species has a mixture prior. Its wide component keeps its weight, and so widens
# the intervals, only where the data cannot exclude a large effect.
WIDE_SD, WIDE_PROBABILITY = 1.5, 0.25
MAX_DENSE_SPECIES = 200  # among more, only the removed species' unselected effects are drawn


def estimate_weak_sd(pairs: PairTable, links: Int[np.ndarray, "edges 3"]) -> float:
    """Return a moment estimate of the sd of the effects outside `links`: E[score²] = information + sd² information²."""
    is_unselected = ~np.isin(pairs.keys, encode_pairs(links[:, 0], links[:, 1]))
    score, information = (column[is_unselected].astype(float) for column in (pairs.score, pairs.information))
    variance = (score**2 - information).sum() / ((information**2).sum() + 1)
    return float(np.sqrt(np.clip(variance, MIN_WEAK_SD**2, MAX_WEAK_SD**2)))


def compute_edge_effects(
    pairs: PairTable, links: Int[np.ndarray, "edges 3"], beta: float, beta_sd: float, rng: np.random.Generator | None
) -> tuple[PairTable, Float[np.ndarray, " edges"]]:
    """Return the rows of the edges, and their effects: the posterior means, or with `rng` one draw."""
    edges = pairs.select_pairs(encode_pairs(links[:, 0], links[:, 1]))[0]
    mean, variance = edges.compute_posterior(beta * (1 - 2 * links[:, 2]), beta_sd**2)
    return edges, mean if rng is None else rng.normal(mean, np.sqrt(variance))


def draw_unselected_effects(
    pairs: PairTable,
    edges: PairTable,
    weak_sd: float,
    is_removed: Bool[np.ndarray, " species"],
    rng: np.random.Generator,
) -> tuple[PairTable, Float[np.ndarray, " pairs"]]:
    """Return the rows of pairs that are not in `edges`, and one draw of their effects."""
    species = np.arange(len(is_removed))
    sources, targets = np.meshgrid(species if len(species) <= MAX_DENSE_SPECIES else species[is_removed], species)
    keys = encode_pairs(sources, targets)
    is_unselected = (sources != targets) & ~np.isin(keys, edges.keys)
    unselected = pairs.select_pairs(keys[is_unselected])[0]

    def compute_log_evidence(sd: float) -> np.ndarray:
        precision_ratio = 1 + sd**2 * unselected.information
        return ((sd * unselected.score) ** 2 / precision_ratio - np.log(precision_ratio)) / 2

    prior_log_odds = np.log(WIDE_PROBABILITY / (1 - WIDE_PROBABILITY))
    wide_log_odds = prior_log_odds + compute_log_evidence(WIDE_SD) - compute_log_evidence(weak_sd)
    is_wide = is_removed[sources[is_unselected]] & (rng.logistic(size=len(wide_log_odds)) < wide_log_odds)
    mean, variance = unselected.compute_posterior(0.0, np.where(is_wide, WIDE_SD, weak_sd) ** 2)
    return unselected, rng.normal(mean, np.sqrt(variance))


def build_effect_matrix(parts: list[tuple[PairTable, np.ndarray]], species_count: int) -> Any:
    """Return the effects by [source, target], sparse if large. The diagonal projects each target out of its sources."""
    pairs, effects = PairTable.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
    (targets, sources), species = np.divmod(pairs.keys, PAIR_KEY_BASE), np.arange(species_count)
    values = np.r_[effects, -np.bincount(targets, effects * pairs.overlap, species_count)]
    indices = np.r_[sources, species], np.r_[targets, species]
    if species_count > MAX_DENSE_SPECIES:
        from scipy import sparse  # slow to import

        return sparse.csr_array((values, indices), (species_count, species_count))
    matrix = np.zeros((species_count, species_count))
    matrix[indices] = values
    return matrix
