"""The parameters that all species share. `linear_predictor` has the model's formula.

Each coefficient of a species has a Gaussian prior, and is integrated out when a parent set is scored. An edge's effect
has the prior Normal(sign · beta, beta_sd²).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

from pdbn_jax.errors import InputError, check_choice, check_number

ZERO_MEAN_GROUPS = ("site", "time", "trend", "season", "habitat", "factor")
DEFAULT_MEANS = {"baseline": -1.0, "persistence": 2.0}
DEFAULT_SDS = {"baseline": 1.5, "persistence": 1.0, "regional": 1.0}
OTHER_DEFAULT_SD = 0.5


@dataclass(frozen=True, eq=False)
class FieldTheta:
    """The prior of the edges' effects, and the prior of each group of a species' other coefficients.

    Attributes:
        has_site_trends: whether a slope for each site is also projected out of the sources.
        factor_count: the number of latent factors in use.
    """

    groups: tuple[str, ...]
    mean: Float[np.ndarray, " groups"]
    sd: Float[np.ndarray, " groups"]
    beta: float = 1.0
    beta_sd: float = 0.0
    has_site_trends: bool = False
    factor_count: int = 0

    @classmethod
    def from_defaults(cls, groups: tuple[str, ...]) -> Self:
        mean = [DEFAULT_MEANS.get(name, 0.0) for name in groups]
        return cls(groups, np.array(mean), np.array([DEFAULT_SDS.get(name, OTHER_DEFAULT_SD) for name in groups]))

    @classmethod
    def from_mapping(
        cls, parameters: Mapping[str, float | None], groups: tuple[str, ...], max_factor_count: int = 0
    ) -> Self:
        """A parameter that is missing, None or NaN takes its default."""
        if not isinstance(parameters, Mapping):
            raise InputError(f'parameters is {parameters!r}. Give a mapping, such as {{"beta": 1.5}}.')
        all_groups = tuple(dict.fromkeys((*groups, *DEFAULT_SDS, *ZERO_MEAN_GROUPS)))
        values = cls.from_defaults(all_groups).to_mapping() | {"site_trends": 0.0, "factor_count": max_factor_count}
        non_negative = {"beta", "beta_sd", "factor_count"} | {f"{name}_sd" for name in all_groups} - {*all_groups}
        for name, value in parameters.items():
            check_choice("parameter", name, values)
            if value is not None and value == value:
                check_number(name, value, minimum=0 if name in non_negative else -np.inf)
                values[name] = float(value)
        return cls(
            groups,
            np.array([values.get(name, 0.0) for name in groups]),
            np.array([values[f"{name}_sd"] for name in groups]),
            values["beta"],
            values["beta_sd"],
            bool(values["site_trends"]),
            min(int(values["factor_count"]), max_factor_count),
        )

    def to_mapping(self) -> dict[str, float]:
        values = {"beta": self.beta, "beta_sd": self.beta_sd}
        for name, mean, sd in zip(self.groups, self.mean.tolist(), self.sd.tolist()):
            if name not in ZERO_MEAN_GROUPS:
                values[name] = mean
            values[f"{name}_sd"] = sd
        if "factor" in self.groups:
            values["factor_count"] = float(self.factor_count)
        if self.has_site_trends:
            values["site_trends"] = 1.0
        return values
