"""What was found and how far to trust it, in sentences."""

import math

import pandas as pd

from pdbn_jax.errors import format_names
from pdbn_jax.report.style import SIGN_LOOKS
from pdbn_jax.results import FitResult, PosteriorResult

LIKELY = 0.9
MIN_EVIDENCE = 2.0  # a smaller log-likelihood ratio is inconclusive
ENDINGS = {
    "converged": "The search converged.",
    "iteration_limit": "The search reached its limit on iterations before it converged.",
    "time_limit": "The search reached its time limit. This is the best network so far.",
    "interrupted": "The search was interrupted. This is the best network so far.",
}
DEPENDENCE = (
    "An edge is a lagged dependence, not proof of feeding: one species' presence changes the chance that another is "
    "present at the next step. A cause that the survey did not record can do the same."
)
NO_EDGES = "No edges does not mean no interactions: this survey may be too small or too coarse to show them."
SHARED_RATES = (
    "This model gives every species the same rates. Real species, sites and years differ, and it explains those "
    "differences with edges, so on a real survey it reports many false ones, even at high probability. "
    "The field model allows for those differences."
)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def headline(fit: FitResult) -> str:
    imposed_count = len(fit.imposed_edges.links) if fit.imposed_edges else 0
    found_count = len(fit.network) - imposed_count
    found = counted(found_count, "edge") if found_count else "No edges"
    progress = "" if fit.status == "converged" else " so far"
    text = f"{found} found{progress} among {len(fit.survey.species):,} species"
    if imposed_count:
        text += f", and {imposed_count:,} imposed"
    if constraints := list_constraints(fit):
        text += f", under constraints ({', '.join(constraints)})"
    return text


def list_constraints(fit: FitResult) -> list[str]:
    """Return the parts of the knowledge, other than required edges, that restricted the search."""
    knowledge = fit.options.get("knowledge") or {}
    constraints = [name for name in ("forbidden", "basal", "levels", "acyclic", "reciprocal") if knowledge.get(name)]
    if knowledge.get("max_edges") is not None:
        constraints.append(f"max_edges={knowledge['max_edges']}")
    return constraints


def strength_sentence(edges: pd.DataFrame) -> str:
    """How many edges were found of each sign, and how many of them the model expects to be real."""
    if "imposed" in edges:
        edges = edges[~edges["imposed"]]
        if edges.empty:
            return "Every edge was imposed by the knowledge, and none was found in the survey."
    if edges.empty:
        return "No species' presence was found to predict another's at the next step."
    kinds = ", ".join(
        f"{count:,} “{SIGN_LOOKS[label].name if label in SIGN_LOOKS else label}”"
        for label, count in edges["sign"].value_counts().sort_index().items()
    )
    probability = edges["probability"]
    if probability.isna().any():
        return f"By kind: {kinds}. The fit was stopped before it had edge probabilities."
    likely, false = int((probability >= LIKELY).sum()), (1 - probability).sum()
    return (
        f"By kind: {kinds}. {counted(likely, 'edge')} {'has' if likely == 1 else 'have'} a probability of at least "
        f"{LIKELY}. If the model is right, expect {f'about {false:,.0f}' if false >= 1 else 'fewer than 1'} of the "
        f"{len(edges):,} to be false."
    )


def edge_sentence(
    source: str, target: str, sign: str, probability: float, is_imposed: bool = False, evidence: float = math.nan
) -> str:
    """Describe one row of `FitResult.edges`."""
    verb = SIGN_LOOKS[sign].name if sign in SIGN_LOOKS else f"--{sign}->"
    if is_imposed:
        return f"{source} {verb} {target} (imposed; {_describe_evidence(evidence)})"
    return f"{source} {verb} {target}" if math.isnan(probability) else f"{source} {verb} {target} ({probability:.2f})"


def _describe_evidence(evidence: float) -> str:
    if math.isnan(evidence):
        return "its evidence was not computed"
    if abs(evidence) < MIN_EVIDENCE:
        return f"the survey is inconclusive, log-likelihood {evidence:+.1f}"
    return f"the survey {'supports' if evidence > 0 else 'is against'} it, log-likelihood {evidence:+.1f}"


def describe_assumptions(fit: FitResult) -> list[str]:
    """Return sentences on the parts of the network that come from the knowledge, and not from the survey."""
    sentences = []
    if imposed := fit.imposed_edges:
        sentence = f"Imposed by the knowledge, and so not findings: {counted(len(imposed.links), 'edge')}."
        if (is_opposed := imposed.values <= -MIN_EVIDENCE).any():
            names = (f"{imposed.species[link[0]]} → {imposed.species[link[1]]}" for link in imposed.links[is_opposed])
            sentence += f" The survey is against {format_names(names)}."
        sentences.append(sentence)
    if constraints := list_constraints(fit):
        sentences.append(
            f"The search was constrained ({', '.join(constraints)}), so an edge may be absent, or present, because of "
            "a constraint and not because of the survey."
        )
    return sentences


def survey_sentence(fit: FitResult) -> str:
    sites, times, species = fit.survey.presence.shape
    return (
        f"{species:,} species at {counted(sites, 'site')} over {counted(times, 'time')}; "
        f"{counted(fit.n_transitions, 'transition')} used."
    )


def status_sentence(fit: FitResult) -> str:
    if fit.log_likelihood == -math.inf:
        proof = "It is not yet a possible network, so do not use it: allow more time."
    elif fit.proven_optimal:
        proof = "The network is proven optimal: at these parameters no allowed network scores higher."
    elif fit.definition and not fit.definition.has_exact_scores:
        proof = "This model's scores are approximate, so its network is not proven optimal."
    else:
        proof = "The network is not proven optimal."
    return f"{ENDINGS[fit.status]} {proof}"


def penalty_sentence(fit: FitResult) -> str:
    if math.isnan(fit.edge_penalty):
        prior = ", ".join(f"{name} {value:.3g}" for name, value in fit.prior.items())
        return f"Log-likelihood {fit.log_likelihood:.2f}, with the block prior: {prior}."
    return f"Log-likelihood {fit.log_likelihood:.2f}, with a penalty of {fit.edge_penalty:.2f} per edge."


def meaning_sentences(fit: FitResult) -> list[str]:
    """What this model's edges, or their absence, do not show."""
    if not len(fit.network):
        return [NO_EDGES]
    return [DEPENDENCE, SHARED_RATES] if fit.definition and fit.definition.has_shared_rates else [DEPENDENCE]


def approximation_sentences(fit: FitResult) -> list[str]:
    return [fit.probabilities.approximation] if fit.probabilities and fit.probabilities.approximation else []


def cautions(fit: FitResult) -> list[str]:
    """Everything that bears on trust. An unfinished search comes first."""
    meaning, status = [*describe_assumptions(fit), *meaning_sentences(fit)], status_sentence(fit)
    return [
        *([*meaning, status] if fit.status == "converged" else [status, *meaning]),
        *([fit.verdict] if isinstance(fit, PosteriorResult) else []),
        *fit.notes,
        *approximation_sentences(fit),
    ]
