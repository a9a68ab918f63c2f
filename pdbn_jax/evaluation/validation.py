"""Do the edges carry any signal? Held-out scores, and surveys whose lags are shuffled away."""

import math
import textwrap
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.special import stdtr

from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import InputError
from pdbn_jax.evaluation.scenarios import select_times

SIGNIFICANCE_LEVEL = 0.05
FINAL_SHARE = 1 / 3  # of the transitions, when times are held out

type Losses = Float[np.ndarray, "sites steps species"]
"""Minus the log-probability of what happened: infinite if it was impossible, and NaN if it is not scored."""


class Fold(NamedTuple):
    """A survey to learn from, and the steps of the whole survey to score on, of which it holds nothing."""

    training: Survey
    held_out: Bool[np.ndarray, "sites steps"]


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """The result of `validate`.

    Attributes:
        scores: by `model` and `max_parents`, the best first. `log_loss` is per held-out event, and is infinite if any
            was `impossible`. `gain` is its fall from the same model with no edges, and `behind` its rise from the best
            row. Each has a standard error, as in `gain_error`, and leaves out events that either side found
            impossible. `edges` is the mean over folds. A model with no possible network has NaN.
        design: what was held out, in words.
        edges: how many the best model with parents learns from the whole survey. What follows is about that model.
        held_out_p: one-sided, for its `gain`, multiplied by the number of models with parents that were tried.
        evidence: the log-likelihood that its edges add on the whole survey.
        shuffled_evidence: the same on each shuffled survey.
        notes: sentences on what was left out or could not be done.
    """

    scores: pd.DataFrame
    design: str
    edges: int
    held_out_p: float
    evidence: float
    shuffled_evidence: Float[np.ndarray, " permutations"]
    notes: tuple[str, ...]

    @property
    def permutation_p(self) -> float:
        """The share of surveys, the real one included, whose edges add as much as the real ones. NaN with no test."""
        shuffled = self.shuffled_evidence
        return float((1 + (shuffled >= self.evidence).sum()) / (1 + len(shuffled))) if len(shuffled) else math.nan

    @property
    def signal(self) -> bool:
        """Whether there are edges, they improve held-out forecasts, and shuffles do not match them, at the 5% level."""
        return self.edges > 0 and self.held_out_p <= SIGNIFICANCE_LEVEL and not self.permutation_p > SIGNIFICANCE_LEVEL

    @property
    def verdict(self) -> str:
        """The answer, in a sentence."""
        if self.evidence == 0 and not self.edges:
            return "No signal: no edges are learnt from this survey."
        if math.isnan(self.held_out_p):
            return "Cannot tell whether the edges carry signal: they could not be scored against having none."
        forecasts, lags = self.held_out_p <= SIGNIFICANCE_LEVEL, self.permutation_p <= SIGNIFICANCE_LEVEL
        clause = f"they {'improve' if forecasts else 'do not clearly improve'} held-out forecasts "
        clause += "(p < 0.001)" if self.held_out_p < 0.001 else f"(p = {self.held_out_p:.2g})"
        if len(self.shuffled_evidence):
            clause += (
                f", {'and' if forecasts == lags else 'but'} they are {'' if lags else 'not clearly '}stronger than "
                f"edges learnt from shuffled visits (p = {self.permutation_p:.2g})"
            )
        answer = "carry signal" if self.signal else "may carry signal" if lags else "show no clear signal"
        return f"The edges {answer}: {clause}."

    def __repr__(self) -> str:
        table = self.scores.reset_index().to_string(
            index=False, float_format="%.4f", na_rep="-", formatters={"edges": "{:.1f}".format}
        )
        remarks = "\n".join(textwrap.fill(sentence, 110) for sentence in (self.design, *self.notes))
        return f"{textwrap.fill(self.verdict, 110)}\n\n{table}\n\n{remarks}"


def split_by_site(survey: Survey, count: int, rng: np.random.Generator) -> list[Fold]:
    """Each site is held out once."""
    sites = rng.permutation(np.flatnonzero(survey.paired.any(1)))
    if len(sites) < 2 or count < 2:
        raise InputError(
            'Holding out sites needs two folds, and two sites with consecutive visits. Set hold_out to "times".'
        )
    masks = [np.isin(range(len(survey.sites)), part) for part in np.array_split(sites, min(count, len(sites)))]
    return [Fold(survey.at_sites(np.flatnonzero(~mask)), survey.paired & mask[:, None]) for mask in masks]


def split_by_time(survey: Survey, count: int) -> list[Fold]:
    """The final times, in blocks. Each is forecast from all that came before it."""
    steps = np.flatnonzero(survey.paired.any(0))
    if len(steps) < 2:
        raise InputError("Holding out times needs two steps surveyed at both ends. Hold out sites, if there are two.")
    remaining = survey.paired.sum(0)[steps][::-1].cumsum()[::-1]
    final = steps[-max(1, int((remaining <= FINAL_SHARE * survey.n_transitions).sum())) :]
    return [
        Fold(
            select_times(survey, np.arange(block[0] + 1)), survey.paired & np.isin(range(len(survey.times) - 1), block)
        )
        for block in np.array_split(final, min(count, len(final)))
    ]


def shuffle_visits(survey: Survey, rng: np.random.Generator) -> Survey:
    """Each site's visits in a random order, all species together and with their effort, on the same dates."""
    site, time = np.nonzero(survey.visited)
    source = np.indices(survey.visited.shape)[1]
    source[site, time] = time[np.lexsort((rng.random(len(site)), site))]
    return replace(
        survey,
        presence=np.take_along_axis(survey.presence, source[..., None], axis=1),
        effort=None if survey.effort is None else np.take_along_axis(survey.effort, source, axis=1),
    )


def compute_log_losses(survey: Survey, chances: Float[np.ndarray, "sites steps species"]) -> Losses:
    """A species is scored where it was observed at both ends of a step."""
    before, after = survey.presence[:, :-1], survey.presence[:, 1:]
    with np.errstate(divide="ignore"):
        return np.where(np.isnan(before + after), np.nan, -np.log(np.where(after == 1, chances, 1 - chances)))


def compare_losses(worse: Losses, better: Losses, axis: int) -> tuple[float, float, float]:
    """The mean fall in loss, its standard error, and the one-sided p of a t-test.

    Events at one site, or at one time, are not independent. So the units are the positions along `axis`.
    """
    both = np.isfinite(worse) & np.isfinite(better)
    others = 1 - axis, 2
    sums, counts = np.subtract(worse, better, np.zeros(both.shape), where=both).sum(others), both.sum(others)
    units = np.count_nonzero(counts)
    mean = sums.sum() / counts.sum() if units else math.nan
    if units < 2:
        return mean, math.nan, math.nan
    error = math.sqrt(((sums - mean * counts) ** 2).sum() * units / (units - 1)) / counts.sum()
    return mean, error, float(stdtr(units - 1, -mean / error) if error else mean <= 0)
