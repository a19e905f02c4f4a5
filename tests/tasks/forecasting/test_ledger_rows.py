import numpy as np
import pandas as pd
import pytest

from model.evaluation.outcomes import add_scoring_columns, fill_outcomes
from tasks.forecasting.ledger_rows import merge_ledger_rows, postpone_dates, postpone_holiday_dates
from tests import synthetic_data

BARS = synthetic_data.generate_bars(30)


def create_ledger_rows(as_of, date, horizons=(1,)):
    forecast = {"ticker": "A", "field": "close", "version": 1, "forecast": 1.0, "actual": None, "last_price": None}
    timing = {"as_of": pd.Timestamp(as_of), "date": pd.Timestamp(date), "last_close": BARS.at[as_of, "close"]}
    return add_scoring_columns(pd.DataFrame({"horizon": horizons} | forecast | timing), {})


def create_date_array(*dates):
    return pd.to_datetime(list(dates)).to_numpy()


def list_dates(ledger_rows):
    return ledger_rows["date"].dt.strftime("%Y-%m-%d").tolist()


@pytest.fixture
def unscored_rows():
    return create_ledger_rows("2024-06-18", "2024-06-19", [1, 3, 5])


def test_merge_ledger_rows_is_idempotent_with_noncontiguous_index():
    filtered_rows = create_ledger_rows("2024-06-27", "2024-06-28", [1, 3, 5]).query("horizon != 3")
    ledger_rows, _ = merge_ledger_rows(pd.DataFrame(), filtered_rows, {})
    merged_rows, displayed_rows = merge_ledger_rows(ledger_rows, filtered_rows, {})
    assert len(merged_rows) == 2
    assert displayed_rows["entered"].all()


def test_postpone_dates_moves_only_indexed_rows(unscored_rows):
    postponed_rows = postpone_dates(unscored_rows, np.array([2, 0]), create_date_array("2024-06-21", "2024-06-20"))
    assert list_dates(postponed_rows) == ["2024-06-20", "2024-06-19", "2024-06-21"]


def test_postpone_dates_does_not_mutate_input(unscored_rows):
    postpone_dates(unscored_rows, np.array([0]), create_date_array("2024-06-20"))
    assert list_dates(unscored_rows) == ["2024-06-19"] * 3


def test_postpone_dates_never_moves_date_backward(unscored_rows):
    postponed_rows = postpone_dates(unscored_rows, np.array([0, 1]), create_date_array("2024-06-18", "2024-06-20"))
    assert list_dates(postponed_rows) == ["2024-06-19", "2024-06-20", "2024-06-19"]


def test_postpone_dates_never_moves_scored_row(unscored_rows):
    ledger_rows = unscored_rows.assign(actual=[np.nan, 1.0, np.nan])
    postponed_rows = postpone_dates(ledger_rows, np.array([1, 2]), create_date_array("2024-06-20", "2024-06-20"))
    assert list_dates(postponed_rows) == ["2024-06-19", "2024-06-19", "2024-06-20"]


@pytest.mark.parametrize(
    ("row_indices", "dates", "actual"),
    [
        pytest.param([], [], np.nan, id="no_rows"),
        pytest.param([0], ["2024-06-19"], np.nan, id="equal_date"),
        pytest.param([0], ["2024-06-18"], np.nan, id="earlier_date"),
        pytest.param([0], ["2024-06-20"], 1.0, id="scored_row"),
    ],
)
def test_postpone_dates_returns_same_object_when_no_date_moves(unscored_rows, row_indices, dates, actual):
    ledger_rows = unscored_rows.assign(actual=actual)
    assert postpone_dates(ledger_rows, np.array(row_indices, int), create_date_array(*dates)) is ledger_rows


def test_postpone_holiday_dates_moves_outcome_to_next_session(unscored_rows):
    postponed_rows = postpone_holiday_dates(unscored_rows[:1], {"A": BARS})
    scored_rows = fill_outcomes(postponed_rows, {"A": BARS})
    assert scored_rows["actual"][0] == pytest.approx(BARS.at["2024-06-20", "close"])


def test_fill_outcomes_skips_horizon_with_missing_last_bar():
    weekly_rows = create_ledger_rows("2024-06-07", "2024-06-14", [5])
    assert fill_outcomes(weekly_rows, {"A": BARS.drop("2024-06-14")})["actual"].isna().all()
