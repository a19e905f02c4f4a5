import numpy as np

from model.data.windows import view_sliding_windows

ROWS = np.arange(20.0).reshape(10, 2)


def test_sliding_windows_share_memory_with_rows():
    assert np.shares_memory(view_sliding_windows(ROWS, 4), ROWS)


def test_sliding_window_starts_at_its_index():
    assert np.array_equal(view_sliding_windows(ROWS, 4)[3], ROWS[3:7])
