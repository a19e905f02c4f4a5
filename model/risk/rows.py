"""Risk estimates as rows, in the columns of `risk --out`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from .backtest import CANDIDATE, RiskBacktest
from .estimation import RiskEstimate
from .measures import RISK_LEVELS
from .portfolio import Portfolio

RISK_COLUMNS = ["scope", "ticker", "quantity", "value", "as_of", "date", "horizon", "level", "var", "es", "pnl"]
PORTFOLIO_SCOPE, POSITION_SCOPE = "portfolio", "position"
_COLUMN_TYPES = {"ticker": "str", "as_of": "M8[us]", "date": "M8[us]"} | dict.fromkeys(("quantity", "pnl"), "float")


def _concatenate_rows(tables: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    rows = pd.concat(map(pd.DataFrame, tables), ignore_index=True)
    return rows.reindex(columns=RISK_COLUMNS).astype(_COLUMN_TYPES)


def build_risk_rows(portfolio: Portfolio, estimates: Sequence[RiskEstimate]) -> pd.DataFrame:
    """Return the last day of `estimates`: for each horizon and level, the portfolio's row and then its positions'."""
    end_dates = {
        horizon: [portfolio.get_end_date(horizon), *(day for _, day in portfolio.list_position_periods(horizon))]
        for horizon in (estimate.horizon for estimate in estimates)
    }
    positions = portfolio.positions
    as_of_dates = [position.bars.index[-1] for position in positions]
    columns = {
        "scope": [PORTFOLIO_SCOPE] + [POSITION_SCOPE] * len(positions),
        "ticker": [None, *(position.ticker for position in positions)],
        "quantity": [np.nan, *(position.quantity for position in positions)],
        "value": [portfolio.values.sum(), *portfolio.values],
        "as_of": [max(as_of_dates), *as_of_dates],
    }
    return _concatenate_rows(
        [
            columns
            | {
                "date": end_dates[estimate.horizon],
                "horizon": estimate.horizon,
                "level": level,
                "var": estimate.var[-1, index] * np.append(1, estimate.shares[-1]),
                "es": estimate.es[-1, index] * np.append(1, estimate.shares[-1]),
            }
            for estimate in estimates
            for index, level in enumerate(RISK_LEVELS)
        ]
    )


def build_riskless_rows(horizons: Sequence[int]) -> pd.DataFrame:
    """Return the rows of a portfolio without positions."""
    columns = {"scope": PORTFOLIO_SCOPE, "value": 0.0, "level": RISK_LEVELS, "var": 0.0, "es": 0.0}
    return _concatenate_rows([columns | {"horizon": horizon} for horizon in horizons])


def build_backtest_rows(portfolio: Portfolio, backtests: Sequence[RiskBacktest]) -> pd.DataFrame:
    """Return the portfolio's row for each horizon, day and level of `backtests`."""
    return _concatenate_rows(
        [
            {
                "scope": PORTFOLIO_SCOPE,
                "value": portfolio.values.sum(),
                "as_of": backtest.as_of.repeat(len(RISK_LEVELS)),
                "date": backtest.end_dates.repeat(len(RISK_LEVELS)),
                "horizon": backtest.horizon,
                "level": np.tile(RISK_LEVELS, len(backtest.pnl)),
                "var": backtest.risk_by_method[CANDIDATE][0].ravel(),
                "es": backtest.risk_by_method[CANDIDATE][1].ravel(),
                "pnl": backtest.pnl.repeat(len(RISK_LEVELS)),
            }
            for backtest in backtests
        ]
    )
