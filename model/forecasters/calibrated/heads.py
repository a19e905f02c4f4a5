"""The dense heads, for both training and prediction. The functions accept arrays and tensors.

Their results have the days on the last axis, along which both libraries vectorise.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...data.bars import CLOSE, FIELDS, OPEN

OUTPUTS_PER_FIELD = 2  # its log scale and its tail weight
CLOSE_SCALE_INDEX = OUTPUTS_PER_FIELD * CLOSE  # among a head's outputs


def build_output_loadings(z_scores: list[float], fixed_median_fields: tuple[int, ...] = (OPEN, CLOSE)) -> np.ndarray:
    """Return each output's effect on each log quantile, as (output, field and level).

    `z_scores` are those of the levels above the median. The medians of `fixed_median_fields` have no loading.
    """
    tail_loadings = 0.3 * (np.array([*reversed(z_scores), 0, *z_scores]) - 1)
    loadings = np.kron(np.eye(len(FIELDS)), np.stack([np.ones(len(tail_loadings)), tail_loadings]))
    loadings[:, [field * len(tail_loadings) + len(z_scores) for field in fixed_median_fields]] = 0
    return loadings


def apply_heads(weights: Any, heads: slice, head_scales: Any, y: Any, x: Any, market_features: Any) -> Any:
    """Return (member, head, output, day) for `heads`.

    The LSTM outputs `y`, the features `x` and `market_features` are each (day, column), with an optional member axis.
    """
    b, unit_count = weights["b"][:, heads], y.shape[-1]

    def multiply(W: Any, inputs: Any) -> Any:
        scaled_W = (head_scales[heads, None, None] * W[:, heads]).mT
        return scaled_W.reshape(len(b), b.shape[1] * b.shape[2], inputs.shape[-1]) @ inputs.mT

    outputs = multiply(weights["W"][:, :, unit_count:], x)
    outputs += multiply(weights["W"][:, :, :unit_count], y)
    outputs += multiply(weights["W_market"], market_features)
    return outputs.reshape(*b.shape, -1) + b[..., None]


def compute_quantiles(shape: Any, outputs: Any, loadings: Any, exp: Callable[[Any], Any]) -> Any:
    """Return (..., field and level, day) for `outputs` of (..., output, day), in units of the scale."""
    return shape[..., None] * exp(loadings.T @ outputs)
