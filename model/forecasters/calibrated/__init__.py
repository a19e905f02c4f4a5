"""Calibrated quantiles for 1 to 63 sessions, from an ensemble of small LSTMs. Only training imports torch.

A forecast is drift + scale x shape x exp(outputs). The scale is the ticker's recent true range, and the shape is the
training set's quantiles of log return / scale. The outputs come from a dense head for each of a few horizons, and are
interpolated for the others.
"""

from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from ...limits import MAX_HORIZON
from ..forecaster import MIN_FIT_BAR_COUNT, NeuralForecaster, PretrainedWeights
from .objective import CalibratedObjective
from .prediction import predict
from .training_data import compute_training_data


def _define_network(name: str, **fields: Any) -> NeuralForecaster:
    weights_path = Path(__file__).parents[1] / "pretrained_weights" / f"{name}.safetensors"
    return NeuralForecaster(
        name=name,
        loss="pinball",
        predict=predict,
        compute_training_data=compute_training_data,
        is_pooled=True,
        min_training_bar_count=MIN_FIT_BAR_COUNT,
        min_forecast_bar_count=60,
        uses_covariates=True,
        fallback_name="har_online",
        max_horizon=MAX_HORIZON,
        pretrained_weights=PretrainedWeights(weights_path, last_day=date(2014, 12, 31), layer_count=1, hidden_size=8),
        **fields,
    )


ABLATION = _define_network(
    "linear",
    title="the recipe without its LSTMs",
    description="the same features, training and calibration, without the LSTMs",
    create_objective=partial(CalibratedObjective, has_lstms=False),
    is_ablation=True,
)
NETWORK = _define_network(
    "calibrated",
    title="the LSTM",
    description="small LSTMs that forecast ranges",
    create_objective=CalibratedObjective,
    ablation=ABLATION,
)
FORECASTERS = [NETWORK, ABLATION]
