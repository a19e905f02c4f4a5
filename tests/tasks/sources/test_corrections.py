import pandas as pd
import pytest

from flows.command import Incomplete
from flows.data import data
from tests import synthetic_data
from tests.sources import get_finding_dates, load_market_data

BARS = synthetic_data.generate_bars(60)
SPLIT_INDEX = 30
SPLIT_DATE = BARS.index[SPLIT_INDEX].date()


def build_unadjusted_bars(split_index):
    """Return BARS with an unadjusted 2:1 split on the row `split_index`."""
    return pd.concat([BARS[:split_index] * [2, 2, 2, 2, 0.5], BARS[split_index:]])


@pytest.fixture
def unadjusted_path(tmp_path):
    return synthetic_data.write_csv(build_unadjusted_bars(SPLIT_INDEX), tmp_path / "a.csv")


def test_data_flow_reports_remedies_for_suspected_split_despite_refresh(unadjusted_path):
    expected_pattern = f"`nextbar data A --source {unadjusted_path} --accept {SPLIT_DATE}`.*--split {SPLIT_DATE}=2`"
    with pytest.raises(Incomplete, match=expected_pattern):
        data(source=unadjusted_path, refresh=True)


def test_data_flow_persists_accepted_date(unadjusted_path):
    assert len(data(source=unadjusted_path, accept=[SPLIT_DATE]).rows) == 60
    assert "LARGE_MOVE" in get_finding_dates(load_market_data(None, unadjusted_path).histories["A"])


def test_data_flow_split_overrides_earlier_accept(unadjusted_path):
    data(source=unadjusted_path, accept=[SPLIT_DATE])
    data(source=unadjusted_path, split={SPLIT_DATE: 2})
    pd.testing.assert_frame_equal(load_market_data(None, unadjusted_path).bars_by_ticker["A"], BARS)


def test_data_flow_rejects_split_without_matching_move(unadjusted_path):
    data(source=unadjusted_path, split={SPLIT_DATE: 2})
    with pytest.raises(Incomplete, match="No bar shows such a move on 2024-06-03"):
        data(source=unadjusted_path, split={"2024-06-03": 2})


def test_data_flow_discards_accepted_future_date(tmp_path):
    split_date, unadjusted_bars = BARS.index[50].date(), build_unadjusted_bars(50)
    path = synthetic_data.write_csv(unadjusted_bars[:50], tmp_path / "a.csv")
    with pytest.raises(Incomplete, match=f"No bar shows such a move on {split_date}"):
        data(source=path, accept=[split_date])
    synthetic_data.write_csv(unadjusted_bars, path)
    with pytest.raises(Incomplete, match=f"--accept {split_date}"):
        data(source=path)
