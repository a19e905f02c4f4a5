"""Creation of a Source from the user's `source` argument, and its saved read options."""

import re
from pathlib import Path

from model.errors import UserError

from . import source_config
from .dataframe import DataFrameArgument, DataFrameSource
from .files.headers import COLUMN_NAMES
from .files.source import FileSource
from .names import DEFAULT_SOURCE, SAMPLE, YAHOO, normalize_source_name
from .sample import SampleSource
from .source import Source
from .yahoo import YahooSource


def create_source(name_or_path: str | Path, file_ticker: str | None = None) -> Source:
    """Return the source `name_or_path`. If that is one file without a ticker column, it holds `file_ticker`."""
    if isinstance(name_or_path, DataFrameArgument):
        return DataFrameSource(name_or_path.frame)
    name = normalize_source_name(name_or_path)
    return YahooSource() if name == YAHOO else SampleSource() if name == SAMPLE else FileSource(Path(name), file_ticker)


def _parse_column_mapping(text: str) -> dict[str, str]:
    """Return the column name of each field in `text`, such as "date=Tag,close=5". A name may contain a comma."""
    leading_text, *tokens = re.split(r"(?:^|,)\s*(\w+)\s*=", text)
    columns = {field.lower(): name.strip() for field, name in zip(tokens[::2], tokens[1::2], strict=True)}
    if leading_text.strip() or not columns.keys() <= COLUMN_NAMES.keys() or not all(columns.values()):
        raise UserError(
            f"--columns takes FIELD=NAME, as in date=Tag,close=5, but got {text!r}. "
            f"The fields are {', '.join(COLUMN_NAMES)}."
        )
    return columns


def save_read_options(source: str | None, columns: str | None, date_format: str | None) -> None:
    """Save `columns` and `date_format` for `source`, or raise UserError if no file of it can be read with them.

    None leaves an option unchanged, and an empty string clears it. `date_format` also applies to the earnings dates,
    inputs and forecasts that are used with `source`.
    """
    bar_source = create_source(source or DEFAULT_SOURCE)
    if columns is not None and not isinstance(bar_source, FileSource):
        raise UserError("--columns requires a file source. Name one with --source.")
    with source_config.edit_config(bar_source.key) as config:
        if columns is not None:
            config.reading = config.reading.model_copy(update={"columns": _parse_column_mapping(columns)})
        if date_format is not None:
            config.reading = config.reading.model_copy(update={"date_format": date_format or None})
        if (columns or date_format) and isinstance(bar_source, FileSource):
            bar_source.check_read_options(config.reading)
