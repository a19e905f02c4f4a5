"""The plots of the report pages. They use no global pyplot state, so threads can draw concurrently."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from model.data.bars import FIELDS
from model.evaluation.external_forecasts import list_quantile_columns, parse_quantile_column
from model.evaluation.scorecard import Scorecard, compute_daily_losses
from model.risk.backtest import CANDIDATE, RiskBacktest
from model.training.curriculum import Epoch

BLUE, ORANGE, GREY, DARK_GREY = "#1f63b5", "#e08214", "#9aa3ad", "#22303c"
PLOTTED_BAR_COUNT = 45
FIGURE_WIDTH = 4.6  # inches; narrow enough for a phone


def _create_figure(
    title: str, column_count: int = 1, row_count: int = 1, height: float = 3.2, **subplot_options: Any
) -> tuple[Figure, Any]:
    """Return a figure of `height` inches, and its axes.

    The margins are fixed in inches, because matplotlib's layout engines draw everything twice.
    """
    figure = Figure(figsize=(FIGURE_WIDTH, height), dpi=150)
    title_y = 1 - 0.08 / height
    figure.suptitle(title, x=0.02, y=title_y, ha="left", color=DARK_GREY, size=11, weight="bold", parse_math=False)
    margins = {
        "left": 0.145,
        "right": 0.97,
        "top": 1 - 0.8 / height,
        "bottom": 0.5 / height,
        "wspace": 0.1,
        "hspace": 0.3,
    }
    axes = figure.subplots(row_count, column_count, gridspec_kw=margins, **subplot_options)
    for subplot in np.ravel(axes):
        subplot.spines[["top", "right"]].set_visible(False)
        subplot.grid(axis="y", color="#e8ebee")
        subplot.set_axisbelow(True)
        subplot.locator_params(axis="y", nbins=5)
    return figure, axes


def _add_legend(figure: Figure, axes: Any) -> None:
    handles, labels = axes.get_legend_handles_labels()
    legend = figure.legend(
        handles,
        labels,
        ncols=len(labels),
        frameon=False,
        columnspacing=0.9,
        handlelength=1,
        handletextpad=0.4,
        loc="upper left",
        bbox_to_anchor=(0, 1 - 0.24 / figure.get_figheight()),
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # the name of an external model may contain any character


def _set_date_ticks(axes: Any, max_tick_count: int = 5) -> None:
    locator = AutoDateLocator(minticks=2, maxticks=max(max_tick_count, 4))
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, show_offset=False))


def plot_learning_curve(epochs: Sequence[Epoch]) -> Figure:
    """Plot the losses of `epochs`, with each curriculum stage labelled by its window length."""
    figure, axes = _create_figure("Training loss, under each stage's window")
    epoch_numbers, start_x = np.arange(1, len(epochs) + 1), 0.5
    axes.plot(epoch_numbers, [epoch.loss for epoch in epochs], color=BLUE, marker=".", label="training")
    for stage_index, (window_length, stage) in enumerate(itertools.groupby(epoch.length for epoch in epochs)):
        end_x = start_x + len(list(stage))
        axes.axvspan(start_x, end_x, color=GREY, alpha=0.22 * (stage_index % 2 == 0), linewidth=0)
        label = window_length if end_x / start_x > 1.25 else ""  # a label does not fit a narrow stage
        axes.text((start_x * end_x) ** 0.5, 1.02, label, transform=axes.get_xaxis_transform(), ha="center", fontsize=9)
        start_x = end_x
    axes.set(xlabel="epoch", xscale="log")  # on a linear scale, the one-epoch stages would be too narrow
    ticks = [tick for exponent in range(6) for factor in (1, 2, 5) if (tick := factor * 10**exponent) < start_x]
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.set_xlim(0.5, start_x)
    axes.ticklabel_format(axis="y", style="plain")
    axes.tick_params(axis="y", labelsize=9)
    validation_points = [
        (number, epoch.validation) for number, epoch in zip(epoch_numbers, epochs, strict=True) if epoch.validation
    ]
    if validation_points:
        validation_axes = axes.twinx()  # the two losses can have different units
        validation_axes.plot(*zip(*validation_points, strict=True), color=ORANGE, marker=".")
        validation_axes.set_yticks([])
        axes.plot([], [], color=ORANGE, label="validation (own scale)")
    _add_legend(figure, axes)
    return figure


def plot_returns(ticker: str, rows: pd.DataFrame, bars: pd.DataFrame) -> Figure:
    """Plot each field's forecast and actual prices in `rows` as returns from the same field of `bars`."""
    title = f"{ticker}: forecast and actual returns"
    figure, subplots = _create_figure(title, column_count=2, row_count=2, height=4.2, sharex=True, sharey=True)
    for field, axes in zip(FIELDS, subplots.ravel(), strict=True):
        field_rows = rows[rows["field"] == field]
        dates = field_rows["date"]
        as_of_prices = bars[field].reindex(field_rows["as_of"]).to_numpy()
        axes.plot(dates, field_rows["actual"] / as_of_prices - 1, color=GREY, label="actual")
        axes.plot(dates, field_rows["forecast"] / as_of_prices - 1, color=BLUE, linewidth=1.1, label="forecast")
        axes.set_title(field, loc="left", fontsize=10, pad=2)
    _set_date_ticks(axes, max_tick_count=3)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _add_legend(figure, axes)
    return figure


