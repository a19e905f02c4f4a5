"""A proxy for unknown earnings dates: companies announce at about the same time in each quarter."""

import numpy as np
import pandas as pd

from ..data.bars import Array
from ..data.returns import compute_ewma
from ..data.windows import view_trailing_windows
from .base import BaseFeatures

DAYS_PER_QUARTER = 91  # 13 weeks, because a company tends to announce on the same weekday
QUARTER_COUNT = 12
QUARTERLY_LAG_PREFIX = "echo"  # of the feature names, which models store


def compute_quarterly_lags(base_features: BaseFeatures, dates: pd.Index) -> dict[str, Array]:
    """Return the event scores of the days that precede the next session by whole quarters.

    A day's event score is high if its range, volume and gap are all unusually large.
    """
    volume_surprise = base_features.columns["volume"] / 2
    joint_surprise = np.sqrt(np.maximum(base_features.range_surprise, 0) * np.maximum(volume_surprise, 0))
    event_scores = joint_surprise * np.arcsinh(0.5 + 2 * base_features.relative_gap)
    elapsed_days = (dates - dates[0]).days.to_numpy()
    padding_days = DAYS_PER_QUARTER * QUARTER_COUNT + 7
    # The following arrays have one element per calendar day, and extend to a week after the next session.
    daily_scores = np.zeros(padding_days + elapsed_days[-1] + 11)
    daily_scores[padding_days + elapsed_days] = event_scores
    quarterly_sums = np.zeros_like(daily_scores)
    for quarter_lag in range(1, QUARTER_COUNT + 1):
        quarterly_sums[DAYS_PER_QUARTER * quarter_lag :] += daily_scores[: -DAYS_PER_QUARTER * quarter_lag]
    next_session_indices = padding_days + elapsed_days + np.where(base_features.columns["before_weekend"], 3, 1)
    expected_sums = compute_ewma(event_scores, 250) * np.minimum(elapsed_days // DAYS_PER_QUARTER, QUARTER_COUNT)

    def get_lagged_scores(*day_lags: int) -> Array:
        return daily_scores[next_session_indices - np.array(day_lags)[:, None]]

    def compute_log_sum_ratio(*day_offsets: int) -> Array:
        mean_sums = quarterly_sums[next_session_indices - np.array(day_offsets)[:, None]].mean(axis=0)
        return np.log((mean_sums + 1) / (expected_sums + 1))

    return {
        "echo_quarter": get_lagged_scores(91)[0],
        "echo_52_weeks": get_lagged_scores(364)[0],
        "echo_53_weeks": get_lagged_scores(371)[0],
        "echo_2_and_3_quarters": get_lagged_scores(182, 273).sum(axis=0),
        "echo_2_years": get_lagged_scores(728, 735).sum(axis=0),
        "echo_near_quarter": get_lagged_scores(84, 88, 89, 90, 92, 93, 94, 98).max(axis=0),
        "echo_near_year": get_lagged_scores(361, 362, 363, 365, 366, 367).max(axis=0),
        "echo_all_quarters": compute_log_sum_ratio(0),
        "echo_all_quarters_week_off": compute_log_sum_ratio(-7, 7),
        "echo_all_quarters_days_off": compute_log_sum_ratio(-2, -1, 1, 2),
        # This quarter's announcement may have happened already.
        "recent_event": view_trailing_windows(event_scores[:, None], 15).max(axis=(1, 2)) - 0.5,
    }
