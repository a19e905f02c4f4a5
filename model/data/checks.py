"""The checks that clean all bars. An old defect removes only its own days, and a recent one is always reported."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
import pandas as pd

from ..errors import UserError
from ..findings import LONG_LOOKBACK_BARS, UNUSABLE_BAR_KINDS, Finding, FindingKind, create_findings
from ..reporting import format_dates, format_findings
from ..symbols import VIX_NAMES
from . import defects
from .adjustment import adjust_prices, apply_user_splits, filter_rows_keeping_actions
from .bars import CLOSE, FIELDS, OPEN, UNKNOWN_GAP_COLUMN, Mask, get_prices
from .close_only import detect_close_only_runs, fill_close_only_rows
from .returns import compute_log_returns
from .trading_days import EVERY_DAY, TradingDays, infer_weekmask

DUPLICATE_PRICE_TOLERANCE = 0.001  # the relative difference between two rows of one day, as when one was rounded
LARGE_MOVE = np.log(1.2)
LARGE_GAP = np.log(1.24)  # slightly below the gap of a 5:4 split
LARGE_WICK = np.log(1.5)

MasksByKind = dict[FindingKind, Mask]


@dataclass(frozen=True)
class Corrections:
    """The user's overrides for a ticker's suspect days."""

    accepted_dates: frozenset[date] = frozenset()  # the days whose price move is genuine
    split_ratios: Mapping[date, float] = field(default_factory=dict)  # new shares per old share

    def accept_vix_moves(self, ticker: str | None, days: pd.Index) -> "Corrections":
        """Return a copy that accepts all `days` if `ticker` is the VIX, which has no splits, and otherwise `self`."""
        is_vix = (ticker or "").upper() in VIX_NAMES
        return replace(self, accepted_dates=frozenset(pd.DatetimeIndex(days).date)) if is_vix else self


class ConflictingRowsError(UserError):
    pass


class SuspectedSplitError(UserError):
    """A recent price gap that may be a split. A caller can combine `cause` with a remedy for its own interface."""

    def __init__(self, ratios: dict[date, float]) -> None:
        super().__init__(ratios)
        self.ratios_by_date = ratios

    @property
    def cause(self) -> str:
        return f"The price jumps as in a split or a change of unit ({format_dates(self.ratios_by_date)})."

    def __str__(self) -> str:
        return f"{self.cause} Give adjusted prices, or an Adj Close column."


def _deduplicate_rows(raw_rows: pd.DataFrame) -> tuple[pd.DataFrame, list[Finding]]:
    """Return one row per day, sorted by date, and the findings. Raise UserError if `raw_rows` are not daily."""
    raw_rows = raw_rows.sort_index(kind="stable")
    duplicate_days = raw_rows.index[raw_rows.index.duplicated()]
    if len(duplicate_days):
        prices_by_day = raw_rows[FIELDS].groupby(level=0)
        relative_spread = (prices_by_day.max() / prices_by_day.min() - 1).max(axis=1)
        if len(conflicting_days := relative_spread.index[relative_spread > DUPLICATE_PRICE_TOLERANCE]):
            raise ConflictingRowsError(
                f"Rows of the same date disagree ({format_dates(conflicting_days.date)}). "
                "Keep one row for each date and ticker."
            )
        raw_rows = raw_rows.groupby(level=0).first()
    if len(raw_rows) > 5 and np.median(np.diff(raw_rows.index.to_numpy("M8[D]")).astype(int)) > 6:
        raise UserError("The rows are a week or more apart. Export daily bars.")
    return raw_rows, create_findings(FindingKind.REPEATED, duplicate_days)


def _detect_unfinished_sessions(days: pd.Index, trading_days: TradingDays) -> Mask:
    return days >= (trading_days.first_unfinished_day or pd.Timestamp.max)


def _rebuild_closes(raw_rows: pd.DataFrame, trading_days: TradingDays) -> tuple[pd.DataFrame, list[Finding]]:
    """Return `raw_rows` with each close that repeats its open replaced by the next open, and the findings.

    In a market that trades continuously the two are equal. The next open may belong to an unfinished session.
    """
    quoted_rows = raw_rows[raw_rows["open"] > 0]
    days, prices = quoted_rows.index, get_prices(quoted_rows)
    repeats_open = defects.detect_closes_repeating_open(prices) & ~_detect_unfinished_sessions(days, trading_days)
    if not repeats_open.any():
        return raw_rows, []
    next_open = np.append(prices[1:, OPEN], np.inf)
    is_next_open_near = np.abs(np.log(next_open / prices[:, OPEN])) < LARGE_MOVE
    rebuilt_days = days[repeats_open & is_next_open_near]
    factors = pd.Series(next_open / prices[:, CLOSE], days)[rebuilt_days].reindex(raw_rows.index, fill_value=1.0)
    rebuilt_columns = {name: raw_rows[name] * factors for name in ("close", "adj_close") if name in raw_rows}
    open_, high, low, close = prices.T
    has_moved = np.abs(close - open_) > (high - low) / 2  # Yahoo's latest row often has its true close
    return raw_rows.assign(**rebuilt_columns), [
        *create_findings(FindingKind.CLOSE_REBUILT, rebuilt_days),
        *create_findings(FindingKind.CLOSE_UNKNOWN, days[repeats_open & ~is_next_open_near & ~has_moved]),
    ]


def _detect_unusable_rows(raw_rows: pd.DataFrame, trading_days: TradingDays) -> MasksByKind:
    """Return the defects that are detectable in unadjusted rows, in order of precedence."""
    prices = get_prices(raw_rows)
    volume = raw_rows["volume"].to_numpy(np.float64) if "volume" in raw_rows else np.zeros(len(raw_rows))
    is_missing = ~np.isfinite(prices)
    is_incomplete = np.asarray(is_missing.any(axis=1))
    is_positive = np.asarray((prices > 0).all(axis=1)) & ~is_incomplete
    is_non_trading_day = raw_rows.index.isin(trading_days.non_trading_days)
    is_filler = defects.detect_filler_rows(prices, volume, detect_close_only_runs(raw_rows))
    return {
        FindingKind.UNFINISHED: _detect_unfinished_sessions(raw_rows.index, trading_days),
        FindingKind.EMPTY: (is_missing | (prices == 0)).all(axis=1) & ~(volume > 0),
        FindingKind.FILLER: is_non_trading_day & (is_filler | ~is_positive),
        FindingKind.INCOMPLETE: is_incomplete,
        FindingKind.NOT_POSITIVE: ~is_positive,
        FindingKind.IMPOSSIBLE: defects.detect_impossible_bars(np.where(is_positive[:, None], prices, 1)),
    }


def _detect_outlier_bars(bars: pd.DataFrame, trading_days: TradingDays, is_accepted: Mask) -> MasksByKind:
    """Return the defects that are detectable only by comparing adjacent adjusted bars, in order of precedence."""
    log_returns = compute_log_returns(bars)
    is_non_trading_day = bars.index.isin(trading_days.non_trading_days)
    is_close_only = detect_close_only_runs(bars)
    is_outlier = defects.detect_extreme_wicks(log_returns) | defects.detect_excursions(log_returns)
    return {
        FindingKind.FILLER: is_non_trading_day & defects.detect_non_trading_day_outliers(log_returns) & ~is_accepted,
        FindingKind.STRAY: is_outlier & ~is_accepted,
        FindingKind.HALT: defects.detect_halts(log_returns, bars["volume"].to_numpy(), is_close_only),
    }


def _compute_keep_mask(days: pd.Index, defect_masks: MasksByKind, findings: list[Finding]) -> Mask:
    """Return the mask of `days` without a defect, and append each other day's first defect to `findings`."""
    keep_mask = np.ones(len(days), bool)
    for kind, has_defect in defect_masks.items():
        findings += create_findings(kind, days[has_defect & keep_mask])
        keep_mask &= ~has_defect
    if not keep_mask.any():
        raise UserError(f"There is no usable bar ({format_findings(findings) or 'no rows'}).")
    return keep_mask


