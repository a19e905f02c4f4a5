"""The live record: the accuracy of the ledger's forecasts whose outcomes are available.

It is computed from *daily sums* of scores, so that a ledger can store those for each month and combine them.
"""

import math
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, FIELDS
from ..forecasters.forecast import QUANTILE_COLUMNS
from ..limits import MIN_DAY_COUNT
from .losses import Losses, compute_losses
from .significance import compute_diebold_mariano_p_value, is_significant

RECENT_SESSION_COUNT = 60
# Relative to the baseline's loss. The test is repeated daily, so a smaller excess is often significant by chance.
MAX_EXCESS_LOSS = 0.03
MIN_CLOSE_COVERAGE_90 = 0.75
NOMINAL_COVERAGE = 0.9
# The assumed correlation between two tickers' misses in one session. It is higher than among shares, so that it also
# covers similar indices, and misses that cluster in time.
MISS_CORRELATION = 0.5
DAILY_SUM_KEYS = ["horizon", "has_quantiles", "date"]


class AlertCause(StrEnum):
    LOSS = "loss"  # significantly above the baseline's
    COVERAGE = "coverage"


class CoverageVerdict(StrEnum):
    """The coverage of the closes, relative to NOMINAL_COVERAGE."""

    UNDETERMINED = "undetermined"  # fewer than MIN_DAY_COUNT sessions, or no quantiles
    LOW = "low"
    NOMINAL = "nominal"
    HIGH = "high"


@dataclass(frozen=True)
class LiveRecord:
    """The field names are printed by --json. The coverages are None for forecasts without quantiles."""

    sessions: int
    loss: (
        float | None
    )  # the pinball loss, or the RMSE without quantiles; None if no forecast has a baseline's beside it
    baseline_loss: float | None
    coverage_90: float | None  # the mean over the fields
    p_value: float | None
    close_coverage_90: float | None = None
    covered_close_count: int | None = None
    close_count: int = 0  # the forecasts in the record
    void_count: int = 0  # the forecasts that are excluded from it because they have a `void_reason`

    @property
    def excess_loss(self) -> float | None:
        """The fraction by which `loss` exceeds `baseline_loss`, or None if that is missing or zero."""
        return self.loss / self.baseline_loss - 1 if self.loss is not None and self.baseline_loss else None

    @property
    def coverage_acceptance_interval(self) -> tuple[float, float]:
        """The central 95% interval of `close_coverage_90` for calibrated ranges, rounded to whole percents.

        The variance has the design effect of a cluster sample, in which each session is a cluster.
        """
        close_count = max(self.close_count, self.sessions)
        design_effect = 1 + (close_count / self.sessions - 1) * MISS_CORRELATION
        margin = 1.96 * math.sqrt(NOMINAL_COVERAGE * (1 - NOMINAL_COVERAGE) * design_effect / close_count)
        return round(NOMINAL_COVERAGE - margin, 2), round(min(NOMINAL_COVERAGE + margin, 1), 2)

    @property
    def coverage_verdict(self) -> CoverageVerdict:
        """LOW whenever `alert_cause` is COVERAGE, whose threshold lies below every acceptance interval."""
        if self.close_coverage_90 is None or self.sessions < MIN_DAY_COUNT:
            return CoverageVerdict.UNDETERMINED
        coverage, (lower_bound, upper_bound) = round(self.close_coverage_90, 2), self.coverage_acceptance_interval
        if coverage < lower_bound:
            return CoverageVerdict.LOW
        return CoverageVerdict.HIGH if coverage > upper_bound else CoverageVerdict.NOMINAL

    @property
    def alert_cause(self) -> AlertCause | None:
        has_enough_sessions = self.sessions >= MIN_DAY_COUNT
        if (
            has_enough_sessions
            and self.close_coverage_90 is not None
            and self.close_coverage_90 < MIN_CLOSE_COVERAGE_90
        ):
            return AlertCause.COVERAGE
        return AlertCause.LOSS if (self.excess_loss or 0) > MAX_EXCESS_LOSS and is_significant(self.p_value) else None


@dataclass(frozen=True)
class TickerCoverage:
    """One ticker's horizon-1 forecasts in the live record."""

    start_date: date  # the session of the first
    covered_count: int  # the closes inside their 90% range
    close_count: int


def _reshape_by_field(values: pd.Series | pd.DataFrame) -> np.ndarray:
    """Return `values` as an array (forecast, field, ...). Each forecast must have a row for each field, in order."""
    return values.to_numpy(np.float64).reshape(-1, len(FIELDS), *values.shape[1:])


def _compute_ledger_losses(rows: pd.DataFrame, column_prefix: str, horizon: int) -> Losses:
    """Return the losses of the forecasts in the columns of `rows` that start with `column_prefix`."""
    prices = _reshape_by_field(rows.reindex(columns=[column_prefix + name for name in ("forecast", *QUANTILE_COLUMNS)]))
    last_prices = _reshape_by_field(rows["last_price"].fillna(rows["last_close"]))
    return compute_losses(prices[..., 0], prices[..., 1:], last_prices, _reshape_by_field(rows["actual"]), horizon)


