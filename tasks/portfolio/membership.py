"""The holdings of a list's positions file, and the tickers that they add to a run."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from model.errors import UserError

from ..forecasting.members import TickerSelection
from ..records.failures import JobFailure, detach_error
from ..records.holdings import Holdings
from ..reporting.failures import PORTFOLIO_KEY, format_failures
from ..sources.market_data import MarketData
from .histories import list_held_tickers, list_spellings


@dataclass(frozen=True)
class ListHoldings:
    path: str = field(repr=False)  # its name may have an account number
    holdings: Holdings | None  # None if the file is unreadable
    tickers: list[str]  # every spelling of each security
    failures: list[JobFailure]


def read_list_holdings(
    path: str, source_name: str, is_argument: bool, read_holdings: Callable[[Path], Holdings]
) -> ListHoldings:
    """Return the holdings in `path`. An unreadable file raises UserError if `is_argument`, and is else a failure."""
    try:
        holdings = read_holdings(Path(path))
    except UserError as error:
        if is_argument:
            raise
        return ListHoldings(path, None, [], [JobFailure(PORTFOLIO_KEY, detach_error(error))])
    return ListHoldings(path, holdings, list_held_tickers(holdings, source_name), [])


def select_held_spellings(market: MarketData, list_holdings: ListHoldings, selection: TickerSelection) -> MarketData:
    """Return `market` with one spelling of each holding, besides those that are members or were requested.

    Raise UserError if the run has only holdings, and none has loaded.
    """
    if not market.histories and selection.optional_tickers and selection.optional_tickers >= set(market.tickers):
        lines = (f"{ticker}: {message}" for ticker, message in format_failures(market.failures).items())
        raise UserError("\n".join(["The positions file has no holding with usable prices.", *lines]))
    preferred_tickers = {
        next(filter(market.histories.__contains__, list_spellings(holding, market.source_name)), None)
        for holding in (list_holdings.holdings.items if list_holdings.holdings else [])
    }
    excluded_tickers = selection.optional_tickers - preferred_tickers
    return replace(market, histories={t: h for t, h in market.histories.items() if t not in excluded_tickers})