def _widen_ranges(bars: pd.DataFrame) -> tuple[pd.DataFrame, list[Finding]]:
    """Return `bars` with each high and low extended to contain the open and close, and the findings."""
    prices = get_prices(bars)
    violation = defects.compute_range_violation(prices)
    is_mid_quote = violation > defects.MAX_MINOR_RANGE_VIOLATION
    return bars.assign(high=prices.max(axis=1), low=prices.min(axis=1)), [
        *create_findings(FindingKind.WIDENED, bars.index[(violation > 1e-9) & ~is_mid_quote]),
        *create_findings(FindingKind.MID_QUOTE, bars.index[is_mid_quote]),
    ]


def mark_unknown_gaps(bars: pd.DataFrame, findings: list[Finding]) -> pd.DataFrame:
    """Return `bars` with UNKNOWN_GAP_COLUMN set on each STEP in `findings`, and after each dropped session.

    The gap after a dropped session spans several days. The bars of a halt only repeat the last close, so a gap of
    ordinary size after one is valid.
    """
    is_unknown_gap, days = np.zeros(len(bars), bool), bars.index.to_numpy("M8[D]")
    for finding in findings:
        if finding.kind in UNUSABLE_BAR_KINDS or finding.kind is FindingKind.STEP:
            gap_indices = days.searchsorted(finding.days)
            gap_indices = gap_indices[(gap_indices > 0) & (gap_indices < len(bars))]
            if finding.kind is FindingKind.HALT:
                gaps = np.log(bars["open"].to_numpy()[gap_indices] / bars["close"].to_numpy()[gap_indices - 1])
                gap_indices = gap_indices[np.abs(gaps) > LARGE_MOVE]
            is_unknown_gap[gap_indices] = True
    return bars.assign(**{UNKNOWN_GAP_COLUMN: is_unknown_gap}) if is_unknown_gap.any() else bars


