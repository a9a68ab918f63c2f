"""The options for reading a survey, which several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import pdbn_jax as pdbn
from pdbn_jax.cli.options import collect_set_options, parse_assignments
from pdbn_jax.errors import InputError

if TYPE_CHECKING:
    from pdbn_jax.data.survey import Survey


@Parameter(name="*", group="Reading the survey")
@dataclass(frozen=True)
class Reading:
    """How to read a survey.

    Args:
        site: The column that names the site. Repeat it if several do.
        time: The column of times or dates. Repeat it for year, month and day.
        species: The column of species, in a long table. Repeat it for genus and epithet.
        count: The column of counts, in a long table.
        protected: The column that says whether the site is protected.
        covariates: A column that is a covariate. Repeatable.
        ignore: A column to exclude. Repeatable.
        step: The time from one step to the next: a number, or year, quarter, month, week or day.
        year_start: The month, from 1 to 12, in which a yearly step begins.
        date_format: The format of the dates, as in "%d/%m/%y".
        sheet: The workbook's sheet. Repeat it to stack several; with no time column, their names are the times.
        where: Keep only these rows, as in "period > 0 and note1 != 4".
        only_species: A species to keep. Repeatable.
        rename: OLD=NEW, for a species. Repeatable.
        codes: TEXT=VALUE, for a cell: X=1, =0 for an empty cell, or -999=None for unobserved. Repeatable.
        species_rows: Species are rows, and times or samples are columns.
        site_table: A second table of covariates, by site and perhaps time.
        visits: A table of the visits that were made. At a visit with no record, every species is absent.
        sample: The column that identifies a visit. --visits is joined on it.
        effort: The column of survey effort, or "visits" to count the visits in each step.
        encoding: The encoding of text files, such as cp1250. By default UTF-8, UTF-16 or Windows-1252.
    """

    site: list[str] | None = None
    time: list[str] | None = None
    species: list[str] | None = None
    count: str | None = None
    protected: str | None = None
    covariates: Annotated[list[str] | None, Parameter(name=["--covariate", "--covariates"])] = None
    ignore: list[str] | None = None
    step: str | None = None
    year_start: int | None = None
    date_format: str | None = None
    sheet: list[str] | None = None
    where: str | None = None
    only_species: list[str] | None = None
    rename: list[str] | None = None
    codes: Annotated[list[str] | None, Parameter(name=["--codes", "--code"], allow_leading_hyphen=True)] = None
    species_rows: bool | None = None
    site_table: Path | None = None
    visits: Path | None = None
    sample: str | None = None
    effort: str | None = None
    encoding: str | None = None

    def read(self, path: Path, like: "Survey | None" = None) -> "Survey":
        options: dict[str, Any] = collect_set_options(self)
        if self.rename:
            options["rename"] = parse_assignments("--rename", self.rename)
        if self.codes:
            options["codes"] = {
                text: _parse_code(text, value) for text, value in parse_assignments("--codes", self.codes).items()
            }
        return pdbn.read_survey(path, like=like, **options)


def _parse_code(text: str, value: str) -> float | None:
    if value.strip().lower() in ("", "none", "na", "null"):
        return None
    try:
        return float(value)
    except ValueError:
        raise InputError(f'--codes is "{text}={value}". The value must be a number, or None for unobserved.') from None
