"""Sliding windows as array views, so that only the current batch is ever copied."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def view_sliding_windows(rows: np.ndarray, length: int) -> np.ndarray:
    """Return a view with shape (window, step, column), in which window i is `rows[i : i + length]`."""
    return sliding_window_view(rows, length, axis=0).swapaxes(1, 2)


def view_trailing_windows(rows: np.ndarray, length: int) -> np.ndarray:
    """Return the window of `length` rows that ends at each of `rows`, padded with zeros before the first row."""
    return view_sliding_windows(np.pad(rows, ((length - 1, 0), (0, 0))), length)