def plot_rmse_by_field(scorecard: Scorecard) -> Figure:
    """Plot the RMSEs of up to five models of `scorecard`, starting with the candidate and the best baseline."""
    figure, axes = _create_figure("RMSE of each field")
    models = sorted(scorecard.models, key=lambda name: (name != scorecard.candidate, name != scorecard.best_baseline))
    models, colours = models[:5], [BLUE, ORANGE, "#5d6873", GREY, "#cfd5db"]
    for model_index, (model, colour) in enumerate(zip(models, colours, strict=False)):
        heights = [scorecard.models[model].get(f"rmse_{field}", 0) for field in FIELDS]
        x_positions = np.arange(len(FIELDS)) + 0.8 * ((model_index + 0.5) / len(models) - 0.5)
        axes.bar(x_positions, heights, 0.75 / len(models), color=colour, label=model[:12])
    axes.set_xticks(range(len(FIELDS)), FIELDS)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(figure, axes)
    return figure


def plot_candles(ticker: str, rows: pd.DataFrame) -> Figure:
    """Plot the actual bars in `rows` over the bands of their forecasts."""
    figure, axes = _create_figure(f"{ticker}: bars and their forecasts")
    quantile_columns = list_quantile_columns(rows)
    columns = ["date", "field", "actual", "forecast", *quantile_columns]
    prices_by_date = rows.reindex(columns=columns).pivot(index="date", columns="field")
    bar_indices, actual_bars = np.arange(len(prices_by_date)), prices_by_date["actual"]
    bands = [("forecast", "forecast", 0.25, "lowest to highest forecast")]
    if quantile_columns:
        has_90_interval = {"q05", "q95"} <= set(quantile_columns)
        lower_name, upper_name = ("q05", "q95") if has_90_interval else (quantile_columns[0], quantile_columns[-1])
        lower, upper = (100 * parse_quantile_column(name) for name in (lower_name, upper_name))
        if len(actual_bars.columns) == 1:
            bands = [(lower_name, upper_name, 0.13, f"{upper - lower:g}% range of the {actual_bars.columns[0]}")]
        else:
            bands = [(lower_name, upper_name, 0.13, f"{lower:g}% low to {upper:g}% high")]
            bands += [("q50", "q50", 0.25, "median low to high")] * ("q50" in quantile_columns)
    for lower_column, upper_column, alpha, label in bands:
        bounds = prices_by_date[lower_column].min(axis=1), prices_by_date[upper_column].max(axis=1)
        axes.fill_between(bar_indices, *bounds, step="mid", color=BLUE, alpha=alpha, linewidth=0, label=label)
    if len(actual_bars.columns) < len(FIELDS):
        axes.plot(bar_indices, actual_bars, color=DARK_GREY, marker=".", linewidth=0.8)
    else:
        colours = np.where(actual_bars["close"] >= actual_bars["open"], "#1a7f5a", "#c23b3b")
        axes.vlines(bar_indices, actual_bars["low"], actual_bars["high"], colours, linewidth=0.8)
        axes.vlines(bar_indices, actual_bars["open"], actual_bars["close"], colours, linewidth=3.5)
    axes.set_xticks(bar_indices[5::15], prices_by_date.index[5::15].strftime("%Y-%m-%d"))
    _add_legend(figure, axes)
    return figure


