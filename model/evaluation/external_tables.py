"""Conversion of a table of external forecasts, in any layout of `parse_layout`, to a row for each model and field."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..data.frames import parse_local_dates
from ..errors import UserError
from ..forecasters.forecast import LEVELS, QUANTILE_COLUMNS, format_quantile_column
from .external_headings import Layout, PriceHeading, Statistic, match_key, parse_layout

DATE_KEYS = ("date", "as_of")
NUMBER_KEYS = ("horizon", "last_close", "actual")
MIN_SAMPLE_COUNT = 20  # from which quantiles are computed


def _move_index_to_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with text headings, and with the keys and dates in its index as columns."""
    table = table.rename(columns=lambda heading: str(heading).strip())
    keys = {key_match[0] for heading in table if (key_match := match_key(heading))}
    for index, name in enumerate(table.index.names):
        values, key_match = table.index.get_level_values(index), match_key(str(name))
        key = key_match[0] if key_match else "date" if isinstance(values, pd.DatetimeIndex) else None
        if key and key not in keys:
            table = table.assign(**{str(name) if key_match else key: values})
    return table.reset_index(drop=True)


def _parse_numbers(column: pd.Series) -> pd.Series:
    try:
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index)
    except (TypeError, ValueError) as error:
        raise UserError(f"The column {column.name} has to hold numbers: {error}.") from None


def _parse_key_column(key: str, column: pd.Series) -> pd.Series:
    if key in NUMBER_KEYS:
        return _parse_numbers(column)
    if key not in DATE_KEYS:
        return column.astype("string").str.strip().replace("", None).astype(object)
    values = column if key == "date" else column.dropna()
    try:
        days = parse_local_dates(values).astype("M8[us]") if len(values) else np.array([], "M8[us]")
    except UserError:
        raise UserError(f"The column {column.name} has a blank or invalid date. Write dates as 2024-01-31.") from None
    return pd.Series(days, values.index).reindex(column.index)


def _build_price_columns(table: pd.DataFrame, prices: Sequence[PriceHeading]) -> dict[str, object]:
    """Return the columns `prices` of one model and field in `table`, as `forecast` and quantiles such as q05."""
    columns: dict[str, object] = {}
    if samples := [_parse_numbers(table[price.text]) for price in prices if price.statistic is Statistic.SAMPLE]:
        if len(samples) < MIN_SAMPLE_COUNT:
            raise UserError(
                f"There are {len(samples)} samples such as {prices[0].text}, and quantiles require {MIN_SAMPLE_COUNT}. "
                "Draw more samples."
            )
        columns = dict(zip(QUANTILE_COLUMNS, np.quantile(samples, LEVELS, axis=0), strict=True))
        columns["forecast"] = np.mean(samples, axis=0)
    return columns | {
        format_quantile_column(price.level) if price.level else "forecast": _parse_numbers(table[price.text])
        for price in prices
        if price.statistic is not Statistic.SAMPLE
    }


def find_layout(table: pd.DataFrame) -> Layout:
    """Return the layout of `table`, whose cells may be unparsed. A column with words and no digit holds no prices."""
    text_headings = [
        str(heading)
        for heading, column in table.select_dtypes(exclude="number").items()
        if column.notna().any() and not column.dropna().astype(str).str.contains(r"\d").any()
    ]
    return parse_layout(list(table.columns), text_headings)


def convert_table(table: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Return the columns of `table` that `layout` lists, under nextbar's names. The index is kept, and may repeat."""
    keys = pd.DataFrame({key: _parse_key_column(key, table[text]) for key, text in layout.headings_by_key.items()})
    if layout.is_nixtla and not {"as_of", "horizon"} & set(keys):
        raise UserError(
            "Without the column cutoff, the rows could be forecasts from one day or from each day before. "
            "Supply the result of cross_validation, or add cutoff: the last day that each forecast used."
        )
    if "field" in keys and not {"as_of", "horizon"} & set(keys):  # the default of nextbar's own layout
        keys["horizon"] = 1.0
    prices_by_series = defaultdict(list)
    for price in layout.prices:
        prices_by_series[price.model, price.field].append(price)
    series_names = [series for series in prices_by_series if series != (None, None)]
    if len(series_names) == 1 and (None, None) in prices_by_series:  # as `forecast` is beside `close_q05`
        prices_by_series[series_names[0]] += prices_by_series.pop((None, None))
    tables = []
    for (model_name, field), prices in prices_by_series.items():
        rows = keys.assign(**_build_price_columns(table, prices))
        if field:
            rows = rows[rows["field"].str.lower() == field] if "field" in rows else rows.assign(field=field)
        if model_name:
            rows = rows.assign(model=rows["model"] + f" {model_name}" if "model" in rows else model_name)
        tables.append(rows)
    return pd.concat(tables)


def parse_forecast_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the result of `convert_table` for a user's `frame`, indexed by row position."""
    table = _move_index_to_columns(frame)
    return convert_table(table, find_layout(table))
