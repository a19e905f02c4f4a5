"""Parsing of date and number cells. One format must match a whole column, and ambiguous input raises UserError.

Each input column is indexed by line number in the file, which the error messages cite.
"""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from model.errors import UserError

from ...storage.settings import get_current_time

NULL_MARKERS = ["", "-", "--", "—", "\N{EN DASH}", ".", "null", "nan", "none", "na", "n/a", "nd", "nat", "<na>"]
MULTIPLIER_BY_SUFFIX = {"k": 1e3, "m": 1e6, "b": 1e9}
EXCEL_SERIAL_DAY_RANGE = (1e4, 8e4)
UNIX_SECONDS_RANGE = (1e8, 4e9)
UNIX_MILLISECONDS_RANGE = (1e11, 4e12)
SUNDAY_CLOSE_UTC_HOUR = 20  # every exchange that trades on Sundays has closed by this hour

_CURRENCY_OR_SPACING_PATTERN = r"[\s'’$€£¥₹₩₽₺円元원]|usd|eur|gbp|chf|jpy"  # noqa: RUF001
_SPREADSHEET_ERROR_PATTERN = r"#[a-z/0]+[!?]?"
# Matches 16:30, 16:30:00.0, 16h30, 16h, 4 PM and 4.30 p.m.
CLOCK_PATTERN = r"\d{1,2}(?:(?:[:.]\d\d){0,2}\s*[ap]\.?\s?m\b\.?|:\d\d(?::\d\d(?:\.\d+)?)?|h(?:\d\d)?\b)"
_TIME_SUFFIX_PATTERN = rf"(?i)(?:[t\s,]+(?:at )?{CLOCK_PATTERN}|[\s,]+\(?(?:bmo|amc|before|after|pre|post)).*$"
_WEEKDAY_PREFIX_PATTERN = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+"
_DATE_FORMATS = ["%Y-%m-%d", "%Y%m%d", "%m-%d-%Y", "%d-%m-%Y", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d"]
_DATE_FORMATS += ["%m-%d-%y", "%d-%m-%y", "%y-%m-%d", "%d-%b-%y", "%b-%d-%y"]
_DATE_FORMAT_REMEDY = "Write dates as 2024-01-31, or give their format, as in --date-format %d/%m/%Y."


def describe_first_cell(column: pd.Series, mask: pd.Series) -> str:
    """Return the line number and value of the first cell of `column` that `mask` selects, for an error message."""
    return f"Line {mask.idxmax()} has {str(column[mask].iloc[0])[:40]!r}"


def get_date_like_mask(column: pd.Series) -> pd.Series:
    """Return which cells of `column` start with a digit, optionally after up to two weekday or month names."""
    return column.notna() & column.astype(str).str.contains(r"^\W*(?:[A-Za-z]{3,9}\W+){0,2}\d")


def is_null_marker(cell: object) -> bool:
    return bool(pd.isna(cell)) or str(cell).strip().lower() in (*NULL_MARKERS, "tba", "tbd")


def extract_time_text(column: pd.Series, has_dates: bool = True) -> pd.Series:
    """Return what follows the date in each cell of `column`. Without `has_dates`, other cells are kept whole."""
    text = column.astype(str).str.normalize("NFKC").str.strip()
    if has_dates and text.str.fullmatch(r"-?\d+([.,]\d+)?").all():
        timestamps = _parse_numeric_timestamps(text.str.replace(",", ".").astype(float))
        text = text if timestamps is None else timestamps.dt.round("s").astype(str)
    suffixes = text.str.extract(f"({_TIME_SUFFIX_PATTERN.removeprefix('(?i)')})", re.IGNORECASE)[0].str.lstrip("Tt, ")
    return suffixes if has_dates else text.mask(text.str.match(r"\d{1,4}[./-]\d\d?[./-]\d"), suffixes)


def _normalize_date_text(text: pd.Series) -> pd.Series:
    """Return `text` with hyphens as separators and without weekdays and times, as in 31-Jan-2024."""
    text = text.str.replace(_TIME_SUFFIX_PATTERN, "", regex=True)
    text = text.str.replace(_WEEKDAY_PREFIX_PATTERN, "", regex=True)
    text = text.str.replace(r"([A-Za-z]{3})[A-Za-z]+", r"\1", regex=True)  # January becomes Jan
    text = text.str.replace(r"(\d)(?:st|nd|rd|th)\b", r"\1", regex=True)
    return text.str.replace(r"[\s./,年月日년월일-]+", "-", regex=True).str.strip("-'")


def _has_daily_frequency(dates: pd.Series) -> bool:
    return dates.drop_duplicates().sort_values().diff().mean().days < 4


def _parse_text_dates(text: pd.Series) -> pd.Series:
    """Return the dates of `text` in the matching format of `_DATE_FORMATS`, without time zone conversion."""
    normalized_text = _normalize_date_text(text)
    sample = normalized_text.iloc[:: max(1, len(text) // 200)]
    match_rates = {
        date_format: pd.to_datetime(sample, format=date_format, errors="coerce").notna().mean()
        for date_format in _DATE_FORMATS
    }
    best_formats = [date_format for date_format, rate in match_rates.items() if rate == max(match_rates.values())]
    candidates = [pd.to_datetime(normalized_text, format=date_format, errors="coerce") for date_format in best_formats]
    valid_candidates = [candidate for candidate in candidates if candidate.notna().all()]
    if not valid_candidates:
        is_invalid = min((candidate.isna() for candidate in candidates), key=sum)
        cell_description = describe_first_cell(text, is_invalid)
        raise UserError(f"{cell_description}, which is not a date like the others. {_DATE_FORMAT_REMEDY}")
    if len(valid_candidates) > 1 and len(text) > 12:
        valid_candidates = list(filter(_has_daily_frequency, valid_candidates)) or valid_candidates
    dates, *alternatives = valid_candidates
    for alternative in alternatives:
        if not alternative.equals(dates):
            cell_description = describe_first_cell(text, alternative != dates)
            raise UserError(f"{cell_description}: the day or the month could come first. {_DATE_FORMAT_REMEDY}")
    if normalized_text.str.contains(r"\d{4}").any():
        return dates
    return dates.mask(dates.dt.year > get_current_time().year + 1, dates - pd.DateOffset(years=100))


def _parse_numeric_timestamps(values: pd.Series) -> pd.Series | None:
    """Return `values` as timestamps if they are Excel serial days or Unix times, and otherwise None."""
    if values.between(*EXCEL_SERIAL_DAY_RANGE).all():
        return pd.to_datetime(values, unit="D", origin="1899-12-30")
    # Unix times near 1970 are small, and only their spacing distinguishes them from dates such as 20240131.
    has_daily_spacing = values.drop_duplicates().sort_values().diff().median() > 80_000
    for unit, (min_value, max_value) in (("s", UNIX_SECONDS_RANGE), ("ms", UNIX_MILLISECONDS_RANGE)):
        if values.between(min_value, max_value).all() or (has_daily_spacing and (values.abs() < max_value).all()):
            return pd.to_datetime(values, unit=unit, utc=True)
    return None


def _infer_dates(column: pd.Series) -> tuple[pd.Series, pd.Series | None]:
    """Return the dates of `column`, and the hour of each if `column` holds UTC timestamps."""
    if pd.api.types.is_datetime64_any_dtype(column):
        utc_hours = column.dt.hour if str(column.dt.tz) == "UTC" else None
        return column.dt.tz_localize(None).dt.normalize(), utc_hours
    text = column.astype(str)
    with suppress(pa.ArrowInvalid):  # the cast accepts only dates such as 2024-01-31
        days = pa.array(text).cast(pa.date32()).cast(pa.timestamp("us"))
        if not days.null_count:
            return pd.Series(days.to_numpy(zero_copy_only=False), column.index, name=column.name), None
    text = text.str.normalize("NFKC").str.strip()
    if text.str.fullmatch(r"-?\d+([.,]\d+)?").all():
        if (timestamps := _parse_numeric_timestamps(text.str.replace(",", ".").astype(float))) is not None:
            return _infer_dates(timestamps)
        text = text.str.replace(r"\.0$", "", regex=True)
    is_utc = text.str.contains(r"(?:Z|UTC|\+00:?00)$").all()
    return _parse_text_dates(text), text.str.extract(r"(\d{1,2}):\d\d")[0].astype(float) if is_utc else None


def _shift_to_local_dates(column: pd.Series, dates: pd.Series, utc_hours: pd.Series) -> pd.Series:
    """Return the exchange's local dates for the UTC `dates`, or raise UserError if the shift is ambiguous.

    In UTC, a Monday can begin on a Sunday and a Friday can end on a Saturday, possibly only in daylight saving time.
    """
    is_monday, is_saturday, is_sunday = (dates.dt.day_of_week == weekday for weekday in (0, 5, 6))
    is_utc_date_early = is_sunday & (utc_hours >= 12) & (not is_saturday.any())
    is_utc_date_late = (
        is_saturday & (utc_hours < 12) & (not is_sunday.any()) & (is_saturday.sum() > is_monday.sum() / 4)
    )
    if is_utc_date_early.any() and (utc_hours[is_utc_date_early] >= SUNDAY_CLOSE_UTC_HOUR).all():
        return dates.mask(utc_hours >= SUNDAY_CLOSE_UTC_HOUR, dates + pd.Timedelta(days=1))
    if (is_utc_date_early | is_utc_date_late).any():
        raise UserError(
            f"{describe_first_cell(column, is_utc_date_early | is_utc_date_late)}, "
            "a time in UTC that falls on a weekend, so the dates "
            "may be a day off. Write each bar's local date, as 2024-01-31."
        )
    return dates


def _parse_dates_with_format(
    column: pd.Series, date_format: str, allow_other_text: bool
) -> tuple[pd.Series, pd.Series | None]:
    """Return the result of `_infer_dates`, using `date_format` if it fits all but each cell's time.

    One format serves a source's prices, earnings dates and inputs, so a file with other, unambiguous dates is accepted.
    Failing that, with `allow_other_text` the format may fit any part of a cell.
    """
    text = column.astype(str).str.strip()

    def apply_format(date_text: pd.Series, is_exact: bool) -> pd.Series:
        try:
            dates = pd.to_datetime(date_text, format=date_format, errors="coerce", exact=is_exact)
        except (ValueError, re.error) as error:
            raise UserError(f"--date-format {date_format} cannot be used: {error}") from None
        return dates.dt.tz_localize(None).dt.normalize()

    has_time_directive = bool(re.search("%[HI]", date_format))
    dates = apply_format(
        text if has_time_directive else text.str.replace(_TIME_SUFFIX_PATTERN, "", regex=True), is_exact=True
    )
    if dates.isna().any():
        with suppress(UserError):
            return _infer_dates(column)
        dates = apply_format(text, is_exact=False) if allow_other_text else dates
    if (is_invalid := dates.isna()).any():
        raise UserError(f"{describe_first_cell(column, is_invalid)}, which does not fit --date-format {date_format}.")
    return dates, None


def parse_dates(column: pd.Series, date_format: str | None = None, shift_to_local: bool = True) -> pd.Series:
    """Return the dates of `column`, inferring the format if `date_format` is None.

    If `shift_to_local` is False, a UTC timestamp keeps its date even where the exchange's local date must differ.
    The caller then reads the times itself, so a cell may have no other text.
    """
    dates, utc_hours = (
        _parse_dates_with_format(column, date_format, shift_to_local) if date_format else _infer_dates(column)
    )
    if (is_out_of_range := ~dates.between("1800-01-01", "2200-01-01")).any():
        raise UserError(f"{describe_first_cell(column, is_out_of_range)}, which cannot be the date of a bar.")
    return dates if utc_hours is None or not shift_to_local else _shift_to_local_dates(column, dates, utc_hours)


def find_decimal_separator(cells: pd.Series) -> str | None:
    """Return "." or "," from the unambiguous `cells`, such as 1,234.5 and 1,234,567 but not 1,234, or else None."""
    unambiguous_cells = cells[~cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")]
    decimal_dot_count = unambiguous_cells.str.contains(r"^[^.]*\.[^.,]*$|,.*,").sum()
    decimal_comma_count = unambiguous_cells.str.contains(r"^[^,]*,[^.,]*$|\..*\.").sum()
    if not decimal_dot_count and not decimal_comma_count:
        return None
    return "." if decimal_dot_count >= decimal_comma_count else ","


def _infer_decimal_separator(text_columns: dict[str, pd.Series]) -> str:
    """Return the decimal separator of `text_columns`. Raise UserError if it is ambiguous."""
    cells = pd.concat(text_columns.values()).dropna()
    has_comma = cells.str.contains(",", regex=False)
    if not has_comma.any() and not cells.str.contains(r"\..*\.").any():
        return "."
    if decimal_separator := find_decimal_separator(cells):
        return decimal_separator
    if not any(text.str.contains(",").any() for name, text in text_columns.items() if name != "volume"):
        return "."  # only the volume has commas, and a volume has no decimals
    raise UserError(
        f"{describe_first_cell(cells, has_comma)}, where the comma could mark thousands or decimals. "
        "Save the file without thousands separators."
    )


def _reject_ambiguous_dots(columns: dict[str, pd.Series]) -> None:
    """Raise UserError if no cell of `columns` shows whether a dot is the decimal or the thousands separator.

    In a semicolon-delimited file, 71.500 is as likely to be 71500 won or pesos as 71.5.
    """
    cells = pd.concat(columns.values()).str.replace(r"[^\d.,]", "", regex=True).replace(["", "."], None).dropna()
    is_ambiguous = cells.str.fullmatch(r"[1-9]\d{0,2}\.\d{3}")
    if is_ambiguous.any() and (is_ambiguous | cells.str.isdigit()).all():
        raise UserError(
            f"{describe_first_cell(cells, is_ambiguous)}, where the dot could mark thousands or decimals. "
            "Save the file without thousands separators, or comma-delimited if the dot marks decimals."
        )


def normalize_number_text(column: pd.Series) -> pd.Series:
    """Return `column` in lower case, without spaces and currency symbols, and with NaN for missing values."""
    text = column.astype(str).str.normalize("NFKC").str.lower()
    text = text.str.replace(_CURRENCY_OR_SPACING_PATTERN, "", regex=True).str.replace("\N{MINUS SIGN}", "-")
    return text.mask(text.isin(NULL_MARKERS) | text.str.fullmatch(_SPREADSHEET_ERROR_PATTERN))


def _convert_ratios_to_decimals(text: pd.Series, decimal_separator: str) -> pd.Series:
    """Return `text` with each split ratio replaced by its quotient, so that 4:1 becomes 4.0."""
    operands = text.str.extract(r"^(\d+)[:/](\d+)$").astype(float)
    quotients = (operands[0] / operands[1]).astype(str).str.replace(".", decimal_separator)
    return text.mask(operands[0].notna(), quotients)


def parse_number_text(text: pd.Series, decimal_separator: str) -> tuple[pd.Series, pd.Series]:
    """Return `text` as floats, and the mask of its cells that are not valid numbers."""
    decimal_pattern, group_pattern = (r"\.", ",") if decimal_separator == "." else (",", r"\.")
    # The Indian numbering system has groups of two digits.
    integer_pattern = rf"(\d+|[1-9]\d{{0,2}}({group_pattern}\d{{2,3}})*{group_pattern}\d{{3}})"
    number_pattern = rf"[-+]?({integer_pattern}({decimal_pattern}\d*)?|{decimal_pattern}\d+)([eE][-+]?\d+|[kmb])?"
    is_invalid = text.notna() & ~text.str.fullmatch(number_pattern)
    ungrouped_text = text.mask(is_invalid).str.replace(group_pattern, "", regex=True).str.replace(",", ".")
    multipliers = text.str[-1].map(MULTIPLIER_BY_SUFFIX).astype(float).fillna(1)
    return ungrouped_text.str.rstrip("kmb").astype(float) * multipliers, is_invalid


def parse_numbers(columns: dict[str, pd.Series], uses_semicolons: bool) -> pd.DataFrame:
    """Return `columns` as floats, with NaN for missing values. All columns share one decimal separator.

    `uses_semicolons` is whether the file is semicolon-delimited.
    """
    if uses_semicolons:
        _reject_ambiguous_dots(columns)
    float_columns, text_columns = {}, {}
    for name, column in columns.items():
        try:
            float_columns[name] = column.astype("float64[pyarrow]").astype(float)
        except ValueError, TypeError, NotImplementedError:
            text_columns[name] = normalize_number_text(column)
    decimal_separator = _infer_decimal_separator(text_columns) if text_columns else "."
    if decimal_separator == ",":
        # Reparse 13.750 as 13750, unless its column also has a value such as 13.75.
        for name in float_columns:
            if pd.api.types.is_string_dtype(columns[name]):
                text = columns[name].str.strip()
                if not text.str.contains(r"\.(?!\d{3}$)").any():
                    text_columns[name] = text
    for name, text in text_columns.items():
        number_text = _convert_ratios_to_decimals(text, decimal_separator) if name == "split" else text
        float_columns[name], is_invalid = parse_number_text(number_text, decimal_separator)
        if is_invalid.any():
            cell_description = describe_first_cell(columns[name], is_invalid)
            raise UserError(f"{cell_description} as its {name}, which is not a number like the others.")
    numbers = pd.DataFrame(float_columns)
    return numbers.replace([np.inf, -np.inf], np.nan) if np.isinf(numbers.to_numpy()).any() else numbers