def plot_var_outcomes(backtest: RiskBacktest, gross_value: float) -> Figure:
    """Plot the outcomes of `backtest` as fractions of `gross_value`, against its 95% and 99% VaR."""
    figure, axes = _create_figure(f"Outcomes and the VaR, {backtest.horizon} session{'s' * (backtest.horizon > 1)}")
    dates, pnl = backtest.end_dates, backtest.pnl / gross_value
    var = backtest.risk_by_method[CANDIDATE][0] / gross_value
    is_exceeded = -pnl > var[:, 0]
    axes.scatter(dates[~is_exceeded], pnl[~is_exceeded], 2, GREY, linewidths=0)
    axes.plot(dates, -var[:, 0], color=BLUE, linewidth=0.6, label="95% VaR")
    axes.plot(dates, -var[:, -1], color=DARK_GREY, linewidth=0.5, label="99% VaR")
    axes.scatter(dates[is_exceeded], pnl[is_exceeded], 7, ORANGE, linewidths=0, label="beyond 95%", zorder=3)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=None))
    _set_date_ticks(axes)
    _add_legend(figure, axes)
    return figure


def plot_calibration(loss_table: pd.DataFrame, models: Sequence[str]) -> Figure:
    """Plot each quantile's empirical level in `loss_table` minus its nominal level, for up to three `models`."""
    figure, axes = _create_figure("Outcomes below each quantile, less its level")
    for model, colour in zip(models, (BLUE, ORANGE, GREY), strict=False):
        means = loss_table[model].filter(like="below_").mean().dropna()
        levels = np.array([parse_quantile_column(name.removeprefix("below_")) for name in means.index])
        axes.plot(levels, 100 * (means.to_numpy() - levels), color=colour, marker="o", label=model)
    axes.axhline(0, color=DARK_GREY, linewidth=0.8)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="level", ylabel="percentage points")
    _add_legend(figure, axes)
    return figure


def plot_cumulative_gain(loss_table: pd.DataFrame, scorecard: Scorecard) -> Figure:
    """Plot the candidate's cumulative loss reduction in `loss_table`, as a share of the best baseline's total loss."""
    figure, axes = _create_figure(f"Running gain on {scorecard.best_baseline}")
    daily_losses = compute_daily_losses(loss_table, scorecard.loss)
    baseline_losses = daily_losses[scorecard.best_baseline]
    cumulative_gain = (baseline_losses - daily_losses[scorecard.candidate]).cumsum() / baseline_losses.sum()
    axes.plot(cumulative_gain.index, cumulative_gain, color=BLUE)
    axes.axhline(0, color=DARK_GREY, linewidth=0.8)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _set_date_ticks(axes)
    return figure


def plot_gain_histogram(ticker_scores: pd.DataFrame, scorecard: Scorecard) -> Figure:
    figure, axes = _create_figure(f"Tickers by their gain on {scorecard.best_baseline}")
    axes.hist(ticker_scores["gain"].replace([np.inf, -np.inf], np.nan).dropna(), bins=30, color=BLUE, rwidth=0.9)
    axes.axvline(0, color=DARK_GREY, linewidth=0.8)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params(axis="y", integer=True)
    axes.set_ylabel("tickers")
    return figure
