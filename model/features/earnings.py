"""Features of a ticker's past and scheduled earnings announcements. All are 0 for a ticker without earnings dates."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.bars import Array, Mask
from ..data.earnings import PRIOR_RANGE_SURPRISE, SESSIONS_TO_EARNINGS, EarningsCalendar
from ..data.returns import compute_ewma
from .base import BaseFeatures

PRIOR_RELATIVE_GAP = 0.6  # as a fraction of the expected range
# A model stores one of these lists. With the first, an announcement's variance is added to the ordinary variance. With
# the second, which models of release 0.2.0 have, it is a multiple of that.
HORIZON_FEATURE_NAMES = (
    "report_day_variance",
    "day_after_variance",
    "main_day_variance",
    "range_variance",
    "gap_variance",
)
MULTIPLICATIVE_FEATURE_NAMES = ("report_day_ahead", "day_after_ahead", "main_day_ahead", "added_range", "added_gap")
HORIZON_FEATURE_SCALE = 6  # announcements are rare, so weight decay would shrink unscaled features' effects more
TYPICAL_VARIANCE_RATIO = 5  # of an announcement's variance to an ordinary day's
MAX_LOG_SCALE_RATIO = 1.5
LONG_TERM_HALF_LIFE = 250
LOG_SCALE_TOLERANCE = 0.25  # a smaller change of the scale changes an announcement's move too; chosen on data to 2015
MIN_CONTRADICTING_GAP_RATIO = 1.3  # of the mean gaps, above which past announcements contradict a stated time


def _detect_contradicted_times(calendar: EarningsCalendar, relative_gaps: Array) -> Mask:
    """Return the days on which the next announcement's stated time is not when the ticker's past ones moved it."""
    earnings_day_gaps, day_after_gaps = calendar.compute_running_means(relative_gaps, PRIOR_RELATIVE_GAP)
    moves_on_day = earnings_day_gaps > MIN_CONTRADICTING_GAP_RATIO * day_after_gaps
    moves_day_after = day_after_gaps > MIN_CONTRADICTING_GAP_RATIO * earnings_day_gaps
    return ((calendar.after_close_flags == 1) & moves_on_day) | ((calendar.after_close_flags == 0) & moves_day_after)


def _compute_variance_ratios(calendar: EarningsCalendar, scale: Array) -> Array:
    """Return the squared `scale` that past announcements' moves are relative to, divided by the current one.

    It is the long-term scale, times the mean ratio to that on the day before an announcement.
    """
    log_scale = np.log(scale)
    log_long_term_scale = compute_ewma(log_scale, LONG_TERM_HALF_LIFE)
    previous_log_ratios = np.append(0, (log_scale - log_long_term_scale)[:-1])
    log_reference_scale = log_long_term_scale + calendar.compute_running_means(previous_log_ratios, 0)[0]
    log_ratios = (log_reference_scale - log_scale).clip(-MAX_LOG_SCALE_RATIO, MAX_LOG_SCALE_RATIO)
    return np.exp(2 * (log_ratios - log_ratios.clip(-LOG_SCALE_TOLERANCE, LOG_SCALE_TOLERANCE)))


@dataclass(frozen=True)
class EarningsFeatures:
    calendar: EarningsCalendar
    range_surprise: Array
    # Both have shape (2, day), for the earnings day and the day after, in units of the squared expected range.
    excess_squared_ranges: Array  # the typical increase of the squared range
    squared_gaps: Array  # the square of the typical gap
    variance_ratios: Array  # (day,): the ordinary variance at past announcements, relative to the current one
    covers_both_days: Mask  # (day,): whether the earnings day and the day after are each treated as the one that moves

    @classmethod
    def from_bars(cls, bars: pd.DataFrame, base_features: BaseFeatures, is_additive: bool = True) -> "EarningsFeatures":
        calendar, relative_gaps = EarningsCalendar.from_bars(bars), np.minimum(base_features.relative_gap, 5)
        covers_both_days, variance_ratios = calendar.is_uncertain, np.ones(len(bars))
        if is_additive and SESSIONS_TO_EARNINGS in bars:
            covers_both_days = covers_both_days | _detect_contradicted_times(calendar, relative_gaps)
            variance_ratios = _compute_variance_ratios(calendar, base_features.scale)
        mean_surprises = calendar.compute_event_means(
            base_features.range_surprise, PRIOR_RANGE_SURPRISE, covers_both_days
        )
        mean_gaps = calendar.compute_event_means(relative_gaps, PRIOR_RELATIVE_GAP, covers_both_days)
        excess_squared_ranges = np.expm1(2 * np.maximum(mean_surprises, 0))
        return cls(
            calendar,
            base_features.range_surprise,
            excess_squared_ranges,
            mean_gaps**2,
            variance_ratios,
            covers_both_days,
        )

    def compute_past_features(self) -> dict[str, Array]:
        """Return the features of recent announcements, whose wide ranges persist less than other days' do."""
        calendar, range_surprise = self.calendar, self.range_surprise
        is_event = calendar.is_earnings_day | calendar.is_day_after_earnings
        excess_event_range = np.where(is_event, np.expm1(np.minimum(range_surprise, 2.5)), 0)
        return {
            "report_today": calendar.is_earnings_day * 1.0,
            "report_yesterday": calendar.is_day_after_earnings * 1.0,
            "surprise_on_report_day": calendar.is_earnings_day * range_surprise,
            "surprise_on_day_after": calendar.is_day_after_earnings * range_surprise,
            "range_from_reports": 8 * compute_ewma(excess_event_range, 10),
            "report_is_near": np.nan_to_num(np.exp(-calendar.sessions_to_earnings / 5)),
            "has_report_dates": 1.0 - calendar.is_undated,
        }

    def compute_horizon_features(self, horizons: np.ndarray, start_index: int) -> np.ndarray:
        """Return HORIZON_FEATURE_NAMES for the days from `start_index`, as float32 with shape (horizon, day, feature).

        They decrease with the horizon, because an announcement is a smaller part of a longer bar.
        """
        days, horizons = slice(start_index, None), horizons[:, None]
        if self.calendar.is_undated.all():
            return np.zeros((len(horizons), len(self.range_surprise[days]), len(HORIZON_FEATURE_NAMES)), np.float32)
        indicators = self.calendar.compute_horizon_indicators(horizons, days)  # (2, horizon, day)
        if self.covers_both_days[days].any():  # one announcement counts once, on its first day within the horizon
            includes_both = indicators.min(axis=0) * (horizons > 1)
            indicators = np.where(self.covers_both_days[days], [indicators.max(axis=0), includes_both], indicators)
        ratios, squared_gaps = self.variance_ratios[days] / horizons, self.squared_gaps[:, None, days]
        added_range = np.log1p((indicators * self.excess_squared_ranges[:, None, days]).sum(axis=0) * ratios) / 2
        added_gap = np.log1p(4 * (indicators * squared_gaps).sum(axis=0) * ratios) / 2
        day_weights = squared_gaps**2 + 1e-3
        reaction_probabilities = day_weights / day_weights.sum(axis=0)  # that the price moves on each of the two days
        relative_effects = np.log1p(TYPICAL_VARIANCE_RATIO * ratios) / np.log1p(TYPICAL_VARIANCE_RATIO / horizons)
        day_features = np.array([*indicators, (indicators * reaction_probabilities).sum(axis=0)])
        day_features *= relative_effects / horizons**0.5
        return HORIZON_FEATURE_SCALE * np.stack([*day_features, added_range, added_gap], axis=-1, dtype=np.float32)
