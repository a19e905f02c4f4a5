"""The reader for files of forecasts that were made elsewhere."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from model.data.bars import FIELDS
from model.errors import UserError
from model.evaluation.external_headings import match_key
from model.evaluation.external_tables import NUMBER_KEYS, convert_table, find_layout

from . import cells, dated_table
from .headers import match_field

EXAMPLE_HEADER = "ticker,date,field,forecast"


def _name_columns(header_row: Sequence[str]) -> list[str]:
    """Return `header_row`, in which a price file's heading of the date or the ticker supplies a missing key.

    Without any, an empty first heading is the date's, as pandas writes an unnamed index.
    """
    headings = [heading.strip() for heading in header_row]
    keys = {key_match[0] for heading in headings if (key_match := match_key(heading))}
    for index, heading in enumerate(headings):
        key = None if match_key(heading) or heading.lower() in ("name", "index") else match_field(heading)
        if key in {"date", "ticker"} - keys:
            headings[index] = str(key)
            keys.add(str(key))
    has_unnamed_index = headings[:1] == [""] and all(headings[1:])
    return ["date", *headings[1:]] if has_unnamed_index and "date" not in keys else headings


def _is_header(row: Sequence[str]) -> bool:
    """Return whether `row` names a date and another column, and is not a title or a row of data with a date."""
    headings = _name_columns(row)
    has_date = any((match_key(heading) or [None])[0] == "date" for heading in headings)
    is_split = sum(map(bool, headings)) > 1 and not any(";" in heading or "\t" in heading for heading in headings)
    return has_date and is_split and not any(map(dated_table.starts_with_date, row))


def _parse_dates(column: pd.Series, date_format: str | None) -> pd.Series:
    date_cells = column[~column.map(cells.is_null_marker).astype(bool)]
    if date_cells.empty:
        return pd.Series(pd.NaT, column.index)
    return cells.parse_dates(date_cells, date_format, shift_to_local=False).reindex(column.index)


def _parse_fields(column: pd.Series) -> pd.Series:
    raw_fields = column.astype(str)
    fields = raw_fields.map({raw_field: match_field(raw_field) for raw_field in raw_fields.dropna().unique()})
    return fields.where(fields.isin(FIELDS), raw_fields)


def read_forecasts(path: Path, date_format: str | None = None) -> pd.DataFrame:
    """Return the result of `convert_table` for the forecasts in `path`, indexed by line number."""
    with dated_table.prefix_errors_with_path(path):
        raw_table = dated_table.read_first_table(path, _is_header, EXAMPLE_HEADER)
        headings = _name_columns(raw_table.header_row)
        layout = find_layout(raw_table.body.iloc[:, : len(headings)].set_axis(headings, axis=1))
        keys = layout.headings_by_key
        number_headings = [*(price.text for price in layout.prices), *(keys[key] for key in NUMBER_KEYS if key in keys)]
        body = pd.DataFrame({text: raw_table.body[headings.index(text)] for text in (*keys.values(), *number_headings)})
        merged_keys = () if path.suffix.lower() == ".parquet" else ("ticker", "model")  # a spreadsheet's merged cells
        merged_columns = {keys[key]: body[keys[key]].ffill() for key in merged_keys if key in keys}
        is_repeated_header = body[keys["date"]] == raw_table.header_row[headings.index(keys["date"])]
        body = body.assign(**merged_columns)[~is_repeated_header & body.notna().any(axis=1)]
        if body.empty:
            raise UserError("There is no row below the header.")
        body = dated_table.select_dated_lines(body, body[keys["date"]], allow_empty_dates=False)
        parsers = {
            "date": lambda column: _parse_dates(column, date_format),
            "as_of": lambda column: _parse_dates(column, date_format),
            "ticker": dated_table.normalize_tickers,
            "field": _parse_fields,
            "model": lambda column: column,
        }
        table = cells.parse_numbers({text: body[text] for text in number_headings}, raw_table.uses_semicolons)
        key_columns = {keys[key]: parse(body[keys[key]]) for key, parse in parsers.items() if key in keys}
        return convert_table(table.assign(**key_columns), layout)
