"""The bars that a plug-in receives, and the call of its `predict`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...data.bars import BAR_COLUMNS, FIELDS, NO_DRIFT_COLUMN, UNKNOWN_GAP_COLUMN, Array, BarsByTicker
from ...features.close_only import impute_ranges
from ..forecast import LEVELS
from .discovery import InstalledPlugin, PluginError, wrap_plugin_errors
from .storage import decode_state


def list_input_columns(bars_by_ticker: BarsByTicker) -> tuple[str, ...]:
    """Return the bars' columns, followed by the covariates that any of `bars_by_ticker` has."""
    columns = {column for bars in bars_by_ticker.values() for column in bars}
    return (*BAR_COLUMNS, *sorted(columns - {*BAR_COLUMNS, NO_DRIFT_COLUMN, UNKNOWN_GAP_COLUMN}))


def prepare_bars(bars: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Return `columns` of `bars`, with NaN for those that it lacks, and typical ranges on close-only days."""
    return impute_ranges(bars).reindex(columns=list(columns)).astype(np.float64)


def call_predict(plugin: InstalledPlugin, encoded_state: np.ndarray, bars: pd.DataFrame, horizon: int) -> Array:
    """Return the plug-in's sorted quantiles as (day, field, level). If it gives only the close, there is one field."""
    state = decode_state(encoded_state)  # the state and the bars are copies, so the plug-in may modify them
    with wrap_plugin_errors(plugin.name, "in `predict`"):
        quantiles = np.array(plugin.implementation.predict(state, bars.copy(), horizon), np.float64)
    close_shape, bar_shape = (len(bars), len(LEVELS)), (len(bars), len(FIELDS), len(LEVELS))
    if quantiles.shape not in (close_shape, bar_shape):
        raise PluginError(
            f"The plug-in {plugin.name!r} returned the shape {quantiles.shape} from `predict`, for {len(bars)} bars. "
            f"It must return (day, level) = {close_shape}, or (day, field, level) = {bar_shape}."
        )
    return np.sort(quantiles.reshape(len(bars), -1, len(LEVELS)))
