"""Pipeline step: register a model version in MLflow, and promote it to a list's champion."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from model.data.bars import BarsByTicker
from model.errors import UserError
from model.evaluation.periods import Period, select_trainable_bars
from model.forecasters.artifact import ModelArtifact
from model.forecasters.forecast import Forecast

from .forecasting.champion import promote_version
from .reporting.progress import log_progress
from .servers.process_pool import count_workers, map_in_processes, raise_user_errors
from .servers.task_options import task
from .tracking.client import get_mlflow_client
from .tracking.loading import load_model
from .tracking.registry import create_model_version, ensure_registered_model
from .tracking.runs import Run

RELOAD_TOLERANCE = 1e-9  # the last bits of a forecast depend on the memory alignment of the weights


@task
def register_model(
    artifact: ModelArtifact,
    model_name: str,
    run: Run,
    version_tags: Mapping[str, str],
    model_tags: Mapping[str, str] | None = None,
    artifact_path: str = "model",
) -> int:
    """Log `artifact` to `run`, and return its version under `model_name`. With `model_tags`, create the model first."""
    if model_tags is not None:
        ensure_registered_model(model_name, model_tags)
    return create_model_version(model_name, run, artifact, version_tags, artifact_path)


def _predict_next_session(artifact: ModelArtifact, ticker: str, bars: pd.DataFrame) -> Forecast:
    return artifact.get_forecaster(ticker, bars).predict(bars, -1)


def _verify_registered_model(uri: str, expected_artifact: ModelArtifact, bars_by_ticker: BarsByTicker) -> None:
    """Raise unless the model at `uri` loads and forecasts each ticker. MLflow registers a model without that check."""
    loaded_artifact = load_model(uri)
    min_bar_count = max(fitted.forecaster.min_forecast_bar_count for fitted in expected_artifact.serving.values())
    bars_by_ticker = select_trainable_bars(bars_by_ticker, Period(), min_bar_count)
    argument_tuples = ((loaded_artifact.select_ticker(ticker), ticker, bars) for ticker, bars in bars_by_ticker.items())
    worker_count = 0 if loaded_artifact.has_plugin else count_workers(len(bars_by_ticker))
    forecasts = raise_user_errors(map_in_processes(_predict_next_session, argument_tuples, worker_count))
    for index, ((ticker, bars), actual) in enumerate(zip(bars_by_ticker.items(), forecasts, strict=True)):
        expected = _predict_next_session(expected_artifact, ticker, bars) if index == 0 else actual
        is_equal = np.allclose(actual.point, expected.point, rtol=RELOAD_TOLERANCE, atol=0, equal_nan=True)
        if not actual.is_valid() or not is_equal:
            raise UserError(f"After loading from the registry, {uri} gives no valid forecast for {ticker}.")


@task
def promote_model(version: int, model_name: str, artifact: ModelArtifact, bars_by_ticker: BarsByTicker) -> bool:
    """Verify that `version` reproduces `artifact`, and make it the champion. Return False if the alias is pinned."""
    _verify_registered_model(f"models:/{model_name}/{version}", artifact, bars_by_ticker)
    is_promoted = promote_version(model_name, version)
    decision = "promoted" if is_promoted else "held back, because the alias was moved by hand"
    get_mlflow_client().set_model_version_tag(model_name, str(version), "decision", decision)
    log_progress(f"Version {version} is {decision}.")
    return is_promoted
