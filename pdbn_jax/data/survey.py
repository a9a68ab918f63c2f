"""Presence and absence of species, at sites, over evenly spaced times."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike, NDArray

from pdbn_jax.data.names import resolve_species_names
from pdbn_jax.errors import InputError

MAX_CELLS = 500_000_000  # sites × times × species


@dataclass(frozen=True)
class ReadingMetadata:
    """How `read_survey` read a survey. It is saved as JSON, and contains no path.

    Attributes:
        options: the options, with the step that was inferred.
        lists_all_species: whether a species that the survey lacks was absent, as in a long table.
        has_site_column: if False, the only site has the default name.
        has_visit_table: whether `visits` was given.
        site_table_columns: the covariates, and "protected", that `site_table` supplied.
    """

    options: dict[str, Any]
    lists_all_species: bool
    has_site_column: bool
    has_visit_table: bool
    site_table_columns: Sequence[str]


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """Records of species by site and time. Create one with `read_survey`, `simulate` or `Survey.from_arrays`.

    Attributes:
        presence: 1 for present, 0 for absent, NaN for unobserved.
        species, sites, times: the names along the axes. Times are one step apart, surveyed or not.
        protected: 1 or 0, NaN where unknown; None if the survey does not record protection.
        covariates: arrays of (sites, times). Numbers have NaN where unknown; categories are text, with "".
        effort: the sampling effort of each step, NaN where unknown.
        season: the fraction of the year at which each time starts, if steps are shorter than a year.
        notes: sentences on what the reader understood, excluded or assumed.
        reading: None unless the survey is from `read_survey`.
        site_namespace: set by `from_arrays`, whose default site names identify a site only within one namespace.
    """

    presence: Float[np.ndarray, "sites times species"]
    species: tuple[str, ...]
    sites: tuple[str, ...]
    times: tuple[str, ...]
    protected: Float[np.ndarray, "sites times"] | None = None
    covariates: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    effort: Float[np.ndarray, "sites times"] | None = None
    season: Float[np.ndarray, " times"] | None = None
    notes: tuple[str, ...] = ()
    reading: ReadingMetadata | None = None
    site_namespace: str | None = None

    @classmethod
    def from_arrays(
        cls,
        presence: ArrayLike,
        *,
        protected: ArrayLike | None = None,
        covariates: Mapping[str, ArrayLike] | None = None,
        species: Iterable[object] | None = None,
    ) -> Self:
        """Return a survey from `presence`, shaped (sites, times, species) or (times, species).

        Any count above 0 is present, and NaN is unobserved. `protected` and each covariate are shaped
        (sites, times) or (times,).
        """
        counts = _convert_counts(presence, "presence")
        if counts.ndim not in (2, 3) or not counts.size:
            raise InputError(f"presence has shape {counts.shape}. Give (sites, times, species) or (times, species).")
        counts = counts.reshape(-1, *counts.shape[-2:])
        site_count, time_count, species_count = counts.shape
        shape = site_count, time_count
        if protected is not None:
            protected = _broadcast_to_grid(np.sign(_convert_counts(protected, "protected")), "protected", shape)
        return cls(
            presence=reduce_to_presence(counts),
            species=resolve_species_names(species, species_count),
            sites=tuple(str(site + 1) for site in range(site_count)),
            times=tuple(str(time + 1) for time in range(time_count)),
            protected=protected,
            covariates={
                str(name): _broadcast_to_grid(_convert_covariate(values, name), f'Covariate "{name}"', shape)
                for name, values in (covariates or {}).items()
            },
            site_namespace=uuid.uuid4().hex,
        )

    @cached_property
    def visited(self) -> Bool[np.ndarray, "sites times"]:
        """Where at least one species was observed."""
        return ~np.isnan(self.presence).all(-1)

    @cached_property
    def paired(self) -> Bool[np.ndarray, "sites steps"]:
        """The steps surveyed at both ends."""
        return self.visited[:, :-1] & self.visited[:, 1:]

    @property
    def n_transitions(self) -> int:
        """The number of (site, step) pairs surveyed at both ends."""
        return int(self.paired.sum())

    def at_sites(self, sites: NDArray[np.intp]) -> Self:
        """Return the survey of the sites at these indices."""
        return replace(
            self,
            presence=self.presence[sites],
            sites=tuple(self.sites[site] for site in sites),
            protected=None if self.protected is None else self.protected[sites],
            covariates={name: values[sites] for name, values in self.covariates.items()},
            effort=None if self.effort is None else self.effort[sites],
        )

    def __repr__(self) -> str:
        sites, times, species = self.presence.shape
        return f"Survey({species} species, {sites} sites, {times} times, {self.n_transitions} transitions)"


def reduce_to_presence(abundance: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return 1 where `abundance` is positive, 0 where it is 0, and NaN where it is NaN."""
    return np.sign(abundance)


def _convert_counts(values: ArrayLike, name: str) -> NDArray[np.float32]:
    try:
        counts = np.asarray(values, np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if (counts < 0).any():
        index = tuple(np.argwhere(counts < 0)[0].tolist())
        raise InputError(f"{name}{list(index)} is {counts[index]:g}, which is not a count. Use NaN for unobserved.")
    return counts


def _convert_covariate(values: ArrayLike, name: str) -> NDArray[Any]:
    array = np.asarray(values)
    try:
        numbers = array.astype(float)
    except TypeError, ValueError:
        numbers = None
    # float("1_1") is 11.
    if numbers is None or (array.dtype.kind in "OUST" and (np.strings.find(array.astype(str), "_") >= 0).any()):
        return np.where(np.equal(array, None) | (array != array), "", array.astype(str))  # type: ignore[call-overload]
    if np.isinf(numbers).any():
        raise InputError(f'Covariate "{name}" has an infinite value. Use NaN for unknown.')
    return numbers


def _broadcast_to_grid(values: NDArray[Any], name: str, shape: tuple[int, int]) -> NDArray[Any]:
    if values.shape not in (shape, shape[1:]):
        raise InputError(f"{name} has shape {values.shape}. Give {shape} or {shape[1:]}: sites by times.")
    return np.broadcast_to(values, shape)
