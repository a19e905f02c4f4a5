"""The state of the US market, from SPY and the VIX, as columns of a ticker's bars and as features."""

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, Array, Mask, detect_close_only_days
from ..data.memoization import memoize_by_frame
from ..data.returns import compute_ewma, compute_log_returns
from .base import WARM_UP_DAY_COUNT, BaseFeatures, compute_base_features

MARKET_PREFIX = "market:"  # of column and feature names
TICKER_FEATURE_PREFIX = "ticker_"  # of the ticker's own features among the market features
_SPY_FEATURE_NAMES = ["close_move", "close_move_size", "true_range", "range_of_days", "range_of_weeks", "trend_of_days"]
_TICKER_FEATURE_NAMES = ["close_move", "close_move_size", "true_range", "range_of_days", "trend_of_days"]
_VIX_HALF_LIVES = (3, 10, 100)
_STATE_NAMES = [*_SPY_FEATURE_NAMES, "log_close", "log_scale", "log_vix", "vix_change"]
_STATE_NAMES += [f"vix_minus_ewma_{days}_days" for days in _VIX_HALF_LIVES]
TYPICAL_VIX = 18
TYPICAL_VIX_PER_RANGE = 1500  # the VIX divided by SPY's recent log true range
CORRELATION_HALF_LIFE = 120
FULL_EXPOSURE_CORRELATION = 0.5  # below it, the features shrink in proportion
FEATURE_SCALE = 0.5  # all tickers share these features, so they have few independent samples and need more weight decay
REFERENCE_DAY_COUNT = 250


def compute_market_state(spy_bars: pd.DataFrame, vix_bars: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each US session that both `spy_bars` and `vix_bars` have, from the bars up to that session.

    A session has no row if SPY has only closes, which would understate its range.
    """
    spy_features, log_vix = compute_base_features(spy_bars), np.log(vix_bars["close"].to_numpy(np.float64))
    spy_columns = {name: spy_features.columns[name] for name in _SPY_FEATURE_NAMES}
    spy_columns |= {"log_close": np.log(spy_bars["close"].to_numpy()), "log_scale": np.log(spy_features.scale)}
    vix_columns = {"log_vix": log_vix, "vix_change": np.diff(log_vix, prepend=log_vix[0])}
    vix_columns |= {f"vix_minus_ewma_{days}_days": log_vix - compute_ewma(log_vix, days) for days in _VIX_HALF_LIVES}
    state = pd.DataFrame(spy_columns, spy_bars.index).join(pd.DataFrame(vix_columns, vix_bars.index), how="inner")
    state = state[WARM_UP_DAY_COUNT:].drop(spy_bars.index[detect_close_only_days(spy_bars)], errors="ignore")
    return state.add_prefix(MARKET_PREFIX).astype(np.float32)


def add_market_columns(bars: pd.DataFrame, state: pd.DataFrame, us_session_dates: pd.Index) -> pd.DataFrame:
    """Return `bars` with the rows of `state`, which are NaN for a session that it lacks.

    `us_session_dates` has, for each bar, the date of the latest US session that had closed by that bar's close.
    """
    return pd.concat([bars, state.reindex(us_session_dates).set_axis(bars.index)], axis=1)


def get_market_mask(bars: pd.DataFrame) -> Mask:
    """Return the days on which `bars` has the market's state."""
    column_name = f"{MARKET_PREFIX}log_vix"
    return bars[column_name].notna().to_numpy() if column_name in bars else np.zeros(len(bars), bool)


@memoize_by_frame
def _get_state_columns(bars: pd.DataFrame) -> dict[str, Array]:
    """Return the columns of `compute_market_state` by their names without the prefix. They are NaN if absent."""
    return {
        name: bars[MARKET_PREFIX + name].to_numpy(np.float64)
        if MARKET_PREFIX + name in bars
        else np.full(len(bars), np.nan)
        for name in _STATE_NAMES
    }


def _compute_correlation(bars: pd.DataFrame, state: dict[str, Array], scale: Array) -> Array:
    """Return the long-term correlation of the close's returns with SPY's, each relative to its recent range."""
    market_moves = np.diff(state["log_close"], prepend=np.nan) / np.exp(state["log_scale"])
    moves = np.where(np.isnan(market_moves), np.nan, compute_log_returns(bars)[:, CLOSE] / scale)
    covariance, variance, market_variance = (
        compute_ewma(products, CORRELATION_HALF_LIFE) for products in (moves * market_moves, moves**2, market_moves**2)
    )
    return covariance / np.sqrt(variance * market_variance + 1e-12)


def compute_market_features(bars: pd.DataFrame, base_features: BaseFeatures) -> dict[str, Array]:
    """Return the features of the market's state. They are 0 without it, and for a ticker that does not follow SPY.

    Some of the ticker's own features are among them, because those matter less once the market's are known.
    """
    state = _get_state_columns(bars)
    correlation = _compute_correlation(bars, state, base_features.scale)
    relative_range = np.log(base_features.scale) - state["log_scale"]
    columns = {name: state[name] for name in _SPY_FEATURE_NAMES} | {
        "close_move_size": 2 * state["close_move_size"] - 1,
        "true_range": 2 * state["true_range"] + 0.2,
        "vix_level": 2 * (state["log_vix"] - np.log(TYPICAL_VIX)),
        "vix_change": 12 * state["vix_change"],
        "vix_minus_ewma_3_days": 10 * state["vix_minus_ewma_3_days"],
        "vix_minus_ewma_10_days": 6 * state["vix_minus_ewma_10_days"],
        "vix_minus_ewma_100_days": 3 * state["vix_minus_ewma_100_days"],
        "vix_to_range": 5 * (state["log_vix"] - state["log_scale"] - np.log(TYPICAL_VIX_PER_RANGE)),
        "relative_range_of_weeks": 4 * (relative_range - compute_ewma(relative_range, 60)),
        "correlation": 4 * (correlation - 0.55),
        "intercept": np.ones(len(bars)),
        **{TICKER_FEATURE_PREFIX + name: base_features.columns[name] for name in _TICKER_FEATURE_NAMES},
    }
    weights = FEATURE_SCALE * get_market_mask(bars) * (correlation / FULL_EXPOSURE_CORRELATION).clip(0, 1)
    features = np.nan_to_num(weights * np.array(list(columns.values())))
    return {MARKET_PREFIX + name: column for name, column in zip(columns, features, strict=True)}


def compute_market_log_effect(bars: pd.DataFrame, scale: Array) -> float:
    """Return the log of the factor by which the market's recent range, against its usual one, raises `scale`.

    In a one-factor model, the squared correlation is the part of the ticker's usual variance that follows SPY's.
    """
    if not get_market_mask(bars)[-1]:
        return 0.0
    state = _get_state_columns(bars)
    r_squared = np.nan_to_num(_compute_correlation(bars, state, scale)[-1]) ** 2
    variance_ratio = np.exp(2 * (state["log_scale"][-1] - np.nanmean(state["log_scale"][-REFERENCE_DAY_COUNT:])))
    return float(np.log(1 - r_squared + r_squared * variance_ratio) / 2)
