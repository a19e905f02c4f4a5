"""The calibrated recipe's price, volume and calendar features.

They are scale-free, so one model can train on many tickers. Row t uses only the bars up to day t.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, FIELDS, HIGH, LOW, OPEN, Array
from ..data.returns import compute_ewma, compute_log_returns, compute_true_range

MIN_RANGE = 1e-4
WARM_UP_DAY_COUNT = 20  # at the start of a history, where the moving averages have too few samples
TYPICAL_RANGE = 0.022  # a stock's daily log true range


@dataclass(frozen=True)
class BaseFeatures:
    columns: dict[str, np.ndarray]  # each (day,), with a magnitude of about 1
    scale: Array  # (day,): the recent mean true range, which is the unit of every forecast
    range_surprise: Array  # (day,): log(true range / the previous day's scale)
    relative_gap: Array  # (day,): the absolute overnight log return / the previous day's scale


def compute_base_features(bars: pd.DataFrame) -> BaseFeatures:
    log_returns = compute_log_returns(bars)
    absolute_returns = np.abs(log_returns)
    true_range = np.maximum(compute_true_range(log_returns), MIN_RANGE)
    scale, long_term_scale = compute_ewma(true_range, 10), compute_ewma(true_range, 100)
    expected_range = np.append(scale[0], scale[:-1])
    range_surprise, relative_gap = np.log(true_range / expected_range), absolute_returns[:, OPEN] / expected_range

    volume = bars["volume"].to_numpy(np.float64)
    log_volume = np.log(np.where(volume > 0, volume, np.nan))
    volume_surprise = np.nan_to_num(log_volume - compute_ewma(log_volume, 20)).clip(-3, 3)

    epoch_days = bars.index.to_numpy("M8[D]").astype(np.int64)
    weekday = (epoch_days + 3) % 7
    # The next row's date would be look-ahead. Assume the next weekday, or the next day if weekends have been traded.
    is_closed_on_weekends = compute_ewma(1.0 * (weekday > 4), 20) < 0.1
    days_to_next_session = np.where((weekday == 4) & is_closed_on_weekends, 3, 1)

    def compute_typical_range_fraction(field_index: int) -> Array:
        fraction = np.minimum(absolute_returns[:, field_index] / expected_range, 2)
        weight = 4 if field_index == OPEN else 2
        return 3 * np.log(weight * compute_ewma(fraction, 250) + 0.05)

    columns = {
        # The current bar.
        **{f"{field}_move": np.arcsinh(log_returns[:, index] / scale) for index, field in enumerate(FIELDS)},
        "true_range": np.log(true_range / scale),
        "high_to_low": np.log(np.maximum(log_returns[:, HIGH] - log_returns[:, LOW], MIN_RANGE) / scale),
        "gap_size": np.arcsinh(2 * absolute_returns[:, OPEN] / scale),
        "close_move_size": np.arcsinh(absolute_returns[:, CLOSE] / scale),
        "volume": 2 * volume_surprise,
        # The range over days, months and years, its level, and the trend.
        "range_of_days": 2 * np.log(compute_ewma(true_range, 2.5) / scale),
        "range_of_weeks": 2 * np.log(scale / long_term_scale),
        "range_of_months": 2 * np.log(long_term_scale / compute_ewma(true_range, 500)),
        "range_level": np.log(scale / TYPICAL_RANGE).clip(-2, 2),
        "trend_of_days": 3 * compute_ewma(log_returns[:, CLOSE], 5) / scale,
        "trend_of_months": 8 * compute_ewma(log_returns[:, CLOSE], 40) / scale,
        # Each field's mean absolute return, as a fraction of the ticker's range.
        "recent_gap_share": np.log(4 * compute_ewma(np.minimum(relative_gap, 1.5), 30) + 0.1),
        "recent_close_share": 4 * np.log(2 * compute_ewma(absolute_returns[:, CLOSE] / true_range, 100) + 0.05),
        **{f"usual_{field}_share": compute_typical_range_fraction(index) for index, field in enumerate(FIELDS)},
        # The calendar.
        "monday": weekday == 0,
        "thursday": weekday == 3,
        "before_weekend": days_to_next_session > 1,
        "after_holiday": np.append(False, np.diff(epoch_days) > days_to_next_session[:-1]),
    }
    return BaseFeatures(columns, scale, range_surprise, relative_gap)


def compute_trend_and_season_features(bars: pd.DataFrame, base_features: BaseFeatures) -> dict[str, Array]:
    """Return features for the leverage effect (losses widen the range more than gains) and for seasonality."""
    log_returns, scale = compute_log_returns(bars), base_features.scale
    close_returns, log_price = log_returns[:, CLOSE], np.cumsum(log_returns[:, CLOSE])
    true_range = np.maximum(compute_true_range(log_returns), MIN_RANGE)
    high_low_range = np.maximum(log_returns[:, HIGH] - log_returns[:, LOW], MIN_RANGE)
    month_window, year_window = (pd.Series(log_price).rolling(length, 1) for length in (21, 250))
    day, month, weekday = (getattr(bars.index, name).to_numpy() for name in ("day", "month", "day_of_week"))
    return {
        "below_months_high": np.arcsinh((month_window.max().to_numpy() - log_price) / scale / 2),
        "above_months_low": np.arcsinh((log_price - month_window.min().to_numpy()) / scale / 2),
        "below_years_high": np.arcsinh((year_window.max().to_numpy() - log_price) / scale / 5),
        "recent_falls": 4 * compute_ewma(np.maximum(-close_returns, 0), 2.5) / scale - 1,
        "close_in_range": 2 * (close_returns - log_returns[:, LOW]) / high_low_range - 1,
        "typical_range_of_days": 3 * (compute_ewma(np.log(high_low_range), 2.5) - np.log(scale)) + 1,
        "typical_range_of_weeks": 5 * (compute_ewma(np.log(high_low_range), 10) - np.log(scale)) + 1,
        "typical_range_of_months": 3 * (compute_ewma(np.log(true_range), 40) - np.log(scale)),
        "volume_of_days": compute_ewma(base_features.columns["volume"], 2.5),
        "tuesday": weekday == 1,
        "year_end": 2.0 * ((month == 12) & (day >= 20) & (day <= 30)),
        "before_year_start": 2.0 * ((month == 12) & (day == 31)),
        "month_end": day >= 29,
        "before_month_first_friday": (weekday == 3) & (day <= 6),
        "before_option_expiry": (weekday == 3) & (day >= 14) & (day <= 20),
    }
