from pathlib import Path
from typing import Literal

from pdbn_jax.cli.model_files import load_result


def plot(
    folder: Path,
    /,
    *,
    out: Path,
    figure: Literal[
        "network", "effects", "covariate_effects", "matrix", "raster", "parameters", "convergence"
    ] = "network",
    min_probability: float | None = None,
    model: str | None = None,
) -> None:
    """Draw a figure of a result, or export its network.

    Args:
        folder: The folder of a result.
        out: The file to write: a picture (.pdf, .svg, .png), a graph (.graphml, .dot) or an adjacency matrix (.csv).
        figure: What to draw.
        min_probability: Take every pair that reaches this probability, in place of the learnt network.
        model: FILE.py:NAME, for a result from your own model. A result holds no code.
    """
    load_result(folder, model).export(out, figure=figure, min_probability=min_probability)
    print(f"Wrote {out}")
