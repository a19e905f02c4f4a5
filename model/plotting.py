"""The chart of `TrainedModel.plot`."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .errors import UserError
from .market_frames import CleanedByTicker
from .symbols import format_ticker_list

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTTED_BAR_COUNT = 60
MAX_PLOTTED_TICKER_COUNT = 12
PAST_COLOR, FUTURE_COLOR, CLOSE_COLOR, MISS_COLOR = "#9aa3ad", "#1f63b5", "#22303c", "#e08214"


def select_plotted_tickers(cleaned_by_ticker: CleanedByTicker, tickers: str | Sequence[str] | None) -> CleanedByTicker:
    """Return the bars of `tickers`, by default all."""
    spellings = {(ticker or "").upper(): ticker for ticker in cleaned_by_ticker}
    requested_names = list(map(str, np.atleast_1d([] if tickers is None else tickers))) or list(spellings)
    if missing_names := [name for name in requested_names if name.upper() not in spellings]:
        raise UserError(f"bars has no prices of {format_ticker_list(missing_names)}. Add them, or change `tickers`.")
    if len(requested_names) > MAX_PLOTTED_TICKER_COUNT:
        raise UserError(
            f"A plot shows up to {MAX_PLOTTED_TICKER_COUNT} tickers, and there are {len(requested_names)}. "
            f"Select some, as in tickers={requested_names[:2]}."
        )
    return {ticker: cleaned_by_ticker[ticker] for ticker in (spellings[name.upper()] for name in requested_names)}


def _plot_ticker(axes: Any, closes: pd.Series, past_rows: pd.DataFrame, next_rows: pd.DataFrame) -> None:
    axes.plot(closes, color=CLOSE_COLOR, linewidth=1.2, label="close")
    if "q05" not in next_rows or next_rows["q05"].isna().all():
        axes.plot(past_rows["date"], past_rows["forecast"], ".", color=PAST_COLOR, label="earlier forecasts")
        axes.plot(next_rows["date"], next_rows["forecast"], "o", color=FUTURE_COLOR, label="forecast")
        return
    if len(past_rows):
        misses = past_rows[~past_rows["actual"].between(past_rows["q05"], past_rows["q95"])]
        bounds = past_rows["date"], past_rows["q05"], past_rows["q95"]
        axes.vlines(*bounds, color=PAST_COLOR, linewidth=3, alpha=0.5, label="90% range, from the day before")
        axes.plot(misses["date"], misses["actual"], "o", color=MISS_COLOR, markersize=4, label="outside it")
    dates, last_close = [closes.index[-1], *next_rows["date"]], closes.iloc[-1]
    for lower, upper, alpha, label in (("q05", "q95", 0.2, "90% range"), ("q25", "q75", 0.45, "50% range")):
        lower_prices, upper_prices = ([last_close, *next_rows[name]] for name in (lower, upper))
        axes.fill_between(dates, lower_prices, upper_prices, color=FUTURE_COLOR, alpha=alpha, linewidth=0, label=label)


def plot_forecasts(cleaned_by_ticker: CleanedByTicker, past_rows: pd.DataFrame, next_rows: pd.DataFrame) -> "Figure":
    """Return a chart of each ticker's close, from `past_rows` of one session and `next_rows` of each horizon."""
    from matplotlib import dates, pyplot  # a served model has no matplotlib; pyplot connects a figure to a notebook

    size = (8, 0.4 + 3 * len(cleaned_by_ticker))
    figure, all_axes = pyplot.subplots(len(cleaned_by_ticker), figsize=size, squeeze=False, layout="constrained")
    pyplot.close(figure)  # or a notebook would show it twice
    for axes, (ticker, cleaned_bars) in zip(all_axes[:, 0], cleaned_by_ticker.items(), strict=True):
        closes = cleaned_bars.bars["close"][cleaned_bars.stored_bar_count :][-PLOTTED_BAR_COUNT:]
        ticker_past_rows, ticker_next_rows = (
            rows[(rows["field"] == "close") & (rows.get("ticker") == ticker)] for rows in (past_rows, next_rows)
        )
        is_plotted = ticker_past_rows["actual"].notna() & (ticker_past_rows["date"] >= closes.index[0])
        _plot_ticker(axes, closes, ticker_past_rows[is_plotted], ticker_next_rows)
        axes.set_title(f"{ticker or 'Forecast'} from {closes.index[-1].date()}", loc="left", parse_math=False)
        if doubts := ticker_next_rows["doubts"].iloc[-1]:
            axes.set_xlabel(textwrap.fill(f"Doubts: {doubts}.", 120), size=8, loc="left", parse_math=False)
        locator = dates.AutoDateLocator()
        axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator, show_offset=False))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *all_axes[0, 0].get_legend_handles_labels(), loc="outside upper left", ncols=5, frameon=False, fontsize=9
    )
    return figure
