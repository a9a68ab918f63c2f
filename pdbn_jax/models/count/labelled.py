"""The authors' follow-up model: edges act on appearance too, and survival needs no successful '+' edge."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from pdbn_jax.models.count.definition import Cell, Theta, log_complement
from pdbn_jax.models.count.foodweb import MU_DESCRIPTION, compute_log_multiplier, compute_log_no_success
from pdbn_jax.models.count.model import CountModel

RATES = {
    "epsilon": "the probability of {} without help",
    "rho_plus": "the probability that one helper brings about {}",
    "rho_minus": "the probability that one harmer prevents {}",
}
TRANSITION_TYPES = ("appearance", "survival")
DESCRIPTIONS = {f"{rate}_{kind}": text.format(kind) for kind in TRANSITION_TYPES for rate, text in RATES.items()}


def compute_log_presence(theta: Theta, cell: Cell) -> Float[Array, "*cells"]:
    """Return the log of m · [1 − (1 − ε)(1 − ρ₊)^N₊] · (1 − ρ₋)^N₋, with the rates of appearance or of survival."""
    epsilon, rho_plus, rho_minus = (
        jnp.where(cell.present, theta[f"{rate}_survival"], theta[f"{rate}_appearance"]) for rate in RATES
    )
    log_positive_term = log_complement(jnp.log1p(-epsilon) + compute_log_no_success(cell.active["+"], rho_plus))
    return compute_log_multiplier(theta, cell) + log_positive_term + compute_log_no_success(cell.active["-"], rho_minus)


LABELLED = CountModel(
    "labelled",
    compute_log_presence,
    bounds=dict.fromkeys([*DESCRIPTIONS, "mu"], (0.0, 1.0)),
    covariates=("protected",),
    descriptions=DESCRIPTIONS | {"mu": MU_DESCRIPTION},
)
