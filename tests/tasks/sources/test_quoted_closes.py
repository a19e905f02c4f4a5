import pandas as pd
import pytest

from tasks.sources.dataframe import DataFrameSource
from tests import synthetic_data


@pytest.mark.usefixtures("home")
def test_cache_keeps_quoted_closes_outside_bars():
    bars = synthetic_data.generate_bars(100)
    source = DataFrameSource(
        bars.assign(adj_close=bars["close"].mask(bars.index < bars.index[50], 0.99 * bars["close"]))
    )
    history = source.load("AA").histories["AA"]
    cached_history = source.read_cached_history("AA")
    pd.testing.assert_series_equal(cached_history.quoted_closes, bars["close"], check_names=False)
    pd.testing.assert_frame_equal(cached_history.bars, history.bars)
