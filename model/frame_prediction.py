"""One ticker's forecasts from a user's DataFrame, as rows with their target dates and doubts."""

__lazy_modules__ = [f"{__package__}.distribution"]  # it imports scipy, which is slow

from collections.abc import Iterable, Sequence
from datetime import date

import numpy as np
import pandas as pd

from .data.bars import FIELDS
from .data.exchanges import infer_future_sessions
from .data.frames import CleanedBars
from .data.targets import compute_target_bars
from .distribution import QuantileDistribution
from .doubts import list_doubts
from .errors import UserError
from .findings import select_blocking_findings
from .forecasters.artifact import ModelArtifact
from .forecasters.forecast import LEVELS, QUANTILE_COLUMNS, Forecast, format_quantile_column
from .reporting import format_unusable_latest_bar

MIN_LEVEL = 1e-6  # and 1 - MIN_LEVEL is the highest


def normalize_levels(levels: float | Iterable[float]) -> list[float]:
    """Return `levels` sorted and without duplicates. Raise UserError if there are none or one is invalid."""
    raw_levels = list(levels) if isinstance(levels, Iterable) else [levels]
    values = np.unique(pd.to_numeric(pd.Series(raw_levels, dtype=object), errors="coerce").astype(float).round(9))
    if not len(values) or not ((values >= MIN_LEVEL) & (values <= 1 - MIN_LEVEL)).all():
        raise UserError(f"quantiles are levels between 0 and 1, as in [0.025, 0.975]. Got {levels!r}.")
    return values.tolist()


def select_quantiles(rows: pd.DataFrame, levels: Sequence[float]) -> pd.DataFrame:
    """Return `rows` with the quantiles at `levels` in place of the model's own."""
    if not (columns := [name for name in QUANTILE_COLUMNS if name in rows]):
        raise UserError("This model forecasts no ranges, so omit quantiles, or train one with the calibrated recipe.")
    distribution = QuantileDistribution(LEVELS[np.isin(QUANTILE_COLUMNS, columns)], rows[columns])
    selected_rows, column_index = rows.drop(columns=columns), rows.columns.get_loc("model") + 1
    for level in reversed(levels):
        name = format_quantile_column(level)
        selected_rows.insert(column_index, name, rows[name] if name in columns else distribution.ppf(level))
    return selected_rows


def _find_start_index(artifact: ModelArtifact, ticker: str | None, cleaned_bars: CleanedBars, start_date: date) -> int:
    """Return the index of the last bar up to `start_date`, or of the first of the user's that has enough history."""
    days, stored_bar_count = cleaned_bars.bars.index.to_numpy("M8[D]"), cleaned_bars.stored_bar_count
    forecaster = artifact.serving.get(ticker or "", next(iter(artifact.serving.values()))).forecaster
    first_index = 0 if cleaned_bars.overlaps_history else stored_bar_count  # of the uninterrupted bars
    forecaster.check_bar_count(len(days) - first_index)
    start_index = int(days.searchsorted(np.datetime64(start_date), "right")) - 1
    return max(start_index, stored_bar_count, first_index + forecaster.min_forecast_bar_count - 1)


def predict_rows(
    artifact: ModelArtifact, ticker: str | None, cleaned_bars: CleanedBars, horizons: list[int], start_date: date
) -> list[pd.DataFrame]:
    """Return a table for each of `horizons`, of the forecasts from the last session up to `start_date` onward."""
    bars, name = cleaned_bars.bars, ticker and ticker.upper()
    if blocking_findings := select_blocking_findings(cleaned_bars.findings, bars.index):
        raise UserError(format_unusable_latest_bar(blocking_findings))
    start_index = _find_start_index(artifact, name, cleaned_bars, start_date)
    fitted_forecaster = artifact.get_forecaster(name, bars[: start_index + 1])  # it may fit a baseline
    sessions = bars.index[start_index:].append(infer_future_sessions(ticker, bars.index))

    def build_rows(forecast: Forecast) -> pd.DataFrame:
        doubts = list_doubts(name, cleaned_bars, fitted_forecaster, artifact.metadata, forecast.horizon)
        return forecast.to_rows(
            **({"ticker": ticker} if ticker else {}),
            date=sessions[forecast.horizon :][: len(forecast.as_of)].repeat(len(FIELDS)),
            actual=compute_target_bars(bars[start_index:], forecast.horizon).ravel(),
            model=fitted_forecaster.label,
            doubts=doubts[start_index:].repeat(len(FIELDS)),
        )

    return [build_rows(forecast) for forecast in fitted_forecaster.predict_horizons(bars, start_index, horizons)]
