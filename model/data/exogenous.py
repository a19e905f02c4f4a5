"""Exogenous series, such as the VIX, as columns of a ticker's bars."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

EXOGENOUS_PREFIX = "input:"  # of column and feature names
MAX_VALUE_AGE = pd.Timedelta(days=45)  # an older value counts as missing
USUAL_INTERVAL_QUANTILE = 0.9  # of the intervals between a series' values
MIN_UNCHANGED_DAY_COUNT = 5


def list_exogenous_names(columns: Iterable[str]) -> list[str]:
    """Return the distinct names of the exogenous series in `columns`, which are column or feature names."""
    exogenous_columns = (column for column in columns if column.startswith(EXOGENOUS_PREFIX))
    return list(dict.fromkeys(column.removeprefix(EXOGENOUS_PREFIX).partition("|")[0] for column in exogenous_columns))


def add_exogenous_columns(bars: pd.DataFrame, series: pd.DataFrame, close_times: pd.Index) -> pd.DataFrame:
    """Return `bars` with the latest values of `series` at `close_times`. `series` is indexed by publication time."""
    columns = {}
    for name, values in series.items():
        values_at_close = values.dropna().sort_index().reindex(close_times, method="ffill", tolerance=MAX_VALUE_AGE)
        columns[f"{EXOGENOUS_PREFIX}{name}"] = values_at_close.to_numpy(float)
    return bars.assign(**columns)


def add_missing_inputs(bars: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return `bars` with a column of missing values for each of the exogenous series `names` that it lacks."""
    missing_columns = [column for name in names if (column := EXOGENOUS_PREFIX + name) not in bars]
    return bars.assign(**dict.fromkeys(missing_columns, float("nan"))) if missing_columns else bars


def _is_overdue(is_update: np.ndarray, interval_quantile: float, min_age: int = 1) -> bool:
    """Return whether the rows since the last of `is_update` have reached a quantile of the earlier intervals."""
    *intervals, age = np.diff(np.flatnonzero(is_update), append=len(is_update) - 1)
    return bool(age >= max(min_age, np.quantile(intervals, interval_quantile) if intervals else 0))


def is_stale(values: pd.Series) -> bool:
    """Return whether the end of `values` is blank for longer than usual, or unchanged for longer than ever before."""
    has_value, filled_values = values.notna().to_numpy(), values.ffill()
    if not has_value.any() or values.index[-1] - values.index[has_value][-1] > MAX_VALUE_AGE:
        return True
    has_changed = has_value & (filled_values.diff() != 0).to_numpy()
    return _is_overdue(has_value, USUAL_INTERVAL_QUANTILE) or _is_overdue(has_changed, 1, MIN_UNCHANGED_DAY_COUNT)
