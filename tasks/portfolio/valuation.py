"""Holdings valued at their last closes in one currency. Each becomes part of a position, or is named as not covered."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import pandas as pd

from model.currencies import USD, get_major_currency
from model.errors import UserError
from model.findings import select_data_warnings
from model.forecasters.forecaster import Forecaster
from model.risk.correlation import MIN_RELIABLE_RESIDUAL_COUNT
from model.risk.portfolio import (
    MAX_MISSED_SESSION_COUNT,
    PENDING_DAY_COUNT,
    Portfolio,
    Position,
    compute_conversion_factor,
)

from ..forecasting.eligibility import get_session_after
from ..forecasting.prediction import MAX_CONSTANT_BAR_COUNT
from ..records import portfolio as records
from ..records.failures import Cause
from ..records.holdings import Holding, Holdings
from ..records.portfolio import PositionNotice, UncoveredHolding, ValuationCause
from ..sources.calendar import FEED_DELAY
from ..sources.exchange_rates import load_exchange_rates
from ..sources.market_data import MarketData, PriceHistory
from ..sources.source import Source
from .histories import list_spellings
from .price_units import PriceUnit, resolve_price_unit

MAX_CURRENT_RATE_AGE = pd.Timedelta(days=5)
MAX_CONVERTED_PRICE_ERROR = 0.15  # within it, a price in another currency is taken to be that of the same share


@dataclass(frozen=True)
class ValuationOptions:
    currency: str | None  # the portfolio's, if the user has chosen one
    market_origin: str | None  # a further source of exchange rates
    expects_current_bars: bool  # otherwise a ticker is stale only if it ends before another


@dataclass(frozen=True)
class Valuation:
    currency: str  # empty if it is unknown
    portfolio: Portfolio  # by descending absolute value
    histories: dict[str, PriceHistory]  # of its positions
    uncovered: list[UncoveredHolding]
    notices: list[tuple[str, PositionNotice]]  # each with its ticker


@dataclass(frozen=True)
class _PricedHolding:
    holding: Holding
    history: PriceHistory
    unit: PriceUnit
    missed_session_count: int
    conflict: records.CurrencyConflict | None = None  # it stands, unless the converted price matches the last close

    @property
    def major_currency(self) -> str:
        return get_major_currency(self.unit.code or "")[0]

    def list_pending_sessions(self) -> pd.DatetimeIndex:
        first_day = get_session_after(self.history, self.missed_session_count + 1).name
        return self.history.calendar.list_sessions(first_day, first_day + pd.Timedelta(days=PENDING_DAY_COUNT))


def _count_missed_sessions(history: PriceHistory, now: datetime) -> int:
    calendar = history.calendar
    return len(calendar.list_sessions(get_session_after(history).name, calendar.get_last_completed_session(now)))


def _price_holding(holding: Holding, history: PriceHistory, now: datetime) -> _PricedHolding | ValuationCause:
    closes, missed_count = history.bars["close"], _count_missed_sessions(history, now)
    if missed_count > MAX_MISSED_SESSION_COUNT or closes.tail(MAX_CONSTANT_BAR_COUNT).nunique() == 1:
        return records.NoRecentPrice(closes.index[closes.diff() != 0][-1].date())
    unit = resolve_price_unit(holding, history)
    if isinstance(unit, records.CurrencyConflict) and holding.price:
        return _PricedHolding(holding, history, PriceUnit(unit.bar_currency), missed_count, unit)
    return _PricedHolding(holding, history, unit, missed_count) if isinstance(unit, PriceUnit) else unit


def _choose_currency(priced_holdings: Sequence[_PricedHolding], holdings: Holdings, requested: str | None) -> str:
    """Return `requested`, or else the positions' only currency, the account's, USD if held, or the most frequent."""
    counts = Counter(priced.major_currency for priced in priced_holdings if priced.unit.code)
    if requested or len(counts) == 1:
        return requested or next(iter(counts))
    return holdings.base_currency or (USD if USD in counts else max(counts, key=counts.__getitem__, default=""))


def _list_notices(priced: _PricedHolding, currency: str, load_cause: Cause | None) -> list[PositionNotice]:
    holding, bars, unit = priced.holding, priced.history.bars, priced.unit
    findings = select_data_warnings(priced.history.findings, bars.index)
    is_foreign_value = holding.quantity is None and priced.major_currency not in ("", currency)
    conditions: list[tuple[object, PositionNotice]] = [
        (
            priced.missed_session_count or load_cause,
            records.StalePosition(bars.index[-1].date(), priced.missed_session_count, load_cause),
        ),
        (len(bars) < MIN_RELIABLE_RESIDUAL_COUNT, records.ShortHistory()),
        (not unit.code, records.AssumedCurrency(currency)),
        (unit.is_assumed_minor and holding.quantity is not None, records.AssumedMinorUnit(unit.code or "")),
        (is_foreign_value and not holding.value_currency, records.AssumedValueCurrency(currency)),
        (priced.conflict, records.MatchedByPrice(holding.currency or "", unit.code or "")),
        (findings, records.DataWarnings(findings)),
    ]
    return [notice for condition, notice in conditions if condition] + ([unit.mismatch] if unit.mismatch else [])


def _match_histories(
    holdings: Holdings, market: MarketData, options: ValuationOptions, now: datetime
) -> tuple[list[_PricedHolding], list[tuple[Holding, Cause | ValuationCause | None]]]:
    """Return the holdings that have usable bars in `market`, and the others with the cause."""
    causes_by_ticker = {failure.ticker: failure.cause for failure in reversed(market.failures)}
    histories = [
        next(filter(None, map(market.histories.get, list_spellings(holding, market.source_name))), None)
        for holding in holdings.items
    ]
    if not options.expects_current_bars and any(histories):
        now = max(history.calendar.get_close_time(history.bars.index[-1]) for history in filter(None, histories))
        now += FEED_DELAY
    priced_holdings, other_holdings = [], list[tuple[Holding, Cause | ValuationCause | None]]()
    for holding, history in zip(holdings.items, histories, strict=True):
        result: _PricedHolding | Cause | ValuationCause | None
        if history:
            result = _price_holding(holding, history, now)
        else:
            result = causes_by_ticker.get(holding.label) if list_spellings(holding, market.source_name) else None
        if isinstance(result, _PricedHolding):
            priced_holdings.append(result)
        else:
            other_holdings.append((holding, result))
    if any(priced.unit.code for priced in priced_holdings):
        other_holdings += [(p.holding, records.UnknownCurrency()) for p in priced_holdings if not p.unit.code]
        priced_holdings = [priced for priced in priced_holdings if priced.unit.code]
    return priced_holdings, other_holdings


def _add_position(positions: dict[str, Position], position: Position) -> None:
    if previous := positions.get(position.ticker):
        position = replace(
            position, value=previous.value + position.value, quantity=previous.quantity + position.quantity
        )
    positions[position.ticker] = position


def value_holdings(
    holdings: Holdings,
    market: MarketData,
    source: Source,
    forecaster: Forecaster,
    options: ValuationOptions,
    now: datetime,
) -> Valuation:
    """Return `holdings` valued at the last closes in `market`, which `select_usable_histories` has returned."""
    priced_holdings, other_holdings = _match_histories(holdings, market, options, now)
    currency = _choose_currency(priced_holdings, holdings, options.currency)
    last_day = max((priced.history.bars.index[-1] for priced in priced_holdings), default=pd.Timestamp(now.date()))
    needed_currencies = {priced.unit.code for priced in priced_holdings}
    needed_currencies |= {
        priced.holding.value_currency for priced in priced_holdings if priced.holding.quantity is None
    }
    needed_currencies |= {priced.holding.currency for priced in priced_holdings if priced.conflict}
    needed_currencies |= {holding.value_currency for holding, _ in other_holdings}
    # An export's amounts without a code are in its own currency. Those of a file of only values are in the result's.
    file_currency = currency
    if any(holding.quantity is not None for holding in holdings.items):
        file_currency = holdings.base_currency or _choose_currency(priced_holdings, holdings, None)
        needed_currencies |= {file_currency} if other_holdings else set()
    rates: Mapping[str, pd.Series] = {}
    rate_errors: Mapping[str, UserError] = {}
    if currency:
        rates, rate_errors = load_exchange_rates(
            source, set(filter(None, needed_currencies)), currency, options.market_origin
        )
        rates = {code: series for code, series in rates.items() if len(series) >= forecaster.min_forecast_bar_count}

    def convert(amount: float | None, code: str | None) -> float:
        factor = compute_conversion_factor(code, currency, rates, last_day) if code and currency else 1.0
        return math.nan if amount is None else amount * factor

    positions, notices = dict[str, Position](), list[tuple[str, PositionNotice]]()
    load_causes = {failure.ticker: failure.cause for failure in market.failures}
    for priced in priced_holdings:
        holding, ticker, bars = priced.holding, priced.history.ticker, priced.history.bars
        unit_value = convert(float(bars["close"].iloc[-1]), priced.unit.code)
        value = (
            convert(holding.value, holding.value_currency)
            if holding.quantity is None
            else holding.quantity * unit_value
        )
        if math.isnan(value + unit_value):
            code = get_major_currency((priced.unit.code if math.isnan(unit_value) else holding.value_currency) or "")[0]
            other_holdings.append((holding, rate_errors.get(code) or records.NoRecentRate(code)))
            continue
        if (
            priced.conflict
            and not abs(convert(holding.price, holding.currency) / unit_value - 1) < MAX_CONVERTED_PRICE_ERROR
        ):
            other_holdings.append((holding, priced.conflict))
            continue
        foreign_currency = priced.major_currency if priced.major_currency not in ("", currency) else None
        quantity = value / unit_value if holding.quantity is None else holding.quantity
        missed_count, pending_sessions = priced.missed_session_count, priced.list_pending_sessions()
        _add_position(
            positions, Position(ticker, bars, value, quantity, foreign_currency, missed_count, pending_sessions)
        )
        notices += [(ticker, notice) for notice in _list_notices(priced, currency, load_causes.get(ticker))]
        if foreign_currency and last_day - (rate_date := rates[foreign_currency].index[-1]) > MAX_CURRENT_RATE_AGE:
            notices.append((ticker, records.StaleRate(foreign_currency, rate_date.date())))

    uncovered = []
    for holding, cause in other_holdings:
        # Without a stated currency, the value of a security that may be foreign is unknown.
        is_foreign = not holding.value_currency and holding.quantity is not None and _may_be_foreign(holding, cause)
        value = math.nan if is_foreign else convert(holding.value, holding.value_currency or file_currency)
        uncovered.append(UncoveredHolding(holding.label, holding.kind, None if math.isnan(value) else value, cause))
    held_positions = sorted((p for p in positions.values() if p.value), key=lambda position: -abs(position.value))
    portfolio = Portfolio(held_positions, {code: series.loc[:last_day] for code, series in rates.items()})
    histories = {position.ticker: market.histories[position.ticker] for position in held_positions}
    return Valuation(currency, portfolio, histories, uncovered, notices)


def _may_be_foreign(holding: Holding, cause: Cause | ValuationCause | None) -> bool:
    return isinstance(cause, records.UnknownCurrency | records.PriceMismatch) or (
        cause is not None and "." in holding.label
    )
