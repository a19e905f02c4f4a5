"""A portfolio's risk from each day of a past period, at constant position values, beside the baselines'."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd

from ..data.bars import Array
from ..errors import UserError
from ..evaluation.periods import Period
from ..evaluation.significance import compute_diebold_mariano_p_value
from .baselines import estimate_baseline_risk
from .estimation import estimate_factor_risk, forecast_factors
from .factors import Predictor
from .portfolio import Portfolio
from .scoring import LevelScore, compute_daily_pinball_losses, score_risk

CANDIDATE = "nextbar"
MIN_FIT_SESSION_COUNT = 100


@dataclass(frozen=True, eq=False)
class RiskBacktest:
    """One horizon's estimates and outcomes, in the portfolio's currency."""

    horizon: int
    as_of: pd.DatetimeIndex
    end_dates: pd.DatetimeIndex
    pnl: Array  # (day,)
    risk_by_method: dict[str, tuple[Array, Array]]  # the VaR and the expected shortfall, as (day, risk level)
    entry_dates: dict[str, date | None]  # of the positions that lack a forecast on the first day; None if on all

    @cached_property
    def scores_by_method(self) -> dict[str, list[LevelScore]]:
        return {name: score_risk(self.pnl, *risk, self.horizon) for name, risk in self.risk_by_method.items()}

    @cached_property
    def daily_losses(self) -> pd.DataFrame:
        """The pinball losses, with a column for each method."""
        return pd.DataFrame(
            {name: compute_daily_pinball_losses(self.pnl, var) for name, (var, _) in self.risk_by_method.items()}
        )

    @property
    def best_baseline(self) -> str:
        return str(self.daily_losses.drop(columns=CANDIDATE).mean().idxmin())

    def compare_with(self, baseline: str) -> tuple[float, float | None]:
        """Return how far the pinball loss lies below that of `baseline`, as a fraction, and the p-value of that."""
        losses, baseline_losses = (self.daily_losses[name].to_numpy() for name in (CANDIDATE, baseline))
        gain = 1 - losses.mean() / baseline_losses.mean() if baseline_losses.any() else 0.0
        return float(gain), compute_diebold_mariano_p_value(losses - baseline_losses, self.horizon)


def backtest_risk(
    portfolio: Portfolio, predict: Predictor, horizons: Sequence[int], test_period: Period, fit_end_date: date
) -> list[RiskBacktest]:
    """Return a backtest for each of `horizons`, of the outcomes that lie within `test_period`.

    `predict` must have been fitted on the days up to `fit_end_date`, as the baselines are. A position counts from its
    first forecast.
    """
    sessions, test_slice = portfolio.sessions, test_period.get_row_slice(portfolio.sessions)
    first_index, gross_value = test_slice.start - 1, np.abs(portfolio.values).sum()
    day_count = len(sessions) - first_index
    daily_pnl = portfolio.compute_position_pnl(1)
    start_index = int(np.isfinite(daily_pnl).any(axis=1).argmax())
    fit_count = Period(end=fit_end_date).get_row_slice(sessions).stop - start_index
    test_count = test_slice.stop - test_slice.start
    if fit_count < MIN_FIT_SESSION_COUNT or test_count < max(horizons):
        raise UserError(
            f"The portfolio has {max(fit_count, 0)} sessions before the test period and {test_count} in it. "
            f"It needs {MIN_FIT_SESSION_COUNT} and {max(horizons)}. Choose another --test or --horizon."
        )
    factors = forecast_factors(portfolio, predict, horizons, day_count)
    is_held = np.isfinite(portfolio.prices)
    is_held[-len(factors.is_held) :] = factors.is_held
    daily_returns = np.append(0, np.nansum(daily_pnl * is_held, axis=1)[start_index:-1]) / gross_value
    entry_dates = {
        position.ticker: sessions[first_index + held_days.argmax()].date() if held_days.any() else None
        for position, held_days in zip(portfolio.positions, is_held[first_index : test_slice.stop].T, strict=True)
        if not held_days[0]
    }
    backtests = []
    for estimate in estimate_factor_risk(factors, portfolio.values, horizons, day_count):
        horizon = estimate.horizon
        pnl = np.nansum(portfolio.compute_position_pnl(horizon) * is_held, axis=1)
        baselines = estimate_baseline_risk(
            daily_returns, pnl[start_index:] / gross_value, horizon, fit_count, day_count
        )
        risk_by_method = {CANDIDATE: (estimate.var, estimate.es)}
        risk_by_method |= {name: (gross_value * var, gross_value * es) for name, (var, es) in baselines.items()}
        outcome_count = test_slice.stop - horizon - first_index
        backtests.append(
            RiskBacktest(
                horizon,
                sessions[first_index:][:outcome_count],
                sessions[first_index + horizon :][:outcome_count],
                pnl[first_index:][:outcome_count],
                {name: (var[:outcome_count], es[:outcome_count]) for name, (var, es) in risk_by_method.items()},
                entry_dates,
            )
        )
    return backtests
