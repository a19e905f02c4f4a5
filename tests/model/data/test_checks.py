from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from model.data.bars import BAR_COLUMNS, FIELDS
from model.data.checks import Corrections, SuspectedSplitError, clean_bars
from model.data.returns import compute_log_returns
from model.data.targets import compute_target_bars
from model.data.trading_days import infer_trading_days
from model.errors import UserError
from model.findings import select_blocking_findings, select_data_warnings
from model.reporting import format_finding, format_findings
from tasks.sources.calendar import Calendar
from tests import synthetic_data
from tests.sources import load_market_data

BARS = synthetic_data.generate_bars(120)
EVENT_DAY, LATER_EVENT_DAY = BARS.index[60], BARS.index[90]
NYSE = Calendar.from_exchange("XNYS")
SPLIT_RATIOS = [1.5, 2, 3, 7, 20, 1 / 10]
OLD_SPLIT_RATIOS = [2, 100, 0.1]
UNUSABLE_ROWS = [[-14, 13, -16, 9, 1000], [np.nan] * 4 + [1000], [100, 1000, 99, 100, 1000]]


def clean_nyse_bars(raw_rows, **corrections):
    trading_days = NYSE.get_trading_days(raw_rows.index, datetime(2025, 1, 1, tzinfo=UTC))
    return clean_bars(raw_rows, trading_days, Corrections(**corrections))


def run_checks(raw_rows, **corrections):
    """Return the BAR_COLUMNS of the cleaned `raw_rows`, and the findings as text."""
    bars, findings = clean_nyse_bars(raw_rows, **corrections)
    return bars[BAR_COLUMNS], " ".join(map(format_finding, findings))


def assert_cleans_to(raw_rows, expected_bars, **corrections):
    pd.testing.assert_frame_equal(run_checks(raw_rows, **corrections)[0], expected_bars)


def scale_bars_before(day, factors):
    bars = BARS.copy()
    bars.loc[bars.index < day] *= factors
    return bars


def build_action_column(day, value, default):
    return pd.Series(default, BARS.index).mask(BARS.index == day, value)


def build_unadjusted_bars():
    """Return BARS as quoted before a dividend of 3% and a 4:1 split, and the columns of those corporate actions."""
    bars = scale_bars_before(LATER_EVENT_DAY, [4, 4, 4, 4, 1 / 4])
    bars.loc[bars.index < EVENT_DAY, FIELDS] /= 0.97
    return bars, {
        "split": build_action_column(LATER_EVENT_DAY, 4.0, 1.0),
        "dividend": build_action_column(EVENT_DAY, 0.03 * bars["close"].iloc[59], 0.0),
    }


def build_bars_with_split(ratio, has_volume):
    return scale_bars_before(EVENT_DAY, [ratio] * 4 + [1 / ratio if has_volume else np.nan])


def build_long_history_with_split(split_index, ratio):
    """Return 300 bars with an unadjusted split. The last LONG_LOOKBACK_BARS of them start at index 180."""
    bars = synthetic_data.generate_bars(300)
    return pd.concat([bars[:split_index] * [ratio, ratio, ratio, ratio, 1], bars[split_index:]])


def build_bar_on_day(day, bar):
    return bar.set_axis(pd.DatetimeIndex([day]).as_unit("us"))


def generate_continuous_market_bars(seed):
    """Return 400 bars from hourly prices, in which each open equals the previous close."""
    hourly_prices = 1.1 * np.exp(np.random.default_rng(seed).normal(0, 0.001, 400 * 24).cumsum()).reshape(400, 24)
    open_, close = np.append(1.1, hourly_prices[:-1, -1]), hourly_prices[:, -1]
    high, low = np.maximum(hourly_prices.max(axis=1), open_), np.minimum(hourly_prices.min(axis=1), open_)
    return pd.DataFrame({"open": open_, "close": close, "high": high, "low": low}, pd.bdate_range("2022", periods=400))


