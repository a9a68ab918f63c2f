from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from pdbn_jax.cli.model_files import load_result
from pdbn_jax.cli.options import collect_set_options, parse_assignments, protect_inputs
from pdbn_jax.cli.progress import show_progress
from pdbn_jax.cli.reading import Reading
from pdbn_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MAX_PRINTED_ROWS = 40


@Parameter(name="*", group="What if")
@dataclass(frozen=True)
class WhatIf:
    """Any of these asks for a what-if run in place of the forecast.

    Args:
        remove: A species to take out and keep out. Repeatable.
        protect: Protect the sites from now on, or lift their protection.
        set_covariate: NAME=VALUE, for a covariate to set from now on. Repeatable.
        plot: A picture (.pdf, .svg, .png) for the trajectories.
        sites: A site at which to intervene. Repeatable. By default all.
        steps: How far to look ahead. By default 5.
        draws: How many networks and parameters to try. By default 100.
        seed: Seeds the run.
    """

    remove: list[str] | None = None
    protect: bool | None = None
    set_covariate: Annotated[list[str] | None, Parameter(name=["--set-covariate", "--set"])] = None
    plot: Path | None = None
    sites: Annotated[list[str] | None, Parameter(name=["--sites", "--at"])] = None
    steps: int | None = None
    draws: int | None = None
    seed: int | None = None


NO_CHANGE = WhatIf()


def predict(
    folder: Path,
    survey: Path | None = None,
    /,
    *,
    out: Path | None = None,
    model: str | None = None,
    what_if: WhatIf = NO_CHANGE,
    reading: Reading = Reading(),
) -> None:
    """Forecast the step after each site's last visit, or see what an intervention would change.

    Args:
        folder: The folder of a result.
        survey: The survey to start from. One visit is enough. It is read with the fit's options, unless they are given.
            By default, the fitted survey.
        out: A CSV file for the whole table.
        model: FILE.py:NAME, for a result from your own model. A result holds no code.
    """
    from pdbn_jax.io.atomic_write import stage_file
    from pdbn_jax.io.manifest import list_result_files
    from pdbn_jax.io.writers import write_table

    if survey is None and collect_set_options(reading):
        raise InputError("Options for reading a survey need the survey's file too. Give it after the folder.")
    fit = load_result(folder, model)
    if out:
        if out.is_dir() or out.suffix.lower() not in ("", ".csv", ".txt"):
            raise InputError(f"Cannot write {out}: give the name of a CSV file.")
        protect_inputs([out], survey, reading.site_table, reading.visits, *list_result_files(folder))
    data = reading.read(survey, like=fit.survey) if survey else fit.survey
    if what_if == NO_CHANGE:
        table = fit.forecast(data)
        text = _format_forecast(table)
    else:
        if what_if.plot:
            from pdbn_jax.report.trajectory_plot import check_trajectory_path

            check_trajectory_path(what_if.plot)
        options = collect_set_options(replace(what_if, set_covariate=None, plot=None))
        covariates = parse_assignments("--set-covariate", what_if.set_covariate)
        with show_progress() as progress:
            scenario = fit.what_if(data, **options, covariates=covariates, progress=progress)
        if what_if.plot:
            scenario.export(what_if.plot)
        table, text = scenario.persistence.reset_index(), repr(scenario)
    if out:
        with stage_file(out) as staging_path:
            write_table(table, staging_path)
        text += f"\n\nSaved in {out}"
    if survey:
        print(*data.notes, "", sep="\n")
    print(text)


def _format_forecast(table: "pd.DataFrame") -> str:
    """Return the whole forecast if it is short, and otherwise its mean over sites."""
    if len(table) <= MAX_PRINTED_ROWS or table["site"].nunique() == 1:
        rows = table.to_string(index=False, float_format="%.3f", na_rep="-")
        return f"The chance of presence one step after each site's last visit:\n\n{rows}"
    means = table.groupby("species", sort=False)[["present", "probability"]].mean().astype(float)
    rows = means.set_axis(["last visit", "next step"], axis="columns").rename_axis(None)
    return (
        f"The share of {table['site'].nunique():,} sites that hold each species. --out gives every site.\n\n"
        f"{rows.to_string(float_format='%.3f', na_rep='-')}"
    )
