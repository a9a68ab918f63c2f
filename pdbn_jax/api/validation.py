"""Whether a survey's edges carry any signal."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pdbn_jax.api.arguments import check_survey
from pdbn_jax.api.fit import Fit
from pdbn_jax.api.learning import learn_without_probabilities
from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import InfeasibleError, InputError, check_choice, check_integer
from pdbn_jax.evaluation.validation import (
    SIGNIFICANCE_LEVEL,
    Fold,
    Losses,
    Validation,
    compare_losses,
    compute_log_losses,
    shuffle_visits,
    split_by_site,
    split_by_time,
)
from pdbn_jax.models.protocol import Model
from pdbn_jax.models.registry import resolve_model
from pdbn_jax.runtime.context import ProgressCallback

MIN_UNIT_COUNT = 10  # sites or times, for a standard error
MIN_STEPS_TO_HOLD_OUT_TIMES = 5
EDGE_OPTIONS = ("knowledge", "start", "solver")  # not passed to a model with no edges


class Candidate(NamedTuple):
    model: Any
    max_parents: int

    @property
    def edgeless(self) -> Candidate:
        return Candidate(self.model, 0)

    def __str__(self) -> str:
        edges = f"max_parents {self.max_parents}" if self.max_parents else "no edges"
        return f"{self.model.name} with {edges}"


class CrossValidation(NamedTuple):
    """A candidate's held-out losses and mean number of edges, or the error that left it with neither."""

    losses: Losses
    edge_count: float
    failure: str | None = None


type Learner = Callable[[Survey, Candidate], Fit]


