"""Parsing of times of day and their zones. A cell that could mean two times raises UserError."""

import itertools
import re
from dataclasses import dataclass, replace
from datetime import time
from functools import cache
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
from dateutil import parser

from model.errors import UserError

from .cells import CLOCK_PATTERN, describe_first_cell

TIME_COLUMNS = ["@hours", "@utc_offset", "@zone"]  # no header cell gives a name with @
# Hours since midnight in the exchange's time zone, for "before market open" and "after market close".
BEFORE_OPEN_HOURS, AFTER_CLOSE_HOURS = 0.5, 23.5
MIN_MORNING_HOUR = 6  # an earlier hour such as 4:30 is more likely to lack its PM, even beside 24-hour times
MAX_DISTINCT_HOUR_COUNT = 8  # a column with more has times around the clock

_BEFORE_OPEN_PATTERN = re.compile(r"\b(bmo|bto|before\w*|pre(market|open)?|morning)\b", re.IGNORECASE)
_AFTER_CLOSE_PATTERN = re.compile(r"\b(amc|(after|post)(hours|market\w*|close)?|evening)\b(?!.*open)", re.IGNORECASE)
_UTC_OFFSET_PATTERN = re.compile(r"(?:utc|gmt)? ?(?P<sign>[+-])(?P<hours>0?\d|1[0-4]):?(?P<minutes>[0-5]\d)?")
_IGNORED_WORD_PATTERN = re.compile(
    r"\b(time|local|standard|daylight|uhr|hrs?|confirmed|estimated|bmo|amc|before|after|pre|post|market|open|close)\b"
)
# An abbreviation selects its zone's rule for that day, because people write EST in summer too.
_ALIASES_BY_ZONE = {
    "America/New_York": "et est edt eastern ny", "America/Chicago": "ct cst cdt central",
    "America/Denver": "mt mst mdt mountain", "America/Los_Angeles": "pt pst pdt pacific", "UTC": "z utc gmt",
    "Europe/London": "bst uk", "Europe/Berlin": "cet cest mez mesz", "Europe/Athens": "eet eest",
    "Europe/Moscow": "msk", "Asia/Kolkata": "ist", "Asia/Hong_Kong": "hkt", "Asia/Singapore": "sgt",
    "Asia/Tokyo": "jst", "Asia/Seoul": "kst", "Australia/Sydney": "aest aedt", "Pacific/Auckland": "nzst nzdt",
    "America/Sao_Paulo": "brt",
}  # fmt: skip
_ZONE_BY_ALIAS = {alias: zone for zone, aliases in _ALIASES_BY_ZONE.items() for alias in aliases.split()}
# In these time zones, an abbreviation of the table above means the local time.
_LOCAL_ALIASES = {"Asia/Shanghai": "cst", "Asia/Taipei": "cst", "Asia/Jerusalem": "ist", "Europe/Dublin": "ist"}
_REMEDY = "Write times as 16:30 or 4:30 PM, with a zone such as PT if they are not the exchange's."


@dataclass(frozen=True)
class ParsedTime:
    hours: float = np.nan  # since midnight
    utc_offset: float = np.nan  # in hours
    zone: str | None = None  # a key of _ZONE_BY_ALIAS or of _get_zones_by_name
    may_lack_pm: bool = False
    is_24_hour: bool = False  # whether it is written with an hour above 12
    error: str | None = None  # completes the sentence "Line 2 has '…', which"


@cache
def _get_zones_by_name() -> dict[str, str]:
    """Return the IANA zones by their names and cities, in lower case and with spaces between words."""
    zones = sorted(zone for zone in available_timezones() if "/" in zone and not zone.startswith("Etc/"))
    return {re.sub(r"[/_-]", " ", name).lower(): zone for zone in zones for name in (zone, zone.rpartition("/")[2])}


def split_zone(text: str) -> tuple[str, str | None]:
    """Return `text` without the zone that it names, and that zone or None, as in "Time (ET)" or "Los Angeles"."""
    words = re.findall(r"(?:utc|gmt)[+-][\d:]+|[^\W_]+", text.lower())
    for word_count, start_index in itertools.product((3, 2, 1), range(len(words))):
        zone = " ".join(words[start_index : start_index + word_count])
        if (
            (zone in _ZONE_BY_ALIAS and zone != "z")
            or zone in _get_zones_by_name()
            or _UTC_OFFSET_PATTERN.fullmatch(zone)
        ):
            return " ".join(words[:start_index] + words[start_index + word_count :]), zone
    return text, None


def has_only_times(column: pd.Series) -> bool:
    """Return whether `column` has values, and each is a clock time or a market timing such as AMC."""
    values = column.dropna().head(100).astype(str).str.strip()
    pattern = rf"(?i)({CLOCK_PATTERN})( \w+)?|bmo|amc|(pre|post|before|after)\W?(market|hours|open|close).*"
    return bool(len(values) and values.str.fullmatch(pattern).all())


def _parse_clock(clock_text: str) -> time | None:
    clock_text = re.sub(r"(?i)^(1[3-9]|2\d)([^p]*)p.*", r"\1\2", clock_text)  # 16:30 PM
    try:
        return parser.parse(re.sub(r"(?i)^(\d+)[.h](\d\d)", r"\1:\2", clock_text)).time()
    except ValueError, OverflowError:
        return None


