"""The scorecard: summary metrics and a verdict, from the daily losses of a candidate and its baselines."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.bars import FIELDS
from ..forecasters.forecaster import Loss
from ..forecasters.registry import FORECASTERS
from ..limits import get_min_day_count
from .losses import STANDARD_LOSS_LEVELS, list_scored_fields
from .significance import compute_diebold_mariano_p_value, compute_kupiec_p_value, is_significant

LOSS_EPSILON = 1e-12  # the floating-point error in the loss of a perfect forecast
LOSS_NAMES = {"squared": "RMSE", "pinball": "pinball loss"}
INTERVAL_SCORES = ["coverage_90", "coverage_50", "width_90"]  # means over the fields
CLOSE_INTERVAL_SCORES = [f"close_{name}" for name in INTERVAL_SCORES]
# The scores whose mean is reported as a metric.
METRIC_NAMES_BY_SCORE = {"hit": "hit_rate", "tail": "tail_rate"} | {
    name: name for name in ("pinball", *INTERVAL_SCORES, *CLOSE_INTERVAL_SCORES)
}


@dataclass(frozen=True)
class Scorecard:
    models: dict[str, dict[str, float]]  # each model's metrics
    loss: Loss
    best_baseline: str
    gain: float  # the fraction by which the candidate's loss is below the best baseline's
    p_value: float | None
    day_count: int
    ticker_count: int
    candidate: str
    baseline_names: list[str]  # the baselines that have a value for `loss`
    horizon: int
    fields: list[str]  # those in `loss`
    levels: list[float]  # those in the pinball loss
    row_count: int  # the scored forecasts, one for each ticker, day and field
    missing_row_count: int = 0  # the outcomes in the tested period for which external forecasts are blank or absent
    is_implausible: bool = False  # whether the gain of external forecasts is implausible without look-ahead

    @property
    def is_significantly_better(self) -> bool:
        return self.gain > 0 and is_significant(self.p_value) and not (self.is_implausible or self.missing_row_count)

    @property
    def is_significantly_worse(self) -> bool:
        return self.gain < 0 and is_significant(self.p_value)

    def get_loss(self, model_name: str) -> float:
        return self.models[model_name]["rmse" if self.loss == "squared" else self.loss]

    @property
    def verdict(self) -> str:
        """The comparison with the best baseline, in plain English. If forecasts are missing, it says that first."""
        if not self.missing_row_count:
            return self._format_comparison()
        return (
            f"{self.missing_row_count:,} of {self.row_count + self.missing_row_count:,} forecasts are blank or "
            f"missing, which can bias the result. On the other {self.row_count:,}: {self._format_comparison()}"
        )

    def _format_comparison(self) -> str:
        candidate_title, baseline_title = get_model_title(self.candidate), get_model_title(self.best_baseline)
        if len(self.baseline_names) != 1:
            baseline_title = f"the best baseline, {baseline_title}"
        size_text = "under 0.1%" if abs(self.gain) < 0.0005 else f"{abs(self.gain):.1%}"
        difference_text = f"{size_text} {'lower' if self.gain > 0 else 'higher'}"
        if self.gain == 0:
            difference_text = "equal"
        if self.get_loss(self.best_baseline) <= LOSS_EPSILON:
            difference_text = f"{self.get_loss(self.candidate):.2g}, where that makes no error"
        loss_text = f"its {LOSS_NAMES[self.loss]} is {difference_text}"
        if self.is_implausible:
            subject = "result" if self.gain > 0 else "timing of the ranges"
            return (
                f"The {subject} of {candidate_title} is too good to be true, and likely a look-ahead: "
                f"against {baseline_title}, {loss_text}. "
                "Check that `date` is the session forecast, and that no input is from that session or a later one."
            )
        if self.p_value is None:
            return (
                f"It takes {get_min_day_count(self.horizon)} test days to tell {candidate_title} from "
                f"{baseline_title}. On these, {loss_text}."
            )
        is_external = candidate_title == self.candidate
        subject = candidate_title if is_external else candidate_title[0].upper() + candidate_title[1:]
        p_text = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        if not is_significant(self.p_value):
            return f"{subject} cannot be told from {baseline_title}: {loss_text}, which could be chance ({p_text})."
        qualifier = " at forecasting ranges" if self.loss == "pinball" else ""
        comparison = "better" if self.gain > 0 else "worse"
        return f"{subject} is {comparison}{qualifier} than {baseline_title}: {loss_text} ({p_text})."


def get_model_title(label: str) -> str:
    """Return the title of the forecaster with `label`, or `label` itself for an external model."""
    return next((forecaster.title for forecaster in FORECASTERS.values() if forecaster.label == label), label)


def compute_group_means(loss_table: pd.DataFrame, score_name: str, group_keys: object) -> pd.DataFrame:
    """Return the mean of `score_name` for each group and model. For squared errors that is the MSE, not the RMSE."""
    return loss_table.xs(score_name, axis=1, level=1).astype(float).groupby(group_keys).mean()


def compute_daily_losses(loss_table: pd.DataFrame, loss: str) -> pd.DataFrame:
    """Return each day's mean `loss`, weighted by its ticker count so that the days average to the mean of all rows."""
    ticker_counts = loss_table.groupby("date").size()
    return compute_group_means(loss_table, loss, "date").mul(ticker_counts / ticker_counts.mean(), axis=0)


