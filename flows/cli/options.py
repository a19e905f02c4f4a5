"""The options that several commands share."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators
from pydantic import Field

from model.errors import UserError
from model.limits import MAX_HORIZON
from model.recipe import Recipe, RecipeName
from tasks.sources.names import normalize_input_name, normalize_market_origin
from tasks.storage.settings import expand_user

Ticker = Annotated[
    str, Parameter(name="TICKER", help="Symbols. By default GOOG, the sample's ^IXIC, or all in a file.")
]
ListTicker = Annotated[
    str,
    Parameter(
        name="TICKER", help="Symbols. By default the list's members. For a new list GOOG, ^IXIC or all in a file."
    ),
]
ClusterAddress = Annotated[
    str | None, Parameter(help="Train on the Dask scheduler at this address, such as tcp://HOST:8786.")
]
JsonFlag = Annotated[bool, Parameter(help="Print the result as JSON, alone on standard output.", show_default=False)]
Flag = Annotated[bool, Parameter(show_default=False)]
ListName = Annotated[str | None, Parameter(help="The list's name. Without one, it is known by its source and recipe.")]
ListRecipe = Annotated[
    RecipeName | None, Parameter(help="The recipe of a list without a name: calibrated, the default, or a plug-in.")
]
Horizon = Annotated[str, Parameter(help="The bar's length in sessions, 1 to 63, or several as in 1,5,20.")]
ExperimentName = Annotated[str, Parameter(help="The MLflow experiment.")]
ReportPath = Annotated[Path | None, Parameter(help="Write a copy of the report to this .html file.")]
POSITIVE_NUMBER = Parameter(validator=validators.Number(gte=1))
RECIPE_GROUP = Parameter(name="*", group="Recipe")
STORED_RECIPE_GROUP = Parameter(
    name="*", group="Recipe (the list remembers it, and starts as calibrated)", show_default=False
)


class BacktestRecipe(Recipe):
    recipe: RecipeName = Field("calibrated", description=Recipe.model_fields["recipe"].description)

    def to_recipe(self) -> Recipe:
        return Recipe(**self.model_dump())


@Parameter(name="*", group="Bars")
@dataclass(frozen=True)
class SourceOptions:
    """The source of the bars and its file format.

    Args:
        source: yahoo (the default), sample, or a CSV, TSV, Excel or Parquet file or a directory of them.
        columns: A file's columns by name or number, as in date=Tag,close=5. It is remembered for the source.
        date_format: How the files write their dates, as in %d/%m/%Y. It is remembered for the source.
    """

    source: str | None = None
    columns: str | None = None
    date_format: str | None = None


@Parameter(name="*", group="Besides the bars")
@dataclass(frozen=True)
class CovariateOptions:
    """The covariates, which the calibrated recipe and plug-ins use.

    Args:
        earnings: A file of earnings dates: ticker,date, with an optional time of day. From Yahoo they are fetched.
        inputs: An exogenous series, as a file with a date column or as a Yahoo symbol. It can be repeated.
        market: A directory or file with SPY and ^VIX, or yahoo, or '' for none. By default they come from the source.
    """

    earnings: str | None = None
    inputs: list[str] | None = None
    market: str | None = None

    def resolve_paths(self) -> dict[str, Any]:
        """Return the options as flow arguments with absolute paths, because flows run in another directory.

        An empty string, which clears a list's stored value, is preserved.
        """
        inputs = self.inputs and [input_name and normalize_input_name(input_name) for input_name in self.inputs]
        earnings = self.earnings and str(expand_user(self.earnings).resolve())
        return {"earnings": earnings, "inputs": inputs, "market": normalize_market_origin(self.market)}


@Parameter(name="*", group="Output")
@dataclass(frozen=True)
class OutputOptions:
    out: Annotated[Path | None, Parameter(help="Write the rows to this .csv, .parquet or .xlsx file.")] = None
    json: JsonFlag = False


def parse_split_ratios(raw_values: list[str]) -> dict[date, float]:
    """Return the ratios by date from `raw_values` of the form DATE=RATIO, with a ratio such as 2, 0.1, 4:3 or 4/3."""
    ratios_by_date = {}
    for raw_value in raw_values:
        raw_date, _, raw_ratio = raw_value.partition("=")
        numerator, _, denominator = raw_ratio.replace("/", ":").partition(":")
        try:
            ratios_by_date[date.fromisoformat(raw_date.strip())] = ratio = float(numerator) / float(denominator or 1)
            if not 1e-6 < ratio < 1e6:
                raise ValueError
        except ValueError, ZeroDivisionError:
            raise UserError(f"--split {raw_value} is not DATE=RATIO, as in 2024-06-10=10 or 2024-06-10=4:3.") from None
    return ratios_by_date


def parse_horizons(raw_value: str) -> list[int]:
    tokens = [token.strip() for token in raw_value.split(",")]
    if not all(token.isdecimal() and 1 <= int(token) <= MAX_HORIZON for token in tokens):
        raise UserError(
            f"--horizon {raw_value} is not a number of sessions from 1 to {MAX_HORIZON}, or several as in 1,5,20."
        )
    return list(map(int, tokens))
