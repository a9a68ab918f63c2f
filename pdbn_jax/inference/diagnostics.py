"""Conversion of draws to ArviZ's format, and convergence diagnostics."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pdbn_jax.errors import InputError

if TYPE_CHECKING:
    from xarray import DataTree

MAX_R_HAT = 1.02
MIN_EFFECTIVE_SAMPLE_SIZE = 400
MAX_DIVERGENCE_RATE = 0.005
DIMENSIONS = ("chain", "draw")


def check_variable_names(names: Iterable[str]) -> None:
    """Raise InputError for a parameter whose draws cannot be stored under its name in xarray and netCDF."""
    for name in names:
        if name in (*DIMENSIONS, "", ".", "..") or "/" in name or not name.isprintable():
            raise InputError(
                f'Cannot store the draws of parameter {name!r}: a name must be printable, must not contain "/", and '
                'must not be "chain", "draw", "." or "..". Rename the parameter in the model.'
            )


def merge_parameter_draws(
    model_draws: dict[str, np.ndarray], prior_draws: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return both mappings as one. A parameter of the prior gets the prefix "prior_" if the model uses its name."""
    merged_draws = dict(model_draws)
    for name, values in prior_draws.items():
        while name in merged_draws:
            name = f"prior_{name}"
        merged_draws[name] = values
    return merged_draws


def build_data_tree(parameters: dict[str, np.ndarray], statistics: dict[str, np.ndarray]) -> DataTree:
    """Return arrays of shape (chains, draws) as a tree, which ArviZ accepts both before and after version 1.0."""
    import xarray

    def build_dataset(arrays: dict[str, np.ndarray]) -> xarray.Dataset:
        coordinates = dict(zip(DIMENSIONS, map(np.arange, next(iter(arrays.values())).shape)))
        return xarray.Dataset({name: (tuple(coordinates), values) for name, values in arrays.items()}, coordinates)

    return xarray.DataTree.from_dict(
        {"posterior": build_dataset(parameters), "sample_stats": build_dataset(statistics)}
    )


def summarize_draws(draws: DataTree) -> pd.DataFrame:
    """Return each parameter's `mean`, `sd`, the 95% interval from `low` to `high`, `r_hat` and the bulk `ess`."""
    import arviz

    values = draws["posterior"].to_dataset()
    with np.errstate(invalid="ignore", divide="ignore"):  # constant draws have no R-hat
        r_hat = arviz.rhat(values) if values.sizes["chain"] > 1 else values.mean() * np.nan
        ess = arviz.ess(values)
    rows = {
        name: [array.mean(), array.std(), *np.quantile(array, [0.025, 0.975]), r_hat[name], ess[name]]
        for name, array in values.items()
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["mean", "sd", "low", "high", "r_hat", "ess"]).map(float)


def describe_convergence(table: pd.DataFrame, divergence_count: int, draw_count: int) -> str:
    """Return a verdict that names each failed diagnostic. `table` is from `summarize_draws`."""
    max_r_hat, min_ess, failures = table["r_hat"].max(), table["ess"].min(), []
    if max_r_hat > MAX_R_HAT:
        failures.append(f"R-hat reaches {max_r_hat:.3f}, above {MAX_R_HAT}")
    if table["r_hat"].isna().any():
        failures.append("R-hat is undefined, because it requires two or more chains with non-constant draws")
    if min_ess < MIN_EFFECTIVE_SAMPLE_SIZE:
        failures.append(f"there are only {min_ess:.0f} effective draws, under {MIN_EFFECTIVE_SAMPLE_SIZE}")
    if divergence_count > MAX_DIVERGENCE_RATE * draw_count:
        failures.append(f"{divergence_count} draws diverged")
    if failures:
        return f"Do not rely on these draws: {'; '.join(failures)}. Increase draws or chains."
    return f"The chains agree: R-hat is at most {max_r_hat:.3f}, with at least {min_ess:.0f} effective draws."
