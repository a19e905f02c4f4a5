"""`nextbar list`: changes to a list's members and name, and its deletion. None of them needs a server."""

from pathlib import Path

from model.errors import UserError
lazy from model.forecasters.registry import get_recipe_forecaster

from ..sources.names import SAMPLE, YAHOO, is_file_source, is_yahoo_symbol, parse_tickers
from ..storage.locks import create_lock
from ..storage.settings import ensure_directory, get_current_time
from . import lists
from .lists import ForecastList
from .migration import migrate_list, read_all_lists
lazy from .champion import retire_champion  # it needs MLflow, which is slow to import


def find_existing_list(name: str | None, source: str | None, recipe: str | None) -> ForecastList:
    """Return the list that the options select, or raise a UserError that names all lists. Nothing is written."""
    forecast_list = lists.find_list(name, source, recipe)
    if lists.is_stored(forecast_list):
        return forecast_list
    all_lists = read_all_lists()
    if unmigrated_list := lists.select_by_name(all_lists, name or forecast_list.id):
        return unmigrated_list
    criterion = (
        f"the name {name}"
        if name
        else f"the source {forecast_list.source}, the recipe {forecast_list.recipe.recipe} and no name"
    )
    raise lists.create_unknown_list_error(criterion, all_lists)


def _has_user_lists() -> bool:
    return any(forecast_list.source != SAMPLE for forecast_list in lists.list_readable_lists())


def find_or_create_list(name: str | None, source: str | None, recipe: str | None, has_tickers: bool) -> ForecastList:
    """Return the list that the options select, which may be new.

    A new list from Yahoo without tickers would forecast GOOG, so it must have no name and be the user's first.
    """
    if not has_tickers and (name or _has_user_lists()) and source in (None, YAHOO):
        return find_existing_list(name, source, recipe)
    return lists.find_list(name, source, recipe)


def add_tickers(
    name: str | None, source: str | None, recipe: str | None, raw_tickers: list[str], follow_source: bool
) -> tuple[ForecastList, bool]:
    """Add `raw_tickers` to the selected list. Return it, and whether it was created.

    With `follow_source`, every ticker in the list's files joins when it is first forecast.
    """
    if not (tickers := parse_tickers(raw_tickers)) and not follow_source:
        raise UserError("`nextbar list add` needs tickers, as in `nextbar list add AAPL KO`, or --all.")
    must_exist = not (name or source or recipe) and _has_user_lists()  # the user has probably omitted --name
    forecast_list = migrate_list((find_existing_list if must_exist else lists.find_list)(name, source, recipe))
    if source and source != forecast_list.source:
        raise UserError(
            f"The list {forecast_list.label} has the source {forecast_list.source}, not {source}. "
            "To change it, give `nextbar forecast` the new --source."
        )
    if forecast_list.source == YAHOO and (
        invalid_tickers := [ticker for ticker in tickers if not is_yahoo_symbol(ticker)]
    ):
        raise UserError(f"{invalid_tickers[0]!r} is not a Yahoo symbol. They look like GOOG, BRK-B, ^GSPC or 7203.T.")
    is_new = not lists.is_stored(forecast_list)
    if is_new and forecast_list.recipe.is_plugin:
        get_recipe_forecaster(forecast_list.recipe)  # raises for a misspelt name
    if is_new and is_file_source(forecast_list.source) and not Path(forecast_list.source).exists():
        raise UserError(f"There is no file or directory {source}. The source is yahoo, sample or a path.")
    if follow_source and not is_file_source(forecast_list.source):
        raise UserError(
            f"--all needs a list of files, and the source of {forecast_list.label} is {forecast_list.source}."
        )
    with lists.edit_list(forecast_list) as stored_list:
        stored_list.set_members([*stored_list.members, *tickers])
        if follow_source:
            stored_list.follows_source, stored_list.removed = True, []
    return stored_list, is_new


def remove_tickers(forecast_list: ForecastList, raw_tickers: list[str]) -> ForecastList:
    """Remove `raw_tickers` from `forecast_list`, and return it. Their forecasts stay in the ledger.

    A ticker that has only failed, such as a new file that cannot be read, can be removed too.
    """
    if not (tickers := parse_tickers(raw_tickers)):
        raise UserError("`nextbar list remove` needs tickers, as in `nextbar list remove AAPL KO`.")
    with lists.edit_list(migrate_list(forecast_list), must_exist=True) as stored_list:
        if unknown_tickers := [
            ticker for ticker in tickers if ticker not in {*stored_list.members, *stored_list.failures}
        ]:
            raise UserError(
                f"The list {stored_list.label} has no member {', '.join(unknown_tickers)}, so nothing was removed. "
                "`nextbar list` shows its members."
            )
        stored_list.removed += tickers
        stored_list.set_members(set(stored_list.members) - set(tickers))
        stored_list.failures = {key: failure for key, failure in stored_list.failures.items() if key not in tickers}
    return stored_list


def rename_list(forecast_list: ForecastList, raw_name: str) -> ForecastList:
    """Give `forecast_list` the name `raw_name`, and return it. Its id, and so its model, ledger and page, stay."""
    name, forecast_list = lists.validate_name(raw_name), migrate_list(forecast_list)
    with create_lock("list-names"):
        if (other_list := lists.select_by_name(read_all_lists(), name)) and other_list.id != forecast_list.id:
            raise UserError(f"Another list has the name {other_list.label}. Choose another name, or delete that list.")
        with lists.edit_list(forecast_list, must_exist=True) as stored_list:
            stored_list.name = name
    return stored_list


def delete_list(forecast_list: ForecastList) -> Path:
    """Move the ledger and the file of `forecast_list` to a new archive directory, and return its path.

    The list's file moves last, so the command can be repeated after a crash.
    """
    list_id = migrate_list(forecast_list).id
    with lists.create_list_lock(list_id), create_lock(f"list-{list_id}"):
        retire_champion(list_id)
        archive_root, stem = ensure_directory("ledger", "deleted"), f"{list_id}-{get_current_time():%Y-%m-%d}"
        archive_count = len(list(archive_root.glob(f"{stem}*")))
        archive_directory = archive_root / (f"{stem}-{archive_count + 1}" if archive_count else stem)
        ensure_directory("ledger", list_id).rename(archive_directory)
        lists.get_list_path(list_id).rename(archive_directory / "_list.json")  # Parquet readers skip the underscore
        (ensure_directory("pages") / f"{list_id}.html").unlink(missing_ok=True)
    return archive_directory
