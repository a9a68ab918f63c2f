"""A consensus of many networks."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from pdbn_jax.data.network import Network
from pdbn_jax.errors import InputError, check_fraction, check_integer


def edge_frequencies(networks: Iterable[Network]) -> pd.DataFrame:
    """`source`, `target`, `sign` and `frequency` for every edge learnt at all, the most frequent first.

    An edge's frequency is among the networks that hold both of its ends.
    """
    networks = _listed(networks)
    edges = pd.concat([network.edges() for network in networks]).value_counts().reset_index(name="times")
    holds = pd.DataFrame([dict.fromkeys(network.species, True) for network in networks]).notna()
    chances = (holds[edges["source"]].to_numpy(bool) & holds[edges["target"]].to_numpy(bool)).sum(0)
    edges["frequency"] = edges["times"] / np.maximum(chances, 1)
    order = ["frequency", "times", "source", "target", "sign"]
    return edges.sort_values(order, ascending=[False, False, True, True, True], ignore_index=True).drop(columns="times")


def aggregate(networks: Iterable[Network], top: int | None = None, *, min_frequency: float | None = None) -> Network:
    """The `top` edges most often learnt, or those learnt at least `min_frequency` of the time: by default, half.

    A pair learnt with several labels keeps the most frequent. The result may have more parents than its networks.
    Its species are in the first network's order, or sorted where that one lacks some.
    """
    networks = _listed(networks)
    edges = edge_frequencies(networks).drop_duplicates(["source", "target"])
    least = (0.5 if top is None else 0.0) if min_frequency is None else min_frequency
    check_fraction("min_frequency", least)
    check_integer("top", top or 0)
    kept = edges[edges["frequency"] >= least].iloc[:top, :3]
    first, every = networks[0].species, {name for network in networks for name in network.species}
    species = first if len(first) == len(every) else sorted(every)
    labels = dict.fromkeys(label for network in networks for label in network.labels)
    return Network.from_edges(kept.itertuples(index=False), species, tuple(labels))


def _listed(networks: Iterable[Network]) -> list[Network]:
    listed = list(networks) if isinstance(networks, Iterable) else []
    if not listed or not all(isinstance(network, Network) for network in listed):
        raise InputError("Give a list of one or more networks. A fit's is `fit.network`.")
    return listed
