"""A trained model that predicts from DataFrames in any layout that `clean_frame` accepts. It does not need torch."""

__lazy_modules__ = [f"{__package__}.{name}" for name in ("risk.estimation", "risk.rows")]  # slow to import

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from .data.exogenous import add_missing_inputs
from .data.targets import normalize_horizons
from .doubts import list_doubts, uses_earnings
from .errors import UserError
from .forecasters.artifact import EARNINGS_TICKERS_KEY, ModelArtifact
from .forecasters.forecast import Forecast
from .frame_prediction import normalize_levels, predict_rows, select_quantiles
from .market_frames import CleanedByTicker, clean_frame_with_market
from .model_files import save_artifact
from .plotting import plot_forecasts, select_plotted_tickers
from .risk.estimation import estimate_factor_risk, forecast_factors
from .risk.frames import Positions, build_portfolio, index_by_position_ticker
from .risk.portfolio import DEFAULT_HORIZONS
from .risk.rows import build_risk_rows, build_riskless_rows
from .symbols import format_ticker_list

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Horizons = int | Iterable[int]
Levels = float | Iterable[float]


@dataclass(frozen=True, repr=False, eq=False)
class TrainedModel:
    """The result of `model.fit` and `model.load`. In each method, `market` has SPY and ^VIX, unless `bars` has them."""

    artifact: ModelArtifact

    def __repr__(self) -> str:
        metadata, forecasters = self.artifact.metadata, self.artifact.serving.values()
        max_horizon = self._get_max_horizon()
        has_ranges = all(fitted.forecaster.loss == "pinball" for fitted in forecasters)
        has_market = any(fitted.architecture and fitted.architecture.has_market_training for fitted in forecasters)
        has_earnings = bool(metadata.get(EARNINGS_TICKERS_KEY)) and any(map(uses_earnings, forecasters))
        inputs = ["bars", *["earnings dates"] * has_earnings, *["market"] * has_market]
        descriptions = {
            "forecasts": f"{'ranges' if has_ranges else 'prices'} of "
            + (f"1 to {max_horizon} sessions" if max_horizon > 1 else "the next session"),
            "tickers": format_ticker_list(metadata.get("tickers", [])),
            "trained": metadata.get("periods", {}).get("train"),
            "inputs": ", ".join([*inputs, *self.artifact.exogenous_names]),
        }
        names = ", ".join(dict.fromkeys(fitted.forecaster.name for fitted in forecasters))
        return "\n  ".join(
            [f"TrainedModel: {names}", *(f"{key}: {text}" for key, text in descriptions.items() if text)]
        )

    def save(self, path: str | os.PathLike[str], history: bool = True) -> None:
        """Write the model to the directory `path`, for `model.load`. With `history`, it includes its training bars."""
        save_artifact(self.artifact if history else replace(self.artifact, history={}), Path(path))

    def predict(
        self,
        bars: pd.DataFrame,
        horizon: Horizons = 1,
        market: pd.DataFrame | None = None,
        quantiles: Levels | None = None,
    ) -> pd.DataFrame:
        """Return a forecast from the last day of the fit period and from each later day of `bars`.

        Each forecast uses only the bars up to its day. For the training `bars`, the result is the next bar's forecast.
        `quantiles` are the levels to return, by default nine from 0.01 to 0.99.
        """
        return self._predict_rows(self._clean_bars(bars, market), horizon, self._get_fit_end_date(), quantiles)

    def predict_next(
        self,
        bars: pd.DataFrame,
        horizon: Horizons = 1,
        market: pd.DataFrame | None = None,
        quantiles: Levels | None = None,
    ) -> pd.DataFrame:
        """Return the forecast from each ticker's last bar in `bars`."""
        rows = self._predict_rows(self._clean_bars(bars, market), horizon, date.max, quantiles)
        return rows.drop(columns=["actual", "date"]).assign(date=rows["date"])

    def plot(
        self,
        bars: pd.DataFrame,
        horizon: Horizons | None = None,
        market: pd.DataFrame | None = None,
        tickers: str | Sequence[str] | None = None,
    ) -> "Figure":
        """Return a chart for each of `tickers`: the latest closes in their ranges, and the next `horizon` sessions.

        `horizon` is by default 20, or the model's longest. Of several, the longest counts.
        """
        cleaned_by_ticker = select_plotted_tickers(self._clean_bars(bars, market), tickers)
        default_horizon = min(self._get_max_horizon(), max(DEFAULT_HORIZONS))
        horizon = normalize_horizons(default_horizon if horizon is None else horizon)[-1]
        past_rows = self._predict_rows(cleaned_by_ticker, 1, self._get_fit_end_date())
        next_rows = self._predict_rows(cleaned_by_ticker, range(1, horizon + 1), date.max)
        return plot_forecasts(cleaned_by_ticker, past_rows, next_rows)

    def predict_risk(
        self,
        bars: pd.DataFrame,
        positions: Positions,
        horizon: Horizons = DEFAULT_HORIZONS,
        currency: str | None = None,
        market: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Return the VaR and expected shortfall of `positions` from the last of `bars`, as the rows of `risk --out`.

        `positions` maps tickers to quantities, or has the columns `ticker`, `quantity` or `value`, and optionally
        `currency`. The argument `currency` is that of the result and of `value`. Other currencies need their pairs in
        `bars`, such as USDJPY=X. A last column has the `doubts`.
        """
        horizons = normalize_horizons(horizon)
        cleaned_by_ticker = index_by_position_ticker(self._clean_bars(bars, market), positions)
        portfolio, doubts_by_ticker = build_portfolio(cleaned_by_ticker, positions, currency), {}

        def predict(ticker: str, bars: pd.DataFrame, start_index: int, horizons: Sequence[int]) -> list[Forecast]:
            try:
                fitted_forecaster = self.artifact.get_forecaster(ticker, bars)
                if fitted_forecaster.forecaster.loss != "pinball":
                    raise UserError("This model forecasts no ranges. Train one with the calibrated recipe.")
                fitted_forecaster.forecaster.check_bar_count(len(bars))
                if cleaned_bars := cleaned_by_ticker.get(ticker):
                    doubts = list_doubts(ticker, cleaned_bars, fitted_forecaster, self.artifact.metadata, max(horizons))
                    doubts_by_ticker[ticker] = doubts[-1]
                return fitted_forecaster.predict_horizons(
                    add_missing_inputs(bars, fitted_forecaster.exogenous_names), start_index, horizons
                )
            except UserError as error:
                raise UserError(f"{ticker}: {error}") from None

        if not portfolio.positions:
            return build_riskless_rows(horizons).assign(doubts="")
        estimates = estimate_factor_risk(forecast_factors(portfolio, predict, horizons), portfolio.values, horizons, 1)
        rows = build_risk_rows(portfolio, estimates)
        all_doubts = "; ".join(dict.fromkeys(filter(None, doubts_by_ticker.values())))
        return rows.assign(doubts=[doubts_by_ticker.get(ticker, all_doubts) for ticker in rows["ticker"]])

    def _get_max_horizon(self) -> int:
        return min(fitted.max_horizon for fitted in self.artifact.serving.values())

    def _get_fit_end_date(self) -> date:
        if not (periods := self.artifact.metadata.get("periods")):
            raise UserError("This model does not record its training period. Use `predict_next`, or train it again.")
        return date.fromisoformat((periods["validation"] or periods["train"])[-10:])

    def _clean_bars(self, bars: pd.DataFrame, market: pd.DataFrame | None) -> CleanedByTicker:
        return clean_frame_with_market(bars, self.artifact.exogenous_names, market, self.artifact.history)

    def _predict_rows(
        self, cleaned_by_ticker: CleanedByTicker, horizon: Horizons, start_date: date, quantiles: Levels | None = None
    ) -> pd.DataFrame:
        horizons, tables = normalize_horizons(horizon), []
        levels = None if quantiles is None else normalize_levels(quantiles)
        for ticker, cleaned_bars in cleaned_by_ticker.items():
            try:
                tables += predict_rows(self.artifact, ticker, cleaned_bars, horizons, start_date)
            except UserError as error:
                raise UserError(f"{ticker}: {error}" if ticker else str(error)) from None
        rows = pd.concat(tables, ignore_index=True)
        return select_quantiles(rows, levels) if levels else rows
