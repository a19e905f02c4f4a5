"""The VaR and the expected shortfall of a distribution of profits."""

from collections.abc import Iterator

import numpy as np

from ..data.bars import Array
from ..distribution import QuantileDistribution
from ..forecasters.forecast import LEVELS

RISK_LEVELS = np.array([0.95, 0.975, 0.99])
MAX_LOSS_FRACTION = 0.999  # of the notional of a QuantileDistribution, whose prices must be positive


def compute_var_and_es(pnl_quantiles: Array, gross_values: Array, is_short: bool) -> tuple[Array, Array]:
    """Return the VaR and the expected shortfall of `pnl_quantiles` (day, level of LEVELS), as (day, risk level).

    Both are positive for a loss. The profits are those of one position of `gross_values` in a QuantileDistribution, so
    a portfolio of one ticker has the quantiles of that ticker's forecast.
    """
    changes = -pnl_quantiles[:, ::-1] if is_short else pnl_quantiles
    notionals = np.maximum(gross_values, -changes[:, 0] / MAX_LOSS_FRACTION)
    distribution = QuantileDistribution(LEVELS, 1 + changes / np.where(notionals > 0, notionals, 1)[:, None])
    levels = RISK_LEVELS[:, None]
    var = distribution.ppf(levels) - 1 if is_short else 1 - distribution.ppf(1 - levels)
    return (notionals * var).T, (notionals * distribution.compute_expected_shortfall(1.0, levels, is_short)).T


def iterate_known_outcomes(outcomes: Array, horizon: int, window_length: int, day_count: int) -> Iterator[Array]:
    """Yield, for each of the last `day_count` days, the finite ones of the last `window_length` known `outcomes`.

    Element t of `outcomes` is known `horizon` days after day t.
    """
    for day_index in range(len(outcomes) - day_count, len(outcomes)):
        stop_index = max(day_index - horizon + 1, 0)
        window = outcomes[max(stop_index - window_length, 0) : stop_index]
        yield window[np.isfinite(window)]
