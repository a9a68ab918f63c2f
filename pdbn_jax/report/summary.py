"""A result as text, for the terminal."""

import math
import textwrap

from pdbn_jax.evaluation.effects import estimate_edge_effects, has_effects
from pdbn_jax.report import findings
from pdbn_jax.report.parameters import estimates
from pdbn_jax.results import FitResult, PosteriorResult

SHOWN_EDGES = 20


def summary(fit: FitResult) -> str:
    edges = fit.edges()
    lines = [findings.edge_sentence(*edge) for edge in edges.head(SHOWN_EDGES).itertuples(index=False)]
    if has_effects(fit):
        effects = estimate_edge_effects(fit, edges.head(SHOWN_EDGES))[["effect", "low", "high"]].to_numpy()
        lines = [f"{line}: {_format_effect(*effect)}" for line, effect in zip(lines, effects)]
    if len(edges) > SHOWN_EDGES:
        lines.append(f"… and {len(edges) - SHOWN_EDGES:,} more")
    network = f"Network: {findings.counted(len(edges), 'edge')}"
    if fit.imposed_edges:
        network += f" ({len(fit.imposed_edges.links):,} imposed)"
    if constraints := findings.list_constraints(fit):
        network += f", under constraints ({', '.join(constraints)})"
    if edges["probability"].any():
        network += ", with probabilities"
    if len(edges) and has_effects(fit):
        lines.append("Each effect is in log-odds, for the source present against absent, with its 95% interval.")
    sections = {
        "Survey": [findings.survey_sentence(fit), *fit.survey.notes, *fit.notes],
        f"Model: {fit.model}": [*_parameter_lines(fit), findings.penalty_sentence(fit), findings.status_sentence(fit)],
        network: lines,
        "How far to trust it": [
            *findings.describe_assumptions(fit),
            *findings.meaning_sentences(fit),
            *findings.approximation_sentences(fit),
        ],
    }
    wrapper = textwrap.TextWrapper(110, initial_indent="  ", subsequent_indent="    ")
    return "\n\n".join("\n".join([title, *map(wrapper.fill, body)]) for title, body in sections.items())


def _format_effect(effect: float, low: float, high: float) -> str:
    return "effect not estimable" if math.isnan(effect) else f"effect {effect:+.2f} ({low:+.2f} to {high:+.2f})"


def _parameter_lines(fit: FitResult) -> list[str]:
    rows = estimates(fit)
    lines = [f"{row.name}: {row.text}" + f" - {row.meaning}" * bool(row.meaning) for row in rows if row.main]
    if others := len(rows) - len(lines):
        lines.append(f"{others} more, on how species, sites and times differ, are in report.html.")
    return [*lines, fit.verdict] if isinstance(fit, PosteriorResult) else lines