def _parse_keyword_hours(text: str) -> float:
    """Return BEFORE_OPEN_HOURS or AFTER_CLOSE_HOURS if `text` says exactly one of the two, and otherwise NaN."""
    words = text.replace("_", " ")
    is_before_open, is_after_close = bool(_BEFORE_OPEN_PATTERN.search(words)), bool(_AFTER_CLOSE_PATTERN.search(words))
    if is_before_open == is_after_close:
        return np.nan
    return BEFORE_OPEN_HOURS if is_before_open else AFTER_CLOSE_HOURS


def _normalize_zone_text(text: str) -> str:
    words = _IGNORED_WORD_PATTERN.sub("", re.sub(r"[()\[\],./_]", " ", text.lower())).split()
    return " ".join(words).removeprefix("- ").removeprefix("us ").rstrip("- ")


def _parse_time_text(text: str, default_zone: str) -> ParsedTime:
    """Return the time in `text`, which has no date. Words before a clock time are ignored unless they name a zone."""
    keyword_hours = _parse_keyword_hours(text)
    if not (clock_match := re.search(CLOCK_PATTERN, text, re.IGNORECASE)):
        is_unreadable = re.search(r"(?i)\d|midnight|\bnoon", text)
        return ParsedTime(error="is not a time of day") if is_unreadable else ParsedTime(keyword_hours)
    if not (clock := _parse_clock(clock_match[0])):
        return ParsedTime(error="is not a time of day")
    may_lack_pm = bool(re.fullmatch(r"[1-9]:[\d:.]+", clock_match[0]))
    if not np.isnan(keyword_hours):
        is_consistent = may_lack_pm or clock == time() or (keyword_hours > 12) == (clock.hour >= 12)
        return ParsedTime(keyword_hours) if is_consistent else ParsedTime(error="gives two different times")
    hours = clock.hour + clock.minute / 60 + clock.second / 3600 or np.nan  # a date without a time often has midnight
    parsed_time = ParsedTime(hours, may_lack_pm=may_lack_pm, is_24_hour=bool(re.match(r"1[3-9]|2\d", clock_match[0])))
    prefix, suffix = text[: clock_match.start()], text[clock_match.end() :]
    zone = _normalize_zone_text(suffix) or split_zone(prefix)[1] or _normalize_zone_text(default_zone)
    if offset_match := _UTC_OFFSET_PATTERN.fullmatch(zone):
        offset = int(offset_match["hours"]) + int(offset_match["minutes"] or 0) / 60
        return replace(parsed_time, utc_offset=-offset if offset_match["sign"] == "-" else offset)
    if zone and zone not in _ZONE_BY_ALIAS and zone not in _get_zones_by_name():
        return ParsedTime(error="has a second time or an unknown zone")
    return replace(parsed_time, zone=zone or None)


def parse_times(cells: pd.Series, default_zones: pd.Series) -> pd.DataFrame:
    """Return TIME_COLUMNS for the text `cells`, which are indexed by line number. Unstated values are null."""
    codes, unique_pairs = pd.MultiIndex.from_arrays([cells.fillna(""), default_zones.fillna("")]).factorize()
    times = pd.DataFrame([vars(_parse_time_text(*pair)) for pair in unique_pairs]).iloc[codes].set_axis(cells.index)
    if (is_invalid := times["error"].notna()).any():
        raise UserError(
            f"{describe_first_cell(cells, is_invalid)}, which {times['error'][is_invalid].iloc[0]}. {_REMEDY}"
        )
    is_ambiguous = times["may_lack_pm"]
    if times["is_24_hour"].any():
        is_around_the_clock = (times["hours"] // 1).nunique() > MAX_DISTINCT_HOUR_COUNT
        is_ambiguous = is_ambiguous & (times["hours"] < MIN_MORNING_HOUR) & (not is_around_the_clock)
    if is_ambiguous.any():
        raise UserError(f"{describe_first_cell(cells, is_ambiguous)}, which could be AM or PM. {_REMEDY}")
    return times[["hours", "utc_offset", "zone"]].set_axis(TIME_COLUMNS, axis=1)


def compute_utc_timestamps(rows: pd.DataFrame, default_timezone: str) -> pd.Series:
    """Return the UTC timestamps of `date` and TIME_COLUMNS in `rows`, with NaT for no time of day."""
    hours, utc_offsets, zones = (rows[name] for name in TIME_COLUMNS)
    naive_timestamps = (rows["date"] + pd.to_timedelta(hours, "h")).dt.round("s").dt.as_unit("us")
    timestamps = (naive_timestamps - pd.to_timedelta(utc_offsets, "h")).dt.tz_localize("UTC").dt.as_unit("us")
    for zone in zones.fillna("").unique():
        is_local = zone in ("", _LOCAL_ALIASES.get(default_timezone))
        timezone = default_timezone if is_local else _ZONE_BY_ALIAS.get(zone) or _get_zones_by_name()[zone]
        local_timestamps = naive_timestamps[zones.fillna("") == zone].dt.tz_localize(
            timezone, ambiguous=False, nonexistent="shift_forward"
        )
        timestamps = timestamps.fillna(local_timestamps.dt.tz_convert("UTC"))
    return timestamps
