"""The calibrated network's inputs and targets, and the constants that its models store."""

from collections.abc import Callable, Iterator

import numpy as np

from ...data.bars import CLOSE, OPEN, Array, BarsByTicker
from ...data.earnings import SESSIONS_TO_EARNINGS
from ...features.base import WARM_UP_DAY_COUNT
from ...features.close_only import impute_ranges
from ...features.earnings import HORIZON_FEATURE_NAMES
from ...features.feature_matrix import compute_feature_matrix
from ...features.market import get_market_mask
from ...limits import MAX_HORIZON
from ...recipe import Recipe
from ...training.dataset import TrainingData
from ..architecture import ARCHITECTURE_KEY, Architecture
from ..calibration import CALIBRATION
from ..drift import compute_daily_drift, compute_targets_without_drift
from ..forecast import LEVELS, Parameters
from ..term_structure import TERM_STRUCTURE, compute_interpolation_weights
from .heads import build_output_loadings

HEAD_HORIZONS = (1, 5, 20, 63)
HEAD_SCALES = (1.0, 0.3, 0.1, 0.1)  # longer horizons overlap, so they have fewer independent samples
SHAPE_HORIZONS = (1, 2, 3, 5, 10, 20, 40, MAX_HORIZON)  # the shapes of the others are interpolated
PRIOR_SAMPLE_COUNT = 20  # the weight of the previous horizon's shape, in outcomes that do not overlap
Z_SCORES = [0.7, 1.3, 1.6, 2.3]  # of the levels above the median


def _estimate_shapes(compute_targets: Callable[[int], np.ndarray]) -> Array:
    """Return the quantiles of the targets, as (horizon, field and level). The open's and the close's median is 0.

    A horizon with few outcomes mostly keeps the shape of the previous one, as overlapping outcomes understate a range.
    """
    shapes: list[Array] = []
    for horizon in SHAPE_HORIZONS:
        targets = compute_targets(horizon)
        targets = targets[~np.isnan(targets[:, CLOSE])]
        targets = np.where(np.isnan(targets).all(axis=0), targets[:, [CLOSE]], targets)  # if all bars are close-only
        shape = shapes[-1] if shapes and not len(targets) else np.nanquantile(targets, LEVELS, axis=0).T
        shape[[OPEN, CLOSE]] -= shape[[OPEN, CLOSE], len(LEVELS) // 2, None]
        weight = len(targets) / (len(targets) + PRIOR_SAMPLE_COUNT * horizon)
        shapes.append(weight * shape + (1 - weight) * shapes[-1] if shapes else shape)
    weights = compute_interpolation_weights(np.arange(1, MAX_HORIZON + 1), SHAPE_HORIZONS)
    return weights @ np.reshape(shapes, (len(shapes), -1))


def _concatenate_rows(arrays: Iterator[np.ndarray]) -> np.ndarray:
    return np.concatenate([array[WARM_UP_DAY_COUNT:-1] for array in arrays], dtype=np.float32)


def compute_training_data(
    recipe: Recipe, bars_by_ticker: BarsByTicker, pretrained_weights: Parameters | None
) -> TrainingData:
    """Return the features of all tickers, and each head's targets. A target past the training period is NaN."""
    ticker_bars = list(bars_by_ticker.values())
    if not pretrained_weights:  # the model also serves tickers without earnings dates, so it trains on both cases
        ticker_bars += [bars.drop(columns=SESSIONS_TO_EARNINGS) for bars in ticker_bars if SESSIONS_TO_EARNINGS in bars]
    first_matrix = compute_feature_matrix(impute_ranges(ticker_bars[0]))
    matrices = [
        first_matrix,
        *(compute_feature_matrix(impute_ranges(bars), first_matrix.names) for bars in ticker_bars[1:]),
    ]
    drifts = [compute_daily_drift(bars, TERM_STRUCTURE.daily_drift) for bars in ticker_bars]

    def compute_targets(horizon: int) -> np.ndarray:
        return _concatenate_rows(
            compute_targets_without_drift(bars, horizon, drift) / matrix.scale[:, None] / horizon**0.5
            for bars, matrix, drift in zip(ticker_bars, matrices, drifts, strict=True)
        )

    arrays = {
        "inputs": _concatenate_rows(matrix.values for matrix in matrices),
        "market_features": _concatenate_rows(matrix.market_values for matrix in matrices),
    }
    for horizon in HEAD_HORIZONS:
        horizon_features = (matrix.compute_horizon_features(np.array([horizon]), 0)[0] for matrix in matrices)
        arrays[f"horizon_features_{horizon}"] = _concatenate_rows(horizon_features)
        arrays[f"targets_{horizon}"] = compute_targets(horizon)
    architecture = Architecture(
        calibration=CALIBRATION,
        term_structure=TERM_STRUCTURE,
        feature_names=first_matrix.names,
        market_feature_names=first_matrix.market_names,
        horizon_feature_names=HORIZON_FEATURE_NAMES,
        head_horizons=HEAD_HORIZONS,
        head_scales=HEAD_SCALES,
        imputes_ranges=True,
        has_market_training=any(get_market_mask(bars).any() for bars in ticker_bars),
    )
    shape = pretrained_weights["shape"] if pretrained_weights else _estimate_shapes(compute_targets)
    return TrainingData(
        arrays,
        row_counts=np.array([len(bars) - WARM_UP_DAY_COUNT - 1 for bars in ticker_bars]),
        bar_count=sum(map(len, bars_by_ticker.values())),
        constants={
            "shape": shape.astype(np.float32),
            "loadings": build_output_loadings(Z_SCORES).astype(np.float32),
            ARCHITECTURE_KEY: architecture.encode(),
        },
        pretrained_weights=pretrained_weights,
    )
