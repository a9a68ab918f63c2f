from pathlib import Path
from typing import Literal

import pdbn_jax as pdbn
from pdbn_jax.cli.model_files import load_model
from pdbn_jax.cli.progress import show_progress
from pdbn_jax.cli.reading import Reading


def validate(
    survey: Path,
    /,
    *,
    model: tuple[str, ...] = ("field",),
    max_parents: tuple[int, ...] | None = None,
    hold_out: Literal["sites", "times"] | None = None,
    folds: int = 3,
    permutations: int = 19,
    knowledge: Path | None = None,
    edge_penalty: float | None = None,
    restarts: int | None = None,
    device: str | None = None,
    seed: int = 0,
    reading: Reading = Reading(),
) -> None:
    """Test whether the edges learnt from a survey carry any signal.

    Args:
        survey: A table of presence: text or Excel, wide or long.
        model: field, foodweb, labelled, or FILE.py:NAME for your own. Repeat it to compare them.
        max_parents: The most incoming edges that a species may have. Repeat it to compare several limits.
        hold_out: What to hold out. By default times, unless there are several sites and under five steps.
        folds: How many groups of sites, or blocks of the final times, to hold out in turn.
        permutations: How many shuffled surveys to learn from: 19 or more, or 0 for none.
        knowledge: A TOML file of what is known: required and forbidden edges, trophic levels and so on.
        edge_penalty: What an edge costs, in log-likelihood. By default it comes from a learnt prior.
        restarts: How many starting points each fit tries.
        device: cpu, gpu, or one of several, as in gpu:1.
        seed: Seeds the folds, the shuffles and the fits.
    """
    models, data = [load_model(option) for option in dict.fromkeys(model)], reading.read(survey)
    with show_progress() as progress:
        result = pdbn.validate(
            data,
            model=models,
            max_parents=max_parents,
            hold_out=hold_out,
            folds=folds,
            permutations=permutations,
            knowledge=pdbn.read_knowledge(knowledge) if knowledge else None,
            edge_penalty=edge_penalty,
            restarts=restarts,
            device=device,
            seed=seed,
            progress=progress,
        )
    print(result)
