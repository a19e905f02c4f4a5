"""The range baselines: a predicted scale times the training period's quantiles of log return / scale."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, Array
from ..data.earnings import SESSIONS_TO_EARNINGS, EarningsCalendar
from ..data.returns import compute_ewma_with_decay, compute_log_returns, compute_true_range
from ..data.targets import compute_target_returns
from ..limits import MIN_DISJOINT_OUTCOME_COUNT
from .forecast import LEVELS, Forecast, Parameters, get_level_slice
from .forecaster import Baseline, fit_no_parameters

MIN_TRUE_RANGE = 0.001
MIN_VARIANCE = 1e-10  # prevents a scale of zero after a run of unchanged closes
FALLBACK_GARCH_PARAMETERS = np.array([0, 0.02, 0.03, 0.1, 0.9])  # typical values, used if no fit converges
HAR_WINDOW_LENGTHS = (1, 5, 22, 66)
WARM_UP_DAY_COUNT = 22  # excluded from the fit, because their scale has too few samples
MAX_QUANTILE_RATIO = 10  # to a random walk's quantile; on an earnings day it reaches about 5
_compute_z_scores = np.vectorize(NormalDist().inv_cdf)
# A random walk's quantiles in standard deviations of its close, as (field, level).
REFERENCE_SHAPE = np.array([0.5, 1, -1, 1])[:, None] * _compute_z_scores(
    [LEVELS, (1 + LEVELS) / 2, 1 - LEVELS / 2, LEVELS]
)


def replace_failed_days(quantiles: Array, bars: pd.DataFrame, horizon: int) -> Array:
    """Return `quantiles` (day, field, level), for the last days of `bars`, with a random walk's where they have failed.

    A fit on a history that is flat for long, as a delisted share's is, can give ranges of no width or of any width.
    """
    squared_returns = compute_true_range(compute_log_returns(bars)) ** 2
    variances = np.maximum(*(compute_ewma_with_decay(squared_returns, decay) for decay in (0.94, 0.998)))
    scale = np.sqrt(horizon * np.maximum(variances[-len(quantiles) :], MIN_TRUE_RANGE**2) / 2)  # a range is 1.4 of it
    shape = REFERENCE_SHAPE[:, get_level_slice(quantiles)]
    limits = MAX_QUANTILE_RATIO * scale[:, None, None] * np.maximum(np.abs(shape), 1)
    is_valid = (np.abs(quantiles) < limits).all(axis=(1, 2)) & quantiles.any(axis=(1, 2))
    return np.where(is_valid[:, None, None], quantiles, scale[:, None, None] * shape)


@dataclass(frozen=True)
class ScaleModel:
    fit_scale: Callable[[pd.DataFrame, int], Parameters]
    # Row t is the scale of the days after t, from the bars up to t.
    predict_scale: Callable[[Parameters, pd.DataFrame, int], Array]
    scale_grows_with_horizon: bool = False  # otherwise the parameters hold the growth up to their own horizon

    def fit(self, bars: pd.DataFrame, horizon: int) -> Parameters:
        """Return finite parameters. If no outcome is valid, the shape is 0, and every forecast is a random walk's.

        A few overlapping outcomes understate a range, so short `bars` are fitted at a shorter horizon and extrapolated.
        """
        fit_horizon = min(horizon, max((len(bars) - WARM_UP_DAY_COUNT) // (MIN_DISJOINT_OUTCOME_COUNT + 1), 1))
        parameters, growth = self._fit_horizon(bars, fit_horizon), (horizon / fit_horizon) ** 0.5
        field_factors = np.array([1, growth, growth, growth]) / (growth if self.scale_grows_with_horizon else 1)
        return parameters | {"shape": field_factors[:, None] * parameters["shape"]}

    def _fit_horizon(self, bars: pd.DataFrame, horizon: int) -> Parameters:
        parameters = self.fit_scale(bars, horizon)
        with np.errstate(all="ignore"):
            scale = self.predict_scale(parameters, bars, horizon)
            scaled_returns = (compute_target_returns(bars, horizon) / scale[:, None])[WARM_UP_DAY_COUNT:]
        finite_returns = scaled_returns[np.isfinite(scaled_returns).all(axis=1)]
        shape = np.quantile(finite_returns, LEVELS, axis=0).T if len(finite_returns) else np.zeros_like(REFERENCE_SHAPE)
        return parameters | {"shape": shape}

    def predict_quantiles(
        self, parameters: Parameters, bars: pd.DataFrame, horizon: int, fit_horizon: int, start_index: int
    ) -> Array:
        """Return the log returns (day, field, level) from `start_index`, with the `parameters` of `fit_horizon`."""
        growth = 1 if self.scale_grows_with_horizon else (horizon / fit_horizon) ** 0.5
        with np.errstate(all="ignore"):
            scale = growth * self.predict_scale(parameters, bars, horizon)[start_index:]
            return replace_failed_days(scale[:, None, None] * parameters["shape"], bars, horizon)

    def predict(self, parameters: Parameters, bars: pd.DataFrame, start_index: int, horizon: int) -> Forecast:
        quantiles = self.predict_quantiles(parameters, bars, horizon, horizon, start_index)
        return Forecast.from_log_returns(bars, start_index, horizon, quantiles)

    def create_baseline(self, name: str, title: str, description: str, required_column: str | None = None) -> Baseline:
        return Baseline(
            name=name,
            title=title,
            description=description,
            loss="pinball",
            fit=self.fit,
            predict=self.predict,
            required_column=required_column,
        )


def _predict_ewma_scale(parameters: Parameters, bars: pd.DataFrame, horizon: int) -> Array:
    return np.sqrt(compute_ewma_with_decay(compute_log_returns(bars)[:, CLOSE] ** 2, 0.94) + MIN_VARIANCE)


@lru_cache(maxsize=4)  # every horizon has the same fit
def _estimate_garch_parameters(return_bytes: bytes) -> Array:
    """Return mean, omega, alpha, gamma and beta. `return_bytes` holds float64 returns of unit variance."""
    from arch import arch_model  # the import takes a second, and only fitting needs it

    with warnings.catch_warnings(action="ignore"):
        for distribution in ("t", "normal"):
            model = arch_model(np.frombuffer(return_bytes), p=1, o=1, q=1, dist=distribution, rescale=False)
            result = model.fit(disp="off", show_warning=False)
            if result.convergence_flag == 0 and np.isfinite(result.params).all():
                return result.params.to_numpy()[:5]
    return FALLBACK_GARCH_PARAMETERS


def _fit_garch(bars: pd.DataFrame, horizon: int) -> Parameters:
    returns = compute_log_returns(bars)[1:, CLOSE]
    std = np.sqrt(returns.var() + MIN_VARIANCE)  # arch's optimiser requires a variance near 1
    mean, omega, alpha, gamma, beta = _estimate_garch_parameters((returns / std).tobytes())
    return {"garch": np.array([mean * std, omega * std**2, alpha, gamma, min(beta, 1 - 1e-9), std**2])}


def _predict_garch_scale(parameters: Parameters, bars: pd.DataFrame, horizon: int) -> Array:
    mean, omega, alpha, gamma, beta, initial_variance = parameters["garch"]
    residuals = compute_log_returns(bars)[:, CLOSE] - mean
    arch_terms = omega + (alpha + gamma * (residuals < 0)) * residuals**2
    # variance[t] = arch_terms[t] + beta * variance[t - 1], computed as the equivalent EWMA
    ewma_inputs = pd.Series(np.append(initial_variance, arch_terms / (1 - beta)))
    variance = ewma_inputs.ewm(alpha=1 - beta, adjust=False).mean().to_numpy()[1:]
    total_variance = variance
    for _ in range(horizon - 1):
        variance = omega + (alpha + gamma / 2 + beta) * variance
        total_variance = total_variance + variance
    return np.sqrt(np.maximum(total_variance, MIN_VARIANCE))


def _build_har_regressors(bars: pd.DataFrame, horizon: int) -> Array:
    """Return an intercept, and the log of the mean true range over each of HAR_WINDOW_LENGTHS."""
    true_range = np.maximum(compute_true_range(compute_log_returns(bars)), MIN_TRUE_RANGE)
    prefix_sums = np.append(0, np.cumsum(true_range))
    stop_indices = np.arange(1, len(prefix_sums))
    means = []
    for window_length in HAR_WINDOW_LENGTHS:
        window_sums = prefix_sums[stop_indices] - prefix_sums[np.maximum(stop_indices - window_length, 0)]
        means.append(window_sums / np.minimum(stop_indices, window_length))
    return np.column_stack([np.ones(len(stop_indices)), *np.log(means)])


def _build_har_earnings_regressors(bars: pd.DataFrame, horizon: int) -> Array:
    earnings_indicators = EarningsCalendar.from_bars(bars).compute_horizon_indicators(horizon)
    return np.column_stack([_build_har_regressors(bars, horizon), *earnings_indicators])


def _create_regression_model(build_regressors: Callable[[pd.DataFrame, int], Array]) -> ScaleModel:
    """Return a least-squares model of the target bar's log true range on the columns of `build_regressors`."""

    def fit_scale(bars: pd.DataFrame, horizon: int) -> Parameters:
        true_range = np.maximum(compute_true_range(compute_target_returns(bars, horizon)), MIN_TRUE_RANGE)
        targets = np.log(true_range)[WARM_UP_DAY_COUNT:]
        regressors = build_regressors(bars, horizon)[WARM_UP_DAY_COUNT:]
        has_target = np.isfinite(targets)
        return {"coefficients": np.linalg.lstsq(regressors[has_target], targets[has_target])[0]}

    def predict_scale(parameters: Parameters, bars: pd.DataFrame, horizon: int) -> Array:
        return np.exp(build_regressors(bars, horizon) @ parameters["coefficients"])

    return ScaleModel(fit_scale, predict_scale)


EWMA = ScaleModel(fit_no_parameters, _predict_ewma_scale)
GARCH = ScaleModel(_fit_garch, _predict_garch_scale, scale_grows_with_horizon=True)
HAR = _create_regression_model(_build_har_regressors)
HAR_EARNINGS = _create_regression_model(_build_har_earnings_regressors)
SCALE_MODELS = {"ewma": EWMA, "garch": GARCH, "har": HAR, "har_earnings": HAR_EARNINGS}
FORECASTERS = [
    EWMA.create_baseline("ewma", "EWMA", "an exponential mean of squared returns"),
    GARCH.create_baseline("garch", "GJR-GARCH-t", "GJR-GARCH with t errors"),
    HAR.create_baseline("har", "HAR", "a regression on the recent true ranges"),
    HAR_EARNINGS.create_baseline(
        "har_earnings",
        "HAR with earnings dates",
        "HAR that also knows when a report is due",
        required_column=SESSIONS_TO_EARNINGS,
    ),
]
