"""Prices and returns as text."""

import math

from model.currencies import normalize_currency

STABLECOIN_CODES = ("USDT", "USDC")


def _is_currency_pair(ticker: str) -> bool:
    """Return whether `ticker` has the form of EURUSD=X or BTC-USD."""
    _, separator, suffix = ticker.upper().rpartition("-")
    return suffix.endswith("=X") or bool(separator and (suffix in STABLECOIN_CODES or normalize_currency(suffix)))


def _choose_decimal_count(reference_price: float, ticker: str) -> int:
    """Return 2 for a share from 10 up, or from 1 up if it is quoted in cents. Others get five significant digits."""
    is_whole_cents = math.isclose(reference_price, round(reference_price, 2), rel_tol=1e-6)
    if reference_price >= (1 if is_whole_cents else 10) and not _is_currency_pair(ticker):
        return 2
    return max(2, 4 - math.floor(math.log10(reference_price)))


def format_price(price: float, reference_price: float, ticker: str = "") -> str:
    """Return `price` with the decimals that suit `ticker` at `reference_price`, or "" if it is not finite."""
    return f"{price:.{_choose_decimal_count(reference_price, ticker)}f}" if math.isfinite(price) else ""


def format_return(simple_return: float) -> str:
    """Return `simple_return` as a percentage, with a sign unless it rounds to zero."""
    text = f"{simple_return:+z.1%}"
    return "0.0%" if text == "+0.0%" else text


def format_return_range(returns: tuple[float, float]) -> str:
    return f"{format_return(returns[0])} to {format_return(returns[1])}"
