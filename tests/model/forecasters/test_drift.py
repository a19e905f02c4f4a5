import numpy as np
import pytest

from model.data.bars import FIELDS, add_symbol_columns
from model.forecasters.drift import compute_daily_drift
from tests import synthetic_data

BARS = synthetic_data.generate_bars(1500)


@pytest.mark.parametrize(
    "bars",
    [
        pytest.param(synthetic_data.remove_overnight_gaps(BARS).assign(volume=1000.0), id="currency_with_tick_volume"),
        pytest.param(BARS.assign(volume=0.0), id="no_volume"),
        pytest.param(synthetic_data.keep_only_closes(BARS).assign(volume=1000.0), id="close_only"),
        pytest.param(add_symbol_columns(BARS, "GC=F"), id="future"),
        pytest.param(BARS.assign(**{field: BARS[field] ** 0.2 for field in FIELDS}), id="bond_fund"),
    ],
)
def test_drift_is_zero_without_signs_of_share(bars):
    assert not compute_daily_drift(bars, 0.0005)[60:].any()


def test_drift_is_zero_if_mean_return_rules_it_out():
    bars = BARS.mul(np.exp(-0.002 * np.arange(len(BARS))), axis=0)
    assert (compute_daily_drift(BARS, 0.0005)[-1], compute_daily_drift(bars, 0.0005)[-1]) == (0.0005, 0)
