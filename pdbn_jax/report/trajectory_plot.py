"""The trajectories of a what-if run: each species' occupancy by step, with and without the intervention."""

import math
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pdbn_jax.errors import InputError, check_choice, format_names
from pdbn_jax.evaluation.effects import Names, to_name_list
from pdbn_jax.evaluation.scenarios import ScenarioResult
from pdbn_jax.io.atomic_write import FilePath
from pdbn_jax.report.axes import save_figure, style_axes
from pdbn_jax.report.exports import PICTURE_SUFFIXES
from pdbn_jax.report.network_figure import FONT_SIZE
from pdbn_jax.report.style import INK

DEFAULT_PANEL_COUNT = 12
MAX_COLUMNS = 4
ARM_STYLES = {"baseline": (INK, "--"), "scenario": ("#D55E00", "-")}


def plot_trajectories(scenario: ScenarioResult, species: Names | None) -> Figure:
    from matplotlib import pyplot

    names = _select_species(scenario, species)
    return _draw_panels(pyplot.figure(layout="constrained"), scenario, names)


def check_trajectory_path(path: Path) -> None:
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise InputError(
            f"Cannot write the trajectories as {path}. End the name with one of {format_names(PICTURE_SUFFIXES)}."
        )


def write_trajectories(scenario: ScenarioResult, output_path: FilePath, species: Names | None) -> None:
    path = Path(output_path)
    check_trajectory_path(path)
    save_figure(_draw_panels(Figure(layout="constrained"), scenario, _select_species(scenario, species)), path)


def _select_species(scenario: ScenarioResult, species: Names | None) -> list[str]:
    if species is None:
        return scenario.occupancy["difference"].abs().nlargest(DEFAULT_PANEL_COUNT).index.tolist()
    if not (names := to_name_list(species)):
        raise InputError("species is empty. Name at least one, or leave it out for those that change most.")
    for name in names:
        check_choice("species", name, scenario.occupancy.index)
    return names


def _draw_panels(figure: Figure, scenario: ScenarioResult, names: list[str]) -> Figure:
    column_count = min(MAX_COLUMNS, len(names))
    row_count = math.ceil(len(names) / column_count)
    figure.set_size_inches(max(4.5, 0.6 + 2 * column_count), 1.1 + 1.6 * row_count)
    for index, name in enumerate(names):
        ax, table = figure.add_subplot(row_count, column_count, index + 1), scenario.trajectory.loc[name]
        for arm, (colour, line_style) in ARM_STYLES.items():
            ax.fill_between(table.index, table[f"{arm}_low"], table[f"{arm}_high"], color=colour, alpha=0.15, lw=0)
            ax.plot(table.index, table[arm], line_style, color=colour, linewidth=1.3, label=f"{arm}, with 95% interval")
        ax.set_title(name, size=FONT_SIZE + 1, parse_math=False)
        ax.set(xlim=(0, table.index[-1]), ylim=(-0.02, 1.02))
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        if index % column_count == 0:
            ax.set_ylabel("Occupancy", size=9)
        if index >= len(names) - column_count:
            ax.set_xlabel("Step", size=9)
        style_axes(ax)
    figure.suptitle(scenario.description, size=10, wrap=True, parse_math=False)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False, fontsize=FONT_SIZE)
    return figure
