"""A model's forecast of the sessions after each ticker's last bar, as ledger rows."""

from collections.abc import Sequence
from dataclasses import astuple
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd

from model.data.bars import CLOSE, FIELDS
from model.data.exogenous import add_missing_inputs
from model.data.memoization import reuse_results
from model.errors import UserError
from model.forecasters.artifact import ModelArtifact
from model.forecasters.forecast import FACTOR_COLUMNS, QUANTILE_COLUMNS, Forecast
from model.forecasters.forecaster import FittedForecaster, TrainableForecaster
from model.forecasters.registry import get_baselines

from ..records.failures import TickerFailure
from ..servers.process_pool import count_workers, map_in_processes
from ..sources.market_data import MarketData, PriceHistory
from .eligibility import get_session_after

MIN_RELATIVE_WIDTH = 1e-6  # of the close's range, as a fraction of the price
MAX_CONSTANT_BAR_COUNT = 60  # this many equal closes give no range
PLACEHOLDER_TICKER = "?"  # matches no ticker, so the artifact fits its baselines for each on demand


class InvalidForecastError(UserError):
    pass


def validate_forecast(forecast: Forecast, bars: pd.DataFrame) -> None:
    if not forecast.is_valid():
        raise InvalidForecastError("The model gives prices that are not finite, positive and in order.")
    if forecast.quantiles is not None:
        width = min(np.ptp(forecast.quantiles[0, CLOSE]), np.ptp(bars["close"].to_numpy()[-MAX_CONSTANT_BAR_COUNT:]))
        if width < MIN_RELATIVE_WIDTH * forecast.last_close[0]:
            raise UserError("The close has moved too seldom to give a range, as when prices are rounded too coarsely.")


def predict_next_bars(
    fitted: FittedForecaster,
    bars: pd.DataFrame,
    horizons: Sequence[int],
    fallback_name: str | None,
    start_index: int = -1,
) -> list[tuple[str, Forecast]]:
    """Return the forecast from `bars[start_index:]` for each of `horizons`, each with its forecaster's label.

    With a `fallback_name`, that baseline takes the horizons that `fitted` does not support, and an exogenous series
    that `bars` lacks counts as missing values.
    """
    fitted.forecaster.check_bar_count(len(bars))
    supported_horizons = [horizon for horizon in horizons if not fallback_name or horizon <= fitted.max_horizon]
    bars = add_missing_inputs(bars, fitted.exogenous_names) if fallback_name else bars
    forecasts = fitted.predict_horizons(bars, start_index, supported_horizons) if supported_horizons else []
    labelled_forecasts = [(fitted.label, forecast) for forecast in forecasts]
    if fallback_name and (other_horizons := [horizon for horizon in horizons if horizon not in supported_horizons]):
        baseline = get_baselines()[fallback_name].fit_horizons(bars, other_horizons)
        labelled_forecasts += predict_next_bars(baseline, bars, other_horizons, None, start_index)
    return labelled_forecasts


def create_fallback_artifact(market: MarketData, network: TrainableForecaster) -> ModelArtifact:
    """Return a model that serves the fallback baseline of `network`, in place of an unusable champion."""
    bars, baselines = max(market.bars_by_ticker.values(), key=len), get_baselines(network.loss)
    serving, reference = baselines.pop(network.fallback_name), next(iter(baselines.values()))
    return ModelArtifact(
        {PLACEHOLDER_TICKER: serving.fit_horizons(bars)}, {PLACEHOLDER_TICKER: reference.fit_horizons(bars)}, {}
    )


def _find_baseline(artifact: ModelArtifact, history: PriceHistory) -> FittedForecaster | None:
    """Return the baseline of `artifact`, or None if `history` is too short for it."""
    min_bar_count = next(iter(artifact.baseline.values())).forecaster.min_forecast_bar_count
    return artifact.get_baseline(history.ticker, history.bars) if len(history.bars) >= min_bar_count else None


@reuse_results()
def _build_ticker_columns(
    history: PriceHistory, artifact: ModelArtifact, horizons: Sequence[int], fallback_name: str | None, now: datetime
) -> list[dict[str, Any]]:
    """Return the ledger columns for each of `horizons`. A value is a scalar, or has an entry for each field."""
    bars, made_at = history.bars, pd.Timestamp(now).tz_convert("UTC").as_unit("us")
    ticker_columns = {"ticker": history.ticker, "actual": np.nan, "last_price": np.nan, "made_at": made_at}
    ticker_columns["late"] = made_at >= get_session_after(history)["open"]
    columns_by_horizon = []
    for label, forecast in predict_next_bars(
        artifact.get_forecaster(history.ticker, bars), bars, horizons, fallback_name
    ):
        validate_forecast(forecast, bars)
        last_session = get_session_after(history, forecast.horizon).name.as_unit("us")
        earnings_date = history.next_earnings and history.next_earnings.get_day_within(last_session.date())
        horizon_columns = {
            "date": last_session,
            "model": label,
            "report": np.datetime64(earnings_date or "NaT", "us"),
            **dict(zip(FACTOR_COLUMNS, astuple(forecast.factors), strict=True)),
        }
        columns_by_horizon.append(forecast.to_columns() | ticker_columns | horizon_columns)
    if fallback_name and (baseline := _find_baseline(artifact, history)):
        baseline_forecasts = predict_next_bars(baseline, bars, horizons, fallback_name)
        for columns, (label, forecast) in zip(columns_by_horizon, baseline_forecasts, strict=True):
            prices = forecast.to_columns()
            columns["baseline"] = label
            columns |= {f"baseline_{name}": prices[name] for name in ("forecast", *QUANTILE_COLUMNS) if name in prices}
    return columns_by_horizon


def _broadcast_to_fields(value: Any) -> Any:
    return value if isinstance(value, list | np.ndarray | pd.Index) else [value] * len(FIELDS)


def build_forecast_rows(
    market: MarketData, artifact: ModelArtifact, horizons: Sequence[int], fallback_name: str | None, now: datetime
) -> tuple[pd.DataFrame, list[TickerFailure]]:
    """Return a row for each ticker, horizon and field, and a failure for each ticker without rows.

    With a `fallback_name`, the rows are for a list's ledger and include the baseline's forecast.
    """
    blocks, failures = [], []
    argument_tuples = (
        (history, artifact.select_ticker(ticker), horizons, fallback_name, now)
        for ticker, history in market.histories.items()
    )
    worker_count = 0 if artifact.has_plugin else count_workers(len(market.histories))
    results = map_in_processes(_build_ticker_columns, argument_tuples, worker_count)
    for ticker, result in zip(market.histories, results, strict=True):
        if isinstance(result, UserError):
            failures.append(TickerFailure(ticker, result))
        else:
            blocks += result
    columns = {
        name: [value for block in blocks for value in _broadcast_to_fields(block.get(name, np.nan))]
        for name in dict.fromkeys(name for block in blocks for name in block)
    }
    return Forecast.order_columns(pd.DataFrame(columns)), failures
