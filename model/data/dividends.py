"""The dividend that makes the last adjusted return differ from the quoted one."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from .adjustment import MIN_LARGE_SPLIT, PRICE_ROUNDING_TOLERANCE

MIN_DIVIDEND_FRACTION = 0.0005  # a smaller one is below the precision of a displayed return


@dataclass(frozen=True)
class Dividend:
    ex_date: date
    fraction: float  # of the previous quoted close


def find_last_bar_dividend(raw_rows: pd.DataFrame, bars: pd.DataFrame) -> Dividend | None:
    """Return the dividend by which `bars` adjusts the close before its last one, or None if there is none.

    `raw_rows` are the source's rows. Their column dividend or adj_close must confirm it, and a split excludes it.
    """
    rows = raw_rows[raw_rows.index.isin(bars.index[-2:])].sort_index()
    rows = rows[~rows.index.duplicated(keep="last")].reindex(columns=["close", "adj_close", "dividend", "split"])
    closes, adjusted_closes, dividends, split_ratios = rows.to_numpy(np.float64).T
    if len(rows) < 2 or not (closes > 0).all() or (split_ratios[1] > 0 and split_ratios[1] != 1):
        return None
    applied_factors, source_factors = bars["close"].to_numpy()[-2:] / closes, adjusted_closes / closes
    fraction = float(1 - applied_factors[0] / applied_factors[1])
    adjusted_close_step = (source_factors[1] - source_factors[0]) * closes[0]  # in the price's currency unit
    is_confirmed = dividends[1] > 0 or adjusted_close_step > PRICE_ROUNDING_TOLERANCE
    is_plausible = MIN_DIVIDEND_FRACTION <= fraction < -np.expm1(-MIN_LARGE_SPLIT) or (
        dividends[1] > 0 and fraction >= MIN_DIVIDEND_FRACTION
    )
    return Dividend(bars.index[-1].date(), fraction) if is_confirmed and is_plausible else None
