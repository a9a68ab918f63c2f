"""How a learnt network compares with a known one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pdbn_jax.data.edge_values import EdgeValues
from pdbn_jax.data.names import get_indices
from pdbn_jax.data.network import Network
from pdbn_jax.errors import InputError, format_names
from pdbn_jax.results import FitResult

NO_EDGE = "none"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The agreement between a learnt network and the true one.

    Attributes:
        confusion: counts of ordered pairs of different species, by true label (rows) and label found (columns).
        scored_edges: the `probability` of each labelled edge where it is above 0, and whether the edge `is_true`. It
            is None if `found` has no probabilities.
    """

    confusion: pd.DataFrame
    scored_edges: pd.DataFrame | None = None

    @property
    def _edge_counts(self) -> tuple[pd.Series, pd.Series, pd.Series]:
        """By label: the number of true positives, of edges found, and of true edges."""
        table = self.confusion
        true_positives = pd.Series(np.diag(table), table.index)
        return true_positives.drop(NO_EDGE), table.sum().drop(NO_EDGE), table.sum(axis=1).drop(NO_EDGE)

    @property
    def precision(self) -> dict[str, float]:
        """By label, the fraction of edges found that are true. It is NaN if none were found."""
        true_positives, found, _ = self._edge_counts
        return dict((true_positives / found).items())

    @property
    def recall(self) -> dict[str, float]:
        """By label, the fraction of true edges that were found. It is NaN if there are none."""
        true_positives, _, true = self._edge_counts
        return dict((true_positives / true).items())

    @property
    def f1(self) -> float:
        """Over all edges, where an edge with the wrong label is wrong. Two empty networks agree fully."""
        true_positives, found, true = (float(part.sum()) for part in self._edge_counts)
        return 2 * true_positives / (found + true) if found + true else 1.0

    @property
    def hamming_distance(self) -> int:
        """The number of ordered pairs whose edge is missing, extra or has the wrong label."""
        table = self.confusion.to_numpy()
        return int(table.sum() - table.trace())

    @property
    def average_precision(self) -> float | None:
        """Over labelled edges ranked by probability, the mean precision at each true edge. Tied edges enter together.

        It is None if `found` has no probabilities, and NaN if there is no true edge.
        """
        if self.scored_edges is None:
            return None
        if not (true_count := self._edge_counts[2].sum()):
            return np.nan
        ties = self.scored_edges.groupby("probability")["is_true"].agg(["sum", "size"])[::-1]
        candidate_count = self.confusion.to_numpy().sum() * (len(self.confusion) - 1)
        # The edges of probability 0 are the last tie.
        true_positives = np.r_[ties["sum"].cumsum(), true_count]
        precisions = true_positives / np.r_[ties["size"].cumsum(), candidate_count]
        return float(np.diff(true_positives, prepend=0) @ precisions / true_count)

    def __add__(self, other: Comparison) -> Comparison:
        """Pool the counts, and the rankings if both comparisons have one."""
        if self.scored_edges is None or other.scored_edges is None:
            return Comparison(self.confusion + other.confusion)
        scored_edges = pd.concat([self.scored_edges, other.scored_edges], ignore_index=True)
        return Comparison(self.confusion + other.confusion, scored_edges)

    def __repr__(self) -> str:
        rates = pd.DataFrame({"precision": self.precision, "recall": self.recall})
        scores = f"F1 {self.f1:.3f}\nHamming distance {self.hamming_distance}"
        if self.scored_edges is not None:
            scores += f"\nAverage precision {self.average_precision:.3f}"
        return f"{self.confusion}\n\n{rates.to_string(float_format='%.3f', na_rep='-')}\n\n{scores}"


def compare(found: Network | FitResult, true: Network) -> Comparison:
    """Compare two networks, matching species by name. A species that one of them lacks has no edges there.

    If `found` is a `Fit`, its edge probabilities give the average precision.
    """
    probabilities = None
    if isinstance(found, FitResult):
        probabilities, found = found.probabilities, found.network
    if not isinstance(found, Network) or not isinstance(true, Network):
        raise InputError(
            f"compare takes a Network or a Fit, and then a Network, got {type(found).__name__} and "
            f"{type(true).__name__}. Use step.network, read_network or Network.from_signs."
        )
    if found.species and true.species and not set(found.species) & set(true.species):
        raise InputError(
            f"The networks share no species: {format_names(found.species, 3)} against {format_names(true.species, 3)}."
        )
    species = tuple(dict.fromkeys(true.species + found.species))
    labels = tuple(dict.fromkeys(true.labels + found.labels))
    count, kinds = len(species), [NO_EDGE, *labels]
    links = [network.over(species, labels).links for network in (true, found)]
    pairs = [part[:, 0] * count + part[:, 1] for part in links]
    linked = np.union1d(*pairs)
    codes = np.zeros((2, len(linked)), np.intp)
    for side in (0, 1):
        codes[side, np.searchsorted(linked, pairs[side])] = 1 + links[side][:, 2]
    table = np.zeros((len(kinds), len(kinds)), np.int64)
    np.add.at(table, tuple(codes), 1)
    table[0, 0] = count * (count - 1) - len(linked)
    confusion = pd.DataFrame(table, pd.Index(kinds, name="true"), pd.Index(kinds, name="found"))
    if probabilities is None:
        return Comparison(confusion)
    return Comparison(confusion, _mark_true_edges(probabilities, true.over(species, labels)))


def _mark_true_edges(probabilities: EdgeValues, true: Network) -> pd.DataFrame:
    """Return `Comparison.scored_edges`. `true` has every species and label of `probabilities`."""
    source, target, label = probabilities.over(true.species).links.T
    shape = len(true.species), len(true.species), len(true.labels)
    keys = np.ravel_multi_index((source, target, get_indices(probabilities.labels, true.labels)[label]), shape)
    is_true = np.isin(keys, np.ravel_multi_index(tuple(true.links.T), shape))
    return pd.DataFrame({"probability": probabilities.values, "is_true": is_true})[probabilities.values > 0]
