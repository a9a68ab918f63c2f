"""Many networks to aggregate: from replicates, from bootstraps of sites, or from overlapping subsets of species."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pdbn_jax.api.arguments import check_survey, validate_knowledge
from pdbn_jax.api.learning import learn_without_probabilities
from pdbn_jax.data.names import get_indices
from pdbn_jax.data.network import Network
from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import InputError, check_integer
from pdbn_jax.models.registry import resolve_model
from pdbn_jax.runtime.cluster import map_on_executor

type FitSummary = tuple[Network, dict[str, Any]]


class Replicates(list[Network]):
    """A list of networks, one per fit.

    Attributes:
        fits: a row for each fit, in the original order: `objective`, `log_likelihood`, `gap`, `proven_optimal`,
            `status`, `iterations` and the wall-clock `seconds`.
        parameters: a row for each fit, and a column for each parameter.
        timings: a row for each fit, and a column of seconds for each stage, summed over threads.
    """

    def __init__(self, summaries: Sequence[FitSummary] = ()) -> None:
        super().__init__(network for network, _ in summaries)
        records = [record.copy() for _, record in summaries]
        index = pd.RangeIndex(len(records), name="replicate")
        self.parameters = pd.DataFrame([record.pop("parameters") for record in records], index)
        self.timings = pd.DataFrame([record.pop("timings") for record in records], index)
        self.fits = pd.DataFrame(records, index)


def learn_replicates(surveys: Iterable[Survey], *, executor: Executor | None = None, **options: Any) -> Replicates:
    """Return one network per survey. `options` go to `learn`, and an executor gets one survey per task."""
    return _map_surveys(partial(_learn_network, options), surveys, executor)


def learn_bootstraps(
    survey: Survey, replicates: int = 100, *, seed: int = 0, executor: Executor | None = None, **options: Any
) -> Replicates:
    """Return one network for each resampling of the sites, with replacement."""
    check_survey(survey)
    check_integer("seed", seed)
    check_integer("replicates", replicates, 1)
    sites = np.flatnonzero(survey.paired.any(1))
    if len(sites) < 2:
        raise InputError("A bootstrap resamples sites, so it needs at least two with consecutive visits.")
    draws = np.random.default_rng(seed).choice(sites, (replicates, len(sites)))
    return learn_replicates(map(survey.at_sites, draws), executor=executor, seed=seed, **options)


def learn_subsets(
    survey: Survey, size: int, *, rounds: int = 3, seed: int = 0, executor: Executor | None = None, **options: Any
) -> Replicates:
    """Return one network for each of many subsets of at most `size` species. Each round covers every pair."""
    check_survey(survey)
    check_integer("seed", seed)
    check_integer("size", size, 2)
    check_integer("rounds", rounds, 1)
    knowledge = validate_knowledge(options.get("knowledge"))
    edge_ends = (name for edge in (*knowledge.required, *knowledge.forbidden) for name in edge[:2])
    get_indices([*edge_ends, *knowledge.basal, *knowledge.levels], survey.species)  # raises on an unknown name
    rng, names = np.random.default_rng(seed), sorted(survey.species)
    group_count = max(2, -(-len(names) // (size // 2)))
    subsets = [
        tuple(sorted(names[index] for index in (*first, *second)))
        for _ in range(rounds)
        for first, second in itertools.combinations(np.array_split(rng.permutation(len(names)), group_count), 2)
    ]
    surveys = (_select_species(survey, subset) for subset in subsets)
    return _map_surveys(partial(_learn_subset_network, options | {"seed": seed}), surveys, executor)


def _map_surveys(
    task: Callable[[Survey], FitSummary], surveys: Iterable[Survey], executor: Executor | None
) -> Replicates:
    return Replicates(map_on_executor(executor, task, surveys) if executor else list(map(task, surveys)))


def _learn_network(options: dict[str, Any], survey: Survey) -> FitSummary:
    """Return the network and a record of the fit. A whole `Fit` would keep every replicate's survey in memory."""
    start_time = time.perf_counter()
    fit = learn_without_probabilities(survey, **options)
    return fit.network, {
        "objective": fit.objective,
        "log_likelihood": fit.log_likelihood,
        "gap": fit.history["gap"].iloc[-1],
        "proven_optimal": fit.proven_optimal,
        "status": fit.status,
        "iterations": len(fit.history),
        "seconds": time.perf_counter() - start_time,
        "parameters": fit.parameters,
        "timings": fit.timings,
    }


def _select_species(survey: Survey, species: tuple[str, ...]) -> Survey:
    """Return the survey of `species`, and of a last, unobserved species that is a placeholder for the others.

    An omitted parent is an unobserved one, and so must not make a network infeasible.
    """
    presence = survey.presence[..., get_indices(species, survey.species)]
    presence = np.pad(presence, [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
    return replace(survey, presence=presence, species=(*species, f"not {max(species, key=len)}"))


def _learn_subset_network(options: dict[str, Any], survey: Survey) -> FitSummary:
    """Learn from the result of `_select_species`, with the knowledge and the start restricted to its species."""
    *species, placeholder = survey.species
    knowledge, members = validate_knowledge(options.get("knowledge")), set(species)
    labels = resolve_model(options.get("model", "field")).labels

    def filter_edges(edges: Iterable[Any]) -> list[Any]:
        return [edge for edge in edges if members >= set(edge[:2])]

    placeholder_edges = [
        (*ends, label) for name in species for ends in ((placeholder, name), (name, placeholder)) for label in labels
    ]
    knowledge = replace(
        knowledge,
        required=filter_edges(knowledge.required),
        forbidden=filter_edges(knowledge.forbidden) + placeholder_edges,
        basal=[name for name in knowledge.basal if name in members],
        levels={name: level for name, level in knowledge.levels.items() if name in members},
    )
    options = options | {"knowledge": knowledge}
    if isinstance(start := options.get("start"), Network):
        options["start"] = Network.from_edges(filter_edges(start.edges().itertuples(index=False)), species, labels)
    network, record = _learn_network(options, survey)
    return network.over(species), record