@pytest.mark.parametrize(
    "layout",
    ["actions", "adjusted close", "both", "actions on adjusted prices", "adjusted close without split"],
)
def test_clean_bars_adjusts_prices_exactly_once(layout):
    bars, actions = build_unadjusted_bars()
    close_before_split = scale_bars_before(LATER_EVENT_DAY, 4)["close"]
    raw_rows = {
        "actions": bars.assign(**actions),
        "adjusted close": bars.assign(adj_close=BARS["close"] * 0.9, volume=BARS["volume"]),
        "both": bars.assign(adj_close=BARS["close"], **actions),
        "actions on adjusted prices": BARS.assign(split=actions["split"].replace(1, 0)),
        "adjusted close without split": bars.assign(adj_close=close_before_split, **actions),
    }[layout]
    assert_cleans_to(raw_rows, BARS)


@pytest.mark.parametrize("base_factor", [1.01, 1.2, 2.5, 0.8])
def test_clean_bars_ignores_adjusted_close_step_between_downloads(base_factor):
    bars, _ = run_checks(BARS.assign(adj_close=0.7 * scale_bars_before(EVENT_DAY, base_factor)["close"]))
    assert bars.equals(BARS)


@pytest.mark.parametrize("base_factor", [1.01, 1.2, 2.5, 0.8])
def test_clean_bars_reports_adjusted_close_step_between_downloads(base_factor):
    _, findings_text = run_checks(BARS.assign(adj_close=0.7 * scale_bars_before(EVENT_DAY, base_factor)["close"]))
    assert f"left out: 1 ({EVENT_DAY.date()})" in findings_text


def test_clean_bars_applies_reverse_split_from_adjusted_close():
    assert_cleans_to(scale_bars_before(EVENT_DAY, [0.1] * 4 + [1]).assign(adj_close=BARS["close"]), BARS)


@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("day", [EVENT_DAY, BARS.index[-1]])
def test_clean_bars_rejects_unit_change(factor, day):
    with pytest.raises(UserError, match=f"change of unit .{day.date()}"):
        run_checks(scale_bars_before(day, [1 / factor] * 4 + [1]))


def test_clean_bars_applies_split_from_dropped_row():
    raw_rows = build_bars_with_split(2, has_volume=True).assign(split=build_action_column(EVENT_DAY, 2.0, 1.0))
    raw_rows.loc[EVENT_DAY, "open"] = np.nan
    assert_cleans_to(raw_rows, BARS.drop(EVENT_DAY))


def test_load_does_not_readjust_yfinance_export(tmp_path):
    actions = {
        "dividends": build_action_column(EVENT_DAY, 2.0, 0.0),
        "stock splits": build_action_column(LATER_EVENT_DAY, 2.0, 0.0),
    }
    path = synthetic_data.write_csv(BARS.assign(**actions), tmp_path / "a.csv")
    pd.testing.assert_frame_equal(load_market_data(None, path).bars_by_ticker["A"], BARS)


@pytest.mark.parametrize("ratio", SPLIT_RATIOS)
@pytest.mark.parametrize("has_volume", [True, False])
def test_clean_bars_rejects_undeclared_split(ratio, has_volume):
    with pytest.raises(UserError, match=f"split.*{EVENT_DAY.date()}"):
        run_checks(build_bars_with_split(ratio, has_volume))


@pytest.mark.parametrize("ratio", SPLIT_RATIOS)
@pytest.mark.parametrize("has_volume", [True, False])
def test_clean_bars_keeps_gap_on_accepted_day(ratio, has_volume):
    raw_rows = build_bars_with_split(ratio, has_volume)
    bars, _ = run_checks(raw_rows, accepted_dates={EVENT_DAY.date()})
    assert bars[FIELDS].equals(raw_rows[FIELDS])


@pytest.mark.parametrize("ratio", SPLIT_RATIOS)
@pytest.mark.parametrize("has_volume", [True, False])
def test_clean_bars_reports_gap_on_accepted_day(ratio, has_volume):
    _, findings_text = run_checks(build_bars_with_split(ratio, has_volume), accepted_dates={EVENT_DAY.date()})
    assert f"or more kept: 1 ({EVENT_DAY.date()})" in findings_text


def test_clean_bars_applies_user_split():
    assert_cleans_to(build_bars_with_split(3, has_volume=True), BARS, split_ratios={EVENT_DAY.date(): 3})


def test_clean_bars_skips_user_split_on_adjusted_prices():
    assert_cleans_to(BARS, BARS, split_ratios={EVENT_DAY.date(): 3})


