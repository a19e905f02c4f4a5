"""The SVG geometry of a ticker's chart on the daily page: candles, past forecast ranges and the forecast cone."""

import math
from dataclasses import dataclass
from itertools import starmap

import numpy as np

from .daily_report import CHART_BAR_COUNT, CloseForecast, TickerSummary

WIDTH, HEIGHT = 340, 190
LEFT_MARGIN, RIGHT_MARGIN, TOP_MARGIN, BOTTOM_MARGIN = 4, 50, 16, 22
MAX_CONE_HORIZON = 20  # sessions


@dataclass(frozen=True)
class Chart:
    """SVG paths and points, in the coordinates of the view box."""

    wick_paths: dict[str, str]  # by CSS class: "rose" or "fell"
    body_paths: dict[str, str]
    close_path: str  # in place of the candles, for a ticker that has only closes
    past_ranges_path: str
    miss_points: list[tuple[float, float]]
    cone_path: str
    forecast_point: tuple[float, float] | None  # only if there is no cone
    earnings_x: float | None
    price_ticks: list[tuple[float, str]]  # y, label
    date_ticks: list[tuple[float, str, str]]  # x, label, text anchor


def _compute_tick_prices(min_price: float, max_price: float) -> np.ndarray:
    """Return evenly spaced round prices from `min_price` to `max_price`."""
    min_step = (max_price - min_price) / 4 or max_price / 100
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = min(magnitude * factor for factor in (1, 2, 2.5, 5, 10) if magnitude * factor >= min_step)
    return np.arange(math.ceil(min_price / step), math.floor(max_price / step) + 1) * step


def _interpolate_earnings_horizon(summary: TickerSummary, cone_forecasts: list[CloseForecast]) -> float | None:
    """Return the sessions until the earnings date of `summary`, or None if it has none within the chart.

    Sessions are assumed to be evenly spaced between the last bar and the dates of `cone_forecasts`.
    """
    longest_forecast = max(cone_forecasts, key=lambda forecast: forecast.horizon, default=summary.next_forecast)
    if not summary.earnings_date or summary.earnings_date > longest_forecast.session_date:
        return None
    knots = [(summary.bar_dates[-1].toordinal(), 0)]
    knots += [(forecast.session_date.toordinal(), forecast.horizon) for forecast in cone_forecasts]
    ordinals, horizons = np.array(sorted(knots)).T
    return float(np.interp(summary.earnings_date.toordinal(), ordinals, horizons))


def build_chart(summary: TickerSummary) -> Chart:
    cone_forecasts = [
        forecast
        for forecast in summary.forecasts_by_horizon.values()
        if forecast.horizon <= MAX_CONE_HORIZON and forecast.has_range
    ]
    past_forecasts_by_index = {
        bar_index: forecast
        for bar_index, bar_date in enumerate(summary.bar_dates)
        if (forecast := summary.past_forecasts_by_date.get(bar_date)) and forecast.has_range
    }
    drawn_forecasts = (*cone_forecasts, *past_forecasts_by_index.values())
    bounds = [bound for forecast in drawn_forecasts for bound in (forecast.q05, forecast.q95)]
    min_price, max_price = min(summary.prices.min(), *bounds, math.inf), max(summary.prices.max(), *bounds, 0)
    last_index = len(summary.bar_dates) - 1
    future_session_count = MAX_CONE_HORIZON if cone_forecasts else 2
    bar_spacing = (WIDTH - LEFT_MARGIN - RIGHT_MARGIN) / (CHART_BAR_COUNT + future_session_count)
    plot_height = HEIGHT - TOP_MARGIN - BOTTOM_MARGIN

    def compute_x(bar_index: float) -> float:
        return round(LEFT_MARGIN + bar_spacing * (bar_index + CHART_BAR_COUNT - last_index - 0.5), 1)

    def compute_y(price: float) -> float:
        return round(TOP_MARGIN + plot_height * (max_price - price) / (max_price - min_price or 1), 1)

    def format_point(bar_index: int, price: float) -> str:
        return f"{compute_x(bar_index)} {compute_y(price)}"

    wick_paths, body_paths = {"rose": "", "fell": ""}, {"rose": "", "fell": ""}
    for bar_index, (open_, high, low, close) in enumerate([] if summary.is_close_only else summary.prices.tolist()):
        direction = "rose" if close >= open_ else "fell"
        body_top, body_bottom = compute_y(max(open_, close)) - 0.4, compute_y(min(open_, close)) + 0.4
        wick_paths[direction] += f"M{format_point(bar_index, high)}V{compute_y(low)}"
        body_paths[direction] += f"M{compute_x(bar_index)} {body_top:.1f}V{body_bottom:.1f}"

    closes = summary.prices[:, -1]
    cone_vertices = [
        format_point(last_index, closes[-1]),
        *(format_point(last_index + forecast.horizon, forecast.q95) for forecast in cone_forecasts),
        *(format_point(last_index + forecast.horizon, forecast.q05) for forecast in reversed(cone_forecasts)),
    ]
    earnings_horizon = _interpolate_earnings_horizon(summary, cone_forecasts)
    labelled_dates = [
        (0, summary.bar_dates[0], "start"),
        (last_index, summary.bar_dates[-1], "middle" if cone_forecasts else "end"),
        *(
            (last_index + forecast.horizon, forecast.session_date, "middle")
            for forecast in cone_forecasts
            if forecast.horizon == MAX_CONE_HORIZON
        ),
    ]
    return Chart(
        wick_paths=wick_paths,
        body_paths=body_paths,
        close_path=f"M{'L'.join(starmap(format_point, enumerate(closes)))}" if summary.is_close_only else "",
        past_ranges_path="".join(
            f"M{format_point(bar_index, forecast.q95)}V{compute_y(forecast.q05)}"
            for bar_index, forecast in past_forecasts_by_index.items()
        ),
        miss_points=[
            (compute_x(bar_index), compute_y(closes[bar_index]))
            for bar_index, forecast in past_forecasts_by_index.items()
            if forecast.find_miss_side(closes[bar_index])
        ],
        cone_path=f"M{'L'.join(cone_vertices)}Z" if cone_forecasts else "",
        forecast_point=None if cone_forecasts else (compute_x(last_index + 1), compute_y(summary.next_forecast.point)),
        earnings_x=None if earnings_horizon is None else compute_x(last_index + earnings_horizon),
        price_ticks=[
            (compute_y(price), f"{price:.6g}" if price >= 1 else f"{price:.12f}".rstrip("0"))
            for price in _compute_tick_prices(min_price, max_price)
        ],
        date_ticks=[
            (compute_x(bar_index), f"{tick_date.day} {tick_date:%b}", anchor)
            for bar_index, tick_date, anchor in labelled_dates
        ],
    )
