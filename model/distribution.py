"""The distribution of a price, from its quantiles. Odds, volatility and expected shortfall all come from it."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from .data.bars import Array
from .errors import UserError

TAIL_SHAPE = 0.2  # of the generalised Pareto tails, which fall as the fifth power; chosen on data to 2015
MIN_LOG_SPACING = 1e-12  # between quantiles, so that equal ones have a defined slope
_MAX_Z_SCORE = 7.5  # integrals omit the probability beyond it, which is 3e-14
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(24)


def _select_levels(values: Array, indices: np.ndarray) -> Array:
    """Return `values[..., indices]` elementwise. `indices` may have further leading axes."""
    return np.take_along_axis(np.broadcast_to(values, (*indices.shape, values.shape[-1])), indices[..., None], -1)[
        ..., 0
    ]


class QuantileDistribution:
    """Distributions of positive prices, one for each element of `quantiles[..., 0]`. Arguments broadcast against that.

    Between two quantiles, the log price is linear in the level's z-score, as a log-normal's is. Beyond the highest,
    price / quantile - 1 is generalised Pareto, and beyond the lowest, quantile / price - 1. A tail's scale is that of
    the Pareto curve through the two outermost quantiles. The results are NaN where the quantiles are.
    """

    def __init__(self, levels: ArrayLike, quantiles: ArrayLike) -> None:
        """`levels` are at least two, in ascending order. `quantiles` is (..., level), and non-decreasing."""
        self.levels, self.quantiles = np.asarray(levels, np.float64), np.asarray(quantiles, np.float64)
        if len(self.levels) < 2 or (np.diff([0, *self.levels, 1]) <= 0).any():
            raise UserError(f"levels must be at least two ascending values between 0 and 1. Got {self.levels}.")
        if self.quantiles.shape[-1:] != self.levels.shape:
            raise UserError(f"quantiles has shape {self.quantiles.shape}, and needs {len(self.levels)} levels last.")
        if (self.quantiles <= 0).any() or (np.diff(self.quantiles) < 0).any():
            raise UserError("quantiles must be positive prices that do not decrease with the level.")
        level_offsets = np.arange(len(self.levels)) - len(self.levels) // 2
        self._log_quantiles = np.log(self.quantiles) + MIN_LOG_SPACING * level_offsets

    @cached_property
    def _tails(self) -> list[tuple[int, Array, float, Array]]:
        """The lower and upper tail's sign, the log price where it starts, its probability, and its scale."""
        tails = []
        for sign, outer_index, inner_index in ((-1, 0, 1), (1, -1, -2)):
            outer_mass, inner_mass = 0.5 - sign * (self.levels[[outer_index, inner_index]] - 0.5)
            start = self._log_quantiles[..., outer_index]
            spacing = sign * (start - self._log_quantiles[..., inner_index])
            tails.append(
                (sign, start, outer_mass, TAIL_SHAPE * spacing / (1 - (outer_mass / inner_mass) ** TAIL_SHAPE))
            )
        return tails

    def cdf(self, prices: ArrayLike) -> Array:
        """Return P(price <= `prices`)."""
        with np.errstate(divide="ignore"):
            log_prices = np.log(np.maximum(np.asarray(prices), 0))
        z_scores = ndtri(self.levels)
        indices = (self._log_quantiles[..., 1:-1] < log_prices[..., None]).sum(axis=-1)
        lower, upper = (_select_levels(self._log_quantiles, indices + offset) for offset in (0, 1))
        probabilities = ndtr(z_scores[indices] + np.diff(z_scores)[indices] * (log_prices - lower) / (upper - lower))
        for sign, start, mass, scale in self._tails:
            excess = np.expm1(np.maximum(sign * (log_prices - start), 0))
            tail_mass = mass * (1 + TAIL_SHAPE * excess / scale) ** (-1 / TAIL_SHAPE)
            probabilities = np.where(excess > 0, tail_mass if sign < 0 else 1 - tail_mass, probabilities)
        return probabilities

    def _compute_log_prices(self, z_scores: Array) -> Array:
        """Return the log quantiles at the levels with `z_scores`."""
        z_scores = np.broadcast_to(z_scores, np.broadcast_shapes(z_scores.shape, self.quantiles.shape[:-1]))
        knots = ndtri(self.levels)
        indices = knots[1:-1].searchsorted(z_scores)
        lower, upper = (_select_levels(self._log_quantiles, indices + offset) for offset in (0, 1))
        log_prices = lower + (upper - lower) * (z_scores - knots[indices]) / np.diff(knots)[indices]
        for sign, start, mass, scale in self._tails:
            with np.errstate(divide="ignore"):
                mass_ratios = np.maximum(mass / ndtr(-sign * z_scores), 1)
            excess = scale / TAIL_SHAPE * (mass_ratios**TAIL_SHAPE - 1)
            log_prices = np.where(mass_ratios > 1, start + sign * np.log1p(excess), log_prices)
        return log_prices

    def ppf(self, levels: ArrayLike) -> Array:
        """Return the prices below which the probability is `levels`."""
        if np.any(np.less(levels, 0) | np.greater(levels, 1)):
            raise UserError(f"levels must lie between 0 and 1, as in 0.025. Got {levels!r}.")
        return np.exp(self._compute_log_prices(np.asarray(ndtri(levels))))

    def _build_quadrature(self, min_z_scores: ArrayLike, max_z_scores: ArrayLike) -> tuple[Array, Array]:
        """Return log prices between two z-scores and their weights, which sum to 1 over axis 0.

        Each interval between two levels has its own nodes, because the slope changes at each level.
        """
        shape = np.broadcast_shapes(np.shape(min_z_scores), np.shape(max_z_scores), self.quantiles.shape[:-1])
        new_axes = (None,) * len(shape)
        bounds = np.array([-_MAX_Z_SCORE, *ndtri(self.levels), _MAX_Z_SCORE])[:, None, *new_axes]
        bounds = np.clip(bounds, min_z_scores, max_z_scores)
        half_widths = np.diff(bounds, axis=0) / 2
        z_scores = bounds[:-1] + half_widths * (1 + _NODES[:, *new_axes])
        weights = half_widths * _NODE_WEIGHTS[:, *new_axes] * np.exp(-(z_scores**2) / 2)
        z_scores, weights = (array.reshape(-1, *array.shape[2:]) for array in (z_scores, weights))
        return self._compute_log_prices(z_scores), weights / weights.sum(axis=0)

    def compute_volatility(self) -> Array:
        """Return the standard deviation of the log price, over the forecast's whole horizon."""
        log_prices, weights = self._build_quadrature(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        return np.sqrt((weights * (log_prices - (weights * log_prices).sum(axis=0)) ** 2).sum(axis=0))

    def compute_expected_shortfall(
        self, reference_prices: ArrayLike, level: ArrayLike, is_short: bool = False
    ) -> Array:
        """Return the mean loss in the worst 1 - `level` of outcomes, as a fraction of `reference_prices`.

        The loss is that of a long position, or with `is_short`, of a short one. `level` is typically 0.975.
        """
        if not np.all(np.greater(level, 0) & np.less(level, 1)):
            raise UserError(f"level must lie between 0 and 1, as in 0.975. Got {level!r}.")
        reference_prices, z_scores = np.broadcast_arrays(reference_prices, ndtri(level))
        bounds = (z_scores, _MAX_Z_SCORE) if is_short else (-_MAX_Z_SCORE, -z_scores)
        log_prices, weights = self._build_quadrature(*bounds)
        mean_returns = (weights * np.exp(log_prices)).sum(axis=0) / reference_prices - 1
        return mean_returns if is_short else -mean_returns
