"""One ticker's input matrices for the calibrated network. A model selects its features by name."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.bars import Array
from ..data.earnings import SESSIONS_TO_EARNINGS
from ..data.exogenous import EXOGENOUS_PREFIX, list_exogenous_names
from ..data.memoization import memoize_by_frame
from ..errors import UserError
from .base import compute_base_features, compute_trend_and_season_features
from .earnings import HORIZON_FEATURE_NAMES, MULTIPLICATIVE_FEATURE_NAMES, EarningsFeatures
from .exogenous import compute_exogenous_features
from .market import compute_market_features
from .quarterly_lags import compute_quarterly_lags

MAX_FEATURE_MAGNITUDE = 3


@dataclass(frozen=True)
class FeatureMatrix:
    names: tuple[str, ...]
    values: np.ndarray  # (day, feature)
    market_names: tuple[str, ...]
    market_values: np.ndarray  # (day, feature); all 0 on a day without market inputs
    scale: Array  # (day,): the unit of the forecasts
    earnings: EarningsFeatures | None

    def compute_horizon_features(self, horizons: np.ndarray, start_index: int) -> np.ndarray:
        """Return the earnings features of the days from `start_index`, as (horizon, day, feature)."""
        if not self.earnings:
            return np.zeros((len(horizons), len(self.scale) - start_index, 0), np.float32)
        return self.earnings.compute_horizon_features(horizons, start_index)


def _select_columns(columns: dict[str, np.ndarray], names: Sequence[str], day_count: int) -> np.ndarray:
    """Return the `columns` of `names`, clipped, as float32 with shape (day, feature)."""
    if unknown_names := [name for name in names if name not in columns]:
        raise UserError(f"This version of nextbar has no feature {unknown_names[0]!r}. Upgrade nextbar.")
    features = np.array([columns[name] for name in names], np.float32).reshape(len(names), day_count)
    return features.clip(-MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE).T.copy()


@memoize_by_frame
def compute_feature_matrix(
    bars: pd.DataFrame,
    names: tuple[str, ...] | None = None,
    market_names: tuple[str, ...] | None = None,
    horizon_names: tuple[str, ...] = HORIZON_FEATURE_NAMES,
) -> FeatureMatrix:
    """Return the features with `names` and `market_names`, by default all. Without `horizon_names`, ignore earnings."""
    exogenous_names = list_exogenous_names(bars.columns if names is None else names)
    if missing_names := [name for name in exogenous_names if EXOGENOUS_PREFIX + name not in bars]:
        raise UserError(f"This model was trained with the input {', '.join(missing_names)}, which is missing.")
    if not horizon_names:
        bars = bars.drop(columns=SESSIONS_TO_EARNINGS, errors="ignore")
    base = compute_base_features(bars)
    earnings = EarningsFeatures.from_bars(bars, base, is_additive=horizon_names != MULTIPLICATIVE_FEATURE_NAMES)
    is_undated = earnings.calendar.is_undated
    columns = (
        base.columns
        | compute_trend_and_season_features(bars, base)
        | {name: is_undated * column for name, column in compute_quarterly_lags(base, bars.index).items()}
        | earnings.compute_past_features()
        | compute_exogenous_features(bars, exogenous_names)
    )
    market_columns = compute_market_features(bars, base) if market_names is None or market_names else {}
    names = tuple(columns if names is None else names)
    market_names = tuple(market_columns if market_names is None else market_names)
    return FeatureMatrix(
        names,
        _select_columns(columns, names, len(bars)),
        market_names,
        _select_columns(market_columns, market_names, len(bars)),
        base.scale,
        earnings if horizon_names else None,
    )
