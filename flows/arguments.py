"""Normalization and validation of the flow arguments that Python callers and Prefect's forms pass."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from prefect import get_client
from prefect.exceptions import ParameterTypeError
from prefect.runtime import deployment
from pydantic import ValidationError, WrapValidator

from model.errors import UserError
from model.recipe import Recipe
from tasks.records.holdings import mask_account_numbers
from tasks.sources.dataframe import DataFrameArgument
from tasks.storage.frames import save_frame

Arguments = dict[str, Any]
SERVED_ENVIRONMENT_VARIABLE = "NEXTBAR_SERVED"  # `up` sets it for the runs that it starts
READ_OPTIONS = ("--columns", "--date-format")  # only the command line has them


class PositionsArgument(str):
    """The path of a positions file with any account number masked, because Prefect stores a flow's arguments."""

    path: str

    def __new__(cls, path: str) -> PositionsArgument:
        argument = super().__new__(cls, mask_account_numbers(path))
        argument.path = path
        return argument


def get_positions_path(argument: str) -> str:
    return argument.path if isinstance(argument, PositionsArgument) else argument


def _preserve_string_subclass(value: Any, validate_string: Callable[[Any], str]) -> Any:
    return value if isinstance(value, DataFrameArgument | PositionsArgument) else validate_string(value)


SourceName = Annotated[str, WrapValidator(_preserve_string_subclass)]
PositionsPath = Annotated[str, WrapValidator(_preserve_string_subclass)]

# A path or a DataFrame. For the parameters in TABLE_PARAMETERS and for `inputs`, `normalize_arguments` saves a frame
# as a Parquet file, so the flow and Prefect's API receive a path in either case.
TableArgument = str
EarningsArgument = TableArgument | None
InputsArgument = list[TableArgument] | None
TABLE_PARAMETERS = {"earnings", "market", "file", "against"}


def _save_if_frame(value: Any, name: str) -> Any:
    return save_frame(value, name) if isinstance(value, pd.DataFrame | pd.Series) else value


def _convert_paths_to_strings(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_convert_paths_to_strings, value))
    return str(Path(value).absolute()) if isinstance(value, os.PathLike) else value


def normalize_arguments(raw_arguments: Arguments) -> Arguments:
    """Return `raw_arguments` converted to the types that the flows declare.

    The source may be a DataFrame or a path, also as the first positional argument. A DataFrame may replace the path
    of a table, a scalar may replace a list, and a name may replace a recipe.
    """
    arguments = dict(raw_arguments)
    if isinstance(arguments.get("tickers"), pd.DataFrame | os.PathLike) and "source" not in arguments:
        arguments["source"] = arguments.pop("tickers")
    for name in arguments.keys() & {"tickers", "horizon", "inputs"}:
        if isinstance(arguments[name], str | int | os.PathLike | pd.DataFrame | pd.Series):
            arguments[name] = [arguments[name]]
    for name in arguments.keys() & TABLE_PARAMETERS:
        arguments[name] = _save_if_frame(arguments[name], name)
    if isinstance(inputs := arguments.get("inputs"), list | tuple):
        arguments["inputs"] = [_save_if_frame(value, f"input{number}") for number, value in enumerate(inputs, 1)]
    if isinstance(arguments.get("source"), pd.DataFrame):
        arguments["source"] = DataFrameArgument(arguments["source"])
    if isinstance(arguments.get("recipe"), str):
        arguments["recipe"] = {"recipe": arguments["recipe"]}
    arguments = {name: _convert_paths_to_strings(value) for name, value in arguments.items()}
    if isinstance(path := arguments.get("positions"), str):
        arguments["positions"] = PositionsArgument(path)
    return arguments


def is_served_run() -> bool:
    """Return whether the current run belongs to a deployment that `up` serves, and not to a user's deployment."""
    return bool(deployment.id) and SERVED_ENVIRONMENT_VARIABLE in os.environ


def _merge_arguments(defaults: Arguments, overrides: Arguments) -> Arguments:
    """Return `defaults` updated recursively with the values of `overrides` that are not None."""
    merged_arguments = dict(defaults)
    for name, value in overrides.items():
        if isinstance(value, dict) and isinstance(defaults.get(name) or {}, dict):
            merged_arguments[name] = _merge_arguments(defaults.get(name) or {}, value)
        elif value is not None:
            merged_arguments[name] = value
    return merged_arguments


def _format_parameter_error(error: ParameterTypeError) -> str:
    if not isinstance(validation_error := error.__context__, ValidationError):
        return str(error)
    issues = (issue for issue in validation_error.errors() if issue["type"] != "default_factory_not_called")
    return "\n".join(
        f"{'.'.join(map(str, issue['loc']))}: {issue['msg'].removeprefix('Value error, ')}." for issue in issues
    )


def validate_arguments(validator: Callable[[Arguments], Arguments], arguments: Arguments) -> Arguments:
    """Return `arguments` as validated by `validator`, or raise a UserError that names each invalid one.

    Prefect's forms save a null for each empty field, so in a served run None selects the deployment's value.
    """
    if is_served_run():
        with get_client(sync_client=True) as client:
            arguments = _merge_arguments(client.read_deployment(deployment.id).parameters, arguments)
    try:
        return validator(arguments)
    except ParameterTypeError as error:
        raise UserError(_format_parameter_error(error)) from None


def replace_options_with_field_names(message: str, parameter_names: Iterable[str]) -> str:
    """Return `message` with each command-line option replaced by the name of its field in Prefect's form.

    The fields are `parameter_names` and those of `Recipe`. A command in backticks is not changed. The form has no
    field for a file's read options, so a message that names one also says where to give it.
    """
    field_names = {*parameter_names, *Recipe.model_fields}

    def replace_option(match: re.Match[str]) -> str:
        name = (match["option"] or "").replace("-", "_")
        return f'"{name}"' if name in field_names else match[0]

    form_message = re.sub(r"`[^`]*`|--(?P<option>[a-z-]+)", replace_option, message)
    if read_options := [option for option in READ_OPTIONS if option in message]:
        form_message += (
            f"\nThis form has no field for {' or '.join(read_options)}. Run `nextbar data --source PATH` with that "
            "option once, and it is remembered for the source."
        )
    return form_message
