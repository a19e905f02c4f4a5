"""The calibrated network's forecasts, from any stored model's weights and Architecture."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ...data.bars import FIELDS, Array
from ...features.close_only import impute_ranges
from ...features.feature_matrix import FeatureMatrix, compute_feature_matrix
from ...features.market import MARKET_PREFIX, TICKER_FEATURE_PREFIX, compute_market_log_effect
from ...features.quarterly_lags import QUARTERLY_LAG_PREFIX
from ...lstm.cpu.stack import get_layer_weights, run_inference
from ..architecture import read_architecture
from ..forecast import Forecast, Parameters, RangeFactors
from ..term_structure import build_forecasts, compute_interpolation_weights
from .heads import CLOSE_SCALE_INDEX, apply_heads, compute_quantiles


def _run_lstms(parameters: Parameters, x: np.ndarray) -> Array:
    """Return the outputs of all members' LSTMs, as (day, member and unit)."""
    members = (get_layer_weights(parameters, f"members.{index}") for index in range(len(parameters["W"])))
    outputs = [run_inference(x[None], layers, len(x))[0] for layers in members if layers]
    return np.hstack([x[:, :0], *outputs], dtype=np.float64)


def _merge_members(parameters: Parameters, feature_count: int) -> Parameters:
    """Return the weights of one member that equals the mean of all, with their LSTMs' units concatenated."""
    W = parameters["W"].astype(np.float64)
    lstm_weights, feature_weights = W[:, :, :-feature_count] / len(W), W[:, :, -feature_count:].mean(axis=0)
    weights = {name: parameters[name].mean(axis=0, keepdims=True) for name in ("W_reports", "W_market", "b")}
    return weights | {"W": np.concatenate([*lstm_weights, feature_weights], axis=1)[None]}


def _deduplicate_loadings(loadings: np.ndarray) -> tuple[Array, list[int]]:
    """Return the distinct columns of `loadings`, and the index among them of each column."""
    columns = list(map(tuple, loadings.T.tolist()))
    distinct_columns = list(dict.fromkeys(columns))
    return np.array(distinct_columns).T.copy(), list(map(distinct_columns.index, columns))


def _compute_range_factors(weights: Parameters, features: FeatureMatrix, bars: pd.DataFrame) -> RangeFactors:
    """Return the terms of the first head for the close's scale on the last day."""
    feature_weights, earnings_weights, market_weights = (
        weights[name][0, 0, :, CLOSE_SCALE_INDEX] for name in ("W", "W_reports", "W_market")
    )
    feature_terms = features.values[-1] * feature_weights[-len(features.names) :]
    is_quarterly_lag = [name.startswith(QUARTERLY_LAG_PREFIX) for name in features.names]
    earnings_features = features.compute_horizon_features(np.array([1]), len(bars) - 1)[0, 0]
    is_market_state = [not name.startswith(MARKET_PREFIX + TICKER_FEATURE_PREFIX) for name in features.market_names]
    market_effect = (features.market_values[-1] * market_weights)[is_market_state].sum()
    if len(market_weights):
        market_effect += compute_market_log_effect(bars, features.scale)
    return RangeFactors(
        inferred_earnings=float(np.exp(feature_terms[is_quarterly_lag].sum())),
        earnings=float(np.exp(earnings_features @ earnings_weights)),
        market=float(np.exp(market_effect)),
    )


def predict(parameters: Parameters, bars: pd.DataFrame, start_index: int, horizons: Sequence[int]) -> list[Forecast]:
    """Return a forecast for each of `horizons`. The LSTMs and the online calibration run over all `bars`."""
    architecture = read_architecture(parameters)
    features = compute_feature_matrix(
        impute_ranges(bars) if architecture.imputes_ranges else bars,
        architecture.feature_names,
        architecture.market_feature_names,
        architecture.horizon_feature_names,
    )
    weights, y = _merge_members(parameters, len(features.names)), _run_lstms(parameters, features.values)
    inputs = y, features.values.astype(np.float64), features.market_values.astype(np.float64)
    head_outputs = apply_heads(weights, slice(None), np.array(architecture.head_scales), *inputs)[0]

    # Symmetric levels have equal loadings, so only half of the exponentials are distinct.
    loadings, level_indices = _deduplicate_loadings(parameters["loadings"])

    def exp(exponents: Array) -> Array:
        return np.exp(exponents).take(level_indices, axis=-2)

    def predict_raw(horizons: np.ndarray, start_index: int, includes_earnings: bool) -> Array:
        head_weights = compute_interpolation_weights(horizons, architecture.head_horizons)
        outputs = np.tensordot(head_weights, head_outputs[..., start_index:], 1)  # (horizon, output, day)
        if includes_earnings:
            earnings_weights = np.tensordot(head_weights, weights["W_reports"][0], 1)
            outputs += earnings_weights.mT @ features.compute_horizon_features(horizons, start_index).mT
        quantiles = compute_quantiles(parameters["shape"][horizons - 1], outputs, loadings, exp)
        quantiles *= horizons[:, None, None] ** 0.5 * features.scale[start_index:]
        return np.moveaxis(quantiles.reshape(len(horizons), len(FIELDS), -1, outputs.shape[2]), 3, 1)

    return [
        replace(forecast, factors=_compute_range_factors(weights, features, bars))
        if forecast.horizon == 1
        else forecast
        for forecast in build_forecasts(predict_raw, architecture, bars, start_index, horizons)
    ]
