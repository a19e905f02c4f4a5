"""The lists that a start of `nextbar up` selects, and the changes that its options make to them."""

from collections.abc import Sequence
from dataclasses import replace

from model.errors import UserError
from tasks.forecasting import lists
from tasks.forecasting.continuity import open_verified_ledger
from tasks.forecasting.list_editing import find_or_create_list
from tasks.forecasting.lists import ForecastList, ListChanges
from tasks.forecasting.members import create_empty_list_error, select_tickers, select_tickers_with_holdings
from tasks.forecasting.migration import migrate_list
from tasks.records.failures import TickerFailure
from tasks.reporting.failures import format_failures
from tasks.reporting.progress import log_progress
from tasks.sources.covariates import Covariates, join_covariates
lazy from tasks.portfolio.membership import read_list_holdings, select_held_spellings
lazy from tasks.sources.positions.reader import read_positions

from .watch_list import WatchList


def _read_scheduled_lists(watch_list: WatchList) -> list[ForecastList]:
    """Return the lists of `watch_list` that still exist. The tickers of format 1 become members."""
    if watch_list.list_ids is not None:
        return list(filter(None, map(lists.read_list, watch_list.list_ids)))
    with lists.edit_list(
        migrate_list(lists.find_list(watch_list.name, watch_list.source, watch_list.recipe))
    ) as stored_list:
        stored_list.set_members({*stored_list.members, *(set(watch_list.tickers) - set(stored_list.removed))})
    return [stored_list]


def find_lists(
    watch_list: WatchList, tickers: Sequence[str], names: Sequence[str] | None, changes: ListChanges
) -> list[ForecastList]:
    """Return the lists of `names`. If that is None, return those of `watch_list`, unless `changes` select another.

    An empty name selects the list of the source and recipe. Both default to those of the previously scheduled list.
    """
    previous_lists = _read_scheduled_lists(watch_list)
    source, recipe = changes.source or None, changes.options.get("recipe")
    has_tickers = bool(tickers or changes.positions)
    if names is None and (len(previous_lists) > 1 or (previous_lists and previous_lists[0].name)):
        forecast_lists = previous_lists
    elif stripped_names := [name.strip() for name in names or () if name.strip()]:
        forecast_lists = [find_or_create_list(name, source, recipe, has_tickers) for name in stripped_names]
    elif previous_lists:
        forecast_lists = [
            lists.find_list(None, source or previous_lists[0].source, recipe or previous_lists[0].recipe.recipe)
        ]
    elif watch_list.list_ids and not (has_tickers or source):
        raise UserError("The scheduled list has been deleted. Give `nextbar up` tickers, --source or --name.")
    else:
        forecast_lists = [find_or_create_list(None, source, recipe, has_tickers)]
    lists_by_id = {forecast_list.id: forecast_list for forecast_list in forecast_lists}
    if len(lists_by_id) > 1 and (tickers or changes != ListChanges("", {})):
        raise UserError(
            f"Tickers and options apply to one list, and {len(lists_by_id)} are selected. "
            "Give one --name, or change a list with `nextbar list` or `nextbar forecast`."
        )
    return list(lists_by_id.values())


def update_list(forecast_list: ForecastList, tickers: list[str], changes: ListChanges) -> list[TickerFailure]:
    """Store `forecast_list` with `changes`, and with `tickers` as its members if any. Return those that fail to load.

    The holdings that load are members too. A new list without either takes the default tickers of its source.
    """
    changes, holdings = replace(changes, source=changes.source or forecast_list.source), None
    if positions_path := forecast_list.select_positions_path(changes):
        holdings = read_list_holdings(positions_path, changes.source, bool(changes.positions), read_positions)
        for message in format_failures(holdings.failures).values():
            log_progress(f"The positions of the list {forecast_list.label} cannot be read now. {message}")
    stored_list = migrate_list(forecast_list)
    if holdings:
        selection = select_tickers_with_holdings(
            stored_list, changes.source, tickers, None, holdings.tickers, holdings.path
        )
    else:
        selection = select_tickers(stored_list, changes.source, tickers)
    market = selection.download_source.load(selection.tickers, is_cache_sufficient=lambda bars: True)
    if not market.tickers:
        raise create_empty_list_error(stored_list)
    if holdings:
        market = select_held_spellings(market, holdings, selection)
    updated_list = stored_list.apply_changes(changes, market.tickers)
    market, _ = open_verified_ledger(stored_list, market, selection.source, should_replace_history=False)
    market = selection.drop_optional_failures(market)
    tickers = tickers and [*tickers, *market.tickers] if holdings else tickers
    # Raises if a covariate is unreadable, so that it is never stored.
    covariates = Covariates.from_arguments(changes.earnings, changes.inputs, changes.market or "")
    join_covariates(market, covariates, allow_download=False)
    with lists.edit_list(updated_list) as edited_list:
        if leaving_members := sorted(set(edited_list.members) - set(tickers)) if tickers else []:
            log_progress(f"No longer in the list {edited_list.label}: {' '.join(leaving_members)}.")
        if tickers or not edited_list.has_had_members:
            edited_list.follows_source = selection.tracked_tickers is not None
        edited_list.set_members(tickers or [*edited_list.members, *market.histories] or market.tickers)
    if market.file_ticker in market.histories:
        updated_list = updated_list.model_copy(update={"file_ticker": market.file_ticker})
    if updated_list != stored_list:
        with lists.create_list_lock(stored_list.id):  # a running forecast would otherwise restore the old options
            current_list = (lists.read_list(stored_list.id) or stored_list).apply_changes(changes, market.tickers)
            lists.write_list(current_list.model_copy(update={"file_ticker": updated_list.file_ticker}))
    return market.failures
