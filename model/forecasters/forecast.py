"""The output type of every forecaster: for each day, the predicted bar of the next sessions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, FIELDS, HIGH, LOW, OPEN, Array
from ..data.targets import mask_unknown_fields

Parameters = dict[str, np.ndarray]


def format_quantile_column(level: float) -> str:
    """Return "q" and the decimals of `level`, at least two: q05 for 0.05, q50 for 0.5 and q025 for 0.025."""
    return "q" + np.format_float_positional(level, 9, min_digits=2)[2:].rstrip("0").ljust(2, "0")


LEVELS = np.array([0.01, 0.05, 0.10, 0.25, 0.50, 0.75, 0.90, 0.95, 0.99])
QUANTILE_COLUMNS = [format_quantile_column(level) for level in LEVELS]
CENTRAL_LEVEL_SLICE = slice(1, -1)  # the levels in the pinball loss, and the only ones in models of format 1
ROW_COLUMNS = [
    "ticker",
    "as_of",
    "date",
    "field",
    "last_close",
    "forecast",
    "actual",
    "model",
    *QUANTILE_COLUMNS[CENTRAL_LEVEL_SLICE],
]
ROW_COLUMNS += ["horizon", "q01", "q99", "late"]
# The probability mass nearest to each central level. The quantiles' average with these weights approximates the mean.
_LEVEL_WEIGHTS = np.diff([0, *(LEVELS[2:-1] + LEVELS[1:-2]) / 2, 1])


def get_level_slice(quantiles: Array) -> slice:
    """Return the slice of LEVELS that the last axis of `quantiles` holds."""
    return slice(None) if quantiles.shape[-1] == len(LEVELS) else CENTRAL_LEVEL_SLICE


def drop_masked_fields(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the forecast `rows` that have a price. A close-only ticker has none for the open, high and low."""
    has_price = rows.filter(["forecast", *QUANTILE_COLUMNS]).notna().any(axis=1)
    return rows if has_price.all() else rows[has_price].reset_index(drop=True)


@dataclass(frozen=True)
class RangeFactors:
    """The factors by which parts of a model scale the next session's range of the close. 1 is no effect."""

    inferred_earnings: float = 1.0  # an earnings date that is inferred from earlier quarters
    earnings: float = 1.0  # a known earnings date
    market: float = 1.0


FACTOR_COLUMNS = ["guess", "earnings_factor", "market_factor"]  # the ledger's names of the fields of RangeFactors


@dataclass(frozen=True)
class Forecast:
    """Prices of the `horizon` sessions after each `as_of` day, from the bars up to that day."""

    as_of: pd.DatetimeIndex
    horizon: int
    last_close: Array  # (day,)
    point: Array  # (day, field)
    quantiles: Array | None = None  # (day, field, level)
    factors: RangeFactors = RangeFactors()  # of the last day, at horizon 1

    @classmethod
    def from_points(cls, bars: pd.DataFrame, start_index: int, horizon: int, point: Array) -> "Forecast":
        """Return the forecast `point`, which has a row for each day of `bars[start_index:]`."""
        close = bars["close"].to_numpy(np.float64)[start_index:]
        return cls(pd.DatetimeIndex(bars.index[start_index:]), horizon, close, point)

    @classmethod
    def from_log_returns(cls, bars: pd.DataFrame, start_index: int, horizon: int, log_returns: Array) -> "Forecast":
        """Return the forecast for `bars[start_index:]`. `log_returns` has their quantiles of log(field / close).

        Quantiles are sorted, and the high and low are widened until each level is a valid bar. The point forecasts of
        the high and low are their means. Direction is not forecast, so those of the open and close are the last close.
        """
        close = bars["close"].to_numpy(np.float64)[start_index:]
        quantiles = close[:, None, None] * np.exp(np.sort(log_returns, axis=2))
        body = quantiles[:, [OPEN, CLOSE]]
        quantiles[:, HIGH] = np.maximum(quantiles[:, HIGH], body.max(axis=1))
        quantiles[:, LOW] = np.minimum(quantiles[:, LOW], body.min(axis=1))
        if get_level_slice(quantiles) == CENTRAL_LEVEL_SLICE:  # a model of format 1 keeps its original point forecast
            point = quantiles @ _LEVEL_WEIGHTS
        else:
            means = quantiles[..., CENTRAL_LEVEL_SLICE] @ _LEVEL_WEIGHTS
            point = np.column_stack([close, np.maximum(means[:, HIGH], close), np.minimum(means[:, LOW], close), close])
        return cls(pd.DatetimeIndex(bars.index[start_index:]), horizon, close, point, quantiles)

    def mask_unknown_fields(self, bars: pd.DataFrame) -> "Forecast":
        """Return this forecast from the last days of `bars`, with NaN for all but the close on close-only days."""
        quantiles = None if self.quantiles is None else mask_unknown_fields(self.quantiles, bars)
        return replace(self, point=mask_unknown_fields(self.point, bars), quantiles=quantiles)

    def select_days(self, indices: np.ndarray) -> "Forecast":
        """Return the forecast for the days at `indices`."""
        quantiles = None if self.quantiles is None else self.quantiles[indices]
        return Forecast(self.as_of[indices], self.horizon, self.last_close[indices], self.point[indices], quantiles)

    def to_columns(self) -> dict[str, Any]:
        """Return the columns by name, with a row for each day and field."""
        columns = {
            "horizon": self.horizon,
            "as_of": self.as_of.repeat(len(FIELDS)),
            "field": FIELDS * len(self.as_of),
            "last_close": self.last_close.repeat(len(FIELDS)),
            "forecast": self.point.ravel(),
        }
        if self.quantiles is not None:
            names = QUANTILE_COLUMNS[get_level_slice(self.quantiles)]
            columns |= dict(zip(names, self.quantiles.reshape(-1, len(names)).T, strict=True))
        return columns

    def to_rows(self, **extra_columns: Any) -> pd.DataFrame:
        """Return `to_columns()` and `extra_columns` in the order of the output files, without masked fields."""
        columns = self.to_columns() | extra_columns
        return drop_masked_fields(
            pd.DataFrame({name: columns[name] for name in (*ROW_COLUMNS, *columns) if name in columns})
        )

    @staticmethod
    def order_columns(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[[name for name in dict.fromkeys([*ROW_COLUMNS, *rows]) if name in rows]]

    def is_valid(self) -> bool:
        """Return whether each price that is not masked is finite and positive, and no quantiles cross."""
        prices = self.point[..., None] if self.quantiles is None else np.dstack([self.point, self.quantiles])
        is_close_only = np.isnan(prices[:, :CLOSE]).all(axis=(1, 2))
        prices = np.where(is_close_only[:, None, None], prices[:, CLOSE, None], prices)
        return bool((np.isfinite(prices) & (prices > 0)).all() and (np.diff(prices[..., 1:]) >= 0).all())
