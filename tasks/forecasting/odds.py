"""`nextbar odds`: apply a list's champion to the latest bars of some tickers, without a server or a ledger entry."""

from dataclasses import dataclass, replace
from datetime import date, datetime

import pandas as pd

from model.currencies import USD, infer_currency_from_symbol
from model.data.trading_days import EVERY_DAY
from model.errors import UserError
from model.evaluation import odds
from model.evaluation.reference_closes import verify_continuity
from model.findings import select_data_warnings
from model.forecasters.artifact import ModelArtifact
from model.forecasters.forecast import Forecast
from model.forecasters.forecaster import Forecaster
from model.forecasters.registry import get_recipe_forecaster
from model.limits import MAX_HORIZON
from model.symbols import is_currency_or_future

from ..records.failures import DiscontinuousBars, TickerFailure, detach_error
from ..reporting.odds import OddsResult, PriceOdds, TickerOdds
from ..sources.calendar import NYSE_CALENDAR
from ..sources.covariates import join_covariates
from ..sources.factory import create_source
from ..sources.market_coverage import find_missing_market_inputs
from ..sources.market_data import MarketData, PriceHistory
from ..storage import ledger
from ..storage.settings import get_current_time
from ..tracking.client import has_tracking_store
from ..tracking.loading import load_model
from .champion import get_champion
from .eligibility import filter_eligible_tickers, get_session_after
from .lists import ForecastList
from .prediction import predict_next_bars, validate_forecast

WHOLE_UNIT_CURRENCIES = ("JPY", "KRW", "IDR")  # most shares in these trade at whole prices


@dataclass(frozen=True)
class Threshold:
    """A requested price. Exactly one of `price`, `move` and `chance` is set."""

    side: str  # "below" or "above"
    price: float | None = None
    move: float | None = None  # the signed fraction of the last close
    chance: float | None = None  # that the price is touched


@dataclass(frozen=True)
class OddsRequest:
    thresholds: list[Threshold]
    horizon_or_date: int | date = 1  # a number of sessions, or the last date of the period
    max_loss: float | None = None  # at each price, in its currency; None for no position sizes


def _count_sessions_until(history: PriceHistory, end_date: date) -> int:
    """Return the number of sessions after the last bar of `history`, up to and including `end_date`."""
    session_count = len(history.calendar.list_sessions(get_session_after(history).name, pd.Timestamp(end_date)))
    if not 1 <= session_count <= MAX_HORIZON:
        min_date, max_date = (get_session_after(history, horizon).name.date() for horizon in (1, MAX_HORIZON))
        raise UserError(
            f"--until {end_date} is out of range. "
            f"Give a date from {min_date} to {max_date}, which is 1 to {MAX_HORIZON} sessions ahead."
        )
    return session_count


def _load_eligible_tickers(
    forecast_list: ForecastList, tickers: list[str], network: Forecaster, now: datetime
) -> MarketData:
    """Return the histories of `tickers` that can be forecast, with their covariates, and a failure for each other."""
    source = create_source(forecast_list.source, forecast_list.file_ticker)
    market, _ = filter_eligible_tickers(source.load(tickers), source, network, is_scheduled=False, now=now)
    market = market.fail_skipped_tickers()
    failures, histories = [failure for failure in market.failures if failure.ticker in tickers], {}
    for ticker, history in market.histories.items():
        if (
            verify_continuity(ledger.read_latest_rows(forecast_list.id, ticker), {ticker: history.bars}).get(ticker)
            is False
        ):
            failures.append(TickerFailure(ticker, DiscontinuousBars()))
        else:
            histories[ticker] = history
    market = replace(market, histories=histories, failures=failures)
    return join_covariates(market, forecast_list.covariates, strict=False) if histories else market


def _infer_currency(history: PriceHistory) -> str | None:
    """Return the currency that the source states, or else the one that the symbol or the calendar implies."""
    calendar_currency = USD if history.calendar == NYSE_CALENDAR else None
    return history.currency or infer_currency_from_symbol(history.ticker) or calendar_currency


def _is_crypto(history: PriceHistory) -> bool:
    """Return whether `history` is of a pair such as BTC-USD, or of another asset that trades every day."""
    is_pair = history.ticker.rpartition("-")[2] == infer_currency_from_symbol(history.ticker)
    return is_pair or (history.calendar.name == EVERY_DAY and not is_currency_or_future(history.ticker))


