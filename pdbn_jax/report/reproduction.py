"""The command, or the Python call, that gives a result again."""

from pdbn_jax.models.registry import is_built_in
from pdbn_jax.results import FitResult, PosteriorResult

NOT_SAMPLED = ("solver", "edge_penalty", "restarts", "max_iterations", "backend")  # `posterior` does not take these


def reproduction(fit: FitResult) -> str:
    return fit.command or _python_call(fit)


def _python_call(fit: FitResult) -> str:
    job, unused = ("posterior", NOT_SAMPLED) if isinstance(fit, PosteriorResult) else ("learn", ())
    options = {name: value for name, value in fit.options.items() if value is not None and name not in unused}
    known = {
        name: value
        for name, value in options.pop("knowledge", {}).items()
        if value or (name == "max_edges" and value == 0)
    }
    edges = options.pop("start") if isinstance(options.get("start"), list) else None
    arguments = [
        "survey",
        f"model={fit.model!r}" if is_built_in(fit.definition) else "model=your_model",
        *(f"{name}={_plain(value)!r}" for name, value in options.items()),
        *[f"knowledge=pdbn.Knowledge({', '.join(f'{name}={value!r}' for name, value in known.items())})"] * bool(known),
        *[f"start=pdbn.Network.from_edges({edges!r}, labels={fit.network.labels!r})"] * (edges is not None),
    ]
    return (
        "import pdbn_jax as pdbn\n\n"
        "survey = pdbn.load('.').survey  # the copy in this result's folder\n"
        f"fit = pdbn.{job}({', '.join(arguments)})"
    )


def _plain(value: object) -> object:
    """NumPy's scalars print with a prefix that the call would have to import."""
    return value.item() if hasattr(value, "item") else value