@pytest.mark.parametrize("ratio", OLD_SPLIT_RATIOS)
def test_clean_bars_marks_old_split_as_unknown_gap(ratio):
    bars, _ = clean_nyse_bars(build_long_history_with_split(179, ratio))
    assert np.flatnonzero(bars["unknown_night"]).tolist() == [179]


@pytest.mark.parametrize("ratio", OLD_SPLIT_RATIOS)
def test_compute_log_returns_excludes_old_split(ratio):
    bars, _ = clean_nyse_bars(build_long_history_with_split(179, ratio))
    assert np.abs(compute_log_returns(bars)).max() < 0.1


@pytest.mark.parametrize("ratio", OLD_SPLIT_RATIOS)
def test_compute_target_bars_returns_nan_across_old_split(ratio):
    bars, _ = clean_nyse_bars(build_long_history_with_split(179, ratio))
    assert np.flatnonzero(np.isnan(compute_target_bars(bars, 5)[:-5, 0])).tolist() == list(range(174, 179))


@pytest.mark.parametrize("ratio", OLD_SPLIT_RATIOS)
def test_clean_bars_reports_old_split_without_warning(ratio):
    bars, findings = clean_nyse_bars(build_long_history_with_split(179, ratio))
    assert [finding.kind.name for finding in findings] == ["STEP"]
    assert not select_data_warnings(findings, bars.index)


@pytest.mark.parametrize("ratio", OLD_SPLIT_RATIOS)
def test_clean_bars_rejects_split_at_start_of_lookback(ratio):
    with pytest.raises(SuspectedSplitError):
        clean_nyse_bars(build_long_history_with_split(180, ratio))


def test_clean_bars_marks_gap_across_dropped_rows_as_unknown():
    raw_rows = scale_bars_before(EVENT_DAY, [0.25, 0.25, 0.25, 0.25, 1])
    raw_rows.iloc[40:60, 0] = 0
    bars, _ = clean_nyse_bars(raw_rows)
    assert len(bars) == 100
    assert bars.index[bars["unknown_night"]].tolist() == [EVENT_DAY]


@pytest.mark.parametrize("unusable_row", UNUSABLE_ROWS)
def test_select_blocking_findings_includes_unusable_last_row(unusable_row):
    raw_rows = BARS.copy()
    raw_rows.iloc[-1] = unusable_row
    bars, findings = clean_nyse_bars(raw_rows)
    assert "2024-06-28" in format_findings(select_blocking_findings(findings, bars.index))


@pytest.mark.parametrize("unusable_row", UNUSABLE_ROWS)
def test_select_blocking_findings_excludes_unusable_earlier_row(unusable_row):
    raw_rows = BARS.copy()
    raw_rows.iloc[-2] = unusable_row
    _, findings = clean_nyse_bars(raw_rows)
    assert select_blocking_findings(findings, BARS.index) == []


def test_clean_bars_warns_of_recent_small_split():
    split_day = BARS.index[-30]
    bars, findings = clean_nyse_bars(scale_bars_before(split_day, [4 / 3] * 4 + [3 / 4]))
    warnings = select_data_warnings(findings, bars.index)
    assert [(warning.kind.name, *warning.days) for warning in warnings] == [("POSSIBLE_SPLIT", split_day)]


def test_clean_bars_keeps_plausible_extreme_low():
    raw_rows = BARS.copy()
    raw_rows.loc[EVENT_DAY, "low"] /= 4
    bars, _ = run_checks(raw_rows)
    assert bars.equals(raw_rows)


def test_clean_bars_reports_plausible_extreme_low():
    raw_rows = BARS.copy()
    raw_rows.loc[EVENT_DAY, "low"] /= 4
    _, findings_text = run_checks(raw_rows)
    assert f"or more kept: 1 ({EVENT_DAY.date()})" in findings_text


@pytest.mark.parametrize("seed", range(4))
def test_clean_bars_rebuilds_closes_that_repeat_open(seed):
    expected_bars = generate_continuous_market_bars(seed)
    bars, _ = clean_bars(expected_bars.assign(close=expected_bars["open"]), infer_trading_days(expected_bars))
    np.testing.assert_allclose(bars["close"][:-1], expected_bars["close"][:-1])


