"""Features of exogenous series."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ..data.bars import Array
from ..data.exogenous import EXOGENOUS_PREFIX
from ..data.returns import compute_ewma


def _normalize_by_rms(values: Array, half_life: float) -> Array:
    """Return `values` divided by their exponentially weighted root mean square."""
    return values / np.sqrt(compute_ewma(values**2, half_life) + 1e-12)


def compute_exogenous_features(bars: pd.DataFrame, exogenous_names: Iterable[str]) -> dict[str, Array]:
    """Return four scale-free features for each of `exogenous_names`. They are 0 where the series is missing."""
    features: dict[str, Array] = {}
    for name in exogenous_names:
        # arcsinh approximates a logarithm for a price, and is defined for every real number.
        values = np.arcsinh(bars[EXOGENOUS_PREFIX + name].to_numpy(float))
        changes = np.diff(values, prepend=np.nan)
        short_term_volatility = compute_ewma(np.abs(changes), 2.5)
        long_term_volatility = compute_ewma(np.abs(changes), 20)
        columns = {
            "against_weeks": _normalize_by_rms(values - compute_ewma(values, 10), 250),
            "against_year": _normalize_by_rms(values - compute_ewma(values, 250), 250),
            "change": np.arcsinh(_normalize_by_rms(changes, 60)),
            "unrest": 2 * np.log((short_term_volatility + 1e-9) / (long_term_volatility + 1e-9)),
        }
        for feature_name, column in columns.items():
            features[f"{EXOGENOUS_PREFIX}{name}|{feature_name}"] = np.nan_to_num(column)
    return features
