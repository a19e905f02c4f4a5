import numpy as np
import pytest

from model.data.targets import compute_target_bars, normalize_horizons
from model.errors import UserError
from tests import synthetic_data

BARS = synthetic_data.generate_bars(300)


def test_compute_target_bars_aggregates_horizon():
    window = BARS[11:16]
    expected = [window["open"].iloc[0], window["high"].max(), window["low"].min(), window["close"].iloc[-1]]
    assert compute_target_bars(BARS, 5)[10].tolist() == expected


def test_compute_target_bars_returns_nan_past_last_bar():
    assert np.isnan(compute_target_bars(BARS, 5)[-5:]).all()


@pytest.mark.parametrize("horizons", [0, 64, [], [1.5]])
def test_normalize_horizons_rejects_invalid_value(horizons):
    with pytest.raises(UserError, match="from 1 to 63"):
        normalize_horizons(horizons)
