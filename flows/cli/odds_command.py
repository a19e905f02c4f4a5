"""`nextbar odds`."""

import math
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from datetime import date
from functools import partial
from typing import Annotated

from cyclopts import CycloptsError, Parameter, validators

from model.errors import UserError
from model.limits import MAX_HORIZON
from tasks.forecasting import lists
from tasks.reporting.formatting import group_keys_by_value
from tasks.sources.names import normalize_source_name, parse_tickers
lazy from tasks.reporting.failures import format_failures
lazy from tasks.reporting.odds import OddsResult

from .options import ListName, ListRecipe, OutputOptions
from .running import import_without_gc, resolve_output_path, write_rows
lazy from . import terminal

MAX_RISK = 1e12  # keeps the number of shares within a 64-bit integer


def _parse_number(raw_value: str) -> tuple[float, bool]:
    """Return the number in `raw_value` or NaN, and whether it is a percentage, which is returned as a fraction."""
    is_percentage = raw_value.rstrip().endswith("%")
    try:
        number = float(raw_value.rstrip().removesuffix("%"))
    except ValueError:
        number = math.nan
    return number / 100 if is_percentage else number, is_percentage


def parse_chance(raw_value: str) -> float:
    """Return the probability in `raw_value`, such as 10% or 0.1, or raise ValueError."""
    chance, is_percentage = _parse_number(raw_value)
    if not is_percentage and 1 <= chance < 100:
        raise ValueError(f"A bare number must be a fraction below 1. Write {chance:g}% or {chance / 100:g}.")
    if not 0 < chance < 1:
        raise ValueError("Give a probability between 0% and 50%, as in 10% or 0.1.")
    return chance


def parse_threshold(side: str, raw_value: str) -> dict[str, float]:
    """Return the `price` in `raw_value`, or the signed `move` to `side` if it is a percentage, or raise ValueError."""
    number, is_percentage = _parse_number(raw_value)
    if not is_percentage and 0 < number < math.inf:
        return {"price": number}
    sign, opposite_sign_text = (-1, "+") if side == "below" else (1, "-")
    move = sign * abs(number)
    if is_percentage and move and -1 < move < math.inf and not raw_value.lstrip().startswith(opposite_sign_text):
        return {"move": move}
    raise ValueError(f"Give a positive price such as 150, or a distance {side} the last close such as 5%.")


def _create_list_parameter(option_name: str, parse_value: Callable[[str], object]) -> Parameter:
    """Return the Parameter of a repeatable option, which rejects the values for which `parse_value` raises."""

    def validate_values(_type: object, raw_values: list[str] | None) -> None:
        for raw_value in raw_values or []:
            try:
                parse_value(raw_value)
            except ValueError as error:  # Cyclopts would report the whole list as the value
                raise CycloptsError(msg=f'Invalid value "{raw_value}" for {option_name}. {error}') from None

    return Parameter(validator=validate_values, allow_leading_hyphen=True)


def _show_odds(result: OddsResult) -> None:
    for warning in result.format_age_warnings():
        terminal.print_line(warning)
    if result.is_single_ticker:
        terminal.print_line("\n".join(result.ticker_odds[0].format_lines(result.max_loss)))
    else:
        terminal.print_line(f"{result.format_table_title()}\n")
        terminal.print_table(result.build_table())
    for note in result.format_notes():
        terminal.print_line(note)


def odds(
    *tickers: Annotated[str, Parameter(name="TICKER", help="One or more symbols.")],
    below: Annotated[list[str] | None, _create_list_parameter("--below", partial(parse_threshold, "below"))] = None,
    above: Annotated[list[str] | None, _create_list_parameter("--above", partial(parse_threshold, "above"))] = None,
    chance: Annotated[list[str] | None, _create_list_parameter("--chance", parse_chance)] = None,
    risk: Annotated[float | None, Parameter(validator=validators.Number(gt=0, lte=MAX_RISK))] = None,
    horizon: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=MAX_HORIZON))] = None,
    until: date | None = None,
    source: str | None = None,
    name: ListName = None,
    recipe: ListRecipe = None,
    output: OutputOptions = OutputOptions(),
) -> None:
    """Give the chance that a price is touched, or the stop that has a given chance, by the list's champion.

    Args:
        below: A price such as a stop, or a distance from the last close such as 5%. It can be repeated.
        above: A price such as a target or a short's stop, or a distance such as 5%. It can be repeated.
        chance: Find the stops below and above that have this chance, as in 10% or 0.1, up to 50%. It can be repeated.
        risk: Add the number of shares that loses at most this amount at each price, in the price's own currency.
        horizon: Within this many sessions, 1 to 63. By default the next one.
        until: By the close of this day, as in 2024-01-31.
        source: The list's source, as for forecast.
    """
    if not tickers:
        raise UserError("A ticker is required, as in `nextbar odds GOOG --chance 10%`.")
    if not (below or above or chance):
        raise UserError(
            "--below, --above or --chance is required, as in `nextbar odds GOOG --below 150 --horizon 5` "
            "or `nextbar odds GOOG --chance 10%`."
        )
    if horizon and until:
        raise UserError(f"--horizon {horizon} conflicts with --until {until}. Give only one of them.")
    source = source and normalize_source_name(source)
    forecast_list = import_without_gc("tasks.forecasting.list_editing").find_existing_list(name, source, recipe)
    lists.check_recipe_name(forecast_list, recipe)
    forecast_list = forecast_list.apply_changes(lists.ListChanges(source or forecast_list.source, {}))
    output_path = resolve_output_path(output.out, forecast_list.source)
    odds_module = import_without_gc("tasks.forecasting.odds")
    thresholds = [
        odds_module.Threshold(side, **fields)
        for side, raw_values in (("below", below), ("above", above))
        for fields in [
            *(parse_threshold(side, raw_value) for raw_value in raw_values or []),
            *({"chance": parse_chance(raw_value)} for raw_value in chance or []),
        ]
    ]
    request = odds_module.OddsRequest(thresholds, until or horizon or 1, risk)
    with redirect_stdout(sys.stderr):  # a plug-in may print
        result: OddsResult = odds_module.compute_list_odds(forecast_list, parse_tickers(tickers), request)
    messages_by_ticker = format_failures(result.failures)
    if result.ticker_odds:
        write_rows(result.to_frame(), output_path)
        terminal.show_json(result.as_dict()) if output.json else _show_odds(result)
    elif output.json:
        terminal.show_json({"failures": messages_by_ticker})
    if tickers_by_message := group_keys_by_value(messages_by_ticker):
        raise UserError("\n".join(f"{', '.join(names)}: {message}" for message, names in tickers_by_message.items()))
