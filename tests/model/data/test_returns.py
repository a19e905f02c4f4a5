import numpy as np
import pandas as pd
import pytest

from model.data.returns import compute_ewma_with_decay, compute_percent_returns
from tests import synthetic_data


def test_compute_percent_returns_is_relative_to_previous_day():
    bars = synthetic_data.generate_bars(3).assign(close=[100, 110, 99])
    assert compute_percent_returns(bars)[1:, 3] == pytest.approx([0.1, -0.1])


def test_compute_percent_returns_is_zero_for_unusable_volume():
    bars = synthetic_data.generate_bars(7).assign(volume=[10, 20, 0, 30, np.nan, 5, 10])
    assert compute_percent_returns(bars)[:, 4].tolist() == [0, 1, 0, 0, 0, 0, 1]


def test_ewma_matches_pandas():
    values = np.array([np.nan, 1, 4, np.nan, np.nan, 2, 8])
    np.testing.assert_allclose(compute_ewma_with_decay(values, 0.8), pd.Series(values).ewm(alpha=0.2).mean())
