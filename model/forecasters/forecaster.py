"""The forecaster types. Evaluation, backtests, the daily forecast and serving all call `FittedForecaster.predict`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

import pandas as pd
from safetensors.numpy import load_file

from ..data.bars import BarsByTicker
from ..data.exogenous import list_exogenous_names
from ..data.memoization import reuse_results
from ..errors import UserError
from ..limits import MAX_HORIZON
from ..recipe import Recipe
from ..training.dataset import TrainingData
from ..training.objective import Objective
from .architecture import ARCHITECTURE_KEY, Architecture, read_architecture
from .forecast import Forecast, Parameters

Loss = Literal["squared", "pinball"]
MIN_FIT_BAR_COUNT = 120  # for a baseline


class InsufficientHistoryError(UserError):
    pass


@dataclass(frozen=True, kw_only=True)
class Forecaster:
    name: str  # stored with every model, so it never changes
    title: str  # for use inside a sentence
    description: str
    loss: Loss  # "pinball" if it predicts quantiles
    max_horizon: int = 1
    min_forecast_bar_count: int = MIN_FIT_BAR_COUNT

    @property
    def label(self) -> str:
        """The name in scorecards and in the `model` column."""
        return self.name

    def check_bar_count(self, bar_count: int) -> None:
        if bar_count < self.min_forecast_bar_count:
            raise InsufficientHistoryError(
                f"Insufficient history: there are {bar_count} bars, and a forecast requires at least "
                f"{self.min_forecast_bar_count}. Supply a longer history."
            )

    def predict_horizons(
        self, parameters: Parameters, bars: pd.DataFrame, start_index: int, horizons: Sequence[int]
    ) -> list[Forecast]:
        """Return a forecast for each of `horizons`, from each day of `bars[start_index:]`."""
        raise NotImplementedError


def fit_no_parameters(bars: pd.DataFrame, horizon: int) -> Parameters:
    return {}


@dataclass(frozen=True, kw_only=True)
class Baseline(Forecaster):
    """A forecaster that is fitted separately for each ticker and horizon."""

    predict: Callable[[Parameters, pd.DataFrame, int, int], Forecast]  # (parameters, bars, start_index, horizon)
    fit: Callable[[pd.DataFrame, int], Parameters] = fit_no_parameters  # (bars, horizon)
    max_horizon: int = MAX_HORIZON
    required_column: str | None = None  # without this column of the bars, it would duplicate another baseline
    is_scored: bool = True  # whether scorecards include it

    def fit_horizons(self, bars: pd.DataFrame, horizons: Sequence[int] = (1,)) -> "FittedForecaster":
        """Return this baseline fitted on `bars`. Parameters of a horizon N above 1 have the suffix `@N`."""
        parameters = {
            name if horizon == 1 else f"{name}@{horizon}": value
            for horizon in horizons
            for name, value in self.fit(bars, horizon).items()
        }
        return FittedForecaster(self, parameters)

    def predict_horizons(
        self, parameters: Parameters, bars: pd.DataFrame, start_index: int, horizons: Sequence[int]
    ) -> list[Forecast]:
        return [
            self.predict(self.select_parameters(parameters, bars, start_index, horizon), bars, start_index, horizon)
            for horizon in horizons
        ]

    def select_parameters(
        self, parameters: Parameters, bars: pd.DataFrame, start_index: int, horizon: int
    ) -> Parameters:
        """Return the `parameters` of `horizon`. If there are none, fit them on the bars up to `start_index`."""
        selected = {}
        for key, value in parameters.items():
            name, _, suffix = key.partition("@")
            if int(suffix or 1) == horizon:
                selected[name] = value
        return selected or self.fit(bars[: start_index + 1], horizon)


@dataclass(frozen=True)
class PretrainedWeights:
    """Weights that ship with nextbar."""

    path: Path
    last_day: date  # of their training period
    layer_count: int
    hidden_size: int


@dataclass(frozen=True, kw_only=True)
class TrainableForecaster(Forecaster):
    """A forecaster that a recipe selects: a network or a plug-in."""

    is_pooled: bool  # True for one model for all tickers, False for one for each
    min_training_bar_count: int  # for each ticker, at the default window length
    fallback_name: str  # the name of the baseline that serves when no model has been evaluated
    uses_covariates: bool = False  # earnings dates and exogenous series
    ablation: "NeuralForecaster | None" = None  # a baseline with the same training procedure
    default_periods: tuple[str, str] | None = None  # the default training and test periods, if the data covers them

    def load_pretrained_weights(self, recipe: Recipe, first_holdout_day: date) -> Parameters | None:
        return None


@dataclass(frozen=True, kw_only=True)
class NeuralForecaster(TrainableForecaster):
    """A network that is trained through the curriculum."""

    predict: Callable[[Parameters, pd.DataFrame, int, Sequence[int]], list[Forecast]]
    compute_training_data: Callable[[Recipe, BarsByTicker, Parameters | None], TrainingData]  # last: pretrained weights
    create_objective: Callable[[Recipe, TrainingData], Objective]
    pretrained_weights: PretrainedWeights | None = None
    is_ablation: bool = False

    @property
    def label(self) -> str:
        return self.name if self.is_ablation else "lstm"

    def predict_horizons(
        self, parameters: Parameters, bars: pd.DataFrame, start_index: int, horizons: Sequence[int]
    ) -> list[Forecast]:
        return self.predict(parameters, bars, start_index, horizons)

    def load_pretrained_weights(self, recipe: Recipe, first_holdout_day: date) -> Parameters | None:
        """Return the weights, or None if `recipe` disables them or has other sizes, or they saw `first_holdout_day`."""
        pretrained = self.pretrained_weights
        if not pretrained or not recipe.head_start or first_holdout_day <= pretrained.last_day:
            return None
        has_same_sizes = (recipe.layers, recipe.hidden) == (pretrained.layer_count, pretrained.hidden_size)
        return load_file(pretrained.path) if has_same_sizes else None


@dataclass(frozen=True)
class FittedForecaster:
    forecaster: Forecaster
    parameters: Parameters

    @property
    def label(self) -> str:
        return self.forecaster.label

    @property
    def architecture(self) -> Architecture | None:
        return read_architecture(self.parameters) if ARCHITECTURE_KEY in self.parameters else None

    @property
    def exogenous_names(self) -> list[str]:
        """The exogenous series that it needs besides the bars."""
        return list_exogenous_names(self.architecture.feature_names) if self.architecture else []

    @property
    def max_horizon(self) -> int:
        """A network's is that of its training, which may be shorter than this version's."""
        has_heads = self.architecture and self.architecture.head_horizons
        return len(self.parameters["shape"]) if has_heads else self.forecaster.max_horizon

    def predict(self, bars: pd.DataFrame, start_index: int = 0, horizon: int = 1) -> Forecast:
        """Return the forecast of the next `horizon` sessions from each day of `bars[start_index:]`.

        Each day's forecast uses only the bars up to that day. A negative `start_index` counts from the end.
        """
        return self.predict_horizons(bars, start_index, [horizon])[0]

    def predict_horizons(self, bars: pd.DataFrame, start_index: int, horizons: Sequence[int]) -> list[Forecast]:
        if max(horizons) > self.max_horizon:
            limit = "only the next session" if self.max_horizon == 1 else f"up to {self.max_horizon} sessions"
            raise UserError(
                f"This model forecasts {limit}, and horizon {max(horizons)} was requested. "
                "Train one with the calibrated recipe."
            )
        with reuse_results():
            forecasts = self.forecaster.predict_horizons(self.parameters, bars, start_index % len(bars), horizons)
            return [forecast.mask_unknown_fields(bars) for forecast in forecasts]
