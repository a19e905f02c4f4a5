"""Whether a VaR and an expected shortfall held: exceedance rates, their tests, and the pinball loss."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from ..data.bars import Array
from ..evaluation.significance import compute_christoffersen_p_value, compute_kupiec_p_value
from ..limits import MIN_DAY_COUNT
from .measures import RISK_LEVELS

REJECTION_LEVEL = 0.01  # stricter than 0.05, because a horizon has nine tests
MIN_TAIL_COUNT = 5  # exceedances, for the test of the expected shortfall


@dataclass(frozen=True)
class LevelScore:
    """One method's record at one risk level. A p-value is None for too few outcomes. The field names are JSON keys."""

    level: float
    exceedance_count: int
    exceedance_rate: float
    kupiec_p: float | None  # that the rate is 1 - `level`
    christoffersen_p: float | None  # that an exceedance does not make the next one more or less likely
    es_ratio: float | None  # the mean of loss / expected shortfall, over the exceedances
    es_p: float | None  # that this ratio is at most 1


def is_rejected(p_value: float | None) -> bool:
    return p_value is not None and p_value < REJECTION_LEVEL


def compute_daily_pinball_losses(pnl: Array, var: Array) -> Array:
    """Return the pinball loss of each day's `var` (day, risk level), as the mean over the levels."""
    errors = -pnl[:, None] - var
    return np.maximum(RISK_LEVELS * errors, (RISK_LEVELS - 1) * errors).mean(axis=1)


def _compute_shortfall_p_value(es_ratios: Array) -> float | None:
    """Return the one-sided p-value of McNeil and Frey's test, with Student's t in place of their bootstrap."""
    if len(es_ratios) < MIN_TAIL_COUNT or not (deviation := es_ratios.std(ddof=1)):
        return None
    return float(stdtr(len(es_ratios) - 1, (1 - es_ratios.mean()) / deviation * len(es_ratios) ** 0.5))


def score_risk(pnl: Array, var: Array, es: Array, horizon: int) -> list[LevelScore]:
    """Return a score for each risk level of `var` and `es` (day, risk level).

    The rates and ratios cover all days. The tests need independent outcomes: Kupiec's takes the rate to be that of one
    day in `horizon`, and the others use only those days.
    """
    scores, is_disjoint = [], np.arange(len(pnl)) % horizon == 0
    is_testable = is_disjoint.sum() >= MIN_DAY_COUNT
    for index, level in enumerate(RISK_LEVELS.tolist()):
        is_exceeded = -pnl > var[:, index]
        es_ratios, is_tail = -pnl / np.where(es[:, index] > 0, es[:, index], np.inf), is_exceeded[is_disjoint]
        kupiec_p = compute_kupiec_p_value(float(is_exceeded.mean()) * len(is_tail), len(is_tail), 1 - level)
        scores.append(
            LevelScore(
                level,
                int(is_exceeded.sum()),
                float(is_exceeded.mean()),
                kupiec_p if is_testable else None,
                compute_christoffersen_p_value(is_tail) if is_testable else None,
                float(es_ratios[is_exceeded].mean()) if is_exceeded.any() else None,
                _compute_shortfall_p_value(es_ratios[is_disjoint][is_tail]),
            )
        )
    return scores
