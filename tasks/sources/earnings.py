"""Earnings dates, and the sessions that they may move. A doubt about a date or a time covers more sessions."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date, timedelta
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import BaseModel

from model.data.earnings import UNCERTAIN_TIMING, add_earnings_columns
from model.errors import UserError

from .calendar import Calendar
from .files import auxiliary_files, times
from .market_data import NextEarnings, PriceHistory

MAX_DUPLICATE_INTERVAL = timedelta(days=7)  # dates within this interval are candidates for one announcement


class EarningsDate(BaseModel, frozen=True):
    """The field names are stored in Yahoo's cache."""

    day: date
    late: bool | None = None  # whether the release is after the close
    estimated: bool = False
    last_day: date | None = None  # of an estimate that is a range of days
    is_time_uncertain: bool = False  # whether `late` may be wrong


def create_earnings_date(day: pd.Timestamp, release_time: pd.Timestamp | None, calendar: Calendar) -> EarningsDate:
    """Return the EarningsDate of `release_time` in the time zone of `calendar`, or of `day` if the time is missing."""
    if release_time is None or pd.isna(release_time):
        return EarningsDate(day=day.date())
    local_date = release_time.tz_convert(calendar.timezone).tz_localize(None).normalize()
    is_after_close = release_time >= calendar.get_close_time(local_date) if calendar.is_exchange else None
    return EarningsDate(day=local_date.date(), late=is_after_close)


def load_dates_from_file(
    path: Path, histories: Mapping[str, PriceHistory], file_ticker: str | None, date_format: str | None
) -> dict[str, list[EarningsDate]]:
    """Return the earnings dates in the file `path` by ticker, for the tickers of `histories` that it lists.

    A file without a ticker column is of `file_ticker`, or if that is None, of the only one in `histories`.
    """
    rows = auxiliary_files.read_earnings(path, histories, date_format)
    if "ticker" not in rows:
        if file_ticker == "" or (file_ticker is None and len(histories) > 1):
            raise UserError(f"{path.name} needs a ticker column, since there are several tickers.")
        rows["ticker"] = file_ticker or next(iter(histories), "")
    dates_by_ticker = {}
    for ticker, ticker_rows in rows.groupby("ticker"):
        if history := histories.get(str(ticker)):
            release_times = times.compute_utc_timestamps(ticker_rows, history.calendar.timezone)
            dates_by_ticker[str(ticker)] = [
                create_earnings_date(day, release_time, history.calendar)
                for day, release_time in zip(ticker_rows["date"], release_times, strict=True)
            ]
    return dates_by_ticker


def _group_by_announcement(earnings_dates: list[EarningsDate]) -> list[list[EarningsDate]]:
    """Return `earnings_dates` in ascending order, with the candidates for one announcement in one group."""
    groups: list[list[EarningsDate]] = []
    for earnings_date in sorted(earnings_dates, key=attrgetter("day")):
        if groups and earnings_date.day - groups[-1][0].day <= MAX_DUPLICATE_INTERVAL:
            groups[-1].append(earnings_date)
        else:
            groups.append([earnings_date])
    dates_with_times = {earnings_date.day for earnings_date in earnings_dates if earnings_date.late is not None}
    return [
        [
            candidate
            for candidate in dict.fromkeys(group)
            if candidate.late is not None or candidate.estimated or candidate.day not in dates_with_times
        ]
        for group in groups
    ]


def _find_moved_sessions(candidates: list[EarningsDate], sessions: np.ndarray) -> range:
    """Return the indices of the `sessions` from the first to the last that one of `candidates` may move."""
    indices: list[int] = []
    for candidate in candidates:
        days = np.array([candidate.day, candidate.last_day or candidate.day], "M8[D]")
        before_close_index, after_close_index = sessions.searchsorted(days[0]), sessions.searchsorted(days[1], "right")
        if candidate.estimated:
            indices += [before_close_index - 1, after_close_index + 1]
        elif candidate.late is None or candidate.is_time_uncertain:
            indices += [before_close_index, after_close_index]
        else:
            indices.append(after_close_index if candidate.late else before_close_index)
    return range(max(min(indices), 0), max(indices) + 1)


def join_earnings_dates(history: PriceHistory, earnings_dates: list[EarningsDate]) -> PriceHistory:
    """Return `history` with the earnings columns of `earnings_dates`, and with the next announcement."""
    session_index = history.bars.index.union(history.calendar.schedule.index)
    sessions, last_bar_index = session_index.to_numpy("M8[D]"), session_index.get_loc(history.bars.index[-1])
    announcements: list[tuple[date | np.datetime64, float]] = []
    next_earnings, last_date = None, None
    for candidates in _group_by_announcement(earnings_dates):
        first, moved_indices = candidates[0], _find_moved_sessions(candidates, sessions)
        is_certain = len(moved_indices) == 1 or (
            len(candidates) == 1 and not (first.estimated or first.is_time_uncertain)
        )
        if is_certain:
            announcements.append((first.day, np.nan if first.late is None else float(first.late)))
        else:  # each of these covers its own session and the next
            announcements += [(day, UNCERTAIN_TIMING) for day in sessions[moved_indices.start : moved_indices.stop - 1]]
        if moved_indices[-1] <= last_bar_index:
            last_date = first.day
        elif not next_earnings:
            is_estimated = not is_certain and (
                first.estimated or any(candidate.day != first.day for candidate in candidates)
            )
            first_day = min(first.day, sessions[min(moved_indices.start, len(sessions) - 1)].item())
            next_earnings = NextEarnings(first.day, is_estimated, first_day)
    history = replace(history, next_earnings=next_earnings or NextEarnings(None, previous_day=last_date))
    if not announcements:
        return history
    days, after_close_flags = zip(*announcements, strict=True)
    frame = pd.DataFrame({"date": np.array(days, "M8[D]").astype("M8[us]"), "late": after_close_flags})
    return replace(history, bars=add_earnings_columns(history.bars, frame, history.calendar.schedule.index))
