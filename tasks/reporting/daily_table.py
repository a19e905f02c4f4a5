"""The title of the daily report, and its table with one row for each ticker."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .daily_report import CloseForecast, TickerSummary
from .formatting import format_day_and_month, format_horizon, format_short_date
from .messages import format_percent_range
from .prices import format_price, format_return
from .tables import Table

DEFAULT_HORIZONS = (5, 20)
_TEXT_COLUMNS = {"ticker", "vs forecast", "session", "earnings"}


class Cell(NamedTuple):
    text: str
    percent_range: str = ""  # the same range as `text`, in returns
    end_date: str = ""  # of that range, if the column's heading has none
    miss_side: str = ""  # "above" or "below", if `text` describes a close outside its range
    note: str = ""

    @property
    def plain_text(self) -> str:
        """The text and the note. A miss is in upper case."""
        return f"{self.text.upper() if self.miss_side else self.text} {self.note}".rstrip()


class Column(NamedTuple):
    name: str
    cells: list[Cell]  # one for each ticker
    end_date: str = ""  # of the ranges, if all tickers share it
    is_range: bool = False

    @property
    def heading(self) -> str:
        return f"{self.name} to {self.end_date}" if self.end_date else self.name

    @property
    def is_text(self) -> bool:
        return self.name in _TEXT_COLUMNS


def format_price_range(forecast: CloseForecast, reference_price: float, ticker: str) -> str:
    """Return the 90% range of `forecast`, or else its point, with the decimals of `ticker` at `reference_price`."""
    prices = (forecast.q05, forecast.q95) if forecast.has_range else (forecast.point,)
    return " to ".join(format_price(price, reference_price, ticker) for price in prices)


def _build_outcome_cell(summary: TickerSummary) -> Cell:
    """Return where the last close of `summary` lies relative to its forecast range, or no text if that close is old."""
    if not summary.has_latest_bar:
        return Cell("")
    if not (forecast := summary.last_bar_forecast):
        return Cell("void" * summary.is_last_forecast_void)
    if not (side := forecast.find_miss_side(summary.last_close)):
        return Cell("inside")
    return Cell("far " * summary.is_outlier + side, miss_side=side)


def format_earnings_date(summary: TickerSummary) -> str:
    if not summary.earnings_date:
        return ""
    return format_short_date(summary.earnings_date) + " (est.)" * summary.is_earnings_date_estimated


def _format_session(summary: TickerSummary) -> str:
    timing = " (passed)" if summary.has_session_closed else " (late)" * summary.is_late
    return format_short_date(summary.next_forecast.session_date) + timing


def _build_range_column(summaries: Sequence[TickerSummary], horizon: int) -> Column:
    cells = [
        Cell(
            format_price_range(forecast, summary.last_close, summary.ticker),
            format_percent_range(forecast, summary.last_close),
            format_day_and_month(forecast.session_date) if horizon > 1 else "",
        )
        if (forecast := summary.forecasts_by_horizon.get(horizon))
        else Cell("")
        for summary in summaries
    ]
    name = format_horizon(horizon) if horizon > 1 else "next close"
    if len(end_dates := {cell.end_date for cell in cells if cell.text}) != 1:
        return Column(name, cells, is_range=True)
    return Column(name, [cell._replace(end_date="") for cell in cells], end_dates.pop(), is_range=True)


def _build_leading_cells(summary: TickerSummary, has_session_column: bool) -> dict[str, Cell]:
    """Return the cells of `summary` that precede its ranges, by column name."""
    last_return = Cell(format_return(summary.last_return), note="ex-div" * bool(summary.dividend_fraction))
    is_old = has_session_column and summary.has_session_closed
    return {
        "ticker": Cell(summary.ticker + " (!)" * bool(summary.data_warnings) + " (old)" * is_old),
        "close": Cell(format_price(summary.last_close, summary.last_close, summary.ticker)),
        "today": last_return if summary.has_latest_bar else Cell(""),
        "last move": Cell("") if summary.has_latest_bar else last_return,
        "vs forecast": _build_outcome_cell(summary),
        "session": Cell(_format_session(summary) if has_session_column else ""),
    }


def format_title(summaries: Sequence[TickerSummary]) -> str:
    if not summaries:
        return "No forecast"
    current_summaries = [summary for summary in summaries if not summary.has_session_closed]
    session_dates = sorted({summary.next_forecast.session_date for summary in current_summaries or summaries})
    dates_label = " and ".join(f"{day:%a %Y-%m-%d}" for day in dict.fromkeys([session_dates[0], session_dates[-1]]))
    if not current_summaries:
        return f"Old forecast for {dates_label}, which {'has' if len(session_dates) == 1 else 'have'} passed"
    is_late = len(session_dates) == 1 and all(summary.is_late for summary in current_summaries)
    return f"Forecast for {dates_label}" + " (late)" * is_late


def build_daily_columns(summaries: Sequence[TickerSummary], horizons: Sequence[int]) -> list[Column]:
    """Return the columns of `summaries`, without those that are empty for every ticker."""
    if not summaries:
        return []
    has_session_column = len(set(map(_format_session, summaries))) > 1
    rows = [_build_leading_cells(summary, has_session_column) for summary in summaries]
    width_ratios = (summary.width_ratio for summary in summaries)
    columns = [
        *(Column(name, [row[name] for row in rows]) for name in rows[0]),
        _build_range_column(summaries, 1),
        Column("vs usual", [Cell("" if math.isnan(ratio) else f"{ratio:.1f}x") for ratio in width_ratios]),
        *(_build_range_column(summaries, horizon) for horizon in sorted({*DEFAULT_HORIZONS, *horizons} - {1})),
        Column("earnings", [Cell(format_earnings_date(summary)) for summary in summaries]),
    ]
    return [column for column in columns if any(cell.text for cell in column.cells)]


def build_daily_table(summaries: Sequence[TickerSummary], horizons: Sequence[int]) -> Table:
    """Return the columns of `summaries` as plain text. Percent ranges and end dates get their own columns."""
    texts_by_heading = {}
    for column in build_daily_columns(summaries, horizons):
        cells = column.cells
        texts_by_heading[column.heading] = [cell.plain_text for cell in cells]
        percent_heading = "in %" if column.name == "next close" else f"{column.name} in %"
        texts_by_heading[percent_heading] = [cell.percent_range for cell in cells]
        texts_by_heading[f"{column.name} ends"] = [cell.end_date for cell in cells]
    header = [heading for heading, texts in texts_by_heading.items() if any(texts)]
    rows = [list(row) for row in zip(*(texts_by_heading[heading] for heading in header), strict=True)]
    return Table(header, rows, frozenset(index for index, heading in enumerate(header) if heading in _TEXT_COLUMNS))
