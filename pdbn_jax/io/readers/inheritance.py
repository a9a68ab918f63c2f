"""Reading a new table with the options and site covariates of an earlier survey (`like`)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pdbn_jax.data.names import match_spellings, normalize_site_name
from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import get_covariate
from pdbn_jax.errors import InputError
from pdbn_jax.io.readers.notes import format_option
from pdbn_jax.io.readers.options import ReadOptions
from pdbn_jax.io.readers.table import Table
from pdbn_jax.io.readers.where import parse_filter


def get_inherited_options(like: Survey | None) -> dict[str, Any]:
    """Return the options that `like` was read with, or those that `write_survey` implies if it was not read."""
    if like is None:
        return {}
    defaults: dict[str, Any] = {"covariates": list(like.covariates)}
    if like.effort is not None:
        defaults["effort"] = "effort"
    return defaults | (like.reading.options if like.reading else {})


def drop_inapplicable_options(options: ReadOptions, tables: Sequence[Table], notes: list[str]) -> ReadOptions:
    """Return `options` without the inherited ones that name columns which none of `tables` has."""

    def has_columns(names: Sequence[str]) -> bool:
        return all(any(table.has_columns([name]) for table in tables) for name in names)

    changes: dict[str, Any] = {}
    for option in options.inherited:
        if option in ("covariates", "ignore"):
            changes[option] = tuple(name for name in getattr(options, option) if has_columns([name]))
        elif option in ("site", "time", "species") and not has_columns(getattr(options, option)):
            # A table may be wide instead, but without a site column its sites would be pooled.
            if option == "species" or has_columns([option]):
                changes[option] = ()
        elif option in ("count", "protected", "sample", "effort") and not has_columns(options.get_column_names(option)):
            changes[option] = "visits" if option == "effort" and options.effort == "visits" else None
        elif option == "where":
            if all(has_columns(condition.column_names) for condition in parse_filter(options.where)):
                notes.append('The earlier filter was applied again. To read every row, pass where="" (--where "").')
            else:
                changes[option] = None
                notes.append("The earlier filter was not applied, since the table lacks its columns.")
    return replace(options, **changes)


def require_visit_table(like: Survey, table: Table, options: ReadOptions) -> None:
    """Reject a long table without its table of visits, since a last visit with no record would be missed."""
    if like.reading and like.reading.has_visit_table and table.has_columns(options.species or ["species"]):
        raise InputError(
            f"The fitted survey was read with a table of visits, so {table.source_name} needs one too. "
            f"Give it with {format_option('visits')}."
        )


def copy_site_covariates(survey: Survey, like: Survey) -> Survey:
    """Return `survey` with the columns that a site table gave `like`, if they are constant at each site."""
    sites = pd.Index(like.sites).get_indexer(match_spellings(survey.sites, like.sites, normalize_site_name))
    for name in like.reading.site_table_columns if like.reading else ():
        if name in survey.covariates or (name == "protected" and survey.protected is not None):
            continue
        values = get_covariate(like, name)
        if (pd.DataFrame(values).nunique(axis="columns", dropna=False) > 1).any():
            raise InputError(
                f'"{name}" came from a site table and varies with time. Give it with {format_option("site_table")}.'
            )
        site_values = np.where(sites >= 0, values[sites, 0], np.nan if values.dtype.kind == "f" else "")
        grid = np.broadcast_to(site_values[:, None], survey.visited.shape)
        if name == "protected":
            survey = replace(survey, protected=grid)
        else:
            survey = replace(survey, covariates={**survey.covariates, name: grid})
    return survey
