"""Forest plots: a row for each effect, with its 95% interval."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pdbn_jax.errors import InputError
from pdbn_jax.evaluation.effects import estimate_covariate_effects, estimate_edge_effects
from pdbn_jax.report.axes import GRID_COLOUR, Inches, compute_label_inches, set_tick_labels, style_axes
from pdbn_jax.report.network_figure import FONT_SIZE
from pdbn_jax.report.style import INK, SIGN_LOOKS
from pdbn_jax.results import FitResult

MAX_ROWS = 60
FALLBACK_ROWS = 10  # the most probable pairs, shown where the network has no edges


class ForestPlot(NamedTuple):
    """`table` has the columns `label`, `effect`, `low` and `high`."""

    table: pd.DataFrame
    axis_label: str
    note: str

    def draw(self, ax: Axes) -> Inches:
        table, rows = self.table, np.arange(len(self.table))
        conditions = [table["low"] > 0, table["high"] < 0]
        colours = np.select(conditions, [SIGN_LOOKS[sign].colour for sign in "+-"], INK)
        ax.axvline(0, color=INK, linewidth=0.6)
        ax.hlines(rows, table["low"], table["high"], colors=colours.tolist())
        fills = np.where(np.any(conditions, axis=0), colours, "white")
        ax.scatter(table["effect"], rows, s=20, c=fills, edgecolors=colours.tolist(), zorder=3)
        for row in rows[table["effect"].isna()]:
            ax.text(0.02, row, "not estimable", transform=ax.get_yaxis_transform(), va="center", size=FONT_SIZE)
        labels = table["label"].tolist()
        set_tick_labels(ax.yaxis, labels)
        ax.set_ylim(len(table) - 0.5, -0.5)
        ax.set_xlabel(f"{self.axis_label}\n(log-odds, with 95% interval)", size=9)
        ax.set_title(self.note, size=FONT_SIZE)
        ax.grid(color=GRID_COLOUR)
        ax.set_axisbelow(True)
        style_axes(ax)
        return 3.8 + compute_label_inches(labels), 1.1 + 0.2 * len(table)


def build_edge_plot(fit: FitResult, min_probability: float | None) -> ForestPlot:
    """Plot the rows of `fit.edges(min_probability)`, in descending order of effect."""
    edges, note = fit.edges(min_probability), ""
    if edges.empty and fit.probabilities:
        edges, note = fit.edges(0).head(FALLBACK_ROWS), "No edge was selected. These are the most probable pairs."
    if len(edges) > MAX_ROWS:
        edges, note = edges.head(MAX_ROWS), f"The {MAX_ROWS} most probable of {len(edges):,} edges."
    table = estimate_edge_effects(fit, edges)
    if table.empty:
        raise InputError("This fit has no edges and no edge probabilities to plot. Use estimate_effects for a table.")
    suffixes = np.where(edges.get("imposed", False), " (imposed)", "")
    table = table.assign(label=table["source"] + " → " + table["target"] + suffixes)
    return ForestPlot(table.sort_values("effect", ascending=False), "Effect of the source's presence", note)


def build_covariate_plot(fit: FitResult) -> ForestPlot:
    table, note = estimate_covariate_effects(fit), ""
    if table.empty:
        raise InputError("This fit has no covariate that varies. Name one with `covariates` (--covariate), and refit.")
    if len(table) > MAX_ROWS:
        note = f"The {MAX_ROWS} of {len(table):,} effects with the largest |z|."
        z_scores = (table["effect"] / (table["high"] - table["low"])).abs().fillna(0)
        table = table.loc[z_scores.nlargest(MAX_ROWS).index]
    table = table.assign(label=table["covariate"] + ": " + table["species"])
    return ForestPlot(
        table.sort_values(["covariate", "effect"], ascending=[True, False]), "Effect of the covariate", note
    )
