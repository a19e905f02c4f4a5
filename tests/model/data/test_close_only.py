"""Frames that have only closes, and the checks on them."""

import numpy as np
import pandas as pd
import pytest

from model.data.bars import FIELDS
from model.data.checks import SuspectedSplitError, clean_bars
from model.data.close_only import RANGE_FIELDS, clear_close_only_ranges
from model.data.frames import clean_frame, split_by_ticker
from model.data.trading_days import infer_trading_days
from model.errors import UserError
from tests import synthetic_data

BARS = synthetic_data.generate_bars(200)
CLOSES = BARS["close"]
DAILY_CLOSES = CLOSES.set_axis(pd.date_range("2024-01-01", periods=200))
FRAMES = {
    "close": CLOSES.to_frame(),
    "date_column": CLOSES.rename("Close").reset_index().astype({"date": str}),
    "adjusted_close": CLOSES.to_frame("Adj Close"),
    "ticker_column": CLOSES.to_frame().assign(ticker="ABC"),
    "multi_index": pd.concat({"Close": CLOSES.to_frame("ABC")}, axis=1),
    "missing_range": BARS.assign(open=np.nan, high=None, low=np.nan),
    "zero_range": BARS.assign(open=0, high=0, low=0),
    "single_price": BARS.assign(open=CLOSES, high=CLOSES, low=CLOSES, volume=0),
}


def clean_closes(closes):
    """Return the bars of `closes`, and the names of the kinds of their findings."""
    raw_rows = split_by_ticker(closes.to_frame("close"))[None]
    bars, findings = clean_bars(raw_rows, infer_trading_days(raw_rows))
    return bars, {finding.kind.name for finding in findings}


def scale_last_closes(closes, factor):
    """Return `closes` with `factor` as the ratio of the tenth last to the one before it."""
    return pd.concat([closes[:-10], closes[-10:] * factor * closes.iloc[-11] / closes.iloc[-10]])


@pytest.mark.parametrize("frame_name", FRAMES)
def test_clean_frame_repeats_close_without_findings(frame_name):
    [cleaned] = clean_frame(FRAMES[frame_name]).values()
    np.testing.assert_array_equal(cleaned.bars[FIELDS], np.column_stack([CLOSES] * 4))
    assert not cleaned.findings


@pytest.mark.parametrize(
    "frame", [BARS[["open", "close"]], BARS.set_axis(["o", "h", "l", "close", "v"], axis=1), BARS.assign(open=np.nan)]
)
def test_clean_frame_rejects_partial_range(frame):
    with pytest.raises(UserError):
        clean_frame(frame)


def test_clean_frame_drops_isolated_row_without_range():
    frame = BARS.copy()
    frame.loc[frame.index[[0, 100]], RANGE_FIELDS] = np.nan
    assert len(clean_frame(frame)[None].bars) == len(BARS) - 2


def test_clean_bars_keeps_weekends_of_continuous_market():
    bars, kinds = clean_closes(DAILY_CLOSES)
    assert (len(bars), kinds) == (len(DAILY_CLOSES), set())


def test_clean_bars_drops_forward_filled_weekends():
    bars, _ = clean_closes(CLOSES.asfreq("D").ffill())
    assert bars.index.day_of_week.max() == 4


@pytest.mark.parametrize(
    ("closes", "factor", "expected_kind"), [(CLOSES, 0.7, "POSSIBLE_SPLIT"), (DAILY_CLOSES, 0.5, "LARGE_MOVE")]
)
def test_clean_bars_keeps_crash(closes, factor, expected_kind):
    bars, kinds = clean_closes(scale_last_closes(closes, factor))
    assert bars["close"].pct_change().min() == pytest.approx(factor - 1)
    assert kinds == {expected_kind}


@pytest.mark.parametrize(("closes", "factor"), [(CLOSES, 0.5), (DAILY_CLOSES, 100)])
def test_clean_bars_rejects_recent_split_or_change_of_unit(closes, factor):
    with pytest.raises(SuspectedSplitError):
        clean_closes(scale_last_closes(closes, factor))


@pytest.mark.parametrize(("closes", "expected_kinds"), [(CLOSES, {"HALT"}), ((CLOSES / 100).round(2), set())])
def test_clean_bars_distinguishes_halt_from_rounded_price(closes, expected_kinds):
    assert clean_closes(closes.mask(closes.index > closes.index[-8]).ffill())[1] == expected_kinds


def test_clear_close_only_ranges_keeps_isolated_single_price_bars():
    bars = BARS.copy()
    bars.loc[bars.index[[0, 100]], FIELDS] = 100.0
    pd.testing.assert_frame_equal(clear_close_only_ranges(bars), bars)
