import numpy as np
import pandas as pd
import pytest

from model.data.earnings import SESSIONS_TO_EARNINGS, EarningsCalendar, add_earnings_columns
from tests import synthetic_data


@pytest.fixture
def bars():
    """Bars that end on 2024-06-28, with earnings on a Saturday and two sessions after the last bar."""
    announcements = pd.DataFrame({"date": pd.to_datetime(["2024-06-15", "2024-07-02"]), "late": [np.nan, 1]})
    return add_earnings_columns(synthetic_data.generate_bars(300), announcements)


def test_add_earnings_columns_counts_sessions(bars):
    assert bars[SESSIONS_TO_EARNINGS][["2024-06-13", "2024-06-14", "2024-06-28"]].tolist() == [2, 1, 2]


def test_add_earnings_columns_treats_non_trading_day_as_before_next_open(bars):
    assert bars.loc["2024-06-14", "next_report_late"] == 0


def test_add_earnings_columns_ignores_distant_date(bars):
    assert bars[SESSIONS_TO_EARNINGS][:200].isna().all()


@pytest.mark.parametrize(("horizon", "expected"), [(2, [1, 0]), (3, [1, 1])])
def test_compute_horizon_indicators_marks_days_within_horizon(bars, horizon, expected):
    assert EarningsCalendar.from_bars(bars).compute_horizon_indicators(horizon)[:, -1].tolist() == expected
