from datetime import date

import pandas as pd
import pytest

from model.evaluation.external_forecasts import split_by_model
from model.evaluation.external_matching import match_rows_to_bars
from model.evaluation.external_notes import ExcludedRows, ExclusionReason
from model.evaluation.periods import Period
from tests import synthetic_data

BARS = synthetic_data.generate_bars(200)
BARS_BY_TICKER = {"A": BARS, "SHORT": BARS[-50:]}


@pytest.mark.parametrize(
    ("ticker", "forecast_date", "expected_reason"),
    [
        ("ABSENT", date(2024, 6, 27), ExclusionReason.UNKNOWN_TICKER),
        ("SHORT", date(2024, 6, 27), ExclusionReason.INSUFFICIENT_HISTORY),
        ("A", date(2024, 6, 19), ExclusionReason.MISSING_BAR),  # a holiday
    ],
)
def test_match_rows_to_bars_records_exclusion_reason(ticker, forecast_date, expected_reason):
    rows = pd.DataFrame({"ticker": ["A", ticker], "date": pd.to_datetime([date(2024, 6, 28), forecast_date])})
    (forecasts,) = split_by_model(rows.assign(forecast=BARS["close"].iloc[-2]), BARS_BY_TICKER, "candidate")
    exclusions = match_rows_to_bars(forecasts, BARS_BY_TICKER, Period(), {}).exclusions
    assert exclusions == [ExcludedRows(ticker, [forecast_date], expected_reason, row_count=1)]


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        (ExclusionReason.UNKNOWN_TICKER, "with no bars"),
        (ExclusionReason.INSUFFICIENT_HISTORY, "with under 120 bars before the first forecast"),
        (ExclusionReason.MISSING_BAR, "with no bar"),
        (ExclusionReason.UNKNOWN_RETURN, "whose move is not known"),
    ],
)
def test_excluded_rows_str_describes_reason(reason, expected):
    exclusion = ExcludedRows("A", [date(2024, 6, 19)], reason, row_count=4)
    assert str(exclusion) == f"A: 4 rows left out, for 1 day {expected} (2024-06-19)."
