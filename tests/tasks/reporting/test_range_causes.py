import math

import pytest

from model.forecasters.forecast import RangeFactors
from tasks.reporting.range_causes import RangeCause, find_range_cause


@pytest.mark.parametrize(
    ("width_ratio", "factors", "expected"),
    [
        (1.2, RangeFactors(earnings=1.3), None),
        (math.nan, RangeFactors(), None),
        (3.0, RangeFactors(earnings=2.5, market=1.1), RangeCause.EARNINGS),
        (1.6, RangeFactors(inferred_earnings=1.4), RangeCause.INFERRED_EARNINGS),
        (4.0, RangeFactors(earnings=1.3, market=2.5), RangeCause.MARKET),
        (3.0, RangeFactors(earnings=1.2, market=1.3), RangeCause.TICKER_MOVES),
        (0.5, RangeFactors(market=0.6), RangeCause.MARKET),
        (0.5, RangeFactors(market=0.9), RangeCause.TICKER_MOVES),
    ],
)
def test_find_range_cause_returns_largest_factor(width_ratio, factors, expected):
    assert find_range_cause(width_ratio, factors, width_ratio, has_short_history=False) == expected


@pytest.mark.parametrize(("has_short_history", "expected"), [(True, RangeCause.SHORT_HISTORY), (False, None)])
def test_wide_range_after_calm_days_is_not_attributed_to_moves(has_short_history, expected):
    assert find_range_cause(1.8, RangeFactors(), 0.8, has_short_history) == expected
