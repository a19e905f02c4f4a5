"""What the readers of earnings dates, exogenous series and external forecasts share: their dates, times and tickers."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import pandas as pd

from model.errors import UserError

from ..names import normalize_ticker
from . import cells, formats, times
from .formats import HeaderDetector, RawTable, Rows
from .headers import match_alias

LAST_RANK = 1000
MAX_RESCHEDULING = pd.Timedelta(days=7)  # two date columns that always differ by less describe the same day
# The patterns match a heading's letters. A report's day takes precedence over `date`, which may be a quarter's end.
_REPORT_DATE_PATTERN = re.compile(
    r"(next|expected)?(earnings?(report|release|announcement)?|report(ed|ing)?|announce(d|ment)?|ann|release)"
    r"(date(time)?|day|at|on)|rdq|anndats|reported"
)
_PUBLICATION_DATE_PATTERN = re.compile(r"(earningscall|publication|publish(ed)?)(date(time)?|day|at|on)|published")
_TIME_PATTERN = re.compile(
    r"(earnings|report(ed)?|release|announcement)?(call)?(time(of(the)?day)?|timing|hour|when)|(bmo|before)(amc|after)\w*"
)
_ZONE_COLUMN_NAMES = ("timezone", "time_zone", "tz", "zone")
_FULL_DATE_PATTERN = r"(?i)\d\W+(?:\d\d?|[a-z]{3,9})\W+\d|[a-z]{3}\W+\d+(?:st|nd|rd|th)?\W+\d|\d[年년]|^\d{5,}"


class TableKind(Enum):
    EARNINGS = auto()  # a line may lack a date
    SERIES = auto()  # a value is dated by its publication


@dataclass(frozen=True)
class DatedTable:
    keys: pd.DataFrame  # `date`, times.TIME_COLUMNS and any `ticker`, indexed by line number
    columns: pd.DataFrame  # the unparsed cells of the other columns, under their headings in snake case
    uses_semicolons: bool


def convert_to_snake_case(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.strip().casefold()).strip("_")


def _match_heading(pattern: re.Pattern[str], heading: str) -> bool:
    return bool(pattern.fullmatch(re.sub(r"[(\[].*[)\]]|[\W_]", "", times.split_zone(heading)[0].casefold())))


def _rank_date_heading(heading: str, kind: TableKind) -> int | None:
    """Return the precedence of `heading` as the date column, or None if it names no date. The lowest rank is used."""
    if _match_heading(_REPORT_DATE_PATTERN, heading):
        return -2
    if _match_heading(_PUBLICATION_DATE_PATTERN, heading):
        return -1 if kind is TableKind.SERIES else LAST_RANK
    alias_match = match_alias(heading) or match_alias(times.split_zone(heading)[0])
    is_other_key = _match_heading(_TIME_PATTERN, heading) or convert_to_snake_case(heading) in ("index", "t")
    return alias_match[1] if alias_match and alias_match[0] == "date" and not is_other_key else None


def _is_ticker_heading(heading: str) -> bool:
    alias_match = match_alias(heading)
    return bool(alias_match and alias_match[0] == "ticker" and convert_to_snake_case(heading) != "name")


def starts_with_date(cell: str) -> bool:
    return bool(re.match(r"\W*\d{1,4}\W\d\d?\W\d", cell))


def _is_header(row: Sequence[str]) -> bool:
    """Return whether `row` names a date, was split at the right delimiter, and is not a title with a date."""
    is_split = len(row) > 1 or not re.search(r"[,;\t|]", "".join(row))
    return (
        is_split
        and any(_rank_date_heading(cell, TableKind.SERIES) is not None for cell in row)
        and not any(map(starts_with_date, row))
    )


def read_first_table(path: Path, is_header: Callable[[Sequence[str]], bool], example_header: str) -> RawTable[None]:
    """Return the cells below the first row of `path` for which `is_header` is true."""

    def find_header(rows: Rows) -> tuple[int, None] | None:
        return next(((index + 1, None) for index, row in enumerate(rows) if is_header(row)), None)

    def create_header_error(rows: Rows) -> UserError:
        first_row = next((row for row in rows if any(row)), [])
        header_preview = ", ".join(repr(cell[:30]) for cell in first_row[:12])
        return UserError(f"Its header is {header_preview}. Expected a header such as {example_header}.")

    if not path.is_file():
        raise UserError("There is no such file.")
    return formats.read_raw_tables(path, HeaderDetector(find_header, create_header_error))[0]


def _read_cells(path: Path, example_header: str) -> tuple[pd.DataFrame, dict[str, str], bool]:
    """Return the cells of `path` by column name, each name's heading, and whether semicolons separate them."""
    table, indices_by_name = read_first_table(path, _is_header, example_header), dict[str, int]()
    for index, heading in enumerate(table.header_row):
        if name := "ticker" if _is_ticker_heading(heading) else convert_to_snake_case(heading):
            indices_by_name.setdefault(name, index)
    body = table.body[list(indices_by_name.values())].set_axis(list(indices_by_name), axis=1)
    return body, {name: table.header_row[index] for name, index in indices_by_name.items()}, table.uses_semicolons