def _check_large_moves(bars: pd.DataFrame, is_accepted: Mask) -> list[Finding]:
    """Return the findings on large moves. Raise SuspectedSplitError for a likely split within LONG_LOOKBACK_BARS."""
    days, log_returns = bars.index, compute_log_returns(bars)
    turnover = (bars["close"] * bars["volume"]).to_numpy()
    is_likely_split, is_possible_split = defects.detect_split_gaps(log_returns, turnover)
    is_close_only = detect_close_only_runs(bars)
    # A market that trades every day has neither nights nor splits, so only a change of unit remains suspect.
    is_continuous = is_close_only & (infer_weekmask(pd.DatetimeIndex(days)) == EVERY_DAY)
    is_likely_split &= ~is_accepted & ~(is_continuous & (np.abs(log_returns[:, OPEN]) <= defects.EXTREME_GAP))
    is_possible_split &= ~is_accepted & ~is_continuous
    if recent_split_ratios := {
        days[day_index].date(): defects.estimate_split_ratio(log_returns[day_index, OPEN])
        for day_index in np.flatnonzero(is_likely_split)
        if day_index >= len(bars) - LONG_LOOKBACK_BARS
    }:
        raise SuspectedSplitError(recent_split_ratios)
    magnitudes, is_split_gap = np.abs(log_returns), is_likely_split | is_possible_split
    is_large_move = np.maximum(magnitudes[:, OPEN], magnitudes[:, CLOSE]) > LARGE_MOVE
    is_large_move |= magnitudes.max(axis=1) > LARGE_WICK
    is_large_gap = (magnitudes[:, OPEN] > LARGE_GAP) & ~(is_split_gap | is_accepted)
    is_large_gap &= ~is_continuous & (~is_close_only | (turnover > 0))  # otherwise nothing shows that trading was busy
    return [
        *create_findings(FindingKind.STEP, days[is_likely_split]),
        *create_findings(FindingKind.POSSIBLE_SPLIT, days[is_possible_split]),
        *create_findings(FindingKind.LARGE_GAP, days[is_large_gap]),
        *create_findings(FindingKind.LARGE_MOVE, days[is_large_move & ~(is_split_gap | is_large_gap)]),
        *create_findings(FindingKind.LOCKED, days[defects.detect_locked_bars(log_returns) & ~is_likely_split]),
    ]


def _check_calendar(days: pd.Index, quoted_days: pd.Index, trading_days: TradingDays) -> list[Finding]:
    """Return the findings on `days` that contradict `trading_days`.

    `quoted_days` are the days of all rows with a price or a volume, including dropped rows.
    """
    sessions = trading_days.sessions[(trading_days.sessions > days[0]) & (trading_days.sessions < days[-1])]
    # Without holiday data, only an interval of over a week is certain to contain a missing session.
    days_after_long_gap = quoted_days[1:][np.diff(quoted_days) > np.timedelta64(7, "D")]
    return [
        *create_findings(FindingKind.DAY_OFF, days[days.isin(trading_days.non_trading_days)]),
        *create_findings(FindingKind.MISSING_SESSION, sessions[~sessions.isin(quoted_days)]),
        *create_findings(FindingKind.LONG_GAP, days_after_long_gap[~days_after_long_gap.isin(trading_days.sessions)]),
    ]


def clean_bars(
    raw_rows: pd.DataFrame, trading_days: TradingDays, corrections: Corrections = Corrections()
) -> tuple[pd.DataFrame, list[Finding]]:
    """Return the checked and adjusted bars, and the findings.

    `raw_rows` is indexed by date, and has the four prices and any of volume, adj_close, split and dividend.
    In a close-only series the open, high and low may be NaN.
    """
    raw_rows = raw_rows.set_axis(pd.DatetimeIndex(raw_rows.index, name="date").as_unit("us"))
    raw_rows, findings = _deduplicate_rows(raw_rows)
    raw_rows, close_findings = _rebuild_closes(fill_close_only_rows(raw_rows), trading_days)
    unusable_masks = _detect_unusable_rows(raw_rows, trading_days)
    usable_rows = filter_rows_keeping_actions(raw_rows, _compute_keep_mask(raw_rows.index, unusable_masks, findings))
    bars, adjustment_findings = adjust_prices(mark_unknown_gaps(usable_rows, findings))
    if corrections.split_ratios:
        bars, split_findings = apply_user_splits(bars, corrections.split_ratios)
        adjustment_findings += split_findings
    bars, range_findings = _widen_ranges(bars)
    findings += close_findings + adjustment_findings + range_findings

    is_accepted = bars.index.isin(pd.DatetimeIndex(sorted(corrections.accepted_dates)))
    outlier_masks = _detect_outlier_bars(mark_unknown_gaps(bars, findings), trading_days, is_accepted)
    keep_mask = _compute_keep_mask(bars.index, outlier_masks, findings)
    bars = mark_unknown_gaps(bars[keep_mask], findings)
    findings += _check_large_moves(bars, is_accepted[keep_mask])
    bars = mark_unknown_gaps(bars, findings)
    findings += _check_calendar(bars.index, raw_rows.index[~unusable_masks[FindingKind.EMPTY]], trading_days)
    has_volume = (bars["volume"] > 0).to_numpy()
    expects_volume = has_volume.any() | ~detect_close_only_runs(bars)
    return bars, findings + create_findings(FindingKind.NO_VOLUME, bars.index[expects_volume & ~has_volume])
