"""The heat map of a sweep's losses by layer count and hidden size."""

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from .results import SweepResult

MIN_COLOUR_RANGE = 0.05  # so that negligible differences do not span the whole colour scale


def _format_cell_label(cell: pd.Series) -> str:
    lines = [f"{cell['median']:.4g}"]
    if cell["seeds"] > 1:
        lines.append(f"{cell['lowest']:.4g} to {cell['highest']:.4g}")
    if pd.notna(cell["paper_rmse"]):
        lines.append(f"paper: {cell['paper_rmse']:.4f}")
    return "\n".join(lines)


def _format_option_value(value: object) -> str:
    return "off" if pd.isna(value) else f"{value:g}" if isinstance(value, float) else str(value)


def plot_heat_map(seed_statistics: pd.DataFrame, option_names: list[str], result: SweepResult) -> Figure:
    """Return a heat map of the medians in `seed_statistics`.

    It has a column for each hidden size, and a row for each combination of `options` and layer count.
    """
    option_labels = {option: seed_statistics[option].map(_format_option_value) for option in option_names}
    grid = seed_statistics.assign(**option_labels).pivot(index=[*option_names, "layers"], columns="hidden")
    medians = grid["median"].astype(float)
    excess_losses = (medians / medians.min(axis=None) - 1).to_numpy()  # relative to the best cell
    figure = Figure(figsize=(10, min(2 + 0.8 * len(grid), 40)), dpi=110, layout="constrained")
    axes = figure.subplots()
    title = f"{result.measure_name} on the {result.period} period: the median over seeds"
    axes.set_title(title, loc="left", weight="bold")
    colour_norm = Normalize(0, max(np.nanmax(excess_losses), MIN_COLOUR_RANGE))
    image = axes.imshow(excess_losses, cmap="Oranges", norm=colour_norm, aspect="auto", alpha=0.7)
    figure.colorbar(image, format=PercentFormatter(1), label="above the best cell")
    for row_index, column_index in zip(*np.nonzero(~np.isnan(excess_losses)), strict=True):
        cell = grid.xs(medians.columns[column_index], axis=1, level="hidden").iloc[row_index]
        axes.text(column_index, row_index, _format_cell_label(cell), ha="center", va="center", fontsize=9)
    row_labels = [
        "\n".join(f"{option}={value}" for option, value in zip(grid.index.names, row_key, strict=True))
        for row_key in grid.index
    ]
    axes.set_yticks(range(len(grid)), row_labels, fontsize=8, parse_math=False)
    axes.set_xticks(range(medians.shape[1]), [f"hidden={size}" if size else "plug-in" for size in medians.columns])
    if len(result.baselines) == 1:
        loss_labels = (f"{name} {loss:.4g}" for name, loss in result.baselines[0].items() if isinstance(loss, float))
        axes.set_xlabel(f"Baselines:  {',  '.join(loss_labels)}", fontsize=8, labelpad=10)
    return figure
