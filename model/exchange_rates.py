"""Exchange rates from the closes of currency pairs."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from .currencies import USD
from .errors import UserError

# Units for one USD, in the middle of the range since 2000. A currency with high inflation has no typical rate.
TYPICAL_RATES = {
    "USD": 1.0, "EUR": 0.9, "GBP": 0.65, "CHF": 1.1, "JPY": 120.0, "CAD": 1.25, "AUD": 1.35, "NZD": 1.5, "SEK": 8.5,
    "NOK": 8.0, "DKK": 6.5, "HKD": 7.8, "SGD": 1.45, "CNY": 7.0, "KRW": 1200.0, "TWD": 31.0, "INR": 60.0, "ZAR": 11.0,
    "MXN": 15.0, "BRL": 3.2, "PLN": 3.5, "CZK": 24.0, "HUF": 260.0, "ILS": 3.7, "THB": 34.0, "MYR": 3.8,
    "IDR": 12000.0, "PHP": 50.0, "SAR": 3.75, "AED": 3.67, "CLP": 680.0, "COP": 2900.0, "ISK": 100.0, "RON": 3.5,
}  # fmt: skip
MAX_RATE_RATIO = 5.0  # between a pair's recent rate and its typical one, in either direction
RECENT_DAY_COUNT = 250
MAX_RATE_AGE = pd.Timedelta(days=7)  # of one leg of a cross rate, on a date that only the other leg has
_PAIR_NAME_FORMATS = ("{0}{1}=X", "{0}{1}", "{0}/{1}", "{0}_{1}", "{0}-{1}", "{0}.{1}")


class MissingRateError(UserError):
    """No ticker is a pair that gives the exchange rate."""


def get_yahoo_pair_symbol(currency: str) -> str:
    """Return the symbol of the pair of `currency` and USD in the market's convention.

    The inverse is less precise, because a rate such as JPYUSD=X, near 0.007, may be rounded to a few digits.
    """
    return f"{currency}{USD}=X" if currency in ("EUR", "GBP", "AUD", "NZD") else f"{USD}{currency}=X"


def _build_pairs_by_name(currency: str, other_currency: str) -> dict[str, tuple[str, str]]:
    """Return the priced currency and the quote currency of each usual name of the two, in either order."""
    pairs_by_name: dict[str, tuple[str, str]] = {}
    for pair in ((currency, other_currency), (other_currency, currency)):
        pairs_by_name |= {name_format.format(*pair): pair for name_format in _PAIR_NAME_FORMATS}
        if pair[0] == USD:
            pairs_by_name[f"{pair[1]}=X"] = pair
    return pairs_by_name


def list_pair_names(currency: str, base_currency: str) -> list[str]:
    """Return every ticker that `compute_exchange_rates` may use for `currency` and `base_currency`."""
    pairs = [(currency, base_currency)] + [(currency, USD), (base_currency, USD)] * (
        USD not in (currency, base_currency)
    )
    return [name for pair in pairs for name in _build_pairs_by_name(*pair)]


def _check_magnitude(ticker: str, closes: pd.Series, currency: str, quote_currency: str) -> None:
    """Raise UserError if the recent `closes` of `ticker` cannot be the price of one `currency` in `quote_currency`."""
    if currency not in TYPICAL_RATES or quote_currency not in TYPICAL_RATES:
        return
    typical_rate, rate = TYPICAL_RATES[quote_currency] / TYPICAL_RATES[currency], closes.tail(RECENT_DAY_COUNT).median()
    if abs(np.log(rate / typical_rate)) <= np.log(MAX_RATE_RATIO):
        return
    if abs(np.log(rate * typical_rate)) <= np.log(MAX_RATE_RATIO):
        cause = f"It seems to be inverted. If so, name it {quote_currency}{currency}=X."
    else:
        cause = "It seems to be scaled, as MetaTrader's points are. Supply the rate itself."
    raise UserError(
        f"{ticker} is about {rate:,.6g}, but one {currency} costs roughly {typical_rate:.3g} {quote_currency}. {cause}"
    )


def _select_usable_closes(closes: pd.Series) -> pd.Series:
    """Return the positive `closes` in order of date, since their last change of scale by more than MAX_RATE_RATIO."""
    closes = closes[np.isfinite(closes) & (closes > 0)].astype(float).groupby(level=0).last()
    jump_indices = np.flatnonzero(np.log(closes).diff().abs() > np.log(MAX_RATE_RATIO))
    return closes.iloc[jump_indices.max(initial=0) :]


def _find_pair_rates(closes_by_ticker: Mapping[str, pd.Series], currency: str, base_currency: str) -> pd.Series | None:
    """Return the rates of a direct or inverse pair, or None if `closes_by_ticker` has neither.

    Of several pairs, the one that ends last is used, and then the one with the larger quotes, which has more digits.
    """
    candidates = []
    for ticker, pair in _build_pairs_by_name(currency, base_currency).items():
        if ticker in closes_by_ticker and len(closes := _select_usable_closes(closes_by_ticker[ticker])):
            _check_magnitude(ticker, closes, *pair)
            rates = closes if pair[0] == currency else 1 / closes
            candidates.append(((closes.index[-1], closes.iloc[-1] > 1, len(closes)), rates))
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _cross_rates(usd_rates: pd.Series, base_usd_rates: pd.Series) -> pd.Series:
    """Return `usd_rates` / `base_usd_rates` on the dates of either, from each one's latest rate on or before it."""
    dates = usd_rates.index.union(base_usd_rates.index)
    numerator, denominator = (
        rates.reindex(dates, method="ffill", tolerance=MAX_RATE_AGE) for rates in (usd_rates, base_usd_rates)
    )
    return (numerator / denominator).dropna()


def compute_exchange_rates(closes_by_ticker: Mapping[str, pd.Series], currency: str, base_currency: str) -> pd.Series:
    """Return the units of `base_currency` for one unit of `currency`, by date. They are different major currencies.

    The rates come from a direct or inverse pair in `closes_by_ticker`, or else from each currency's pair with USD.
    Raise MissingRateError if there are no such pairs, and UserError if one has an implausible magnitude.
    """
    if currency == base_currency:
        raise ValueError(f"currency and base_currency are both {currency}, which needs no exchange rate.")
    if (rates := _find_pair_rates(closes_by_ticker, currency, base_currency)) is not None:
        return rates.rename(currency)
    legs = {code: _find_pair_rates(closes_by_ticker, code, USD) for code in (currency, base_currency) if code != USD}
    missing_symbols = [get_yahoo_pair_symbol(code) for code, leg in legs.items() if leg is None]
    if not missing_symbols and len(cross_rates := _cross_rates(legs[currency], legs[base_currency])):
        return cross_rates.rename(currency)
    symbols = " and ".join(missing_symbols) or f"{' and '.join(map(get_yahoo_pair_symbol, legs))} on common dates"
    raise MissingRateError(f"There is no exchange rate from {currency} to {base_currency}. Supply {symbols}.")
