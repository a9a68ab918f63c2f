"""The network on matplotlib axes. Species lie on a circle, where no name can hide another."""

import networkx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.legend_handler import HandlerPatch
from matplotlib.patches import ArrowStyle, FancyArrowPatch

from pdbn_jax.report.selection import MAX_SPECIES
from pdbn_jax.report.style import INK, Look

FONT_SIZE = 8
INCHES_PER_LETTER = 0.066
INCHES_PER_SPECIES = 0.15
MOST_LEVEL_NAMES = 20  # more are turned to point outwards


def draw_network(ax: Axes, edges: pd.DataFrame, looks: dict[str, Look]) -> tuple[float, float]:
    """Draw a table of edges, the most probable first, and return the size in inches that suits it."""
    ax.set_axis_off()
    if edges.empty:
        ax.text(0.5, 0.5, "No edges", ha="center", va="center", transform=ax.transAxes)
        return 3, 1
    leading = pd.unique(edges[["source", "target"]].to_numpy().ravel())[:MAX_SPECIES]
    drawn = edges[edges["source"].isin(leading) & edges["target"].isin(leading)]
    # A depth-first walk puts neighbours side by side, which keeps most edges short.
    graph = networkx.Graph(sorted(zip(drawn["source"], drawn["target"])))
    names = list(networkx.dfs_preorder_nodes(graph))
    angles = np.pi / 2 - 2 * np.pi * (np.arange(len(names)) + 0.5) / len(names)
    radius = max(1.6, INCHES_PER_SPECIES * len(names) / (2 * np.pi))
    points = dict(zip(names, radius * np.c_[np.cos(angles), np.sin(angles)]))

    for source, target, sign, probability in drawn[::-1].itertuples(index=False):
        width = 0.4 + 1.1 * np.nan_to_num(probability, nan=0.5)
        start, end = points[source], points[target]
        ax.add_patch(_arrow(looks[sign], start, end, width, _bend(start, end), gap=7))
    ax.scatter(radius * np.cos(angles), radius * np.sin(angles), s=30, color=INK, zorder=3)
    level = len(names) <= MOST_LEVEL_NAMES
    for name, angle in zip(names, angles):
        _name(ax, name, angle, radius + 0.1, level)

    wide = radius + 0.25 + INCHES_PER_LETTER * max(map(len, names))
    tall = radius + 0.3 if level else wide
    ax.set(xlim=(-wide, wide), ylim=(-tall - 0.45, tall), aspect="equal")
    notes = {
        "Thicker edges are likelier.": drawn["probability"].notna().any(),
        f"Only {len(drawn):,} of {len(edges):,} edges are drawn.": len(drawn) < len(edges),
    }
    _legend(ax, [looks[sign] for sign in sorted(set(drawn["sign"]))], " ".join(filter(notes.get, notes)))
    return 2 * wide, 2 * tall + 0.45


def _bend(start: np.ndarray, end: np.ndarray) -> float:
    """Inwards, so that even an edge between neighbours shows, and by more one way round, so that a pair's two part."""
    clockwise = start[0] * end[1] < start[1] * end[0]
    return (0.3 if clockwise else -0.55) / float(np.linalg.norm(end - start))


def _arrow(look: Look, start: np.ndarray, end: np.ndarray, width: float, bend: float, gap: float) -> FancyArrowPatch:
    return FancyArrowPatch(
        tuple(start),
        tuple(end),
        arrowstyle=ArrowStyle(look.matplotlib),
        connectionstyle=f"arc3,rad={bend}",
        color=look.colour,
        linewidth=width,
        mutation_scale=10,
        shrinkA=gap / 2,
        shrinkB=gap,
    )


def _name(ax: Axes, name: str, angle: float, radius: float, level: bool) -> None:
    right = np.cos(angle) >= 0
    ax.text(
        radius * np.cos(angle),
        radius * np.sin(angle),
        name,
        ha="left" if right else "right",
        va="center",
        rotation=0 if level else np.degrees(angle) + 180 * (not right),
        rotation_mode="anchor",
        fontsize=FONT_SIZE,
        parse_math=False,
    )


def _legend(ax: Axes, looks: list[Look], note: str) -> None:
    def key(orig_handle: FancyArrowPatch, width: float, height: float, **_: object) -> FancyArrowPatch:
        return _arrow(by_handle[orig_handle], np.array([0, height / 2]), np.array([width, height / 2]), 1.2, 0, 0)

    by_handle = {_arrow(look, np.zeros(2), np.ones(2), 1.2, 0, 0): look for look in looks}
    legend = ax.legend(
        list(by_handle),
        [look.name for look in looks],
        handler_map={FancyArrowPatch: HandlerPatch(key)},
        loc="lower center",
        ncols=len(looks),
        frameon=False,
        fontsize=FONT_SIZE,
        title=note,
        title_fontsize=FONT_SIZE - 1,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