@pytest.mark.parametrize("seed", range(4))
def test_select_blocking_findings_includes_last_close_that_repeats_open(seed):
    valid_bars = generate_continuous_market_bars(seed)
    bars, findings = clean_bars(valid_bars.assign(close=valid_bars["open"]), infer_trading_days(valid_bars))
    assert "only repeat the open" in format_findings(select_blocking_findings(findings, bars.index))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("open_column", ["open", "close"], ids=["valid open", "open repeats close"])
def test_clean_bars_keeps_valid_closes(seed, open_column):
    valid_bars = generate_continuous_market_bars(seed)
    bars, _ = clean_bars(valid_bars.assign(open=valid_bars[open_column]), infer_trading_days(valid_bars))
    assert bars["close"].tolist() == valid_bars["close"].tolist()


@pytest.mark.parametrize(("close_factor", "expected_bar_count"), [(2, 60), (1.1, 64)])
def test_clean_bars_drops_partially_adjusted_rows(close_factor, expected_bar_count):
    bars, _ = run_checks(scale_bars_before(EVENT_DAY, [1, 1, 1, close_factor, 1]))
    assert len(bars) == expected_bar_count


@pytest.mark.parametrize("close_factor", [2, 1.1])
def test_clean_bars_reports_partially_adjusted_rows(close_factor):
    _, findings_text = run_checks(scale_bars_before(EVENT_DAY, [1, 1, 1, close_factor, 1]))
    assert "far outside their range dropped" in findings_text


def test_clean_bars_skips_adjusted_small_split_on_ordinary_gap():
    expected_bars = scale_bars_before(EVENT_DAY, [1.015] * 4 + [1])
    bars, _ = run_checks(expected_bars.assign(split=build_action_column(EVENT_DAY, 1.02, 0.0)))
    assert bars.equals(expected_bars)


def test_clean_bars_applies_unadjusted_small_split():
    raw_rows = build_bars_with_split(1.1, has_volume=True).assign(split=build_action_column(EVENT_DAY, 1.1, 1.0))
    assert_cleans_to(raw_rows, BARS)


@pytest.mark.parametrize(("factor", "expected_text"), [(1.3, "rows on days off dropped"), (1.0, "on a day off kept")])
def test_clean_bars_reports_bar_on_non_trading_day(factor, expected_text):
    saturday_bar = build_bar_on_day("2024-06-08", BARS.loc[["2024-06-07"]] * factor)
    _, findings_text = run_checks(pd.concat([BARS, saturday_bar]))
    assert f"{expected_text}: 1 (2024-06-08)" in findings_text


@pytest.mark.parametrize(("column", "factor"), [("volume", 15), ("high", 1.3)])
def test_clean_bars_keeps_halving_with_abnormal_trading(column, factor):
    raw_rows = scale_bars_before(EVENT_DAY, [2, 2, 2, 2, 1])
    raw_rows.loc[EVENT_DAY, column] *= factor
    assert_cleans_to(raw_rows, raw_rows)


DEFECTIVE_BAR_CASES = [  # the price factors, and a fragment of the expected finding
    ([0, 1, 1, 1], "zero or less"),
    ([-1] * 4, "zero or less"),
    ([1, np.nan, 1, 1], "without all four"),
    ([1, 1, 1, 2], "far outside"),
    ([100] * 4, "stray"),
    ([1, 10, 1, 1], "stray"),
    ([1, 100, 1, 100], "stray"),
    ([1, 1, 0.01, 1], "stray"),
]


@pytest.mark.parametrize("factors", [factors for factors, _ in DEFECTIVE_BAR_CASES])
def test_clean_bars_drops_defective_bar(factors):
    raw_rows = BARS.copy()
    raw_rows.loc[EVENT_DAY, FIELDS] *= factors
    bars, _ = run_checks(raw_rows)
    assert bars.equals(BARS.drop(EVENT_DAY))


