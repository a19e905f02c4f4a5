"""A portfolio from a user's positions and bars, as `predict_risk` takes them. Any unusable position is an error."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..currencies import USD, get_major_currency, infer_currency_from_symbol, normalize_currency
from ..data.exchanges import infer_future_sessions
from ..data.frames import CleanedBars
from ..errors import UserError
from ..exchange_rates import compute_exchange_rates
from ..findings import select_blocking_findings
from ..reporting import format_unusable_latest_bar
from .portfolio import MAX_MISSED_SESSION_COUNT, Portfolio, Position, compute_conversion_factor

type Positions = pd.DataFrame | pd.Series | Mapping[str, float]
MAX_HOLIDAY_COUNT = 5  # weekdays by which one market's last bar may precede another's


def _parse_currency(text: Any) -> str | None:
    if pd.isna(text) or text == "":
        return None
    if not (currency := normalize_currency(str(text))):
        raise UserError(f"currency {text!r} is not a code such as USD, EUR or GBp.")
    return currency


def _net_positions(positions: Positions) -> pd.DataFrame:
    """Return the summed `quantity` and `value`, and the `currency`, by upper-case ticker."""
    if not isinstance(positions, pd.DataFrame):
        positions = pd.Series(positions).rename_axis("ticker").reset_index(name="quantity")
    table = positions.rename(columns=lambda column: str(column).strip().lower())
    if "ticker" not in table or not {"quantity", "value"} & set(table):
        raise UserError(f"positions needs the columns ticker and either quantity or value. Got {list(table)}.")
    table = table.reindex(columns=["ticker", "quantity", "value", "currency"])
    amounts = table[["quantity", "value"]].apply(pd.to_numeric, errors="coerce").astype(float)
    amounts["value"] = amounts["value"].mask(table["quantity"].notna())
    if not (is_valid := np.isfinite(amounts).any(axis=1) & table["ticker"].notna()).all():
        raise UserError(f"positions needs a ticker and a number in each row. Got {table[~is_valid].iloc[0].to_dict()}.")
    table = amounts.assign(currency=table["currency"].map(_parse_currency)).groupby(
        table["ticker"].astype(str).str.strip().str.upper(), sort=False
    )
    net_table = table.agg({"quantity": "sum", "value": "sum", "currency": "first"})
    return net_table[net_table[["quantity", "value"]].any(axis=1)]


def _resolve_currencies(table: pd.DataFrame, currency: str | None) -> tuple[str, dict[str, str]]:
    """Return the portfolio's currency and each ticker's. All are empty if none is known."""
    base_currency = _parse_currency(currency)
    default_currency = USD if base_currency == USD else ""  # a symbol without a suffix is American by convention
    currencies = {
        str(ticker): _parse_currency(stated) or infer_currency_from_symbol(str(ticker)) or default_currency
        for ticker, stated in table["currency"].items()
    }
    major_currencies = {get_major_currency(code)[0] for code in currencies.values()}
    if "" in major_currencies and (base_currency or len(major_currencies) > 1):
        tickers = ", ".join(ticker for ticker, code in currencies.items() if not code)
        raise UserError(
            f"The currency of {tickers} is unknown. Give positions as a frame with a `currency` column, "
            'or if they are American and the result may be in dollars, pass currency="USD".'
        )
    if not base_currency and len(major_currencies) > 1:
        raise UserError(f"The positions are in {' and '.join(sorted(major_currencies))}. Pass the result's `currency`.")
    return get_major_currency(base_currency or next(iter(major_currencies), ""))[0], currencies


def _estimate_missed_sessions(position: Position, positions: list[Position]) -> int:
    """Return how many sessions the other `positions` show that `position` has missed. A frame has no calendar."""
    last_day = position.bars.index[-1]
    return max(
        len(other.bars.loc[last_day + pd.Timedelta(days=1) :])
        - (0 if other.market == position.market else MAX_HOLIDAY_COUNT)
        for other in positions
        if other.bars.index[-1] >= last_day
    )


def index_by_position_ticker(
    cleaned_by_ticker: Mapping[str | None, CleanedBars], positions: Positions
) -> dict[str, CleanedBars]:
    """Return `cleaned_by_ticker` by upper-case ticker. Bars without a ticker are those of the only position."""
    tickers = _net_positions(positions).index
    default_ticker = str(tickers[0]) if len(tickers) == 1 else ""
    return {(ticker or default_ticker).upper(): cleaned for ticker, cleaned in cleaned_by_ticker.items()}


def _add_pending_sessions(position: Position, last_day: pd.Timestamp) -> Position:
    """Return `position` with its sessions after `last_day`, which is the portfolio's."""
    if position.trades_every_day:
        return position
    return replace(position, pending_sessions=infer_future_sessions(position.ticker, position.bars.index, last_day))


def build_portfolio(
    cleaned_by_name: Mapping[str, CleanedBars], positions: Positions, currency: str | None
) -> Portfolio:
    """Return `positions` valued at their last bars in `cleaned_by_name`, which also has any currency pairs."""
    table = _net_positions(positions)
    if missing_tickers := [ticker for ticker in table.index if ticker not in cleaned_by_name]:
        raise UserError(f"bars has no prices of {', '.join(missing_tickers)}. Add them, or remove those positions.")
    base_currency, currencies = _resolve_currencies(table, currency)
    closes_by_ticker = {ticker: cleaned.bars["close"] for ticker, cleaned in cleaned_by_name.items()}
    rates_by_currency = {
        code: compute_exchange_rates(closes_by_ticker, code, base_currency)
        for code in {get_major_currency(unit)[0] for unit in currencies.values()} - {base_currency}
    }
    last_day = max((closes_by_ticker[ticker].index[-1] for ticker in table.index), default=pd.Timestamp.min)
    valued_positions = []
    for ticker, quantity, value in zip(table.index, table["quantity"], table["value"], strict=True):
        bars, major_currency = cleaned_by_name[ticker].bars, get_major_currency(currencies[ticker])[0]
        if findings := select_blocking_findings(cleaned_by_name[ticker].findings, bars.index):
            raise UserError(f"{ticker}: {format_unusable_latest_bar(findings)}")
        factor = compute_conversion_factor(currencies[ticker], base_currency, rates_by_currency, last_day)
        if np.isnan(factor):
            raise UserError(f"{ticker}: bars has no recent exchange rate from {major_currency} to {base_currency}.")
        unit_value = factor * bars["close"].iloc[-1]
        foreign_currency = major_currency if major_currency != base_currency else None
        valued_positions.append(
            Position(ticker, bars, value + quantity * unit_value, quantity + value / unit_value, foreign_currency)
        )
    latest_by_market = {p.market: p for p in sorted(valued_positions, key=lambda p: p.bars.index[-1])}
    for index, position in enumerate(valued_positions):
        missed_count = _estimate_missed_sessions(position, list(latest_by_market.values()))
        if missed_count > MAX_MISSED_SESSION_COUNT:
            raise UserError(
                f"The bars of {position.ticker} end on {position.bars.index[-1].date()}, "
                f"and those of other positions on {last_day.date()}."
            )
        valued_positions[index] = _add_pending_sessions(replace(position, missed_session_count=missed_count), last_day)
    return Portfolio(valued_positions, rates_by_currency)
