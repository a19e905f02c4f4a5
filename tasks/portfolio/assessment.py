"""The risk of a valued portfolio by a list's model, as the record that is displayed."""

from collections.abc import Sequence
from datetime import date, datetime

import pandas as pd

from model.forecasters.artifact import ModelArtifact
from model.forecasters.forecast import Forecast
from model.forecasters.forecaster import FittedForecaster, InsufficientHistoryError, TrainableForecaster
from model.forecasters.registry import get_network
from model.recipe import CALIBRATED
from model.risk.estimation import compute_undiversified_var, estimate_factor_risk, forecast_factors
from model.risk.factors import Predictor
from model.risk.measures import RISK_LEVELS
from model.risk.rows import build_risk_rows
from model.risk.scenarios import find_worst_periods

from ..forecasting.prediction import predict_next_bars
from ..records.portfolio import Coverage
from ..reporting.risk_report import EarningsEvent, RiskReport
from .valuation import Valuation

SCENARIO_HORIZONS, SCENARIO_COUNT = (1, 5), 3  # the worst past days and weeks


def create_predictor(artifact: ModelArtifact, network: TrainableForecaster) -> Predictor:
    """Return the forecasts of `artifact`, with the fallback baseline of `network` for the horizons that it lacks.

    If it serves a baseline or a plug-in, the shipped weights forecast the tickers that are too young for that.
    """

    def predict(ticker: str, bars: pd.DataFrame, start_index: int, horizons: Sequence[int]) -> list[Forecast]:
        try:
            forecaster = artifact.get_forecaster(ticker, bars)
            forecasts = predict_next_bars(forecaster, bars, horizons, network.fallback_name, start_index)
        except InsufficientHistoryError:
            pretrained_network = get_network(CALIBRATED)
            weights = pretrained_network.load_pretrained_weights(CALIBRATED, date.max)
            assert weights
            return FittedForecaster(pretrained_network, weights).predict_horizons(bars, start_index, horizons)
        return [forecast for _, forecast in forecasts]

    return predict


def describe_coverage(valuation: Valuation) -> Coverage:
    values = valuation.portfolio.values
    return Coverage(
        valuation.currency,
        len(values),
        float(values.sum()),
        float(abs(values).sum()),
        valuation.uncovered,
        valuation.notices,
    )


def _list_earnings_events(valuation: Valuation, end_date: pd.Timestamp) -> list[EarningsEvent]:
    events = [
        EarningsEvent(day, history.ticker, earnings.is_estimated)
        for history in valuation.histories.values()
        if (earnings := history.next_earnings) and (day := earnings.get_day_within(end_date.date()))
    ]
    return sorted(events, key=lambda event: event.day)


def assess_risk(valuation: Valuation, predict: Predictor, horizons: Sequence[int], now: datetime) -> RiskReport:
    """Return the risk of `valuation`, which has positions, over `horizons`."""
    portfolio, coverage = valuation.portfolio, describe_coverage(valuation)
    factors = forecast_factors(portfolio, predict, horizons)
    undiversified_var = compute_undiversified_var(factors, portfolio.values, horizons)
    histories = valuation.histories.values()
    return RiskReport(
        coverage,
        build_risk_rows(portfolio, estimate_factor_risk(factors, portfolio.values, horizons, 1)),
        undiversified_var={
            (horizon, level): var
            for horizon, level_values in zip(horizons, undiversified_var.tolist(), strict=True)
            for level, var in zip(RISK_LEVELS.tolist(), level_values, strict=True)
        },
        earnings=_list_earnings_events(valuation, portfolio.get_end_date(max(horizons))),
        has_earnings_dates=any(history.next_earnings for history in histories),
        undated_tickers=[h.ticker for h in histories if h.next_earnings and not h.next_earnings.day],
        worst_periods=[
            loss for horizon in SCENARIO_HORIZONS for loss in find_worst_periods(portfolio, horizon, SCENARIO_COUNT)
        ],
        is_outdated=all(
            now >= history.calendar.get_close_time(end_date)
            for history, (_, end_date) in zip(histories, portfolio.list_position_periods(min(horizons)), strict=True)
        ),
    )
