"""The main cause of an unusual range, from the terms of the model's forecast."""

import math
from enum import StrEnum

from model.forecasters.forecast import RangeFactors

MIN_WIDE_RATIO, MAX_NARROW_RATIO = 1.5, 0.6  # of a range to the ticker's usual one
MIN_RECENT_LOG_RATIO = 0.1  # of the recent true range to the usual one, for it to be a cause


class RangeCause(StrEnum):
    """The values are printed by --json."""

    EARNINGS = "earnings"
    INFERRED_EARNINGS = "inferred_earnings"
    MARKET = "market"
    TICKER_MOVES = "ticker_moves"
    SHORT_HISTORY = "short_history"


def find_range_cause(
    width_ratio: float, factors: RangeFactors, recent_ratio: float, has_short_history: bool
) -> RangeCause | None:
    """Return the cause with the largest part in `width_ratio`, or None if the range is near its usual width.

    The part that `factors` leave unexplained is the ticker's moves, if `recent_ratio`, its recent true range divided by
    its usual one, agrees. Otherwise it is the caution that a short history needs, or there is no cause to name.
    """
    if math.isnan(width_ratio) or MAX_NARROW_RATIO < round(width_ratio, 1) < MIN_WIDE_RATIO or not width_ratio:
        return None
    log_effects = {
        RangeCause.EARNINGS: math.log(factors.earnings),
        RangeCause.INFERRED_EARNINGS: math.log(max(factors.inferred_earnings, 1)),
        RangeCause.MARKET: math.log(factors.market),
    }
    log_effects[RangeCause.TICKER_MOVES] = math.log(width_ratio) - sum(log_effects.values())
    sign = 1 if width_ratio > 1 else -1
    cause = max(log_effects, key=lambda cause: sign * log_effects[cause])
    if cause is not RangeCause.TICKER_MOVES or sign * math.log(recent_ratio) > MIN_RECENT_LOG_RATIO:
        return cause
    return RangeCause.SHORT_HISTORY if has_short_history and width_ratio > 1 else None
