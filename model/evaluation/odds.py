"""The probability that a price is reached, from the distributions of a forecast's low, high and close."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, HIGH, LOW, Array
from ..distribution import QuantileDistribution
from ..errors import UserError
from ..forecasters.forecast import LEVELS, QUANTILE_COLUMNS, Forecast, get_level_slice

# The tails beyond the outermost levels held down to this fraction of them, for up to MAX_CHECKED_TAIL_HORIZON sessions.
CHECKED_TAIL_FRACTION = 0.1
MAX_CHECKED_TAIL_HORIZON = 5
# A stop is rounded to its market's tick if that is at most the first fraction of the close's standard deviation.
# Otherwise it is rounded to a power of ten of at most the second fraction.
MAX_MARKET_TICK_FRACTION = 0.5
MAX_FINE_TICK_FRACTION = 0.02
MAX_STOP_CHANCE = 0.5
# A fractional position size has this many significant digits, and no more decimals than a bitcoin.
SIZE_DIGIT_COUNT = 6
MAX_SIZE_DECIMAL_COUNT = 8


@dataclass(frozen=True)
class ProbabilityEstimate:
    value: float
    is_bound: bool = False  # whether the probability is closer to 0 or 1 than `value`, and too extreme to state

    def __str__(self) -> str:
        qualifier = "under " if self.value < 0.5 else "over "
        decimal_count = int(round(min(self.value, 1 - self.value), 3) < 0.01)
        return f"{qualifier if self.is_bound else ''}{self.value:.{decimal_count}%}"


def get_min_probability(horizon: int, min_level: float = LEVELS[0]) -> float:
    """Return the smallest probability that the odds state, for a forecast whose lowest quantile has `min_level`."""
    return round(float(min_level) * (CHECKED_TAIL_FRACTION if horizon <= MAX_CHECKED_TAIL_HORIZON else 1), 12)


def check_chance(chance: float, horizon: int, min_level: float = LEVELS[0]) -> None:
    """Raise UserError if `chance` exceeds MAX_STOP_CHANCE, or is too small for the odds to state it at `horizon`."""
    if chance > MAX_STOP_CHANCE:
        raise UserError(
            f"--chance {100 * chance:g}% is above {MAX_STOP_CHANCE:.0%}. It is the chance that the stop is touched, "
            "and such a likely price is near the last close or on its wrong side. "
            f"For a stop that holds {100 * chance:g}% of the time, give --chance {100 * (1 - chance):g}%."
        )
    bound = get_min_probability(horizon, min_level)
    if round(chance, 12) < bound:
        period = (
            f"{'up to' if horizon <= MAX_CHECKED_TAIL_HORIZON else 'more than'} {MAX_CHECKED_TAIL_HORIZON} sessions"
        )
        raise UserError(
            f"--chance {100 * chance:g}% is beyond the odds that have been verified. "
            f"For {period}, give a chance from {100 * bound:g}% to {MAX_STOP_CHANCE:.0%}."
        )


def _build_distribution(forecast: Forecast, field_indices: list[int]) -> QuantileDistribution:
    """Return the distributions of `field_indices`, with the shape (day, field)."""
    assert forecast.quantiles is not None
    return QuantileDistribution(LEVELS[get_level_slice(forecast.quantiles)], forecast.quantiles[:, field_indices])


def compute_odds(
    forecast: Forecast, price: float, is_below: bool
) -> tuple[ProbabilityEstimate | None, ProbabilityEstimate]:
    """Return the probabilities that `price` is touched and that the close is beyond it, for the last day of `forecast`.

    `is_below` selects the direction: the low and close at or below `price`, or else the high and close above it. The
    first is None for a ticker that has only closes.
    """
    distribution = _build_distribution(forecast, [LOW if is_below else HIGH, CLOSE])
    cdf = distribution.cdf(price)[-1]
    touch_probability, close_probability = cdf if is_below else 1 - cdf
    bound = get_min_probability(forecast.horizon, distribution.levels[0])

    def create_estimate(probability: float) -> ProbabilityEstimate:
        return ProbabilityEstimate(float(np.clip(probability, bound, 1 - bound)), not bound < probability < 1 - bound)

    # The two tails are extrapolated separately, and a close beyond the price has touched it.
    touch_estimate = None if np.isnan(touch_probability) else create_estimate(max(touch_probability, close_probability))
    return touch_estimate, create_estimate(close_probability)


def compute_stop_prices(forecast: Forecast, chance: float, is_below: bool) -> Array:
    """Return, for each day of `forecast`, the price that is touched with probability `chance`.

    This inverts `compute_odds`. For a ticker that has only closes, `chance` is that of a close beyond the price.
    """
    distribution = _build_distribution(forecast, [LOW if is_below else HIGH, CLOSE])
    check_chance(chance, forecast.horizon, distribution.levels[0])
    prices = distribution.ppf(chance if is_below else 1 - chance)
    return (np.fmin if is_below else np.fmax).reduce(prices, axis=1)


def compute_annual_volatility(forecast: Forecast, sessions_per_year: int) -> float:
    """Return the standard deviation of the log close for the last day of `forecast`, scaled to a year."""
    volatility = _build_distribution(forecast, [CLOSE]).compute_volatility()[-1, 0]
    return float(volatility * math.sqrt(sessions_per_year / forecast.horizon))


def choose_decimal_count(forecast: Forecast, market_decimal_count: int | None) -> int:
    """Return the decimals of a stop for the last day of `forecast`.

    They are `market_decimal_count`, unless that is None, or the price is below 1 or moves by only a few such ticks.
    """
    last_close = forecast.last_close[-1]
    standard_deviation = last_close * _build_distribution(forecast, [CLOSE]).compute_volatility()[-1, 0]
    max_tick = MAX_MARKET_TICK_FRACTION * standard_deviation
    if market_decimal_count is not None and last_close >= 1 and 10**-market_decimal_count <= max_tick:
        return market_decimal_count
    return max(2, -math.floor(math.log10(MAX_FINE_TICK_FRACTION * standard_deviation)))


def compute_rounded_stop(forecast: Forecast, chance: float, is_below: bool, decimal_count: int) -> float:
    """Return the last of `compute_stop_prices` as the nearest positive price with `decimal_count` decimals.

    If the odds of that price are only a bound, and those of the tick on the other side are not, return the latter.
    """
    exact_price, tick = float(compute_stop_prices(forecast, chance, is_below)[-1]), 10.0**-decimal_count
    nearest_price = max(round(exact_price, decimal_count), tick)
    for price in (
        nearest_price,
        round(nearest_price + math.copysign(tick, exact_price - nearest_price), decimal_count),
    ):
        touch_probability, close_probability = compute_odds(forecast, price, is_below)
        if not (touch_probability or close_probability).is_bound:
            return price
    return nearest_price


def _compute_loss_per_share(entry_price: float, stop_price: float, is_short: bool) -> float | None:
    """Return the loss of one share at `stop_price`, or None if it loses nothing there."""
    loss_per_share = stop_price - entry_price if is_short else entry_price - stop_price
    # A close that was stored as a float32 differs from the traded price by up to 6e-8 of it.
    return loss_per_share if loss_per_share > 1e-7 * entry_price else None


def check_stop_side(stop_price: float, last_close: float, chance: float, is_below: bool) -> None:
    """Raise UserError unless `stop_price`, which has `chance`, is beyond `last_close` on the side of `is_below`."""
    if _compute_loss_per_share(last_close, stop_price, is_short=not is_below) is None:
        raise UserError(
            f"--chance {100 * chance:g}% gives the stop {stop_price:.8g}, which is not "
            f"{'below' if is_below else 'above'} the last close of {last_close:.7g} and would trigger at once. "
            "Give a smaller chance."
        )


def compute_share_count(
    max_loss: float, entry_price: float, stop_price: float, is_short: bool, *, is_fractional: bool = False
) -> float | None:
    """Return the most shares that lose at most `max_loss` at `stop_price`, or None if they lose nothing there.

    The count is rounded down: to an integer, or if `is_fractional` to SIZE_DIGIT_COUNT significant digits.
    """
    if (loss_per_share := _compute_loss_per_share(entry_price, stop_price, is_short)) is None:
        return None
    share_count = max_loss / loss_per_share * (1 + 1e-9)
    if not is_fractional or not 0 < share_count < 10**SIZE_DIGIT_COUNT:
        return math.floor(share_count)
    scale: int = 10 ** min(SIZE_DIGIT_COUNT - 1 - math.floor(math.log10(share_count)), MAX_SIZE_DECIMAL_COUNT)
    return math.floor(share_count * scale) / scale


def compute_touch_rates(rows: pd.DataFrame) -> list[dict[str, float]]:
    """Return, for each level up to 0.5, the fractions of `rows` that touched the price with that stated probability.

    For the low, that price is the level's quantile. For the high, it is the quantile of 1 - level.
    """
    records = []
    low_rows, high_rows = (rows[rows["field"] == field] for field in ("low", "high"))
    for level, lower_column, upper_column in zip(
        LEVELS[LEVELS <= 0.5], QUANTILE_COLUMNS, reversed(QUANTILE_COLUMNS), strict=False
    ):
        touch_rates = {}
        if lower_column in rows and len(scored_rows := low_rows.dropna(subset=lower_column)):
            touch_rates["touched_below"] = float((scored_rows["actual"] <= scored_rows[lower_column]).mean())
        if upper_column in rows and len(scored_rows := high_rows.dropna(subset=upper_column)):
            touch_rates["touched_above"] = float((scored_rows["actual"] >= scored_rows[upper_column]).mean())
        if touch_rates:
            records.append({"stated_chance": float(level), **touch_rates})
    return records
