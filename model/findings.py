"""Typed results of the data checks. `reporting.py` formats them as text."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np
import pandas as pd

LONG_LOOKBACK_BARS = 120  # the bars that noticeably affect a forecast
SHORT_LOOKBACK_BARS = 5


class FindingKind(Enum):
    """The member names are stored in the bar cache, so they never change."""

    NOTE = auto()  # a finding of cache format 1, which stored only text
    UNFINISHED = auto()
    REPEATED = auto()
    EMPTY = auto()
    INCOMPLETE = auto()
    NOT_POSITIVE = auto()
    IMPOSSIBLE = auto()
    STRAY = auto()
    HALT = auto()
    FILLER = auto()
    DAY_OFF = auto()
    WIDENED = auto()
    MID_QUOTE = auto()
    CLOSE_REBUILT = auto()
    CLOSE_UNKNOWN = auto()
    ADJUSTED = auto()
    NEGATIVE_ADJUSTED_CLOSE = auto()
    JOINED_DOWNLOADS = auto()
    DIVIDEND_MISMATCH = auto()
    USER_SPLIT = auto()
    REPAIRED = auto()
    STEP = auto()
    POSSIBLE_SPLIT = auto()
    LARGE_GAP = auto()
    LARGE_MOVE = auto()
    LOCKED = auto()
    MISSING_SESSION = auto()
    LONG_GAP = auto()
    TAKEN_FOR_HOLIDAY = auto()
    WITHDRAWN = auto()
    NO_VOLUME = auto()
    JOINED_FILES = auto()


# The kinds where a session took place and its bar is unusable.
UNUSABLE_BAR_KINDS = {
    FindingKind.INCOMPLETE,
    FindingKind.NOT_POSITIVE,
    FindingKind.IMPOSSIBLE,
    FindingKind.STRAY,
    FindingKind.HALT,
    FindingKind.CLOSE_UNKNOWN,
}
# A finding is a warning on a forecast if it lies within this many bars of the last one. Other kinds never are.
WARNING_LOOKBACK_BARS = {
    FindingKind.UNFINISHED: 1,
    FindingKind.EMPTY: 1,
    FindingKind.TAKEN_FOR_HOLIDAY: 1,
    FindingKind.INCOMPLETE: SHORT_LOOKBACK_BARS,
    FindingKind.DAY_OFF: SHORT_LOOKBACK_BARS,
    FindingKind.MID_QUOTE: SHORT_LOOKBACK_BARS,
    FindingKind.JOINED_DOWNLOADS: SHORT_LOOKBACK_BARS,
    FindingKind.LARGE_GAP: SHORT_LOOKBACK_BARS,
    FindingKind.LOCKED: SHORT_LOOKBACK_BARS,
    FindingKind.MISSING_SESSION: SHORT_LOOKBACK_BARS,
    FindingKind.LONG_GAP: SHORT_LOOKBACK_BARS,
    FindingKind.WITHDRAWN: SHORT_LOOKBACK_BARS,
    FindingKind.NOT_POSITIVE: LONG_LOOKBACK_BARS,
    FindingKind.IMPOSSIBLE: LONG_LOOKBACK_BARS,
    FindingKind.STRAY: LONG_LOOKBACK_BARS,
    FindingKind.HALT: LONG_LOOKBACK_BARS,
    FindingKind.CLOSE_REBUILT: LONG_LOOKBACK_BARS,
    FindingKind.CLOSE_UNKNOWN: LONG_LOOKBACK_BARS,
    FindingKind.DIVIDEND_MISMATCH: LONG_LOOKBACK_BARS,
    FindingKind.REPAIRED: LONG_LOOKBACK_BARS,
    FindingKind.STEP: LONG_LOOKBACK_BARS,
    FindingKind.POSSIBLE_SPLIT: LONG_LOOKBACK_BARS,
}


@dataclass(frozen=True, eq=False)
class Finding:
    kind: FindingKind
    days: np.ndarray = field(default_factory=lambda: np.array([], "M8[D]"))  # ascending
    detail: str = ""  # for a kind without days: the columns or files that were used, as the cache stores them

    def select_since(self, first_day: pd.Timestamp) -> "Finding":
        return Finding(self.kind, self.days[self.days >= first_day.to_datetime64()])


def create_findings(kind: FindingKind, days: pd.Index) -> list[Finding]:
    """Return one finding of `kind`, or none if `days` is empty."""
    return [Finding(kind, days.to_numpy("M8[D]"))] if len(days) else []


def select_data_warnings(findings: Iterable[Finding], days: pd.Index) -> list[Finding]:
    """Return the parts of `findings` that affect a forecast from the last of `days`."""
    recent_findings = (
        finding.select_since(days[-min(WARNING_LOOKBACK_BARS[finding.kind], len(days))])
        for finding in findings
        if finding.kind in WARNING_LOOKBACK_BARS
    )
    return [finding for finding in recent_findings if len(finding.days)]


def select_blocking_findings(findings: Iterable[Finding], days: pd.Index) -> list[Finding]:
    """Return the `findings` that prevent a forecast from the last of `days`: its bar, or a later one, is unusable."""
    latest_findings = (finding.select_since(days[-1]) for finding in findings if finding.kind in UNUSABLE_BAR_KINDS)
    return [finding for finding in latest_findings if len(finding.days)]
