"""The result of `nextbar odds`, as rows, as JSON and as text."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Any

import pandas as pd

from model.currencies import get_major_currency
from model.evaluation.odds import MAX_CHECKED_TAIL_HORIZON, MAX_SIZE_DECIMAL_COUNT, ProbabilityEstimate
from model.findings import Finding
from model.limits import get_min_day_count
from model.reporting import format_finding, format_unchecked_horizon

from ..records.data_quality import Staleness
from ..records.failures import CovariateFailure, TickerFailure
from ..records.notices import MissingMarketInputs
from .failures import format_cause, format_failures
from .messages import format_fallback_horizon
from .notices import format_notice
from .prices import format_price, format_return
from .tables import Table

SMALL_PROBABILITY = 0.03
GAP_WARNING = "A gap can jump a stop: if the market opens beyond it, you trade at that worse price and lose more."
TEXT_HEADINGS = ("ticker", "by", "side", "currency")


def _format_amount(amount: float, currency: str | None = None) -> str:
    return f"{amount:,.2f}".removesuffix(".00") + (f" {currency}" if currency else "")


def _format_share_count(share_count: float) -> str:
    return f"{share_count:,.{MAX_SIZE_DECIMAL_COUNT}f}".rstrip("0").removesuffix(".")


@dataclass(frozen=True)
class PriceOdds:
    side: str  # "below" or "above"
    price: float
    touch_probability: ProbabilityEstimate | None  # that `price` is reached; None for a ticker that has only closes
    close_probability: ProbabilityEstimate  # that the final close lies on `side` of `price`
    decimal_count: int | None  # to which `price` was rounded; None if the user gave it
    is_from_chance: bool
    share_count: float | None  # None if no size was requested, or if the position loses nothing at `price`

    def format_price(self, last_close: float, ticker: str) -> str:
        if self.decimal_count is None:
            return format_price(self.price, last_close, ticker)
        return f"{self.price:.{self.decimal_count}f}"


@dataclass(frozen=True)
class TickerOdds:
    ticker: str
    as_of: date
    end_date: date
    horizon: int
    last_close: float
    currency: str | None
    is_currency_inferred: bool  # from the symbol or the calendar, because the source states none
    is_fractional: bool  # whether a position may be a fraction of a unit, as in crypto
    volatility: float  # of the close, annualised
    price_odds: list[PriceOdds]
    fallback_label: str | None  # the baseline that forecasts `horizon`, if the model does not reach it
    bar_count: int
    earnings_date: date | None  # only if the announcement may come by `end_date`
    is_earnings_date_estimated: bool
    is_earnings_date_unknown: bool
    previous_earnings_date: date | None  # only if the next is unknown
    data_warnings: list[Finding]
    staleness: Staleness | None
    opened_session_date: date | None  # the session after `as_of`, if it has opened
    has_period_ended: bool  # whether the session of `end_date` has closed

    @property
    def period_label(self) -> str:
        horizon_label = "the next session" if self.horizon == 1 else f"{self.horizon} sessions"
        return f"{self.end_date:%a %Y-%m-%d} ({horizon_label})"

    def get_position_value(self, odds: PriceOdds) -> float:
        return math.nan if odds.share_count is None else odds.share_count * self.last_close

    def format_age_warnings(self, is_named: bool) -> list[str]:
        """Return the reasons that the odds do not start from the current price. If `is_named`, with the ticker."""
        warnings = [f"{self.ticker}: " * is_named + format_cause(self.staleness)] if self.staleness else []
        if self.has_period_ended:
            warnings.append(f"These odds are old: they are for {self.end_date:%a %Y-%m-%d}, which has passed.")
        elif self.opened_session_date:
            warnings.append(
                f"These odds are late: the session of {self.opened_session_date} has opened, "
                f"and they know no price after the close of {self.as_of}."
            )
        return warnings

    def format_warnings(self, is_named: bool) -> list[str]:
        """Return the limits of the odds. Unless `is_named`, they omit the ticker, so that equal ones can be grouped."""
        warnings, of_ticker = list(map(format_finding, self.data_warnings)), f" of {self.ticker}" * is_named
        if not all(odds.touch_probability for odds in self.price_odds):
            warnings.append(
                f"Only closes are known{f' for {self.ticker}' * is_named}, so there are no odds that a price is "
                "touched. Those are higher than the odds that it ends there."
            )
            if any(odds.is_from_chance for odds in self.price_odds):
                warnings.append("The prices for --chance are those of the close. A stop there is hit more often.")
        has_small_odds = any(odds.close_probability.value < SMALL_PROBABILITY for odds in self.price_odds)
        if has_small_odds and self.horizon > MAX_CHECKED_TAIL_HORIZON:
            warnings.append("Beyond a week, small odds have been too low in crashes: read 1% as 2 to 4%.")
        if self.bar_count < get_min_day_count(self.horizon):
            warnings.append(f"{self.ticker}: " * is_named + f"{format_unchecked_horizon(self.horizon)}.")
        if self.fallback_label:
            warnings.append(format_fallback_horizon(self.horizon, self.fallback_label))
        if self.is_earnings_date_unknown:
            previous = (
                f" The last known one was on {self.previous_earnings_date}." if self.previous_earnings_date else ""
            )
            warnings.append(
                f"No date is known for the next earnings report{of_ticker}.{previous} "
                "If it falls within this period, the true odds of a large move are several times higher."
            )
        return warnings

    def format_size_warnings(self, max_loss: float) -> list[str]:
        """Return the unit of `max_loss` if it is a minor one, and the reasons that a price has no shares."""
        warnings, share_counts = [], [odds.share_count for odds in self.price_odds]
        if self.currency and (major := get_major_currency(self.currency))[1] != 1:
            major_currency, scale = major
            basis = "By the symbol, prices are taken to be" if self.is_currency_inferred else "Prices are"
            warnings.append(
                f"{basis} in {self.currency}, hundredths of a {major_currency}, and so is --risk: it is "
                f"{_format_amount(max_loss * scale, major_currency)}. "
                f"To risk {_format_amount(max_loss, major_currency)}, give --risk {max_loss / scale:.12g}."
            )
        if None in share_counts:
            warnings.append(
                "A price at the last close, or on the position's winning side, is no stop and has no shares."
            )
        if 0 in share_counts and not self.is_fractional:
            warnings.append(f"Where there are 0 shares, a single one loses more than {_format_amount(max_loss)}.")
        return warnings

    def format_earnings_notes(self) -> list[str]:
        if not self.earnings_date:
            return []
        timing = "estimated for" if self.is_earnings_date_estimated else "due on"
        return [f"An earnings report is {timing} {self.earnings_date:%a %Y-%m-%d}, which the odds allow for."]

    def format_lines(self, max_loss: float | None) -> list[str]:
        close_label = format_price(self.last_close, self.last_close, self.ticker)
        lines = [f"{self.ticker} closed at {close_label} on {self.as_of}. By {self.period_label}:"]
        for odds in self.price_odds:
            move_label = format_return(odds.price / self.last_close - 1)
            price_label = f"{odds.format_price(self.last_close, self.ticker)} ({move_label})"
            touch_label = f"{odds.touch_probability} that it is touched, " if odds.touch_probability else ""
            lines.append(f"  {price_label} or {odds.side}: {touch_label}{odds.close_probability} that it ends there")
            if max_loss and odds.share_count is not None:
                noun = ("unit" if self.is_fractional else "share") + "s" * (odds.share_count != 1)
                lines.append(
                    f"    To lose at most {_format_amount(max_loss, self.currency)} at this stop: "
                    f"{_format_share_count(odds.share_count)} {noun} {'long' if odds.side == 'below' else 'short'}, "
                    f"worth {_format_amount(self.get_position_value(odds), self.currency)}"
                )
        return [*lines, f"The forecast volatility is {self.volatility:.1%} a year."]

    def as_dict(self) -> dict[str, Any]:
        return {
            "last_close": self.last_close,
            "report": self.earnings_date and str(self.earnings_date),
            "report_is_estimate": self.earnings_date and self.is_earnings_date_estimated,
            "late": self.opened_session_date is not None,
            "currency": self.currency,
        }


@dataclass(frozen=True)
class OddsResult:
    ticker_odds: list[TickerOdds]
    failures: list[TickerFailure]
    model_uri: str
    max_loss: float | None  # at each price, in its currency
    covariate_failures: list[CovariateFailure]
    market_notice: MissingMarketInputs | None

    @property
    def is_single_ticker(self) -> bool:
        """Whether one ticker was requested, and has odds."""
        return len(self.ticker_odds) == 1 and not self.failures

    def _list_prices(self) -> list[tuple[TickerOdds, PriceOdds]]:
        return [(ticker_odds, odds) for ticker_odds in self.ticker_odds for odds in ticker_odds.price_odds]

    def _group_messages(self, format_messages: Callable[[TickerOdds], list[str]]) -> list[str]:
        """Return each distinct message of `format_messages` once. With several tickers, after those it concerns."""
        if self.is_single_ticker:
            return format_messages(self.ticker_odds[0])
        tickers_by_message: dict[str, list[str]] = {}
        for ticker_odds in self.ticker_odds:
            for message in format_messages(ticker_odds):
                tickers_by_message.setdefault(message, []).append(ticker_odds.ticker)
        return [
            f"{'All tickers' if 2 < len(tickers) == len(self.ticker_odds) else ', '.join(tickers)}: {message}"
            for message, tickers in tickers_by_message.items()
        ]

    def format_age_warnings(self) -> list[str]:
        return self._group_messages(lambda ticker_odds: ticker_odds.format_age_warnings(self.is_single_ticker))

    def format_warnings(self) -> list[str]:
        warnings = self._group_messages(lambda ticker_odds: ticker_odds.format_warnings(self.is_single_ticker))
        warnings += format_failures(self.covariate_failures).values()
        if self.market_notice:
            warnings.append(format_notice(self.market_notice))
        if max_loss := self.max_loss:
            warnings += self._group_messages(lambda ticker_odds: ticker_odds.format_size_warnings(max_loss))
        if self.max_loss or any(odds.is_from_chance for _, odds in self._list_prices()):
            warnings.append(GAP_WARNING)
        return warnings

    def format_notes(self) -> list[str]:
        """Return the lines that follow the odds."""
        return self._group_messages(TickerOdds.format_earnings_notes) + self.format_warnings()

    def format_table_title(self) -> str:
        periods = {(odds.as_of, odds.period_label) for odds in self.ticker_odds}
        as_of, period_label = min(periods)
        title = (
            f"From the close of {as_of}, by {period_label}." if len(periods) == 1 else "From each ticker's last close."
        )
        title += " The volatility is for a year."
        if self.max_loss:
            title += (
                f"\nThe shares lose at most {_format_amount(self.max_loss)} at the price, in its own currency: "
                "long if it is below, and short if above."
            )
        return title

    def build_table(self) -> Table:
        """Return a row for each price, without the columns that are empty."""
        has_one_period = len({(odds.as_of, odds.end_date) for odds in self.ticker_odds}) == 1
        rows = [
            {
                "ticker": ticker_odds.ticker,
                "close": format_price(ticker_odds.last_close, ticker_odds.last_close, ticker_odds.ticker),
                "by": "" if has_one_period else str(ticker_odds.end_date),
                "side": odds.side,
                "price": odds.format_price(ticker_odds.last_close, ticker_odds.ticker),
                "move": format_return(odds.price / ticker_odds.last_close - 1),
                "touches": str(odds.touch_probability or ""),
                "ends": str(odds.close_probability),
                "volatility": f"{ticker_odds.volatility:.1%}",
                "shares": "" if odds.share_count is None else _format_share_count(odds.share_count),
                "value": "" if odds.share_count is None else f"{ticker_odds.get_position_value(odds):,.0f}",
                "currency": (self.max_loss and ticker_odds.currency) or "",
            }
            for ticker_odds, odds in self._list_prices()
        ]
        header = [heading for heading in rows[0] if any(row[heading] for row in rows)]
        text_column_indices = frozenset(index for index, heading in enumerate(header) if heading in TEXT_HEADINGS)
        return Table(header, [[row[heading] for heading in header] for row in rows], text_column_indices)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each ticker and price. An extreme probability is a bound, and an unknown one is NaN."""
        prices = self._list_prices()
        rows = pd.DataFrame(
            {
                "ticker": ticker_odds.ticker,
                "as_of": pd.Timestamp(ticker_odds.as_of),
                "date": pd.Timestamp(ticker_odds.end_date),
                "horizon": ticker_odds.horizon,
                "side": odds.side,
                "price": odds.price,
                "touches": odds.touch_probability.value if odds.touch_probability else math.nan,
                "closes": odds.close_probability.value,
                "volatility": ticker_odds.volatility,
            }
            for ticker_odds, odds in prices
        )
        if not self.max_loss:
            return rows
        has_fractions = any(ticker_odds.is_fractional for ticker_odds in self.ticker_odds)
        return rows.assign(
            shares=pd.Series([odds.share_count for _, odds in prices], dtype="Float64" if has_fractions else "Int64"),
            value=[ticker_odds.get_position_value(odds) for ticker_odds, odds in prices],
            currency=pd.array([ticker_odds.currency for ticker_odds, _ in prices], "str"),
        )

    def as_dict(self) -> dict[str, Any]:
        """Return the object that --json prints. A single ticker's entry of `tickers` is also at the top level."""
        price_odds = [odds for _, odds in self._list_prices()]
        rows = self.to_frame().assign(
            touches_is_bound=[bool(odds.touch_probability and odds.touch_probability.is_bound) for odds in price_odds],
            closes_is_bound=[odds.close_probability.is_bound for odds in price_odds],
        )
        return {
            "odds": rows.to_dict("records"),
            **(self.ticker_odds[0].as_dict() if self.is_single_ticker else {}),
            "model": self.model_uri,
            "warnings": self.format_age_warnings() + self.format_warnings(),
            "tickers": {ticker_odds.ticker: ticker_odds.as_dict() for ticker_odds in self.ticker_odds},
            "failures": format_failures(self.failures),
        }
