"""Convert `Knowledge` to edge costs and coupling constraints, and check it for contradictions."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from pdbn_jax.data.knowledge import Edge, Knowledge
from pdbn_jax.data.names import get_indices
from pdbn_jax.errors import InputError, check_choice, format_names
from pdbn_jax.solvers.coupling import Coupling
from pdbn_jax.solvers.problem import Problem


def apply_knowledge(problem: Problem, knowledge: Knowledge) -> Problem:
    """Return `problem` constrained by `knowledge`. A forbidden edge gets an infinite cost."""
    species, labels, costs = problem.scorer.species, problem.scorer.labels, problem.costs
    if knowledge == Knowledge():
        return problem
    for name in ("basal", "levels", "acyclic", "reciprocal"):
        if getattr(knowledge, name) and not {"+", "-"} <= set(labels):
            raise InputError(
                f'{name} requires the edge labels "+" and "-", but the labels of this model are {format_names(labels)}.'
            )

    required = list(knowledge.required)
    if knowledge.reciprocal:
        required += [(target, source, "+") for source, target, label in knowledge.required if label == "-"]
    required = list(dict.fromkeys(required))
    costs = costs.add_edge_costs(_encode_edges(knowledge.forbidden, species, labels), np.inf)
    costs = replace(costs, required=_encode_edges(required, species, labels))

    positive_forbidden_costs = np.where(np.array(labels) == "+", np.inf, 0.0)
    if knowledge.basal:
        target_groups = np.isin(range(len(species)), get_indices(knowledge.basal, species)).astype(int)
        group_costs = np.array([[np.zeros(len(labels)), positive_forbidden_costs]])
        costs = costs.add_group_costs(np.zeros_like(target_groups), target_groups, group_costs)
    if knowledge.levels:
        groups, levels = get_level_groups(knowledge, species)
        group_costs = np.where(np.greater_equal.outer(levels, levels)[..., None], positive_forbidden_costs, 0.0)
        costs = costs.add_group_costs(groups, groups, group_costs)

    coupling = Coupling(knowledge.max_edges, bool(knowledge.acyclic), bool(knowledge.reciprocal), labels)
    problem = replace(problem, costs=costs, coupling=coupling)
    _check_required_edges(required, knowledge)
    _check_required_network(required, problem)
    return problem


def forbid_sources(problem: Problem, is_forbidden: Bool[np.ndarray, " species"]) -> Problem:
    """Return `problem` with all edges from the masked species forbidden. Sources of required edges are exempt."""
    costs = problem.costs
    source_groups = (is_forbidden & ~np.isin(range(costs.species_count), costs.required[:, 0])).astype(int)
    group_costs = np.broadcast_to(np.array([0, np.inf])[:, None, None], (2, 1, costs.label_count))
    return replace(problem, costs=costs.add_group_costs(source_groups, np.zeros_like(source_groups), group_costs))


def get_level_groups(
    knowledge: Knowledge, species: tuple[str, ...]
) -> tuple[Int[np.ndarray, " species"], Float[np.ndarray, " groups"]]:
    """Return each species' index into the sorted unique trophic levels, and those levels. NaN means no level."""
    species_levels = np.full(len(species), np.nan)
    species_levels[get_indices(knowledge.levels, species)] = list(knowledge.levels.values())
    levels, groups = np.unique(species_levels, return_inverse=True)
    return groups, levels


def _encode_edges(
    edges: Iterable[Edge], species: tuple[str, ...], labels: tuple[str, ...]
) -> Int[np.ndarray, "edges 3"]:
    """Convert (source, target, label) from names to indices."""
    sources, targets, edge_labels = list(zip(*edges)) or ((), (), ())
    for label in edge_labels:
        check_choice("label", label, labels)
    return np.c_[get_indices(sources, species), get_indices(targets, species), get_indices(edge_labels, labels)]


def _check_required_edges(required: list[Edge], knowledge: Knowledge) -> None:
    """Raise an `InputError` for the first required edge that another part of `knowledge` excludes."""
    label_counts, forbidden, levels = Counter(edge[:2] for edge in required), set(knowledge.forbidden), knowledge.levels
    for edge in required:
        source, target, label = edge
        if source == target:
            conflict = "is a self edge"
        elif edge in forbidden:
            conflict = "is also forbidden"
        elif label_counts[source, target] > 1:
            conflict = "is also required with another label"
        elif label == "+" and target in knowledge.basal:
            conflict = f'"{target}" is basal'
        elif label == "+" and levels.get(source, -np.inf) >= levels.get(target, np.inf):
            conflict = f"does not rise in level (from {levels[source]} to {levels[target]})"
        else:
            continue
        reason = "is required" if edge in knowledge.required else 'is required by reciprocal for the reverse "-" edge'
        raise InputError(
            f'The knowledge contradicts itself: "{source}" → "{target}" ({label}) {reason}, but {conflict}.'
        )


def _check_required_network(required: list[Edge], problem: Problem) -> None:
    """Raise an `InputError` if the required edges together violate max_parents, max_edges or acyclic."""
    species, max_parents, coupling = problem.scorer.species, problem.scorer.max_parents, problem.coupling
    for target, parent_count in Counter(edge[1] for edge in required).items():
        if parent_count > max_parents:
            raise InputError(
                f'"{target}" has {parent_count} required parents, but max_parents is {max_parents}. '
                "Increase max_parents."
            )
    if coupling.max_edges is not None and len(required) > coupling.max_edges:
        raise InputError(f"{len(required)} edges are required, but max_edges is {coupling.max_edges}.")
    for cycle in coupling.find_violated_cycles(problem.costs.required, np.ones(len(required))):
        path = " → ".join(f'"{species[index]}"' for index in (*cycle, cycle[0]))
        raise InputError(f"The knowledge contradicts itself: acyclic is set, but the cycle {path} is required.")
