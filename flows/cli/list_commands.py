"""`nextbar list` and its subcommands."""

import json as json_module
from dataclasses import dataclass
from typing import Annotated

from cyclopts import App, Parameter

from model.recipe import RecipeName
from tasks.forecasting import lists
from tasks.forecasting.lists import ForecastList
from tasks.sources.names import normalize_source_name
lazy from tasks.forecasting import list_editing, migration

from .options import Flag, JsonFlag, ListName

Tickers = Annotated[str, Parameter(name="TICKER", help="Symbols such as AAPL or 7203.T.")]
JSON_FIELDS = {"name", "source", "members", "follows_source"}

list_app = App(name="list", help="Show the lists and their members, or change one.", sort_key=3.5)


@Parameter(name="*", group="The list")
@dataclass(frozen=True)
class ListSelector:
    """The options that select a list.

    Args:
        source: The source of a list without a name. By default yahoo.
        recipe: The recipe of a list without a name. By default calibrated.
    """

    name: ListName = None
    source: str | None = None
    recipe: RecipeName | None = None

    @property
    def arguments(self) -> tuple[str | None, str | None, str | None]:
        name = None if self.name is None else lists.validate_name(self.name)
        return name, self.source and normalize_source_name(self.source), self.recipe


def _show_lists(forecast_lists: list[ForecastList], as_json: bool) -> None:
    if as_json:
        summaries = [
            {
                "list": forecast_list.id,
                "recipe": forecast_list.recipe.recipe,
                **forecast_list.model_dump(include=JSON_FIELDS),
                "positions": forecast_list.positions_label,
            }
            for forecast_list in forecast_lists
        ]
        print(json_module.dumps({"lists": summaries}, indent=1))
        return
    for forecast_list in forecast_lists:
        members = " ".join(forecast_list.members) or "no members"
        print(f"List {forecast_list.label}, from {forecast_list.source}: {members}")
        if forecast_list.follows_source:
            print("  Tickers that are new in its files join at the next forecast.")
        if forecast_list.positions:
            print(f"  Positions: {forecast_list.positions_label}. Its holdings join at the next forecast.")
    if not forecast_lists:
        print("There is no list yet. Start one with `nextbar list add TICKER` or `nextbar forecast TICKER`.")


@list_app.default
def show(*, selector: ListSelector = ListSelector(), json: JsonFlag = False) -> None:
    """Show the lists and their members."""
    name, source, recipe = selector.arguments
    if name:
        return _show_lists([list_editing.find_existing_list(name, None, None)], json)
    all_lists = migration.read_all_lists()
    selected_lists = [
        forecast_list
        for forecast_list in all_lists
        if source in (None, forecast_list.source) and recipe in (None, forecast_list.recipe.recipe)
    ]
    if (source or recipe) and not selected_lists:
        raise lists.create_unknown_list_error(f"the source {source}" if source else f"the recipe {recipe}", all_lists)
    _show_lists(selected_lists, json)
    lists.check_stored_lists()


@list_app.command(sort_key=1, usage="Usage: nextbar list add TICKER... [OPTIONS]")
def add(
    *tickers: Tickers,
    follow_source: Annotated[Flag, Parameter(name="--all")] = False,
    selector: ListSelector = ListSelector(),
    json: JsonFlag = False,
) -> None:
    """Add members to a list, which is created if it does not exist. A running schedule follows.

    Args:
        follow_source: Let every ticker in the list's files join, also those that are added later.
    """
    forecast_list, is_new = list_editing.add_tickers(*selector.arguments, list(tickers), follow_source)
    if is_new and not json:
        print(f"Created the list {forecast_list.label}.")
    _show_lists([forecast_list], json)


@list_app.command(sort_key=2, usage="Usage: nextbar list remove TICKER... [OPTIONS]")
def remove(*tickers: Tickers, selector: ListSelector = ListSelector(), json: JsonFlag = False) -> None:
    """Remove members from a list. Their past forecasts stay in its ledger."""
    _show_lists(
        [list_editing.remove_tickers(list_editing.find_existing_list(*selector.arguments), list(tickers))], json
    )


@list_app.command(sort_key=3)
def rename(new_name: str, /, *, selector: ListSelector = ListSelector(), json: JsonFlag = False) -> None:
    """Give a list a new name. It keeps its champion, its ledger and its schedule."""
    _show_lists([list_editing.rename_list(list_editing.find_existing_list(*selector.arguments), new_name)], json)


@list_app.command(sort_key=4)
def delete(*, selector: ListSelector = ListSelector(), json: JsonFlag = False) -> None:
    """Delete a list. Its ledger is archived, and its model versions stay in MLflow."""
    forecast_list = list_editing.find_existing_list(*selector.arguments)
    archive_directory = list_editing.delete_list(forecast_list)
    if json:
        print(json_module.dumps({"list": forecast_list.id, "archive": str(archive_directory)}, indent=1))
    else:
        print(f"Deleted the list {forecast_list.label}. Its ledger is archived in {archive_directory}")
