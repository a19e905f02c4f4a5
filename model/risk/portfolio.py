"""Positions in one currency, with their prices on one calendar."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ..currencies import get_major_currency, infer_currency_from_symbol
from ..data.bars import Array
from ..data.trading_days import EVERY_DAY, infer_weekmask

DEFAULT_HORIZONS = (1, 5, 20)
PENDING_DAY_COUNT = 160  # calendar days, which hold the longest horizon
MAX_MISSED_SESSION_COUNT = 63  # a position with an older price has no usable value
MAX_VALUATION_RATE_AGE = pd.Timedelta(days=31)


@dataclass(frozen=True, eq=False)
class Position:
    ticker: str
    bars: pd.DataFrame
    value: float  # at the last close, in the portfolio's currency; negative for a short position
    quantity: float
    foreign_currency: str | None = None  # the major currency of its prices, unless that is the portfolio's
    missed_session_count: int = 0  # the sessions that have closed since its last bar
    pending_sessions: pd.DatetimeIndex | None = None  # those that follow them, if its calendar is known

    @cached_property
    def trades_every_day(self) -> bool:
        return infer_weekmask(pd.DatetimeIndex(self.bars.index)) == EVERY_DAY

    @property
    def market(self) -> str:
        """A key that positions share if they close at the same time and on the same days."""
        suffix = (
            self.ticker.rpartition(".")[2] if infer_currency_from_symbol(self.ticker) and "." in self.ticker else ""
        )
        return EVERY_DAY if self.trades_every_day else f"{suffix} {self.foreign_currency}"


def compute_conversion_factor(
    currency: str, base_currency: str, rates_by_currency: Mapping[str, pd.Series], day: pd.Timestamp
) -> float:
    """Return the value in `base_currency` of one unit of `currency`, on `day`, or NaN without a recent rate."""
    major_currency, factor = get_major_currency(currency)
    if major_currency == base_currency:
        return factor
    if major_currency not in rates_by_currency:
        return np.nan
    recent_rates = rates_by_currency[major_currency].loc[day - MAX_VALUATION_RATE_AGE : day]
    return factor * float(recent_rates.iloc[-1]) if len(recent_rates) else np.nan


@dataclass(frozen=True, eq=False)
class Portfolio:
    positions: Sequence[Position]
    rates_by_currency: Mapping[str, pd.Series] = field(default_factory=dict)  # in the portfolio's currency

    @cached_property
    def values(self) -> Array:
        return np.array([position.value for position in self.positions], np.float64)

    @cached_property
    def foreign_currencies(self) -> list[str]:
        return sorted({position.foreign_currency for position in self.positions if position.foreign_currency})

    @cached_property
    def skips_weekends(self) -> bool:
        """Whether a position that trades every day counts its weekend towards the next session of the others."""
        return not all(position.trades_every_day for position in self.positions)

    @cached_property
    def sessions(self) -> pd.DatetimeIndex:
        """The days on which any position trades, other than skipped weekends, and the day of the latest bar."""
        dates = [position.bars.index.to_numpy("M8[us]") for position in self.positions]
        all_dates = np.unique(np.concatenate(dates))
        is_session = np.is_busday(all_dates.astype("M8[D]")) | (not self.skips_weekends) | (all_dates == all_dates[-1])
        for position, position_dates in zip(self.positions, dates, strict=True):
            if not position.trades_every_day:
                is_session[all_dates.searchsorted(position_dates)] = True
        return pd.DatetimeIndex(all_dates[is_session])

    @cached_property
    def _pending_sessions(self) -> list[np.ndarray]:
        """Each position's sessions that have not closed. Without a calendar, it has no future holidays."""
        pending_sessions = []
        for position in self.positions:
            dates = pd.DatetimeIndex(position.bars.index)
            if position.pending_sessions is not None:
                pending_sessions.append(position.pending_sessions.to_numpy("M8[D]"))
            elif position.trades_every_day:
                offsets = position.missed_session_count + np.arange(1, PENDING_DAY_COUNT)
                pending_sessions.append(dates.to_numpy("M8[D]")[-1] + offsets.astype("m8[D]"))
            else:
                days = self.sessions.to_numpy("M8[D]")[-1] + np.arange(1, PENDING_DAY_COUNT).astype("m8[D]")
                pending_sessions.append(days[np.is_busday(days, weekmask=infer_weekmask(dates))])
        return pending_sessions

    def get_end_date(self, horizon: int) -> pd.Timestamp:
        """Return the day on which the portfolio's next `horizon` sessions end."""
        days = [
            pending_sessions[:horizon]
            for position, pending_sessions in zip(self.positions, self._pending_sessions, strict=True)
            if not (position.trades_every_day and self.skips_weekends)
        ]
        return pd.Timestamp(np.unique(np.concatenate(days))[horizon - 1])

    def list_position_periods(self, horizon: int) -> list[tuple[int, pd.Timestamp]]:
        """Return each position's number of sessions from its last bar to the end of `horizon`, and the last of them.

        If its market is closed throughout, the date is that of its last bar.
        """
        end_date, periods = np.datetime64(self.get_end_date(horizon), "D"), []
        for position, pending_sessions in zip(self.positions, self._pending_sessions, strict=True):
            days = pending_sessions[pending_sessions <= end_date]
            last_day = days[-1] if len(days) else end_date if position.missed_session_count else position.bars.index[-1]
            periods.append((position.missed_session_count + len(days), pd.Timestamp(last_day)))
        return periods

    def find_row_indices(self, dates: pd.Index) -> np.ndarray:
        """Return, for each session, the index of the last of `dates` on or before it, or -1."""
        return dates.to_numpy("M8[us]").searchsorted(self.sessions.to_numpy(), "right") - 1

    def align_closes(self, closes: pd.Series) -> Array:
        """Return the last of `closes` on or before each session, or NaN before the first."""
        return np.append(closes.to_numpy(np.float64), np.nan)[self.find_row_indices(closes.index)]

    @cached_property
    def prices(self) -> Array:
        """The closes (session, position) in the portfolio's currency. NaN before a position's or its rate's first."""
        rates = {currency: self.align_closes(self.rates_by_currency[currency]) for currency in self.foreign_currencies}
        return np.column_stack(
            [
                self.align_closes(position.bars["close"]) * rates.get(position.foreign_currency or "", 1.0)
                for position in self.positions
            ]
        )

    def compute_position_pnl(self, horizon: int, start_index: int = 0) -> Array:
        """Return each position's profit over the `horizon` sessions after each session from `start_index`, or NaN."""
        prices = self.prices[start_index:]
        pnl = np.full_like(prices, np.nan)
        pnl[:-horizon] = self.values * (prices[horizon:] / prices[:-horizon] - 1)
        return pnl
