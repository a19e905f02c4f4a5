"""What a symbol tells, and lists of symbols as text. The CLI needs these before any third-party library."""

from collections.abc import Sequence

MARKET_TICKERS = ("SPY", "^VIX")
VIX_NAMES = ("^VIX", "VIX")  # in order of precedence
MAX_LISTED_TICKERS = 12


def is_currency_or_future(ticker: str | None) -> bool:
    return (ticker or "").upper().endswith(("=X", "=F"))


def format_ticker_list(tickers: Sequence[str], max_count: int = MAX_LISTED_TICKERS) -> str:
    """Return `tickers` joined by commas. Two or more beyond `max_count` are replaced by their count."""
    excess_count = len(tickers) - max_count
    if excess_count <= 1:
        return ", ".join(tickers)
    return f"{', '.join(tickers[:max_count])} and {excess_count} others"
