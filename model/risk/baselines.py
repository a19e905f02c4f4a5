"""The standard VaR methods, which see only the past profits of the portfolio as a whole."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..data.bars import FIELDS, Array
from ..forecasters.range_baselines import EWMA, GARCH
from .estimation import SHAPE_WINDOW_LENGTH
from .measures import RISK_LEVELS, iterate_known_outcomes

HISTORICAL, RISKMETRICS, GJR_GARCH = "historical", "riskmetrics", "gjr_garch"
HISTORICAL_WINDOW_LENGTH = 250


def _compute_empirical_risk(outcomes: Array, horizon: int, window_length: int, day_count: int) -> tuple[Array, Array]:
    """Return the VaR and the expected shortfall (day, risk level) of the `outcomes` that are known on each day."""
    var, es = np.zeros((2, day_count, len(RISK_LEVELS)))
    for index, window in enumerate(iterate_known_outcomes(outcomes, horizon, window_length, day_count)):
        if len(window):
            var[index] = np.quantile(-window, RISK_LEVELS)
            es[index] = [np.mean(-window[-window >= threshold]) for threshold in var[index]]
    return var, es


def estimate_baseline_risk(
    daily_returns: Array, outcomes: Array, horizon: int, fit_count: int, day_count: int
) -> dict[str, tuple[Array, Array]]:
    """Return each baseline's VaR and expected shortfall (day, risk level), from each of the last `day_count` days.

    Element t of `daily_returns` ends on day t, and that of `outcomes` covers the `horizon` sessions after it. GARCH is
    fitted on the first `fit_count` days.
    """
    # The scale models read log returns, so these bars have `daily_returns` as theirs.
    bars = pd.DataFrame(dict.fromkeys(FIELDS, np.exp(np.cumsum(daily_returns))))
    ewma_scales = horizon**0.5 * EWMA.predict_scale({}, bars, horizon)[-day_count:, None]
    garch_scales = GARCH.predict_scale(GARCH.fit_scale(bars[:fit_count], horizon), bars, horizon)
    garch_var, garch_es = _compute_empirical_risk(outcomes / garch_scales, horizon, SHAPE_WINDOW_LENGTH, day_count)
    z_scores = ndtri(RISK_LEVELS)
    normal_es = np.exp(-(z_scores**2) / 2) / np.sqrt(2 * np.pi) / (1 - RISK_LEVELS)
    return {
        HISTORICAL: _compute_empirical_risk(outcomes, horizon, HISTORICAL_WINDOW_LENGTH, day_count),
        RISKMETRICS: (ewma_scales * z_scores, ewma_scales * normal_es),
        GJR_GARCH: (garch_scales[-day_count:, None] * garch_var, garch_scales[-day_count:, None] * garch_es),
    }
