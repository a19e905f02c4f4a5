"""The tickers that a forecast run loads, and those that join its list."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from model.errors import UserError

from ..records.failures import TickerFailure
from ..sources import cache
from ..sources.calendar import Calendar, infer_calendar_from_symbol
from ..sources.dataframe import DataFrameSource
from ..sources.factory import create_source
from ..sources.files.source import FileSource
from ..sources.market_data import MarketData
from ..sources.names import YAHOO, Tickers, get_source_key, normalize_ticker, parse_tickers
from ..sources.source import Source
from . import lists
from .lists import ForecastList


@dataclass(frozen=True)
class TickerSelection:
    source: Source  # loads only the tickers that it is given
    tickers: list[str]
    members: list[str]  # of the list when the tickers were selected
    tracked_tickers: frozenset[str] | None = None  # if set, the source's other tickers are loaded too
    optional_tickers: frozenset[str] = frozenset()  # holdings that are not members, whose failure fails no run

    def select_required_failures(self, failures: Iterable[TickerFailure]) -> list[TickerFailure]:
        return [failure for failure in failures if failure.ticker not in self.optional_tickers]

    def drop_optional_failures(self, market: MarketData) -> MarketData:
        return replace(market, failures=self.select_required_failures(market.failures))

    @property
    def download_source(self) -> Source:
        if isinstance(self.source, FileSource) and self.tracked_tickers is not None:
            return FileSource(self.source.root, self.source.file_ticker, self.tracked_tickers)
        return self.source


def group_by_calendar(source_name: str, tickers: Iterable[str]) -> dict[Calendar, list[str]]:
    """Return `tickers` by the calendar of their cached bars, or without any, by the one that their symbol implies."""
    tickers_by_calendar: dict[Calendar, list[str]] = {}
    for ticker in tickers:
        date_and_calendar = cache.read_last_bar_date(get_source_key(source_name), ticker)
        calendar = date_and_calendar[1] if date_and_calendar else infer_calendar_from_symbol(ticker)
        tickers_by_calendar.setdefault(calendar, []).append(ticker)
    return tickers_by_calendar


def _select_by_exchange(source_name: str, tickers: list[str], exchange: str) -> list[str]:
    tickers_by_exchange = {
        calendar.exchange_name: group for calendar, group in group_by_calendar(source_name, tickers).items()
    }
    if exchange not in tickers_by_exchange:
        raise UserError(
            f"No ticker trades on the exchange {exchange!r}. They trade on {', '.join(tickers_by_exchange)}."
        )
    return tickers_by_exchange[exchange]


def create_empty_list_error(forecast_list: ForecastList) -> UserError:
    return UserError(f"The list {forecast_list.label} has no members. Add some with `nextbar list add`.")


def select_tickers(
    forecast_list: ForecastList, source_name: str, requested_tickers: Tickers, exchange: str | None = None
) -> TickerSelection:
    """Return `requested_tickers`, or without any, the members of `forecast_list` that trade on `exchange` or on any.

    A list that has never had members takes the default tickers of `source_name`, which for files are all.
    """
    tickers, members = parse_tickers(requested_tickers), forecast_list.members
    stored_file_ticker = forecast_list.file_ticker if source_name == forecast_list.source else None
    file_ticker = tickers[0] if len(tickers) == 1 else stored_file_ticker or (members[0] if len(members) == 1 else None)
    source = create_source(source_name, file_ticker)
    if tickers or isinstance(source, DataFrameSource):  # a DataFrame is an argument, and selects its tickers itself
        return TickerSelection(source, tickers, members)
    if isinstance(source, FileSource) and (forecast_list.follows_source or not forecast_list.has_had_members):
        tracked_tickers = frozenset([*members, *forecast_list.removed])
    elif members:
        tracked_tickers = None
    elif forecast_list.has_had_members or (forecast_list.name and source.name == YAHOO):
        raise create_empty_list_error(forecast_list)
    else:
        return TickerSelection(source, list(source.default_tickers), members)
    tickers = _select_by_exchange(source_name, members, exchange) if exchange and members else members
    return TickerSelection(source, tickers, members, tracked_tickers)


def select_tickers_with_holdings(
    forecast_list: ForecastList,
    source_name: str,
    requested_tickers: Tickers,
    exchange: str | None,
    held_tickers: Sequence[str],
    positions_path: str,
) -> TickerSelection:
    """Return the selection of `select_tickers` with `held_tickers`, which replace the default tickers of a new list.

    A holding that is not a member is selected regardless of `exchange`, because no schedule may have its exchange yet.
    """
    tickers, members = parse_tickers(requested_tickers), forecast_list.members
    optional_tickers = [ticker for ticker in held_tickers if ticker not in {*members, *tickers}]
    if tickers or members or forecast_list.follows_source:
        selection = select_tickers(forecast_list, source_name, tickers, exchange)
    elif optional_tickers:
        selection = select_tickers(forecast_list, source_name, optional_tickers)
    else:
        raise UserError(
            f"The list {forecast_list.label} has no members, and its positions file gives no ticker to forecast."
        )
    if selection.tracked_tickers is not None:  # the positions file may lie among the price files
        selection = replace(
            selection, tracked_tickers=selection.tracked_tickers | {normalize_ticker(Path(positions_path).stem)}
        )
    elif not selection.tickers:  # a DataFrame selects all its tickers
        return selection
    all_tickers = list(dict.fromkeys([*selection.tickers, *(held_tickers if tickers else optional_tickers)]))
    return replace(selection, tickers=all_tickers, optional_tickers=frozenset(optional_tickers))


def add_members(forecast_list: ForecastList, tickers: Iterable[str], selection: TickerSelection) -> ForecastList:
    """Store `tickers` as members, and return `forecast_list` with the stored membership.

    A ticker that the user has removed since `selection` was made does not join again.
    """
    with lists.edit_list(forecast_list) as stored_list:
        if selection.tracked_tickers is not None and not stored_list.has_had_members:
            stored_list.follows_source = True
        stored_list.set_members({*stored_list.members, *(set(tickers) - set(selection.members))})
    return forecast_list.model_copy(update=stored_list.model_dump(include=lists.EDITABLE_FIELDS))
