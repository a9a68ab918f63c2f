"""A survey as rows: one site, from one time to the next."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray

from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import InputError, format_names


@dataclass(frozen=True, eq=False)
class Transitions:
    """The steps that a model can learn from.

    Species are sorted by name, so that no result depends on the order of a file's columns.

    Attributes:
        before: presence at the start. An unobserved cell holds the last state seen at the site.
        after: presence at the end.
        observed: whether the species was observed at both ends. Only then is its own transition used.
        guessed: whether `before` holds a guess.
        covariates: the values at the start.
    """

    species: tuple[str, ...]
    before: Bool[np.ndarray, "rows species"]
    after: Bool[np.ndarray, "rows species"]
    observed: Bool[np.ndarray, "rows species"]
    guessed: Bool[np.ndarray, "rows species"]
    covariates: dict[str, NDArray[Any]]
    site: Int[np.ndarray, " rows"]
    time: Int[np.ndarray, " rows"]

    @classmethod
    def from_survey(cls, survey: Survey, covariates: tuple[str, ...] = ()) -> Self:
        """The steps surveyed at both ends at which all the named covariates are known."""
        columns = {name: get_covariate(survey, name) for name in covariates}
        usable = survey.paired.copy()
        for values in columns.values():
            usable &= is_known(values[:, :-1])
        if not usable.any():
            cause = "has every covariate" if survey.paired.any() else "was surveyed at both ends"
            raise InputError(f"No step {cause}. At least one site needs two consecutive times.")
        site, time = np.nonzero(usable)
        order = sorted(range(len(survey.species)), key=survey.species.__getitem__)
        states = forward_fill(survey.presence, compute_modal_states(survey))[..., order]
        unobserved = np.isnan(survey.presence)[..., order]
        return cls(
            species=tuple(survey.species[i] for i in order),
            before=states[site, time],
            after=states[site, time + 1],
            observed=~(unobserved[site, time] | unobserved[site, time + 1]),
            guessed=unobserved[site, time],
            covariates={name: values[site, time] for name, values in columns.items()},
            site=site,
            time=time,
        )

    @property
    def constant(self) -> Bool[np.ndarray, " species"]:
        """The species whose state as a parent never varies."""
        return (self.before == self.before[0]).all(0)


def get_covariate(survey: Survey, name: str) -> NDArray[Any]:
    """A covariate by name. "protected" is one too, and is 0 throughout if the survey does not record it."""
    if name == "protected" and survey.protected is not None:
        return survey.protected
    if name in survey.covariates:
        return survey.covariates[name]
    if name == "protected":
        return np.zeros(survey.presence.shape[:2], np.float32)
    available = format_names(["protected", *survey.covariates])
    raise InputError(f'The model uses covariate "{name}", which this survey lacks. It has {available}.')


def is_known(values: NDArray[Any]) -> NDArray[np.bool_]:
    return ~np.isnan(values) if values.dtype.kind == "f" else values != ""


def compute_modal_states(survey: Survey) -> Bool[np.ndarray, " species"]:
    return (survey.presence == 1).sum((0, 1)) > (survey.presence == 0).sum((0, 1))


def forward_fill(
    presence: Float[np.ndarray, "sites times species"], usual: Bool[np.ndarray, " species"]
) -> Bool[np.ndarray, "sites times species"]:
    """Each unobserved cell takes the last state seen at its site, or the `usual` one if there is none."""
    states, unobserved = presence == 1, np.isnan(presence)
    for time in np.flatnonzero(unobserved.any((0, 2))):
        np.copyto(states[:, time], states[:, time - 1] if time else usual, where=unobserved[:, time])
    return states


def get_covariate_names(survey: Survey) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*["protected"] * (survey.protected is not None), *survey.covariates)))