@pytest.mark.parametrize(("factors", "expected_text"), DEFECTIVE_BAR_CASES)
def test_clean_bars_reports_defective_bar(factors, expected_text):
    raw_rows = BARS.copy()
    raw_rows.loc[EVENT_DAY, FIELDS] *= factors
    _, findings_text = run_checks(raw_rows)
    assert expected_text in findings_text
    assert f": 1 ({EVENT_DAY.date()})" in findings_text


def test_clean_bars_drops_last_bar_if_weekend_outlier():
    bars, _ = run_checks(pd.concat([BARS, build_bar_on_day("2024-06-29", BARS[-1:] * 4)]))
    assert bars.equals(BARS)


def test_clean_bars_widens_range_to_slightly_higher_close():
    raw_rows = BARS.copy()
    raw_rows.loc[EVENT_DAY, "close"] = raw_rows.loc[EVENT_DAY, "high"] * 1.005
    bars, _ = run_checks(raw_rows)
    assert bars.loc[EVENT_DAY, "high"] == bars.loc[EVENT_DAY, "close"]


def test_clean_bars_reports_widened_range():
    raw_rows = BARS.copy()
    raw_rows.loc[EVENT_DAY, "close"] = raw_rows.loc[EVENT_DAY, "high"] * 1.005
    _, findings_text = run_checks(raw_rows)
    assert "widened to hold the open and close: 1" in findings_text


@pytest.mark.parametrize(
    ("raw_rows", "expected_message"),
    [
        (pd.concat([BARS, BARS.loc[[EVENT_DAY]] * 1.01]), f"disagree .{EVENT_DAY.date()}"),
        (BARS[::5], "week or more apart"),
        (BARS * 0, "no usable bar"),
    ],
)
def test_clean_bars_rejects_unrepairable_rows(raw_rows, expected_message):
    with pytest.raises(UserError, match=expected_message):
        run_checks(raw_rows)


def test_clean_bars_accepts_missing_volume():
    bars, _ = run_checks(BARS[FIELDS])
    assert bars[FIELDS].equals(BARS[FIELDS])


def test_clean_bars_reports_missing_volume():
    _, findings_text = run_checks(BARS[FIELDS])
    assert "days without volume: 120" in findings_text


HALT_CASES = [(4, 0, 0), (20, 0, 16), (20, np.nan, 16), (20, 100, 0)]


def build_bars_with_halt(halt_length, volume):
    raw_rows = BARS.copy()
    raw_rows.iloc[60 : 60 + halt_length] = [*[BARS["close"].iloc[59]] * 4, volume]
    return raw_rows


@pytest.mark.parametrize(("halt_length", "volume", "expected_drop_count"), HALT_CASES)
def test_clean_bars_drops_halt_from_fifth_day(halt_length, volume, expected_drop_count):
    bars, _ = run_checks(build_bars_with_halt(halt_length, volume))
    assert bars.index.equals(BARS.index.delete(range(64, 64 + expected_drop_count)))


@pytest.mark.parametrize(("halt_length", "volume", "expected_drop_count"), HALT_CASES)
def test_clean_bars_reports_dropped_bars_as_halt(halt_length, volume, expected_drop_count):
    _, findings_text = run_checks(build_bars_with_halt(halt_length, volume))
    assert (f"bars of a halt dropped: {expected_drop_count} " in findings_text) == bool(expected_drop_count)
    assert "missing" not in findings_text


def test_clean_bars_distinguishes_crashes_from_splits_in_real_histories(test_data_directory):
    bars_by_ticker = load_market_data(None, str(test_data_directory / "whole_histories.parquet")).bars_by_ticker
    assert len(bars_by_ticker) == 12
    assert {bars.index[-1] for bars in bars_by_ticker.values()} == {pd.Timestamp("2020-12-11")}
    price_ratios = {
        ticker: pd.DataFrame(np.exp(compute_log_returns(bars)), bars.index, FIELDS).round(2)
        for ticker, bars in bars_by_ticker.items()
    }
    assert price_ratios["AIG"].at["2008-09-15", "close"] == 0.39
    assert price_ratios["UAL"].at["2008-09-08", "low"] == 0.24
    for ticker, day in [("JNJ", "1970-01-02"), ("HUBB", "1994-10-31"), ("NVR", "1993-10-01"), ("EXPE", "2011-12-21")]:
        assert price_ratios[ticker].at[day, "open"] == 1
