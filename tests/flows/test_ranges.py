"""Close-only tickers, long horizons and the causes of a range, through the real flows."""

import numpy as np
import pandas as pd
import pytest

from flows.forecast import forecast
from flows.train import train
from model.recipe import Recipe
from tasks.forecasting import lists
from tasks.forecasting.history import read_past_forecasts
from tasks.forecasting.odds import OddsRequest, Threshold, compute_list_odds
from tasks.reporting.messages import format_footnotes
from tests import synthetic_data
from tests.flows.forecast_helpers import ONE_EPOCH_RECIPE, get_list_id, get_model_summary, set_clock_after_close
from tests.market_inputs import write_price_directory

pytestmark = pytest.mark.xdist_group("ranges")

BARS = synthetic_data.generate_bars(252)  # too few to train a network, so the pretrained weights serve


@pytest.fixture
def close_only_result(tmp_path, monkeypatch):
    """Return the second of two daily forecasts of ABC, which has only closes, and XYZ."""
    for day in ("2024-06-27", "2024-06-28"):
        set_clock_after_close(monkeypatch, day)
        synthetic_data.write_csv(BARS.loc[:day, ["close"]], tmp_path / "ABC.csv")
        synthetic_data.write_csv(synthetic_data.generate_bars(252, seed=1).loc[:day], tmp_path / "XYZ.csv")
        result = forecast(source=str(tmp_path))
    return result


def test_close_only_ticker_has_only_close_rows(close_only_result, tmp_path):
    expected = {"ABC": {"close"}, "XYZ": {"open", "high", "low", "close"}}
    for rows in (close_only_result.rows, read_past_forecasts([], None, str(tmp_path), None, [])):
        assert rows.groupby("ticker")["field"].agg(set).to_dict() == expected


def test_close_only_ticker_counts_in_live_record(close_only_result):
    record = get_model_summary(close_only_result)["record"]
    assert record["close_count"] == 2
    assert np.isfinite([record["loss"], record["baseline_loss"], record["coverage_90"]]).all()


def test_repeated_close_only_forecast_matches_ledger(close_only_result, tmp_path):
    assert forecast(source=str(tmp_path)).record.rows["entered"].all()


def test_close_only_odds_have_no_touch_probability(close_only_result):
    request = OddsRequest([Threshold("below", BARS["close"].iloc[-1])], 5)
    odds = compute_list_odds(lists.read_list(get_list_id(close_only_result)), ["ABC"], request)
    assert odds.to_frame()[["touches", "closes"]].iloc[0].tolist() == pytest.approx([np.nan, 0.5], nan_ok=True)
    assert "that it is touched" not in "".join(odds.ticker_odds[0].format_lines(None))


@pytest.mark.parametrize("recipe", [ONE_EPOCH_RECIPE, Recipe(epochs=1, hidden=3)], ids=["calibrated", "paper"])
def test_train_on_close_only_file_scores_only_close(tmp_path, recipe):
    source = synthetic_data.write_csv(synthetic_data.generate_bars(700)[["close"]], tmp_path / "abc.csv")
    assert set(train(source=source, recipe=recipe).rows["field"]) == {"close"}


def test_forecast_says_when_history_cannot_check_horizon(tmp_path):
    result = forecast(source=synthetic_data.write_csv(BARS, tmp_path / "abc.csv"), horizon=[63])
    assert set(result.rows["date"]) == {pd.Timestamp("2024-09-27")}
    expected = "ABC: too little history to check a range of 63 sessions, which takes 567 bars."
    assert [line for line in format_footnotes(result.record) if "too little" in line] == [expected]


def add_crash(bars):
    bars = bars.copy()
    bars.iloc[-6:, :4] *= np.cumprod([0.94, 1.05, 0.91, 1.06, 0.92, 0.93])[:, None]
    return synthetic_data.remove_overnight_gaps(bars).assign(volume=bars["volume"])


@pytest.mark.parametrize(
    ("has_crashed", "has_market_crashed", "earnings_date", "expected"),
    [
        (False, False, "2024-09-03", {}),
        (False, False, "2024-07-01", {"ABC": "earnings"}),
        (True, False, "2024-09-03", {"ABC": "ticker_moves"}),
        (True, True, "2024-09-03", {"ABC": "market"}),
    ],
)
def test_forecast_names_cause_of_unusual_range(tmp_path, has_crashed, has_market_crashed, earnings_date, expected):
    source = synthetic_data.write_csv(add_crash(BARS) if has_crashed else BARS, tmp_path / "abc.csv")
    spy_bars = add_crash(BARS) if has_market_crashed else BARS
    write_price_directory(tmp_path / "market", {"SPY": spy_bars, "^VIX": 1800 / spy_bars[["close"]]})
    (tmp_path / "earnings.csv").write_text(f"ticker,date,time\nABC,{earnings_date},07:00\n")
    result = forecast(source=source, earnings=str(tmp_path / "earnings.csv"), market=str(tmp_path / "market"))
    assert result.summary["causes"] == expected
