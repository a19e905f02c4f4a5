"""The range baselines with the network's online calibration, drift and order of horizons. A list is served by these."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, OPEN, Array
from ..data.targets import compute_target_returns
from . import range_baselines
from .architecture import ARCHITECTURE_KEY, Architecture, Calibration, read_architecture
from .calibration import CALIBRATION, apply_corrections, compute_corrections
from .forecast import Forecast, Parameters
from .forecaster import Baseline, FittedForecaster
from .range_baselines import ScaleModel
from .term_structure import (
    TERM_STRUCTURE,
    add_earnings_factor,
    build_forecasts,
    compute_interpolation_weights,
    select_knot_horizons,
)

ONLINE_SUFFIX = "_online"


@dataclass(frozen=True, kw_only=True)
class OnlineBaseline(Baseline):
    """A baseline that is fitted for the calibrated horizons, and interpolated for the others."""

    scale_model: ScaleModel = field(repr=False)

    def fit_horizons(self, bars: pd.DataFrame, horizons: Sequence[int] = (1,)) -> FittedForecaster:
        parameters = super().fit_horizons(bars, select_knot_horizons(TERM_STRUCTURE, max(horizons))).parameters
        architecture = Architecture(calibration=CALIBRATION, term_structure=TERM_STRUCTURE)
        return FittedForecaster(self, parameters | {ARCHITECTURE_KEY: architecture.encode()})

    def predict_horizons(
        self, parameters: Parameters, bars: pd.DataFrame, start_index: int, horizons: Sequence[int]
    ) -> list[Forecast]:
        architecture = read_architecture(parameters)
        if not architecture.term_structure:
            return [
                self._predict_horizon(parameters, architecture.calibration, bars, start_index, horizon)
                for horizon in horizons
            ]
        knots = select_knot_horizons(architecture.term_structure, max(horizons))
        knot_parameters = [self.select_parameters(parameters, bars, start_index, knot) for knot in knots]

        def predict_raw(horizons: np.ndarray, start_index: int, includes_earnings: bool) -> Array:
            model_bars = (
                bars if includes_earnings or not self.required_column else bars.assign(**{self.required_column: np.nan})
            )
            quantiles = np.array(
                [
                    sum(
                        weight * self.scale_model.predict_quantiles(parameters, model_bars, horizon, knot, start_index)
                        for weight, parameters, knot in zip(weights, knot_parameters, knots, strict=True)
                        if weight
                    )
                    for horizon, weights in zip(
                        horizons.tolist(), compute_interpolation_weights(horizons, knots), strict=True
                    )
                ]
            )
            quantiles[:, :, [OPEN, CLOSE]] -= quantiles[:, :, [OPEN, CLOSE], quantiles.shape[-1] // 2, None]
            return quantiles

        forecasts = build_forecasts(predict_raw, architecture, bars, start_index, horizons)
        return add_earnings_factor(forecasts, predict_raw, len(bars) - 1) if self.required_column else forecasts

    def _predict_horizon(
        self, parameters: Parameters, calibration: Calibration, bars: pd.DataFrame, start_index: int, horizon: int
    ) -> Forecast:
        """Return the forecast of a model without a term structure, whose horizons are independent."""
        horizon_parameters = self.select_parameters(parameters, bars, start_index, horizon)
        quantiles = self.scale_model.predict_quantiles(horizon_parameters, bars, horizon, horizon, 0)
        outcomes = compute_target_returns(bars, horizon)
        if horizon > 1:
            outcomes[:, OPEN] = np.nan
        corrections = compute_corrections(calibration, quantiles, outcomes, horizon, None, start_index)
        quantiles = apply_corrections(quantiles[start_index:], corrections.scales, corrections.shifts)
        return Forecast.from_log_returns(bars, start_index, horizon, quantiles)


def _define_online_baseline(baseline: Baseline, scale_model: ScaleModel) -> OnlineBaseline:
    return OnlineBaseline(
        name=baseline.name + ONLINE_SUFFIX,
        title=f"{baseline.title} {'and' if baseline.required_column else 'with'} online calibration",
        description=f"{baseline.title} {'and' if baseline.required_column else 'with'} online calibration",
        loss="pinball",
        fit=baseline.fit,
        predict=baseline.predict,
        required_column=baseline.required_column,
        is_scored=baseline.name == "har",
        scale_model=scale_model,
    )


FORECASTERS = [
    _define_online_baseline(baseline, range_baselines.SCALE_MODELS[baseline.name])
    for baseline in range_baselines.FORECASTERS
]