def _compute_price_odds(
    forecast: Forecast, threshold: Threshold, decimal_count: int, max_loss: float | None, is_fractional: bool
) -> PriceOdds:
    """Return the odds of `threshold`. A price that is derived from a move or a chance is first rounded."""
    is_below, last_close = threshold.side == "below", float(forecast.last_close[-1])
    if threshold.chance is not None:
        price = odds.compute_rounded_stop(forecast, threshold.chance, is_below, decimal_count)
        odds.check_stop_side(price, last_close, threshold.chance, is_below)
    elif threshold.move is not None:
        price = max(round(last_close * (1 + threshold.move), decimal_count), 10.0**-decimal_count)
    else:
        assert threshold.price is not None
        price = threshold.price
    share_count = None
    if max_loss is not None:
        share_count = odds.compute_share_count(max_loss, last_close, price, not is_below, is_fractional=is_fractional)
    return PriceOdds(
        threshold.side,
        price,
        *odds.compute_odds(forecast, price, is_below),
        decimal_count=decimal_count if threshold.price is None else None,
        is_from_chance=threshold.chance is not None,
        share_count=share_count,
    )


def _compute_ticker_odds(
    history: PriceHistory, artifact: ModelArtifact, request: OddsRequest, fallback_name: str | None, now: datetime
) -> TickerOdds:
    ticker, bars, period = history.ticker, history.bars, request.horizon_or_date
    horizon = _count_sessions_until(history, period) if isinstance(period, date) else period
    forecaster = artifact.get_forecaster(ticker, bars)
    ((label, forecast),) = predict_next_bars(forecaster, bars, [horizon], fallback_name)
    validate_forecast(forecast, bars)
    currency, is_fractional = _infer_currency(history), _is_crypto(history)
    market_decimal_count = None if is_currency_or_future(ticker) else 0 if currency in WHOLE_UNIT_CURRENCIES else 2
    decimal_count = odds.choose_decimal_count(forecast, market_decimal_count)
    next_session, last_session = get_session_after(history), get_session_after(history, horizon)
    end_date = last_session.name.date()
    next_earnings = history.next_earnings
    return TickerOdds(
        ticker=ticker,
        as_of=bars.index[-1].date(),
        end_date=end_date,
        horizon=horizon,
        last_close=float(forecast.last_close[-1]),
        currency=currency,
        is_currency_inferred=history.currency is None,
        is_fractional=is_fractional,
        volatility=odds.compute_annual_volatility(forecast, 365 if history.calendar.name == EVERY_DAY else 252),
        price_odds=[
            _compute_price_odds(forecast, threshold, decimal_count, request.max_loss, is_fractional)
            for threshold in request.thresholds
        ],
        fallback_label=None if label == forecaster.label else label,
        bar_count=len(bars),
        earnings_date=next_earnings.get_day_within(end_date) if next_earnings else None,
        is_earnings_date_estimated=bool(next_earnings and next_earnings.is_estimated),
        is_earnings_date_unknown=bool(next_earnings and not next_earnings.day),
        previous_earnings_date=next_earnings.previous_day if next_earnings else None,
        data_warnings=select_data_warnings(history.findings, bars.index),
        staleness=history.staleness,
        opened_session_date=next_session.name.date() if now >= next_session["open"] else None,
        has_period_ended=now >= last_session["close"],
    )


def compute_list_odds(forecast_list: ForecastList, tickers: list[str], request: OddsRequest) -> OddsResult:
    """Return the odds of `request` for each of `tickers`, by the champion of `forecast_list`.

    A ticker that fails is recorded in the result's `failures`.
    """
    for threshold in request.thresholds:
        if threshold.chance is not None and isinstance(request.horizon_or_date, int):
            odds.check_chance(threshold.chance, request.horizon_or_date)
    network, now = get_recipe_forecaster(forecast_list.recipe), get_current_time()
    if network.loss != "pinball":
        raise UserError(
            f"The list {forecast_list.id} forecasts no ranges, so it has no odds. Use the calibrated recipe."
        )
    if not has_tracking_store() or not (champion := get_champion(forecast_list.id)).version:
        raise UserError(f"The list {forecast_list.label} has no model yet. Run `nextbar forecast` for it first.")
    market = _load_eligible_tickers(forecast_list, tickers, network, now)
    ticker_odds, failures = [], list(market.failures)
    if market.histories:
        artifact = load_model(champion.uri)
        for history in market.histories.values():
            try:
                ticker_odds.append(_compute_ticker_odds(history, artifact, request, network.fallback_name, now))
            except UserError as error:
                failures.append(TickerFailure(history.ticker, detach_error(error)))
    return OddsResult(
        ticker_odds=ticker_odds,
        failures=failures,
        model_uri=champion.uri,
        max_loss=request.max_loss,
        covariate_failures=market.covariate_failures,
        market_notice=find_missing_market_inputs(market),
    )
