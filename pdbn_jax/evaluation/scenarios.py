"""What-if runs: the same future twice, with and without an intervention."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray

from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import is_known
from pdbn_jax.models.protocol import Predictor


class PathMeans(NamedTuple):
    """Probabilities of presence under one draw of the model, averaged over paths, for baseline and scenario."""

    persistence: Float[np.ndarray, "arms species"]
    occupancy: Float[np.ndarray, "arms steps+1 species"]


@dataclass(frozen=True, eq=False, repr=False)
class ScenarioResult:
    """The result of a what-if run, as plain data.

    Each table has the columns `baseline`, `scenario` and `difference`. Each of those comes with its 95% interval over
    draws of the network and parameters, as in `difference_low` and `difference_high`.

    Attributes:
        description: the intervention, as a sentence.
        persistence: by species, the probability of presence at the last step, at a site that has the species now. NaN
            if none has.
        occupancy: the same probability over all the sites, so that it counts colonisation too.
        trajectory: the occupancy by species and step. Step 0 is the initial state.
        notes: sentences on what the survey cannot tell about this intervention.
    """

    description: str
    persistence: pd.DataFrame
    occupancy: pd.DataFrame
    trajectory: pd.DataFrame
    notes: tuple[str, ...] = ()

    @classmethod
    def from_draws(cls, description: str, species: tuple[str, ...], draws: list[PathMeans], notes: list[str]) -> Self:
        persistence, occupancy = (np.stack(parts, axis=1) for parts in zip(*draws))
        species_index = pd.Index(species, name="species")
        step_index = pd.MultiIndex.from_product([species, range(occupancy.shape[2])], names=["species", "step"])
        return cls(
            description,
            _summarize_draws(species_index, *persistence),
            _summarize_draws(species_index, *occupancy[:, :, -1]),
            _summarize_draws(step_index, *occupancy.mT.reshape(2, len(draws), -1)),
            tuple(notes),
        )

    def __repr__(self) -> str:
        table = self.persistence.dropna().sort_values("difference", key=abs, ascending=False, kind="stable")
        columns = {
            name: [
                f"{mean:{sign}.2f} ({low:{sign}.2f} to {high:{sign}.2f})"
                for mean, low, high in table.filter(like=name).to_numpy().round(2) + 0.0
            ]
            for name, sign in {"baseline": "", "scenario": "", "difference": "+"}.items()
        }
        lines = [f"{self.description} Each species' chance of persisting, with 95% intervals:\n"]
        if len(table):
            lines.append(pd.DataFrame(columns, [*table.index]).to_string())
        if absent_count := len(self.persistence) - len(table):
            lines.append(f"Species at none of these sites now, and so not shown: {absent_count}.")
        return "\n".join([*lines, *self.notes])


def extend_survey(survey: Survey, steps: int) -> Survey:
    """The survey with more times, at which nothing is seen. Every condition holds its last known value."""

    def fill_forward(values: NDArray[Any]) -> NDArray[Any]:
        latest = np.maximum.accumulate(is_known(values) * np.arange(values.shape[1]), axis=1)
        return np.take_along_axis(values, np.pad(latest, [(0, 0), (0, steps)], "edge"), axis=1)

    season = survey.season
    if season is not None:
        stride = (np.diff(season) % 1).mean() if len(season) > 1 else 0
        season = np.r_[season, (season[-1] + stride * np.arange(1, steps + 1)) % 1]
    return replace(
        survey,
        presence=np.pad(survey.presence, [(0, 0), (0, steps), (0, 0)], constant_values=np.nan),
        times=(*survey.times, *(f"{survey.times[-1]} + {step + 1}" for step in range(steps))),
        protected=None if survey.protected is None else fill_forward(survey.protected),
        covariates={name: fill_forward(values) for name, values in survey.covariates.items()},
        effort=None if survey.effort is None else fill_forward(survey.effort),
        season=season,
    )


def select_times(survey: Survey, times: Int[np.ndarray, " kept"]) -> Survey:
    """The survey of the times at these positions."""
    return replace(
        survey,
        presence=survey.presence[:, times],
        times=tuple(survey.times[time] for time in times),
        protected=None if survey.protected is None else survey.protected[:, times],
        covariates={name: values[:, times] for name, values in survey.covariates.items()},
        effort=None if survey.effort is None else survey.effort[:, times],
        season=None if survey.season is None else survey.season[times],
    )


def branch_survey(survey: Survey, steps: int, count: int) -> tuple[Survey, Int[np.ndarray, "steps branches"]]:
    """The survey followed by several futures, and the time at which each step of each starts.

    Every future has times of its own, so that a model can draw independent time effects for each.
    """
    past = len(survey.times)
    whole = select_times(extend_survey(survey, steps), np.r_[:past, np.tile(np.arange(past - 1, past + steps), count)])
    starts = past + np.arange(count * (steps + 1)).reshape(count, -1)
    return replace(whole, times=(*survey.times, *(f"future {time}" for time in starts.flat))), starts.T[:-1]


def simulate_paired_paths(
    baseline: Predictor,
    scenario: Predictor,
    site: Int[np.ndarray, " rows"],
    times: Int[np.ndarray, "steps rows"],
    initial_presence: Bool[np.ndarray, "rows species"],
    is_removed: Bool[np.ndarray, " species"],
    rng: np.random.Generator,
) -> PathMeans:
    """Simulate one path per row, without the intervention and with it. A row with a NaN forecast is left out.

    Both arms take the same random numbers, so a species that the intervention cannot reach differs by exactly 0.
    """
    states, is_imputed = np.stack([initial_presence, initial_presence & ~is_removed]), np.zeros(len(site), bool)
    occupancy = [states.mean(1)]
    for time in times:
        arms = baseline(site, time, states[0], is_imputed), scenario(site, time, states[1], is_imputed) * ~is_removed
        probabilities = np.stack(arms)
        is_known_row = ~np.isnan(probabilities).any(0)
        occupancy.append(_average_rows(probabilities, is_known_row))
        states = rng.random(initial_presence.shape, np.float32) < probabilities
    return PathMeans(_average_rows(probabilities, is_known_row & initial_presence), np.stack(occupancy, axis=1))


def _average_rows(values: Float[np.ndarray, "arms rows species"], mask: Bool[np.ndarray, "rows species"]) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return values.sum(1, where=mask) / mask.sum(0)


def _summarize_draws(
    index: pd.Index, baseline: Float[np.ndarray, "draws rows"], scenario: Float[np.ndarray, "draws rows"]
) -> pd.DataFrame:
    columns: dict[str, np.ndarray] = {}
    for name, draws in {"baseline": baseline, "scenario": scenario, "difference": scenario - baseline}.items():
        # Unlike the default, these plotting positions give a new draw the nominal coverage.
        low, high = np.quantile(draws, [0.025, 0.975], axis=0, method="weibull")
        columns |= {name: draws.mean(0), f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(columns, index)
