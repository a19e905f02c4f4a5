import numpy as np

from model.data.bars import get_prices
from model.data.memoization import memoize_by_frame, reuse_results
from tests import synthetic_data

BARS = synthetic_data.generate_bars(30)


def test_function_runs_once_for_each_frame_and_argument():
    calls, other_bars = [], BARS.copy()
    record_call = memoize_by_frame(lambda bars, horizon: calls.append((bars is BARS, horizon)))
    with reuse_results():
        for bars, horizon in [(BARS, 1), (BARS, 5), (other_bars, 1)] * 2:
            with reuse_results():
                record_call(bars, horizon)
    assert calls == [(True, 1), (True, 5), (False, 1)]


def test_modified_result_is_not_reused():
    with reuse_results():
        get_prices(BARS)[:] = 0
        np.testing.assert_array_equal(get_prices(BARS), BARS.iloc[:, :4])


def test_frame_modified_after_block_is_read_again():
    bars = BARS.copy()
    with reuse_results():
        get_prices(bars)
    bars *= 2
    with reuse_results():
        np.testing.assert_array_equal(get_prices(bars), 2 * BARS.iloc[:, :4])