def _has_dates(column: pd.Series) -> bool:
    return bool(column.dropna().astype(str).str.contains(_FULL_DATE_PATTERN).any())


def _select_dates(body: pd.DataFrame, ranks: Mapping[str, int], date_format: str | None) -> pd.Series:
    """Return the column of `body` with the lowest of `ranks`. The next fills its blanks if it has the same days."""
    name, *other_names = sorted(ranks, key=ranks.__getitem__)
    for other_name in other_names:
        if ranks[other_name] == ranks[name] < 0 and not body[other_name].equals(body[name]):
            raise UserError(f"The columns {name} and {other_name} could each be the day of publication. Keep one.")
    if other_names and ranks[name] < 0:
        column, other_column = body[name], body[other_names[0]]
        has_date = cells.get_date_like_mask(column)
        has_both = has_date & cells.get_date_like_mask(other_column)
        with suppress(UserError):
            dates, other_dates = (
                cells.parse_dates(values[has_both], date_format, shift_to_local=False)
                for values in (column, other_column)
            )
            if has_both.any() and ((dates - other_dates).abs() <= MAX_RESCHEDULING).all():
                return column.where(has_date, other_column)
    return body[name]


def select_dated_lines(body: pd.DataFrame, date_cells: pd.Series, allow_empty_dates: bool) -> pd.DataFrame:
    """Return the lines of `body` that have a date. Raise UserError if another line between them has data."""
    has_date = cells.get_date_like_mask(date_cells)
    is_within_data = has_date.cummax() & has_date[::-1].cummax()
    for line_number, date_cell in date_cells[is_within_data & ~has_date & (body.notna().sum(axis=1) > 1)].items():
        is_repeated_header = _rank_date_heading(str(date_cell), TableKind.SERIES) is not None
        if not (is_repeated_header or (allow_empty_dates and cells.is_null_marker(date_cell))):
            raise UserError(f"Line {line_number} has no date.")
    if not has_date.any():
        raise UserError("There is no row with a date below the header.")
    return body[has_date]


def _parse_times(
    body: pd.DataFrame, headings: Mapping[str, str], date_cells: pd.Series, time_names: list[str], zone_name: str | None
) -> pd.DataFrame:
    """Return times.TIME_COLUMNS from the first of the columns `time_names` that has a time, or else from `date_cells`.

    A time without a zone takes that of the column `zone_name`, or else that in its heading.
    """
    time_texts = {name: cells.extract_time_text(body[name], has_dates=False) for name in time_names}
    time_texts[str(date_cells.name)] = cells.extract_time_text(date_cells)
    text, zones = pd.Series(None, body.index, "str"), pd.Series(None, body.index, "str")
    for name, column_text in time_texts.items():
        zones = zones.mask(text.isna(), times.split_zone(headings[name])[1])
        text = text.fillna(column_text)
    return times.parse_times(text, body[zone_name].astype(str).fillna(zones) if zone_name else zones)


def normalize_tickers(column: pd.Series) -> pd.Series:
    raw_tickers = column.astype(str).fillna("")
    return raw_tickers.map({ticker: normalize_ticker(ticker).removeprefix("'") for ticker in raw_tickers.unique()})


def read_dated_table(path: Path, kind: TableKind, date_format: str | None, example_header: str) -> DatedTable:
    """Return the lines of `path` that have a date."""
    is_calendar = kind is TableKind.EARNINGS
    body, headings, uses_semicolons = _read_cells(path, example_header)
    ranks = {
        name: rank for name, heading in headings.items() if (rank := _rank_date_heading(heading, kind)) is not None
    }
    ranks = {name: rank for name, rank in ranks.items() if _has_dates(body[name])} or ranks
    date_cells = _select_dates(body, ranks, date_format)
    body = select_dated_lines(
        body.assign(ticker=body["ticker"].ffill()) if "ticker" in body else body, date_cells, is_calendar
    )
    date_cells = date_cells[body.index]
    dates = cells.parse_dates(date_cells, date_format, shift_to_local=False).dt.as_unit("us")
    keys = pd.DataFrame({"date": dates} | ({"ticker": normalize_tickers(body["ticker"])} if "ticker" in body else {}))

    time_names = [name for name, heading in headings.items() if _match_heading(_TIME_PATTERN, heading)]
    time_names.sort(key=lambda name: ("call" in name) == is_calendar)  # a conference call follows the release
    time_names += [
        name
        for name in body.columns.difference([*time_names, "ticker"], sort=False)
        if (name in ("timestamp", "datetime") and name != date_cells.name) or times.has_only_times(body[name])
    ]
    zone_name = next((name for name in _ZONE_COLUMN_NAMES if name in body), None)
    keys = keys.join(_parse_times(body, headings, date_cells, time_names, zone_name))
    other_columns = body.drop(columns=[*ranks, *time_names, zone_name, "ticker"], errors="ignore")
    return DatedTable(keys, other_columns, uses_semicolons)


@contextmanager
def prefix_errors_with_path(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
