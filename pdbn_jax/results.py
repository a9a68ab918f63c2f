"""The result of a fit as plain data. Storage, forecasts and reports are functions of it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from pdbn_jax.data.edge_values import EdgeArrays, EdgeValues
from pdbn_jax.data.network import Network
from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import InputError, check_integer
from pdbn_jax.inference.diagnostics import describe_convergence, summarize_draws
from pdbn_jax.models.protocol import Model

if TYPE_CHECKING:
    from networkx import DiGraph
    from xarray import DataTree

STATUSES = ("converged", "iteration_limit", "time_limit", "interrupted")


@dataclass(frozen=True, eq=False, repr=False)
class FitResult:
    """A learnt network, its parameters and its edge probabilities.

    Attributes:
        parameters: NaN for a parameter that is not identifiable.
        standard_errors: given the network. NaN on a bound, and infinite where parameters are confounded.
        prior: the learnt prior over networks: an edge's `odds`, or the block prior's `alpha`, `beta_1` and `beta_2`.
        objective: the log-likelihood minus `edge_penalty` per edge.
        edge_penalty: NaN under the block prior, where each edge has its own.
        proven_optimal: whether no allowed network scores higher at these parameters.
        status: one of STATUSES.
        n_transitions: the number of transitions that the model used.
        history: `objective`, `bound`, `gap` and `seconds` for each iteration of the best start.
        nodes: the number of branch-and-bound nodes of the last structure step.
        timings: seconds by stage, summed over threads.
        options: the arguments of `learn`.
        notes: sentences on what was left out or assumed.
        definition: the model that `model` names. A user's model is not saved, so it is None unless `load` is given it.
        predictor_state: the arrays, besides the parameters, that the model's forecasts need.
        fractional_edges: `edge_weights` in sparse form.
        probabilities: `edge_probability` in sparse form, or None if the fit was cancelled before it had them.
        command: the command line that produced the result, quoted for a shell, or None if it came from Python.
        imposed_edges: the log-likelihood that each edge required by the knowledge adds, or None if none is required.
    """

    survey: Survey
    model: str
    network: Network
    parameters: dict[str, float]
    standard_errors: dict[str, float]
    prior: dict[str, float]
    log_likelihood: float
    objective: float
    edge_penalty: float
    proven_optimal: bool
    status: str
    n_transitions: int
    history: pd.DataFrame
    nodes: int
    timings: dict[str, float]
    options: dict[str, Any]
    notes: tuple[str, ...]
    definition: Model | None
    predictor_state: dict[str, np.ndarray]
    fractional_edges: EdgeValues | None
    probabilities: EdgeValues | None
    command: str | None = field(default=None, kw_only=True)
    imposed_edges: EdgeValues | None = field(default=None, kw_only=True)

    def get_probabilities(self) -> EdgeValues:
        if self.probabilities is None:
            raise InputError("This fit was stopped before it had edge probabilities. Let it run to the end.")
        return self.probabilities

    def get_definition(self) -> Model:
        if self.definition is None:
            raise InputError(
                f'This needs the model "{self.model}" itself, which is not saved. Pass it to `load`, or on the command '
                "line as --model FILE.py:NAME."
            )
        return self.definition

    @cached_property
    def edge_probability(self) -> EdgeArrays:
        """By label, each edge's probability as [source, target]. Its `approximation` says how they are not exact."""
        return self.get_probabilities().to_dense()

    @cached_property
    def edge_weights(self) -> EdgeArrays | None:
        """By label, a relaxation's fractional edges as [source, target]. Only "mean-field" gives probabilities."""
        return self.fractional_edges.to_dense() if self.fractional_edges else None

    def edges(self, min_probability: float | None = None) -> pd.DataFrame:
        """Return `source`, `target`, `sign` and `probability`, in descending order of probability.

        The rows are the network's edges or, with `min_probability`, all pairs whose most probable label reaches it.
        If the knowledge requires edges, `imposed` marks them, and `evidence` is the log-likelihood that each adds.
        Their probability of 1 is an assumption: a negative `evidence` means that the survey is against the edge.
        """
        network, probability = self.select_edges(min_probability)
        table = network.edges().assign(probability=np.nan if probability is None else probability)
        if imposed := self.imposed_edges:
            is_imposed = replace(imposed, values=np.ones(len(imposed.links))).on(network) > 0
            table = table.assign(imposed=is_imposed, evidence=np.where(is_imposed, imposed.on(network), np.nan))
        order = table.round(6).sort_values(["probability", "source", "target"], ascending=[False, True, True]).index
        return table.loc[order].reset_index(drop=True)

    def select_edges(self, min_probability: float | None = None) -> tuple[Network, Float[np.ndarray, " edges"] | None]:
        """Return the network that `edges` lists, and the probability of each of its links, if known."""
        network = self.network if min_probability is None else self.get_probabilities().at_least(min_probability)
        return network, self.probabilities.on(network) if self.probabilities else None

    def network_at(self, false_discovery_rate: float) -> Network:
        """Return the largest set of most probable edges of which at most this fraction is expected to be false."""
        return self.get_probabilities().at_false_discovery_rate(false_discovery_rate)

    def to_networkx(self, min_probability: float | None = None) -> DiGraph:
        """Return every species as a node, and the rows of `edges` with their `sign` and `probability`."""
        network, probability = self.select_edges(min_probability)
        return network.to_networkx(probability)

    def adjacency(self, min_probability: float | None = None) -> pd.DataFrame:
        """Return the rows of `edges` as a matrix: +1 where the row helps the column, and −1 where it harms it."""
        return self.select_edges(min_probability)[0].adjacency()

    def __repr__(self) -> str:
        proof = "proven optimal" if self.proven_optimal else "not proven optimal"
        details = f"{self.model}, {self.network!r}, log-likelihood {self.log_likelihood:.2f}, {self.status}, {proof}"
        return f"{type(self).__name__}({details})"


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorResult(FitResult):
    """A fit whose edge probabilities are averaged over draws of the parameters.

    Attributes:
        draws: the parameters and the sampler's statistics, for ArviZ.
        network_draws: the indices, counted across chains, of the draws at which a network was drawn too.
        network_links: those networks' edges: the index of the network, then source, target and label.
    """

    draws: DataTree
    network_draws: Int[np.ndarray, " networks"]
    network_links: Int[np.ndarray, "edges 4"]

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """By parameter: `mean`, `sd`, the 95% interval from `low` to `high`, `r_hat` and the bulk `ess`."""
        return summarize_draws(self.draws)

    @property
    def verdict(self) -> str:
        """Whether the chains have converged, as a sentence."""
        diverging = self.draws["sample_stats"]["diverging"]
        return describe_convergence(self.intervals, int(diverging.sum()), diverging.size)

    def networks(self, count: int | None = None) -> list[Network]:
        """Return `count` networks drawn from the posterior. By default, all that were kept: up to 400."""
        count = len(self.network_draws) if count is None else count
        check_integer("count", count, 1)
        if count > len(self.network_draws):
            raise InputError(f"count is {count}, but the posterior keeps {len(self.network_draws)} networks.")
        parts = np.split(self.network_links[:, 1:], np.searchsorted(self.network_links[:, 0], range(1, count + 1)))
        return [Network(self.network.species, links, self.network.labels) for links in parts[:count]]
