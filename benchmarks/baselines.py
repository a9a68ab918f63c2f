"""The structure step of `foodweb` without the kernel: integer programs, and a Numba loop over every signed triple."""

import numba
import numpy as np
from harness import CORES, THETA, timed

from pdbn_jax.api.arguments import build_problem
from pdbn_jax.models.count.milp.exact import FORMULATIONS
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.models.registry import resolve_model
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.solvers.backends.scip import ScipProgram

FLOOR = -1e3  # stands for an impossible event, since fast math has no infinity


def program_seconds(solver, survey, parents, sample, cap):
    """A floor on SCIP's time for one structure step.

    A sample of the species is solved, each for at most `cap` seconds. Building the programs is not counted, and the
    species are taken to share all cores perfectly.
    """
    model, formulation, runtime = resolve_model("foodweb"), FORMULATIONS[solver], Runtime()
    problem = build_problem(survey, model, SearchOptions(parents, True), runtime, 0, None)
    subproblems, seconds = formulation.build_subproblems(problem, model.pack_parameters(THETA), solver), []
    for species in np.random.default_rng(0).permutation(len(subproblems))[:sample]:
        program, subproblem = ScipProgram(runtime, relaxed=False), subproblems[species]
        formulation.add_likelihood(program, subproblem, subproblem.add_edge_variables(program))
        program.model.setParam("limits/time", cap)
        seconds.append(min(cap, timed(program.model.optimize)[1]))
    return np.mean(seconds) * len(subproblems) / CORES


def survival_table(survived, protected, theta):
    """The log-probability of what happened in each row, as (basal, 4 · helpers + harmers present, rows)."""
    basal, helpers, harmers = np.ogrid[:2, :4, :4]
    fed = np.where(basal, 1, 1 - (1 - theta["rho_plus"]) ** helpers)
    chance = (fed * (1 - theta["rho_minus"]) ** harmers)[..., None] * np.where(protected, 1, theta["mu"])
    with np.errstate(divide="ignore"):
        return np.log(np.where(survived, chance, 1 - chance)).clip(FLOOR).astype(np.float32).reshape(2, 16, -1)


@numba.njit(fastmath=True, inline="always")
def _entry(cells, row, cell, a, b, x, y):
    """cells[cell + a·x + b·y, row] for x and y of 0 or 1. As a blend of four entries it vectorises."""
    both = x * y
    return (
        (np.float32(1) - x - y + both) * cells[cell, row]
        + (x - both) * cells[cell + a, row]
        + (y - both) * cells[cell + b, row]
        + both * cells[cell + a + b, row]
    )


@numba.njit(fastmath=True, inline="always")
def _best_extension(present, table, first, second, gain):
    """The best triple that starts with this pair. Once the signs are fixed, a third parent costs one dot product."""
    best = np.float32(-1e30)
    for signs in range(8):
        # How far each parent moves the cell when present: 4 if it helps, and 1 if it harms.
        a, b, c = 1 + 3 * (signs & 1), 1 + 3 * (signs >> 1 & 1), 1 + 3 * (signs >> 2)
        cells, without = table[int(signs == 0)], np.float32(0)
        for row in range(len(gain)):
            x, y = present[first, row], present[second, row]
            absent = _entry(cells, row, 0, a, b, x, y)
            without += absent
            gain[row] = _entry(cells, row, c, a, b, x, y) - absent
        for third in range(second + 1, len(present)):
            score = without
            for row in range(len(gain)):
                score += gain[row] * present[np.uint64(third), row]
            best = max(best, score)
    return best


@numba.njit(parallel=True, fastmath=True)
def _best_triple(present, table):
    """`present` is (candidates, rows)."""
    count, rows = present.shape
    best = np.full(count, -1e30, np.float32)
    # Early first parents have the most triples, so each is paired with a late one to balance the threads.
    for early in numba.prange((count + 1) // 2):
        gain = np.empty(rows, np.float32)
        for first in (np.int64(early), count - 1 - np.int64(early)):
            for second in range(first + 1, count - 1):
                best[first] = max(best[first], _best_extension(present, table, first, second, gain))
            if 2 * first + 1 == count:
                break
    return best.max()


def best_triples(presence, protected, theta):
    """Each species' best log-likelihood of survival with exactly three parents. `presence` is (times, species)."""
    before, after = presence[:-1] == 1, presence[1:] == 1
    scores = []
    for target, alive in enumerate(before.T):
        others = np.ascontiguousarray(np.delete(before[alive], target, axis=1).T, np.float32)
        scores.append(_best_triple(others, survival_table(after[alive, target], protected[:-1][alive], theta)))
    return np.array(scores)
