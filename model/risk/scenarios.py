"""What today's positions would have lost in the worst periods of their history."""

from dataclasses import dataclass
from datetime import date
from itertools import compress

import numpy as np

from .portfolio import Portfolio


@dataclass(frozen=True)
class PastLoss:
    horizon: int
    start_date: date  # the first session of the period
    end_date: date
    loss: float
    missing_tickers: list[str]  # the positions without prices at the time, which the loss omits


def find_worst_periods(portfolio: Portfolio, horizon: int, period_count: int) -> list[PastLoss]:
    """Return up to `period_count` of the largest losses over `horizon` sessions, of periods that do not overlap."""
    position_pnl, dates = portfolio.compute_position_pnl(horizon), portfolio.sessions.date
    pnl, losses = np.nansum(position_pnl, axis=1), list[PastLoss]()
    while len(losses) < period_count and pnl[index := int(pnl.argmin())] < 0:
        missing_tickers = [position.ticker for position in compress(portfolio.positions, np.isnan(position_pnl[index]))]
        losses.append(PastLoss(horizon, dates[index + 1], dates[index + horizon], -float(pnl[index]), missing_tickers))
        pnl[max(index - horizon + 1, 0) : index + horizon] = 0
    return losses
