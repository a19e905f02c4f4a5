"""Records of what the scoring of external forecasts left out, changed or assumed."""

from dataclasses import dataclass
from datetime import date
from enum import Enum, auto

import pandas as pd

from ..forecasters.forecaster import MIN_FIT_BAR_COUNT
from ..limits import MAX_HORIZON
from ..reporting import format_dates


class ExclusionReason(Enum):
    UNKNOWN_TICKER = auto()
    INSUFFICIENT_HISTORY = auto()  # too few bars to fit the baselines
    MISSING_BAR = auto()  # at the forecast's date, or at its as-of day
    UNKNOWN_RETURN = auto()
    CLOSE_ONLY_BAR = auto()
    HORIZON_MISMATCH = auto()
    HORIZON_TOO_LONG = auto()
    SUPERSEDED = auto()  # two as-of days without a session between them
    BLANK = auto()
    MISSING_FORECAST = auto()


class NoteKind(Enum):
    SORTED_QUANTILES = auto()
    ASSUMED_HORIZON = auto()
    QUOTED_SCALE = auto()
    ASSUMED_SCALE = auto()
    PRICE_OFFSET = auto()
    UNKNOWN_TRAINING = auto()
    OTHER_INPUTS = auto()
    STRIDE = auto()
    INCONSISTENT_SCALE = auto()


_REASON_DESCRIPTIONS = {
    ExclusionReason.UNKNOWN_TICKER: "with no bars",
    ExclusionReason.INSUFFICIENT_HISTORY: f"with under {MIN_FIT_BAR_COUNT} bars before the first forecast",
    ExclusionReason.MISSING_BAR: "with no bar",
    ExclusionReason.UNKNOWN_RETURN: "whose move is not known",
    ExclusionReason.CLOSE_ONLY_BAR: "with no open, high or low",
    ExclusionReason.HORIZON_MISMATCH: "whose horizon is not the number of bars after as_of",
    ExclusionReason.HORIZON_TOO_LONG: f"over {MAX_HORIZON} sessions after as_of",
    ExclusionReason.SUPERSEDED: "with a later as_of before the same session",
    ExclusionReason.BLANK: "with a blank price",
    ExclusionReason.MISSING_FORECAST: "missing from the table",
}
_NOTE_TEMPLATES = {
    NoteKind.SORTED_QUANTILES: "The quantiles cross in {rows}, and were sorted.",
    NoteKind.ASSUMED_HORIZON: "There is no horizon or as_of, so each row is scored as a forecast of the next session.",
    NoteKind.STRIDE: "The forecasts are {sessions} apart, so the days between them do not count as missing.",
    NoteKind.INCONSISTENT_SCALE: (
        "{tickers}: last_close, actual or y differs from the bars on single days. Those values were ignored, and the "
        "forecasts were taken on the scale of the days around them."
    ),
    NoteKind.QUOTED_SCALE: (
        "{tickers}: the forecasts follow the source's unadjusted close, and were adjusted for splits and dividends."
    ),
    NoteKind.ASSUMED_SCALE: (
        "{tickers}: the forecasts were taken as adjusted for splits and dividends, which is not certain. "
        "If they are not, add a last_close column on their scale."
    ),
    NoteKind.PRICE_OFFSET: (
        "{tickers}: the forecasts lie mostly on one side of the last close. "
        "If they are not adjusted as the bars are, add a last_close column on their scale."
    ),
    NoteKind.UNKNOWN_TRAINING: (
        "The training that produced these rows is not known, so the baselines were fitted once, on all earlier days "
        "and with the default options. The verdict can differ from that of train or backtest."
    ),
    NoteKind.OTHER_INPUTS: (
        "The training that produced these rows had other earnings dates, inputs or market inputs. "
        "Supply the same ones to get its verdict."
    ),
}


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True)
class ExcludedRows:
    """One ticker's rows that cannot be scored."""

    ticker: str
    dates: list[date]
    reason: ExclusionReason
    row_count: int
    horizon: int | None = None  # None for the rows of all horizons

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, reason: ExclusionReason, horizon: int | None = None) -> "list[ExcludedRows]":
        """Return a record for each ticker in `rows`."""
        return [
            cls(str(ticker), sorted(set(dates.dt.date)), reason, len(dates), horizon)
            for ticker, dates in rows.groupby("ticker")["date"]
        ]

    def __str__(self) -> str:
        horizon_text = f" at horizon {self.horizon}" if (self.horizon or 1) > 1 else ""
        return (
            f"{self.ticker}: {_format_count(self.row_count, 'row')} left out{horizon_text}, for "
            f"{_format_count(len(self.dates), 'day')} {_REASON_DESCRIPTIONS[self.reason]} ({format_dates(self.dates)})."
        )


@dataclass(frozen=True)
class Note:
    kind: NoteKind
    tickers: tuple[str, ...] = ()
    row_count: int = 0
    session_count: int = 0

    def __str__(self) -> str:
        tickers = ", ".join(self.tickers) if len(self.tickers) <= 5 else _format_count(len(self.tickers), "ticker")
        return _NOTE_TEMPLATES[self.kind].format(
            tickers=tickers,
            rows=_format_count(self.row_count, "row"),
            sessions=_format_count(self.session_count, "session"),
        )