def _compute_forecast_scores(rows: pd.DataFrame, horizon: int) -> pd.DataFrame:
    """Return a row for each forecast in `rows`, with its keys and its terms of the daily sums."""
    close_rows = rows[CLOSE :: len(FIELDS)]
    has_quantiles = close_rows.reindex(columns=["q50"])["q50"].notna().to_numpy()
    is_void = close_rows["void_reason"].notna().to_numpy()
    served_losses, baseline_losses = (_compute_ledger_losses(rows, prefix, horizon) for prefix in ("", "baseline_"))
    loss, baseline_loss = (
        np.where(has_quantiles, losses["pinball"], losses["squared"]) for losses in (served_losses, baseline_losses)
    )
    is_compared = ~is_void & ~np.isnan(loss + baseline_loss)  # a short history has no baseline
    return pd.DataFrame(
        {
            "horizon": horizon,
            "has_quantiles": has_quantiles,
            "date": close_rows["date"].to_numpy("M8[D]").astype(str),
            "close_count": ~is_void,
            "void_count": is_void,
            "compared_count": is_compared,
            "loss": np.where(is_compared, loss, 0),
            "baseline_loss": np.where(is_compared, baseline_loss, 0),
            **{name: np.where(is_void, 0, served_losses[name]) for name in ("coverage_90", "close_coverage_90")},
        }
    )


def compute_daily_sums(ledger: pd.DataFrame) -> pd.DataFrame:
    """Return the counts and summed scores of the forecasts in `ledger`, by DAILY_SUM_KEYS. Late ones are excluded."""
    rows = ledger[(ledger["actual"].notna() | ledger["void_reason"].notna()) & ~ledger["late"]]
    if rows.empty:
        return pd.DataFrame()
    scores = pd.concat(
        _compute_forecast_scores(rows[rows["horizon"] == horizon], int(horizon)) for horizon in rows["horizon"].unique()
    )
    return scores.groupby(DAILY_SUM_KEYS, as_index=False).sum()


def compute_ticker_coverages(ledger: pd.DataFrame) -> dict[str, TickerCoverage]:
    """Return the coverage of each ticker in `ledger` that has a scored range. Late and void forecasts are excluded."""
    is_counted = (ledger["horizon"] == 1) & (ledger["field"] == "close") & ledger["void_reason"].isna()
    rows = ledger[is_counted & ~ledger["late"]].reindex(columns=["ticker", "date", "actual", "q05", "q95"]).dropna()
    totals = (
        rows.assign(is_covered=rows["actual"].between(rows["q05"], rows["q95"]))
        .groupby("ticker")
        .agg(start_date=("date", "min"), covered_count=("is_covered", "sum"), close_count=("date", "size"))
    )
    return {
        ticker: TickerCoverage(start_date.date(), covered_count, close_count)
        for ticker, start_date, covered_count, close_count in totals.itertuples()
    }


def compute_live_record(
    daily_sums: pd.DataFrame, horizon: int = 1, session_count: int | None = None
) -> LiveRecord | None:
    """Return the record of `horizon` from one or several concatenated `daily_sums`, or None if it has no forecast.

    The record covers the latest `session_count` sessions, by default all.
    """
    if daily_sums.empty:
        return None
    all_sums = daily_sums[daily_sums["horizon"] == horizon].groupby(["date", "has_quantiles"]).sum()
    if (sums := all_sums[all_sums["close_count"] > 0]).empty:
        return None
    has_quantiles = sums.index[-1][1]  # a named list may have changed its recipe, and the two losses cannot be combined
    all_sums, sums = (table.xs(has_quantiles, level="has_quantiles") for table in (all_sums, sums))
    if session_count:
        sums = sums.tail(session_count)
        all_sums = all_sums[all_sums.index >= sums.index[0]]
    totals, compared_sums = all_sums.sum(), sums[sums["compared_count"] > 0]
    loss, baseline_loss = (
        float(totals[name] / totals["compared_count"]) ** (1 if has_quantiles else 0.5) if len(compared_sums) else None
        for name in ("loss", "baseline_loss")
    )
    coverage_90, close_coverage_90 = (
        float(totals[name] / totals["close_count"]) if has_quantiles else None
        for name in ("coverage_90", "close_coverage_90")
    )
    loss_differences = (compared_sums["loss"] - compared_sums["baseline_loss"]).to_numpy()
    return LiveRecord(
        sessions=len(sums),
        loss=loss,
        baseline_loss=baseline_loss,
        coverage_90=coverage_90,
        p_value=compute_diebold_mariano_p_value(loss_differences, horizon),
        close_coverage_90=close_coverage_90,
        covered_close_count=int(totals["close_coverage_90"]) if has_quantiles else None,
        close_count=int(totals["close_count"]),
        void_count=int(totals["void_count"]),
    )
