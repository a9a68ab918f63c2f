"""A result's figures, on matplotlib axes. Each drawing function returns the size in inches that suits it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from pdbn_jax.errors import InputError, check_choice
from pdbn_jax.report.axes import GRID_COLOUR, Inches, compute_label_inches, save_figure, set_tick_labels, style_axes
from pdbn_jax.report.fonts import make_text_legible
from pdbn_jax.report.forest_plot import build_covariate_plot, build_edge_plot
from pdbn_jax.report.network_figure import FONT_SIZE, draw_network
from pdbn_jax.report.parameters import estimates
from pdbn_jax.report.selection import compute_occupancy, describe_omitted_species, list_candidate_edges, select_species
from pdbn_jax.report.style import INK, UNOBSERVED, looks
from pdbn_jax.results import FitResult, PosteriorResult

ROW = 0.135  # inches for one name along an axis
MAX_TIME_LABELS = 30
CHAIN_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7")


def plot(fit: FitResult, figure: str, min_probability: float | None, ax: Axes | None) -> Axes:
    draw = _prepare_drawing(fit, figure, min_probability)
    if ax is None:
        from matplotlib import pyplot

        canvas, ax = pyplot.subplots(layout="constrained")
        canvas.set_size_inches(draw(ax))
    else:
        draw(ax)
    make_text_legible(ax)
    return ax


def write_figure(fit: FitResult, path: Path, figure: str, min_probability: float | None) -> None:
    """Without pyplot, so that it needs no display and leaves no figure open."""
    canvas = Figure(layout="constrained")
    canvas.set_size_inches(_prepare_drawing(fit, figure, min_probability)(canvas.subplots()))
    save_figure(canvas, path)


def _prepare_drawing(fit: FitResult, figure: str, min_probability: float | None) -> Callable[[Axes], Inches]:
    """Validate the arguments before a figure is opened, and return the function that draws it."""
    others = {
        "matrix": _draw_matrix,
        "raster": _draw_raster,
        "parameters": _draw_parameters,
        "convergence": _draw_convergence,
    }
    check_choice("figure", figure, ["network", "effects", "covariate_effects", *others])
    if figure == "network":
        edges = fit.edges(min_probability)
        return lambda ax: draw_network(ax, edges, looks(fit.network.labels))
    if figure == "effects":
        return build_edge_plot(fit, min_probability).draw
    if min_probability is not None:
        raise InputError(f'min_probability applies to the network and the effects, not to "{figure}". Leave it out.')
    if figure == "covariate_effects":
        return build_covariate_plot(fit).draw
    if figure == "matrix":
        fit.get_probabilities()
    return lambda ax: others[figure](ax, fit)


def _draw_matrix(ax: Axes, fit: FitResult) -> Inches:
    edges, styles = list_candidate_edges(fit), looks(fit.network.labels)
    shown = select_species(edges, len(fit.survey.species))
    edges = edges[edges["source"].isin(shown) & edges["target"].isin(shown)]
    marks = [{"-": "−"}.get(label, label[:1]) for label in styles]
    colours = np.array([to_rgba(look.colour) for look in styles.values()])
    rows, columns = (np.searchsorted(shown, edges[end]) for end in ("source", "target"))
    image = np.ones((len(shown), len(shown), 4))
    image[rows, columns] += edges["probability"].to_numpy()[:, None] * (colours[edges["label"]] - 1)
    ax.pcolormesh(*[np.arange(len(shown) + 1) - 0.5] * 2, image.clip(0, 1), edgecolor=GRID_COLOUR, linewidth=0.2)
    # The marks keep the sign legible when printed in grey.
    for row, column, label, probability in zip(rows, columns, edges["label"], edges["probability"]):
        if probability >= 0.2:
            colour = "white" if probability > 0.6 else INK
            ax.text(column, row, marks[label], ha="center", va="center", color=colour, fontsize=7, parse_math=False)
    names = [fit.survey.species[index] for index in shown]
    set_tick_labels(ax.yaxis, names)
    set_tick_labels(ax.xaxis, names, rotation=90)
    ax.set(xlabel="Target", ylabel="Source", aspect="equal", ylim=(len(shown) - 0.5, -0.5))
    keys = {f"{look.name} ({mark})": look.colour for look, mark in zip(styles.values(), marks)}
    _add_legend(
        ax, keys, f"From white, probability 0, to full colour, 1. {describe_omitted_species(len(fit.survey.species))}"
    )
    side = max(3, ROW * len(names)) + compute_label_inches(names)
    return side, side + 0.5


def _draw_raster(ax: Axes, fit: FitResult) -> Inches:
    survey = fit.survey
    shown = select_species(list_candidate_edges(fit), len(survey.species))
    shades = LinearSegmentedColormap.from_list("presence", ["white", INK]).with_extremes(bad=UNOBSERVED)
    shares = compute_occupancy(survey.presence[..., shown]).T
    ax.imshow(shares, cmap=shades, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    names = [survey.species[index] for index in shown]
    set_tick_labels(ax.yaxis, names)
    set_tick_labels(ax.xaxis, survey.times, stride=-(-len(survey.times) // MAX_TIME_LABELS), rotation=90)
    ax.set_xlabel("Time")
    note = "Shades give the share of observed sites. " * (len(survey.sites) > 1) + describe_omitted_species(
        len(survey.species)
    )
    _add_legend(ax, {"present": INK, "absent": "white", "unobserved": UNOBSERVED}, note)
    return 5 + compute_label_inches(names), 0.6 + max(1, ROW * len(names)) + compute_label_inches(survey.times)


def _draw_parameters(ax: Axes, fit: FitResult) -> Inches:
    rows = sorted(estimates(fit), key=lambda row: not row.main)
    values, lows, highs = np.array([(row.value, row.low, row.high) for row in rows]).reshape(-1, 3).T
    positions = np.arange(len(rows))
    ax.hlines(positions, lows, highs, color=INK)
    ax.scatter(values, positions, s=20, edgecolors=INK, c=np.where(np.isnan(lows), "white", INK), zorder=3)
    names = [row.name + " (unidentified)" * bool(np.isnan(row.value)) for row in rows]
    set_tick_labels(ax.yaxis, names)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.set_xlabel("Estimate and 95% interval" + "; hollow points have none" * bool(np.isnan(lows).any()), size=9)
    ax.grid(color=GRID_COLOUR)
    ax.set_axisbelow(True)
    style_axes(ax)
    return 3.8 + compute_label_inches(names), 0.8 + 0.25 * len(rows)


def _draw_convergence(ax: Axes, fit: FitResult) -> Inches:
    if isinstance(fit, PosteriorResult):
        name = fit.intervals["r_hat"].fillna(np.inf).idxmax()
        ax.set_prop_cycle(color=CHAIN_COLOURS)
        ax.plot(fit.draws["posterior"][name].to_numpy().T, linewidth=0.5)
        ax.set_xlabel("Draw")
        ax.set_ylabel(name, parse_math=False)
        ax.set_title(f"The chains with the highest R-hat, {fit.intervals['r_hat'][name]:.3f}", size=9)
    else:
        history = fit.history.replace([np.inf, -np.inf], np.nan)
        steps = 1 + np.arange(len(history))
        ax.plot(steps, history["objective"], "o-", color=CHAIN_COLOURS[0], markersize=4, label="objective")
        if history["bound"].notna().any():
            ax.plot(steps, history["bound"], "_--", color=CHAIN_COLOURS[1], markersize=12, label="bound")
            ax.legend(loc="lower right", frameon=False, fontsize=FONT_SIZE)
        ax.set(xlabel="Iteration", ylabel="Objective", xlim=(0.5, len(history) + 0.5))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.ticklabel_format(axis="y", useOffset=False)
    style_axes(ax)
    return 5, 3


def _add_legend(ax: Axes, colours: dict[str, str], note: str) -> None:
    legend = ax.legend(
        [Patch(facecolor=colour, edgecolor=INK, linewidth=0.4) for colour in colours.values()],
        list(colours),
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=len(colours),
        frameon=False,
        fontsize=FONT_SIZE,
        title=note.strip(),
        title_fontsize=FONT_SIZE - 1,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