def _compute_metrics(scores: pd.DataFrame, horizon: int) -> dict[str, float]:
    """Return the metrics of one model's `scores`, omitting those that are NaN."""
    means = scores.astype(float).mean()
    metrics = {"rmse": means["squared"] ** 0.5}
    metrics |= {f"rmse_{field}": means[f"squared_{field}"] ** 0.5 for field in FIELDS}
    metrics |= {name: means[score_name] for score_name, name in METRIC_NAMES_BY_SCORE.items() if score_name in means}
    metrics |= {name: means[name] for name in means.index if name.startswith("close_coverage_")}
    if horizon == 1 and not math.isnan(metrics.get("tail_rate", math.nan)):  # Kupiec's test needs independent days
        # Exceedances are correlated between tickers, so each ticker is tested separately.
        ticker_counts = scores["tail"].dropna().groupby("ticker").agg(["sum", "size"]).astype(int).to_numpy()
        metrics["kupiec_p"] = np.median(
            [compute_kupiec_p_value(exceedance_count, day_count) for exceedance_count, day_count in ticker_counts]
        )
    metrics = {name: float(value) for name, value in metrics.items() if not math.isnan(value)}
    if "close_coverage_90" in metrics:
        is_covered = scores["close_coverage_90"].dropna()
        metrics |= {"covered_close_count": int(is_covered.astype(float).sum()), "close_count": len(is_covered)}
    return metrics


def compute_scorecard(loss_table: pd.DataFrame, horizon: int = 1) -> Scorecard:
    """Return the scorecard of the first model in `loss_table` against the best of the others.

    The loss is the pinball loss if that model has quantiles, and otherwise the RMSE. Tickers are correlated, so the
    significance test is on daily means.
    """
    metrics = {name: _compute_metrics(loss_table[name], horizon) for name in loss_table.columns.unique(0)}
    candidate, *other_names = metrics
    loss: Loss = "pinball" if "pinball" in metrics[candidate] else "squared"
    loss_metric = "rmse" if loss == "squared" else loss
    baseline_names = [name for name in other_names if loss_metric in metrics[name]]
    best_baseline = min(baseline_names, key=lambda name: metrics[name][loss_metric])
    daily_losses = compute_daily_losses(loss_table, loss)
    loss_differences = (daily_losses[candidate] - daily_losses[best_baseline]).to_numpy()
    row_counts = {
        field: int(loss_table[candidate, f"squared_{field}"].count()) for field in list_scored_fields(horizon)
    }
    return Scorecard(
        models=metrics,
        loss=loss,
        best_baseline=best_baseline,
        gain=1 - metrics[candidate][loss_metric] / max(metrics[best_baseline][loss_metric], LOSS_EPSILON),
        p_value=compute_diebold_mariano_p_value(loss_differences, horizon),
        day_count=len(daily_losses),
        ticker_count=len(loss_table.index.unique("ticker")),
        candidate=candidate,
        baseline_names=baseline_names,
        horizon=horizon,
        fields=[field for field, row_count in row_counts.items() if row_count],
        levels=STANDARD_LOSS_LEVELS.tolist() if loss == "pinball" else [],
        row_count=sum(row_counts.values()),
    )


def compute_breakdown(loss_table: pd.DataFrame, scorecard: Scorecard, group_keys: object) -> pd.DataFrame:
    """Return `scorecard.loss`, the gain over the best baseline and the coverage for each group, such as a year."""
    candidate, best_baseline = scorecard.candidate, scorecard.best_baseline
    breakdown = compute_group_means(loss_table, scorecard.loss, group_keys)[[candidate, best_baseline]]
    if scorecard.loss == "squared":
        breakdown = breakdown**0.5
    breakdown["gain"] = 1 - breakdown[candidate] / breakdown[best_baseline]
    for score_name in ("coverage_90", "close_coverage_90"):
        if score_name in scorecard.models[candidate]:
            breakdown[score_name] = compute_group_means(loss_table, score_name, group_keys)[candidate]
    breakdown["days"] = loss_table.index.to_frame()["date"].groupby(group_keys).nunique()
    return breakdown


def get_years(loss_table: pd.DataFrame) -> pd.Index:
    return pd.DatetimeIndex(loss_table.index.get_level_values("date")).year.rename("year")
