"""What to show of a result that is too large to show whole."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from pdbn_jax.data.edge_values import EdgeValues
from pdbn_jax.results import FitResult

MIN_PROBABILITY = 0.01
MAX_SPECIES = 100


def list_candidate_edges(fit: FitResult) -> pd.DataFrame:
    """The learnt edges, then other pairs that have some probability, each group from the most probable.

    `source`, `target` and `label` are positions. A pair appears once, so its sign is the same wherever it is shown.
    """

    def table(links: np.ndarray, probability: np.ndarray | float, learnt: bool) -> pd.DataFrame:
        return pd.DataFrame(links, columns=["source", "target", "label"]).assign(probability=probability, learnt=learnt)

    if (known := fit.probabilities) is None:
        return table(fit.network.links, np.nan, True)
    kept = known.values >= MIN_PROBABILITY
    likely = EdgeValues(known.species, known.labels, known.links[kept], known.values[kept])
    learnt = table(fit.network.links, known.on(fit.network), True)
    others = table(likely.links[likely.ranking], likely.values[likely.ranking], False)
    parts = [learnt.sort_values("probability", ascending=False, kind="stable"), others]
    return pd.concat(parts).drop_duplicates(["source", "target"], ignore_index=True)


def select_species(edges: pd.DataFrame, count: int) -> Int[np.ndarray, " shown"]:
    """Of `count` species, those at the ends of the first edges, and then the first others; in the survey's order."""
    ends = edges[["source", "target"]].to_numpy().ravel()
    return np.sort(pd.unique(np.r_[ends, np.arange(count)])[:MAX_SPECIES])


def describe_omitted_species(count: int) -> str:
    return f"Only {MAX_SPECIES} of {count:,} species are shown: those with the most probable edges." * (
        count > MAX_SPECIES
    )


def compute_occupancy(presence: Float[np.ndarray, "sites times species"]) -> Float[np.ndarray, "times species"]:
    """The share of observed sites that hold each species; NaN where none was observed."""
    with np.errstate(invalid="ignore"):
        return (presence == 1).sum(0) / (~np.isnan(presence)).sum(0)
