"""The HTML views of a result: report.html and the notebook representation.

report.html is one file that works offline. The browser draws its figures, so rendering imports no plotting library.
"""

import base64
import math
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import pdbn_jax
from pdbn_jax.data.survey import Survey
from pdbn_jax.report import findings
from pdbn_jax.report.escaping import escape_identifiers, escape_unprintable
from pdbn_jax.report.parameters import Estimate, estimates
from pdbn_jax.report.redaction import redact_result
from pdbn_jax.report.reproduction import reproduction
from pdbn_jax.report.selection import (
    MIN_PROBABILITY,
    compute_occupancy,
    describe_omitted_species,
    list_candidate_edges,
    select_species,
)
from pdbn_jax.report.style import UNOBSERVED, looks
from pdbn_jax.results import FitResult, PosteriorResult

if TYPE_CHECKING:
    from jinja2 import Environment

MAX_PAGE_EDGES = 5000
MAX_HEADER_EDGES = 5
MAX_NOTEBOOK_EDGES = 10
MAX_HISTORY_ROWS = 10
MAX_RASTER_TIMES = 400
MAX_RASTER_CELLS = 200_000
MAX_TRACE_POINTS = 250
UNOBSERVED_BYTE, REDACTED_BYTE = 255, 254  # in the raster, whose other values are percentages

type TableRow = tuple[object, ...]


def render_page(fit: FitResult, *, include_sites: bool = False) -> str:
    """Return the contents of report.html, which has site names, site records and local paths only on request."""
    original_command, fit = fit.command, fit if include_sites else redact_result(fit)
    edges, candidate_edges, parameters = fit.edges(), list_candidate_edges(fit), estimates(fit)
    top_edges = edges.head(MAX_HEADER_EDGES).itertuples(index=False)
    template = _get_environment().get_template("page.html")
    return template.render(
        headline=findings.headline(fit),
        edge_summary=findings.strength_sentence(edges),
        top_edges=[escape_unprintable(findings.edge_sentence(*edge)) for edge in top_edges],
        has_probabilities=bool(fit.probabilities),
        cautions=findings.cautions(fit),
        survey_sentences=[findings.survey_sentence(fit), *fit.survey.notes],
        omitted_edges_note=_describe_omitted_edges(candidate_edges),
        omitted_species_note=describe_omitted_species(len(fit.survey.species)),
        min_probability=MIN_PROBABILITY,
        model=fit.model,
        is_posterior=isinstance(fit, PosteriorResult),
        penalty_summary=findings.penalty_sentence(fit),
        main_parameter_rows=_build_parameter_rows(estimate for estimate in parameters if estimate.main),
        other_parameter_rows=_build_parameter_rows(estimate for estimate in parameters if not estimate.main),
        status_summary=findings.status_sentence(fit),
        history_header=["Iteration", *map(str.title, fit.history.columns)],
        history_rows=_build_history_rows(fit.history),
        sampler_verdict=fit.verdict if isinstance(fit, PosteriorResult) else "",
        diagnostic_rows=_build_diagnostic_rows(fit.intervals) if isinstance(fit, PosteriorResult) else [],
        command=reproduction(fit),
        is_command_redacted=fit.command != original_command,
        include_sites=include_sites,
        version=pdbn_jax.__version__,
        script_data=_build_script_data(fit, candidate_edges, include_sites),
        # The assets are passed as values: with {% include %}, Jinja would parse them as templates.
        stylesheet=_read_assets("page.css"),
        library_script=_read_assets("cytoscape/cytoscape.min.js"),
        page_script=_read_assets("common.js", "network.js", "table.js", "charts.js"),
    )


def render_notebook(fit: FitResult) -> str:
    """Return an HTML fragment with the headline, the most probable edges, the main parameters and the cautions."""
    edges = fit.edges()
    top_edges = edges.head(MAX_NOTEBOOK_EDGES)
    template = _get_environment().get_template("notebook.html")
    return template.render(
        headline=findings.headline(fit),
        model=fit.model,
        survey_summary=findings.survey_sentence(fit),
        edge_summary=findings.strength_sentence(edges),
        edge_header=edges.columns,
        edge_rows=top_edges.map(lambda cell: _format_number(cell) if isinstance(cell, float) else cell)
        .to_numpy()
        .tolist(),
        omitted_edge_count=len(edges) - len(top_edges),
        parameter_rows=[(estimate.name, estimate.text) for estimate in estimates(fit) if estimate.main],
        cautions=findings.cautions(fit),
    )


@cache
def _get_environment() -> "Environment":
    import jinja2  # imported here, so that a call which renders no HTML does not load it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pdbn_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["format_number"] = _format_number
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def _read_assets(*names: str) -> str:
    return "\n".join((files("pdbn_jax.report") / "assets" / name).read_text("utf-8") for name in names)


def _format_number(value: float, digits: int = 3) -> str:
    return f"{value:,.{digits}f}" if math.isfinite(value) else "–"


