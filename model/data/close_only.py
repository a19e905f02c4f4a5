"""Conversion between rows that have only a close and bars whose open, high and low repeat that close."""

import numpy as np
import pandas as pd

from .bars import CLOSE, CLOSE_ONLY_RUN_LENGTH, FIELDS, Mask, get_prices

RANGE_FIELDS = FIELDS[:CLOSE]  # the fields that a close-only series lacks


def detect_close_only_runs(rows: pd.DataFrame) -> Mask:
    """Return the `rows` with no price but the close, if all rows or CLOSE_ONLY_RUN_LENGTH consecutive rows have none.

    The other prices may be missing, zero or equal to the close. A row without any price does not end a run.
    Unlike `detect_close_only_days`, this reads later rows, and includes the first rows of a run.
    """
    low = rows["low"].to_numpy(np.float64)
    rangeless_count = len(rows) - np.count_nonzero((rows["high"].to_numpy(np.float64) > low) & (low > 0))
    if rangeless_count < min(len(rows), CLOSE_ONLY_RUN_LENGTH):  # too few for a run
        return np.zeros(len(rows), bool)
    prices = np.nan_to_num(get_prices(rows))
    has_range = ((prices != 0) & (prices != prices[:, [CLOSE]])).any(axis=1)
    is_close_only = ~has_range & (prices[:, CLOSE] != 0)
    if not has_range.any():
        return is_close_only
    run_ids = np.cumsum(has_range)
    return is_close_only & (np.bincount(run_ids, is_close_only)[run_ids] >= CLOSE_ONLY_RUN_LENGTH)


def fill_close_only_rows(raw_rows: pd.DataFrame) -> pd.DataFrame:
    """Return the sorted `raw_rows` with the close as the open, high and low of each row in a close-only run."""
    is_close_only = detect_close_only_runs(raw_rows)
    if not is_close_only.any():
        return raw_rows
    return raw_rows.assign(**{field: raw_rows[field].mask(is_close_only, raw_rows["close"]) for field in RANGE_FIELDS})


def clear_close_only_ranges(bars: pd.DataFrame) -> pd.DataFrame:
    """Return `bars` with NaN as the open, high and low in each close-only run. `fill_close_only_rows` reverses it."""
    is_close_only = detect_close_only_runs(bars)
    return bars.assign(**{field: bars[field].mask(is_close_only) for field in RANGE_FIELDS})
