"""The model of Auclair, Peyrard and Sabbadin: survival needs one successful '+' edge and no successful '-' edge."""

import jax.numpy as jnp
from jax.scipy.special import xlog1py
from jaxtyping import Array, Float

from pdbn_jax.models.count.definition import Cell, Theta, log_complement
from pdbn_jax.models.count.model import CountModel


def compute_log_no_success(trial_count: Array, probability: Array) -> Array:
    """Return log (1 − probability)^trial_count, which is 0 with no trials, even at probability 1."""
    return xlog1py(1.0 * trial_count, -probability)


def compute_log_multiplier(theta: Theta, cell: Cell) -> Array:
    """Return log m, where m is 1 under protection and μ otherwise."""
    return jnp.where(cell.covariates["protected"], 0.0, jnp.log(theta["mu"]))


def compute_log_presence(theta: Theta, cell: Cell) -> Float[Array, "*cells"]:
    """Return log P(present at t + 1) for each cell (equations 5 to 7)."""
    is_basal = cell.parents["+"] == 0
    log_no_positive_success = compute_log_no_success(cell.active["+"], theta["rho_plus"])
    log_positive_term = jnp.where(is_basal, 0.0, log_complement(log_no_positive_success))
    log_negative_term = compute_log_no_success(cell.active["-"], theta["rho_minus"])
    log_multiplier = compute_log_multiplier(theta, cell)
    return log_multiplier + jnp.where(cell.present, log_positive_term + log_negative_term, jnp.log(theta["epsilon"]))


MU_DESCRIPTION = "what the probability of presence is multiplied by at an unprotected site"
FOODWEB = CountModel(
    "foodweb",
    compute_log_presence,
    bounds=dict.fromkeys(("epsilon", "rho_plus", "rho_minus", "mu"), (0.0, 1.0)),
    covariates=("protected",),
    descriptions={
        "epsilon": "the probability that an absent species recolonises",
        "rho_plus": "the probability that one helper brings about survival",
        "rho_minus": "the probability that one harmer prevents survival",
        "mu": MU_DESCRIPTION,
    },
)