def _build_parameter_rows(parameters: Iterable[Estimate]) -> list[TableRow]:
    return [
        (estimate.name, estimate.text, "–", estimate.meaning)
        if math.isnan(estimate.low)
        else (estimate.name, f"{estimate.value:.3f}", f"{estimate.low:.3f} to {estimate.high:.3f}", estimate.meaning)
        for estimate in parameters
    ]


def _build_history_rows(history: pd.DataFrame) -> list[TableRow]:
    """Return the last MAX_HISTORY_ROWS iterations, numbered from 1."""
    numbered_history = history.set_axis(range(1, len(history) + 1)).tail(MAX_HISTORY_ROWS)
    return [(iteration, *map(_format_number, values)) for iteration, *values in numbered_history.itertuples()]


def _build_diagnostic_rows(intervals: pd.DataFrame) -> list[TableRow]:
    diagnostics = intervals[["r_hat", "ess"]].itertuples()
    return [(name, _format_number(r_hat), _format_number(ess, 0)) for name, r_hat, ess in diagnostics]


def _describe_omitted_edges(candidate_edges: pd.DataFrame) -> str:
    learnt_count = int(candidate_edges["learnt"].sum())
    if learnt_count > MAX_PAGE_EDGES:
        return (
            f"This page holds only {MAX_PAGE_EDGES:,} of the {learnt_count:,} edges, from the most probable. "
            "edges.csv has them all."
        )
    if len(candidate_edges) > MAX_PAGE_EDGES:
        other_count = MAX_PAGE_EDGES - learnt_count
        return f"Of the pairs outside the learnt network, this page holds only the most probable {other_count:,}."
    return ""


def _build_script_data(fit: FitResult, candidate_edges: pd.DataFrame, include_sites: bool) -> dict[str, Any]:
    """Return the JSON object that the page's scripts read as `data`."""
    species_indices = select_species(candidate_edges, len(fit.survey.species))
    return {
        "species": escape_identifiers(fit.survey.species),
        "looks": [style._asdict() for style in looks(fit.network.labels).values()],
        "hasProbabilities": fit.probabilities is not None,
        "imposed": fit.imposed_edges.links[:, :2].tolist() if fit.imposed_edges else [],
        "edges": _serialize_edges(candidate_edges.head(MAX_PAGE_EDGES)),
        "shown": species_indices.tolist(),
        "raster": _build_raster(fit.survey, species_indices, include_sites),
        "trace": _build_trace(fit),
    }


def _serialize_edges(edges: pd.DataFrame) -> list[list[Any]]:
    return [
        [source, target, label, None if np.isnan(probability) else round(probability, 4), int(is_learnt)]
        for source, target, label, probability, is_learnt in edges.itertuples(index=False)
    ]


def _build_raster(survey: Survey, species_indices: np.ndarray, include_sites: bool) -> dict[str, Any]:
    """Return (times, species) layers: the occupancy over all sites, then single sites, up to MAX_RASTER_CELLS."""
    presence = survey.presence[:, -MAX_RASTER_TIMES:, species_indices]
    sites = survey.sites[: MAX_RASTER_CELLS // presence[0].size] if include_sites else ()
    percentages = np.concatenate([compute_occupancy(presence)[None], presence[: len(sites)]]) * 100
    if not include_sites:
        percentages[0, (~np.isnan(presence)).sum(0) == 1] = REDACTED_BYTE  # the occupancy of one site is its record
    raster_bytes = np.nan_to_num(percentages, nan=UNOBSERVED_BYTE).round().astype(np.uint8).tobytes()
    notes = []
    if len(survey.times) > MAX_RASTER_TIMES:
        notes.append(f"Only the last {MAX_RASTER_TIMES} of {len(survey.times):,} times are shown.")
    if include_sites and len(sites) < len(survey.sites):
        notes.append(f"Only the first {len(sites):,} of {len(survey.sites):,} sites can be seen singly.")
    return {
        "sites": sites,
        "times": survey.times[-MAX_RASTER_TIMES:],
        "percent": base64.b64encode(raster_bytes).decode(),
        "unobserved": UNOBSERVED,
        "redactedByte": REDACTED_BYTE,
        "note": " ".join(notes),
    }


def _build_trace(fit: FitResult) -> dict[str, Any]:
    """Return the convergence plot: the first parameter's chains for a posterior, and otherwise the objective."""
    if isinstance(fit, PosteriorResult):
        name = fit.intervals.index[0]
        chains = fit.draws["posterior"][name].to_numpy()
        stride = math.ceil(chains.shape[1] / MAX_TRACE_POINTS)
        return {"title": f"Draws of {name}, one line for each chain", "lines": chains[:, ::stride].round(4).tolist()}
    objective = fit.history["objective"].to_numpy(float)
    return {"title": "The objective, by iteration", "lines": [objective[np.isfinite(objective)].tolist()]}
