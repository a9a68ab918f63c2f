"""Removing site names and local paths from the text of a report."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

from pdbn_jax.results import FitResult

PLACEHOLDER = "REDACTED"
MIN_UNQUOTED_NAME_LENGTH = 4  # a shorter site name, such as "1" or "a", occurs in most sentences by coincidence

_PRIVATE_OPTIONS = ("--where", "--scheduler")  # a filter can name a site that it excluded from the survey
_ROOTED_PATH = r"(?:~|\.\.?|[A-Za-z]:)?[/\\]\S"
_ROOTED_PATH_PATTERN = re.compile(rf"(?:^|[\s\"'(]){_ROOTED_PATH}")
_PATH_ARGUMENT_PATTERN = re.compile(rf"{_ROOTED_PATH}.*|.*[/\\].*\.[A-Za-z]\w*(:\w+)?", re.DOTALL)
_SITE_WORD_PATTERN = re.compile(r"\bsites?\b", re.IGNORECASE)


def redact_result(fit: FitResult) -> FitResult:
    """Return `fit` without the notes and the parts of its command that may contain a site's name or a local path."""
    sites = fit.survey.sites
    survey_notes, fit_notes = (
        tuple(note for note in notes if not _is_private_note(note, sites)) for notes in (fit.survey.notes, fit.notes)
    )
    if omitted_count := len(fit.survey.notes) + len(fit.notes) - len(survey_notes) - len(fit_notes):
        fit_notes += (f"Notes omitted because they may name a site or a path: {omitted_count}. They are in fit.json.",)
    command = fit.command and _redact_command(fit.command, sites)
    return replace(fit, survey=replace(fit.survey, notes=survey_notes), notes=fit_notes, command=command)


def _contains_site_name(text: str, sites: Sequence[str]) -> bool:
    return any((site if len(site) >= MIN_UNQUOTED_NAME_LENGTH else f'"{site}"') in text for site in sites)


def _is_private_note(note: str, sites: Sequence[str]) -> bool:
    # A note on sites can quote one that is not in `sites`, because it was dropped or merged.
    may_quote_site = '"' in note and _SITE_WORD_PATTERN.search(note)
    return bool(may_quote_site or _ROOTED_PATH_PATTERN.search(note)) or _contains_site_name(note, sites)


def _redact_command(command: str, sites: Sequence[str]) -> str:
    try:
        arguments = shlex.split(command)
    except ValueError:
        return PLACEHOLDER
    redacted_arguments = []
    for previous, argument in zip(["", *arguments], arguments):
        if argument.startswith("--"):
            option, separator, value = argument.partition("=")
            redacted_arguments.append(option + separator + (value and _redact_value(option, value, sites)))
        else:
            redacted_arguments.append(_redact_value(previous, argument, sites))
    return command if redacted_arguments == arguments else shlex.join(redacted_arguments)


def _redact_value(option: str, value: str, sites: Sequence[str]) -> str:
    """Return the last component of a path, PLACEHOLDER for a value that may name a site, and otherwise `value`."""
    if option == "--out" or _PATH_ARGUMENT_PATTERN.fullmatch(value):
        value = PureWindowsPath(value).name or "."  # this class splits at both kinds of separator
    is_site_name = value in sites and not value.isdecimal()
    return PLACEHOLDER if option in _PRIVATE_OPTIONS or is_site_name or _contains_site_name(value, sites) else value
