"""Formatting and output that the matplotlib figures share."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from pdbn_jax.io.atomic_write import stage_file
from pdbn_jax.report.fonts import make_text_legible
from pdbn_jax.report.network_figure import FONT_SIZE, INCHES_PER_LETTER

type Inches = tuple[float, float]

GRID_COLOUR = "#eceff1"
# Journals require embedded TrueType fonts, and SVG text must stay editable.
OUTPUT_SETTINGS: dict[Any, Any] = {"pdf.fonttype": 42, "svg.fonttype": "none"}


def set_tick_labels(axis: Axis, labels: Sequence[str], stride: int = 1, rotation: float = 0) -> None:
    axis.set_ticks(range(0, len(labels), stride), labels[::stride], size=FONT_SIZE, rotation=rotation, parse_math=False)


def compute_label_inches(labels: Sequence[str]) -> float:
    return 0.5 + INCHES_PER_LETTER * max(map(len, labels), default=0)


def style_axes(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=FONT_SIZE)


def save_figure(figure: Figure, path: Path) -> None:
    for ax in figure.axes:
        make_text_legible(ax, embeds_glyphs=path.suffix.lower() != ".svg")
    with stage_file(path) as staged, matplotlib.rc_context(OUTPUT_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # only in SVG, whose viewer supplies the fonts
        figure.savefig(staged, format=path.suffix[1:].lower(), dpi=200, bbox_inches="tight")
