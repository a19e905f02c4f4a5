"""Findings as text. It is in this package because a served model reports findings too."""

from collections.abc import Iterable, Sequence

from .findings import Finding, FindingKind
from .limits import MIN_SETTLED_BAR_COUNT, get_min_day_count
from .symbols import format_ticker_list

NO_MARKET_WARNING = "forecast without market inputs, as SPY and ^VIX are missing or end before the last bar"
NO_EARNINGS_WARNING = "next_report is missing, out of date or skips a report, so the range may be too narrow"
NO_RANGES_WARNING = "only closes, although the model was trained with this ticker's open, high and low"
_DESCRIPTIONS = {
    FindingKind.NOTE: "",
    FindingKind.UNFINISHED: "bars of an unfinished session dropped",
    FindingKind.REPEATED: "repeated rows dropped",
    FindingKind.EMPTY: "empty rows dropped",
    FindingKind.INCOMPLETE: "rows without all four prices dropped",
    FindingKind.NOT_POSITIVE: "bars with a price of zero or less dropped",
    FindingKind.IMPOSSIBLE: "bars with an open or close far outside their range dropped",
    FindingKind.STRAY: "stray bars dropped",
    FindingKind.HALT: "bars of a halt dropped",
    FindingKind.FILLER: "flat or stray rows on days off dropped",
    FindingKind.DAY_OFF: "bars on a day off kept",
    FindingKind.WIDENED: "highs or lows widened to hold the open and close",
    FindingKind.MID_QUOTE: "bars widened by over 3%, to hold an open or close outside the traded range",
    FindingKind.CLOSE_REBUILT: "closes that only repeat the open rebuilt from the next open",
    FindingKind.CLOSE_UNKNOWN: "closes that only repeat the open, with no next open to rebuild them from",
    FindingKind.ADJUSTED: "adjusted by",
    FindingKind.NEGATIVE_ADJUSTED_CLOSE: "adjusted closes of zero or less ignored",
    FindingKind.JOINED_DOWNLOADS: "steps in the adjusted close that no price shows left out",
    FindingKind.DIVIDEND_MISMATCH: "dividends that the adjusted close or the prices contradict",
    FindingKind.USER_SPLIT: "splits given with --split applied",
    FindingKind.REPAIRED: "moves changed by yfinance's repair",
    FindingKind.STEP: "unexplained steps in the price left out of returns and scores",
    FindingKind.POSSIBLE_SPLIT: (
        "overnight moves like a small split's, which widen the range (see --accept and --split)"
    ),
    FindingKind.LARGE_GAP: "large overnight moves taken as real, and not for splits, since trading was busy",
    FindingKind.LARGE_MOVE: "moves of about 20% or more kept",
    FindingKind.LOCKED: "bars locked at one price, as at a daily limit, so the range may be far too narrow",
    FindingKind.MISSING_SESSION: "sessions missing",
    FindingKind.LONG_GAP: "gaps of over a week",
    FindingKind.TAKEN_FOR_HOLIDAY: "days without a bar taken for holidays",
    FindingKind.WITHDRAWN: "bars that Yahoo no longer sends",
    FindingKind.NO_VOLUME: "days without volume",
    FindingKind.JOINED_FILES: "joined from",
}


def format_dates(days: Iterable[object]) -> str:
    """Return up to three `days`, or the first and last of more."""
    days = list(days)
    return f"{days[0]} to {days[-1]}" if len(days) > 3 else ", ".join(map(str, days))


def format_finding(finding: Finding) -> str:
    description = _DESCRIPTIONS[finding.kind]
    if len(finding.days):
        return f"{description}: {len(finding.days)} ({format_dates(finding.days)})"
    return f"{description} {finding.detail}".strip()


def format_findings(findings: Iterable[Finding]) -> str:
    return "; ".join(map(format_finding, findings))


def format_unchecked_horizon(horizon: int) -> str:
    return f"too little history to check a range of {horizon} sessions, which takes {get_min_day_count(horizon)} bars"


def format_short_history(has_stored_bars: bool, overlaps_history: bool) -> str:
    cause = "the model has not stored this ticker's earlier bars"
    if overlaps_history:
        cause = "the model has not stored the earlier values of all their inputs"
    elif has_stored_bars:
        cause = "they start after the model's stored bars end"
    return (
        f"the range may differ from the whole history's, as there are under {MIN_SETTLED_BAR_COUNT:,} bars and {cause}"
    )


def format_stale_input(name: str) -> str:
    return f"the input {name} is blank or stale at the last bar"


def format_other_tickers_network(trained_tickers: Sequence[str]) -> str:
    return f"the network was trained on {format_ticker_list(trained_tickers)}, and not on this ticker"


def format_unusable_latest_bar(blocking_findings: Iterable[Finding]) -> str:
    causes = format_findings(blocking_findings)
    return f"The latest bar cannot be used, so there is no forecast until a valid one follows: {causes}."