def validate(
    survey: Survey,
    *,
    model: str | Model | Iterable[str | Model] = "field",
    max_parents: int | Iterable[int] | None = None,
    hold_out: str | None = None,
    folds: int = 3,
    permutations: int = 19,
    seed: int = 0,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Validation:
    """Test whether the edges improve held-out forecasts, and are stronger than those learnt from shuffled visits.

    Args:
        model, max_parents: one or several of each. Every pair is scored, and so is each model with no edges.
        hold_out: "sites" or "times". By default times, unless there are several sites and under five steps.
        folds: the number of groups of sites, or of blocks of the final times, to hold out in turn.
        permutations: the number of shuffled surveys that the best pair learns from: 19 or more, or 0 for no such test.
        options: for `learn`.
    """
    check_survey(survey)
    check_integer("folds", folds, 1)
    check_integer("seed", seed)
    check_integer("permutations", permutations)
    if permutations and 1 / (1 + permutations) > SIGNIFICANCE_LEVEL:
        raise InputError(
            f"permutations is {permutations}, too few to reach p = {SIGNIFICANCE_LEVEL}. Give 19 or more, or 0."
        )
    candidates, rng = _list_candidates(model, max_parents), np.random.default_rng(seed)
    splits, axis, design = _plan_folds(survey, hold_out, folds, rng)
    report_progress = progress or (lambda stage, fraction: None)

    def learn_candidate(data: Survey, candidate: Candidate) -> Fit:
        kept = {name: value for name, value in options.items() if candidate.max_parents or name not in EDGE_OPTIONS}
        return learn_without_probabilities(data, **candidate._asdict(), seed=seed, **kept)

    def iterate_folds(candidate_index: int) -> Iterator[Fold]:
        for index, fold in enumerate(splits):
            report_progress("Holding out", (candidate_index + index / len(splits)) / len(candidates))
            yield fold

    results = {
        candidate: _cross_validate(survey, iterate_folds(index), candidate, learn_candidate)
        for index, candidate in enumerate(candidates)
    }
    ranked, scores = _rank_candidates(results, axis)
    with_edges = [candidate for candidate in ranked if candidate.max_parents]
    best = with_edges[0]
    p_value = compare_losses(results[best.edgeless].losses, results[best].losses, axis)[2]
    notes = [f"No score for {candidate}: {result.failure}" for candidate, result in results.items() if result.failure]
    notes += [
        f"Held-out events that are impossible under {candidate}, and left out of its comparisons: {count:,}."
        for candidate, count in zip(ranked, scores["impossible"])
        if count
    ]

    fit, evidence = _measure_evidence(survey, best, learn_candidate)
    edge_count, null_evidence = len(fit.network) if fit else 0, []
    if fit:
        edges = "1 edge" if edge_count == 1 else f"{edge_count:,} edges"
        notes += [f"From the whole survey, {best} learns {edges}.", *fit.notes]
    if edge_count and best.model.has_shared_rates:
        notes.append(f"{best.model.name} gives all species the same rates, so an edge may only stand in for a rate.")
    for index in range(permutations if edge_count and math.isfinite(evidence) else 0):
        report_progress("Shuffling", index / permutations)
        null_evidence.append(_measure_evidence(shuffle_visits(survey, rng), best, learn_candidate)[1])
    if failure_count := np.isnan(null_evidence).sum():
        notes.append(f"Shuffled surveys with no possible network, which count against the real one: {failure_count:,}.")
    adjusted_p = float(np.minimum(1, p_value * len(with_edges)))
    shuffled_evidence = np.where(np.isnan(null_evidence), np.inf, null_evidence)
    return Validation(scores, design, edge_count, adjusted_p, evidence, shuffled_evidence, tuple(notes))


def _list_candidates(model: Any, max_parents: Any) -> list[Candidate]:
    models, limits = (
        [*value] if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        for value in (model, max_parents)
    )
    for limit in () if max_parents is None else limits:
        check_integer("max_parents", limit)
    if not models or (max_parents is not None and not any(limits)):
        raise InputError("There are no edges to validate. Give at least one model, and a max_parents of 1 or more.")
    definitions = dict.fromkeys(map(resolve_model, models))
    return [
        Candidate(definition, limit)
        for definition in definitions
        for limit in sorted({0, *([definition.default_max_parents] if max_parents is None else limits)})
    ]


def _plan_folds(
    survey: Survey, hold_out: str | None, count: int, rng: np.random.Generator
) -> tuple[list[Fold], int, str]:
    """Return the folds, the axis whose indices count as independent units, and a description of both."""
    if hold_out is None:
        # At a new site a parent is confounded with the habitat, so true edges gain little there.
        is_short = survey.paired.any(0).sum() < MIN_STEPS_TO_HOLD_OUT_TIMES
        hold_out = "sites" if is_short and survey.paired.any(1).sum() > 1 else "times"
    check_choice("hold_out", hold_out, ("sites", "times"))
    folds = split_by_site(survey, count, rng) if hold_out == "sites" else split_by_time(survey, count)
    held_out = np.any([fold.held_out for fold in folds], axis=0)
    site_count, time_count = int(held_out.any(1).sum()), int(held_out.any(0).sum())
    if hold_out == "times":
        scope, by_time = "the final times", time_count >= min(site_count, MIN_UNIT_COUNT)
    else:
        scope, by_time = "each site in turn", site_count < min(time_count, MIN_UNIT_COUNT)
    units = f"{site_count:,} sites"
    if by_time:
        units = "1 time" if time_count == 1 else f"{time_count:,} times"
    design = f"Held out: {scope} (transitions: {held_out.sum():,}; folds: {len(folds)}). Errors are over {units}."
    return folds, int(by_time), design


def _cross_validate(survey: Survey, folds: Iterable[Fold], candidate: Candidate, learner: Learner) -> CrossValidation:
    probabilities, edge_counts = np.full(survey.presence[:, 1:].shape, np.nan), []
    for training, held_out in folds:
        try:
            fit = learner(training, candidate)
        except InfeasibleError as error:
            return CrossValidation(np.full_like(probabilities, np.nan), math.nan, str(error))
        probabilities[held_out] = fit.predict(survey)[held_out]
        edge_counts.append(len(fit.network))
    return CrossValidation(compute_log_losses(survey, probabilities), float(np.mean(edge_counts)))


def _rank_candidates(results: dict[Candidate, CrossValidation], axis: int) -> tuple[list[Candidate], pd.DataFrame]:
    """Return the candidates, best first, and their table. Log-losses are over the events that all of them forecast."""
    is_common = ~np.any([np.isnan(result.losses) for result in results.values() if not result.failure], axis=0)
    rows = {}
    for candidate, (losses, edge_count, failure) in results.items():
        gain, error, _ = compare_losses(results[candidate.edgeless].losses, losses, axis)
        rows[candidate] = {
            "edges": edge_count,
            "log_loss": math.nan if failure or not is_common.any() else losses[is_common].mean(),
            "impossible": np.isinf(losses).sum(),
            "gain": gain,
            "gain_error": error,
        }
    ranked = sorted(rows, key=lambda key: (math.isnan(loss := rows[key]["log_loss"]), rows[key]["impossible"], loss))
    for candidate, row in rows.items():
        row["behind"], row["behind_error"], _ = compare_losses(
            results[candidate].losses, results[ranked[0]].losses, axis
        )
    index = pd.MultiIndex.from_tuples([(model.name, limit) for model, limit in ranked], names=Candidate._fields)
    return ranked, pd.DataFrame([rows[candidate] for candidate in ranked], index)


def _measure_evidence(survey: Survey, candidate: Candidate, learner: Learner) -> tuple[Fit | None, float]:
    """Return the fit, and the log-likelihood that its edges add: ∞ if feasibility needs them, and NaN if it fails."""
    try:
        fit = learner(survey, candidate)
    except InfeasibleError:
        return None, math.nan
    if not len(fit.network):
        return fit, 0.0
    try:
        return fit, fit.log_likelihood - learner(survey, candidate.edgeless).log_likelihood
    except InfeasibleError:
        return fit, math.inf
