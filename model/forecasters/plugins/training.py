"""Fitting a plug-in. No fitted plug-in is returned without the checks of its predictions."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import pandas as pd

from ...data.bars import CLOSE, FIELDS, Array, BarsByTicker
from ...data.targets import compute_target_returns, mask_unknown_fields
from ...plugin import TrainingSet
from ..architecture import ARCHITECTURE_KEY, Architecture
from ..calibration import CALIBRATION
from ..forecast import LEVELS, Parameters
from ..forecaster import FittedForecaster
from ..range_baselines import REFERENCE_SHAPE
from ..term_structure import TERM_STRUCTURE
from .calls import call_predict, list_input_columns, prepare_bars
from .checks import check_finite, check_no_look_ahead, check_units, get_finite_mask
from .discovery import load_plugin, wrap_plugin_errors
from .forecaster import PluginForecaster, compute_close_widths
from .storage import MANIFEST_KEY, Manifest, encode_state

LOOK_AHEAD_TICKER_COUNT = 3  # all tickers run the same code
MAX_SHAPE_TICKER_COUNT = 20


def _sample_tickers(tickers: Collection[str], bars_by_ticker: BarsByTicker, max_count: int) -> list[str]:
    """Return up to `max_count` of `tickers`. Those with the most covariates, and then the most bars, come first."""
    return sorted(tickers, key=lambda ticker: bars_by_ticker[ticker].shape[::-1], reverse=True)[:max_count]


def _fit_field_shape(quantiles: Array, targets: Array) -> Array:
    """Return the quantiles (field, level) of the open, high and low, in widths of the close's predicted interval."""
    widths = compute_close_widths(quantiles)
    is_usable = (widths > 0) & np.isfinite(targets).all(axis=1)
    if not is_usable.any():  # every ticker has only closes
        return REFERENCE_SHAPE[:CLOSE] / compute_close_widths(REFERENCE_SHAPE[None])
    return np.quantile(targets[is_usable, :CLOSE] / widths[is_usable, None], LEVELS, axis=0).T.copy()


def fit_plugin(
    forecaster: PluginForecaster,
    training_bars: BarsByTicker,
    all_bars: BarsByTicker,
    seed: int,
    on_progress: Callable[[float], None],
) -> FittedForecaster:
    """Return `forecaster` fitted on `training_bars`. `all_bars`, which may end later, are only used to check it."""
    plugin, columns = load_plugin(forecaster.label), list_input_columns(training_bars)
    inputs = {ticker: prepare_bars(bars, columns) for ticker, bars in training_bars.items()}
    architecture = Architecture(calibration=CALIBRATION, term_structure=TERM_STRUCTURE, feature_names=columns)
    manifest = Manifest(requirements=plugin.requirements, digest=plugin.digest)
    parameters: Parameters = {ARCHITECTURE_KEY: architecture.encode(), MANIFEST_KEY: manifest.encode()}
    sample_tickers = _sample_tickers(training_bars, all_bars, MAX_SHAPE_TICKER_COUNT)
    for horizon_number, horizon in enumerate(plugin.horizons, 1):
        targets = {
            ticker: mask_unknown_fields(compute_target_returns(bars, horizon), bars)
            for ticker, bars in training_bars.items()
        }
        training_set = TrainingSet(
            bars={ticker: bars.copy() for ticker, bars in inputs.items()},
            targets={
                ticker: pd.DataFrame(targets[ticker], inputs[ticker].index, FIELDS, copy=True) for ticker in inputs
            },
            horizon=horizon,
            levels=LEVELS.copy(),
            seed=seed,
        )
        with wrap_plugin_errors(plugin.name, "in `fit`"):
            state = plugin.implementation.fit(training_set)
        parameters[f"state@{horizon}"] = encoded_state = encode_state(plugin.name, state)
        predict = partial(call_predict, plugin, encoded_state, horizon=horizon)

        for ticker in sample_tickers[:LOOK_AHEAD_TICKER_COUNT]:
            bars = prepare_bars(all_bars[ticker], columns)
            check_no_look_ahead(plugin.name, predict, ticker, bars, forecaster.min_forecast_bar_count)
        predictions = [predict(inputs[ticker]) for ticker in sample_tickers]
        check_finite(plugin.name, predictions[0], inputs[sample_tickers[0]].index, len(predictions[0]) - 1)
        quantiles, outcomes = np.concatenate(predictions), np.concatenate([targets[t] for t in sample_tickers])
        is_known = get_finite_mask(quantiles) & np.isfinite(outcomes[:, CLOSE])
        if horizon == 1 and is_known.any():  # longer outcomes overlap, so a short history has too few to judge by
            check_units(plugin.name, quantiles[is_known, -1], outcomes[is_known, CLOSE])
        parameters[f"field_shape@{horizon}"] = _fit_field_shape(quantiles[is_known], outcomes[is_known])
        on_progress(horizon_number / len(plugin.horizons))
    return FittedForecaster(forecaster, parameters)
