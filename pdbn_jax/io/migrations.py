"""Upgrades of a saved result's contents from an earlier format to the current one."""

from typing import Any

import numpy as np

from pdbn_jax.data.names import get_indices

FORMAT_VERSION = 2

# These describe formats 1 and 2, so they must not follow later changes to the field model.
OWN_TERM_COUNT = 3
OVERLAP_RIDGE = 1e-3
PAIR_KEY_BASE = 1 << 16

type Arrays = dict[str, np.ndarray]


def migrate_arrays(metadata: dict[str, Any], arrays: Arrays) -> Arrays:
    """Return the contents of arrays.npz in the current format. `metadata` is the contents of fit.json."""
    if metadata["format_version"] >= 2:
        return arrays
    arrays = arrays | _mark_required_edges(metadata)
    if metadata["model"] == "field" and metadata["built_in"]:
        return _migrate_field_state(metadata, arrays)
    return arrays


def _mark_required_edges(metadata: dict[str, Any]) -> Arrays:
    """Format 1 has no evidence for the imposed edges, so it is NaN."""
    knowledge = metadata["options"].get("knowledge") or {}
    edges = [tuple(edge) for edge in knowledge.get("required", ())]
    if knowledge.get("reciprocal"):
        edges += [(target, source, "+") for source, target, label in edges if label == "-"]
    if not edges:
        return {}
    axes = metadata["species"], metadata["species"], metadata["labels"]
    links = np.stack([get_indices(names, axis) for names, axis in zip(zip(*dict.fromkeys(edges)), axes)], axis=1)
    return {"imposed_links": links, "imposed_values": np.full(len(links), np.nan)}


def _migrate_field_state(metadata: dict[str, Any], arrays: Arrays) -> Arrays:
    """In format 1 every edge's effect is ±beta, and there are no latent factors.

    That equals the current model with beta_sd = 0, which is its default, and with no information on any pair.
    """
    sample, variances = arrays.pop("state_overlap_sample"), arrays.pop("state_coefficient_variance")
    species = arrays["state_species"].tolist()
    species_count, survey_indices = len(species), get_indices(species, metadata["species"])
    links = np.vstack([arrays["links"], arrays.get("probabilities_links", arrays["links"])])
    sources, targets = np.argsort(survey_indices)[links[:, :2]].T
    keys, rows = np.unique(targets * PAIR_KEY_BASE + sources, return_index=True)
    gram = sample.T @ sample
    # Only the covariates' coefficients were independent enough of the others to be drawn from their variances alone.
    is_drawn = np.isin(range(len(variances)), OWN_TERM_COUNT + np.arange(len(arrays["state_centre"])))
    presence = arrays["presence"]
    state = {
        "site_occupancy": arrays.pop("state_usual"),
        "modal_states": ((presence == 1).sum((0, 1)) > (presence == 0).sum((0, 1)))[survey_indices],
        "coefficient_covariance": variances.T[:, None] * np.diag(is_drawn),
        "pair_keys": keys,
        "pair_score": np.zeros(len(keys)),
        "pair_information": np.zeros(len(keys)),
        "pair_overlap": (gram[sources, targets] / (gram[targets, targets] + OVERLAP_RIDGE))[rows],
        "factor_mean": np.zeros((0, species_count)),
        "factor_weights": np.zeros((species_count, 0)),
        "factor_autocorrelation": np.zeros(0),
        "regional_autocorrelation": np.zeros(species_count),
        "weak_sd": np.array(np.nan),
        "contrast_names": np.zeros(0, str),
        "contrast_effects": np.zeros((species_count, 0)),
        "contrast_errors": np.zeros((species_count, 0)),
    }
    return arrays | {f"state_{name}": values for name, values in state.items()}
