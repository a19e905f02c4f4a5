"""The main scores for MLflow's Compare page, which sorts metrics by name and rounds them to three decimals."""

from collections.abc import Mapping

from model.evaluation.scorecard import Scorecard

from .scorecard_metrics import qualify_metric_name

PERCENT, BASIS_POINTS = 100, 10_000


def _number_metrics(values_by_name: Mapping[str, float | None], horizon: int) -> dict[str, float]:
    """Return the values that are not None. Each name starts with its position, so it sorts before any letter."""
    suffix = "" if horizon == 1 else f".h{horizon:02}"
    return {
        f"{position}_{name}{suffix}": value
        for position, (name, value) in enumerate(values_by_name.items(), start=1)
        if value is not None
    }


def build_scorecard_headlines(scorecard: Scorecard) -> dict[str, float]:
    """Return the headline metrics. A loss over other fields or levels than the standard ones is not among them."""
    metrics = {
        qualify_metric_name(name, scorecard): value for name, value in scorecard.models[scorecard.candidate].items()
    }
    values_by_name = {
        "gain_pct": PERCENT * scorecard.gain,
        "rmse_bp": BASIS_POINTS * metrics["rmse"] if "rmse" in metrics else None,
        "pinball_bp": BASIS_POINTS * metrics["pinball"] if "pinball" in metrics else None,
        "close_coverage_90_pct": PERCENT * metrics["close_coverage_90"] if "close_coverage_90" in metrics else None,
    }
    return _number_metrics(values_by_name, scorecard.horizon)


def build_risk_headlines(risk_metrics: Mapping[str, float], horizon: int) -> dict[str, float]:
    """Return the headline metrics of `horizon`, from the `risk_metrics` of `RiskBacktestReport.flatten_metrics`."""
    names_and_scales = {
        "gain_pct": ("gain", PERCENT),
        "risk_pinball_bp": ("pinball_bp", 1),
        "exceedance_rate_95_pct": ("exceedance_rate_95", PERCENT),
    }
    values_by_name = {
        headline_name: None if (value := risk_metrics.get(f"risk.h{horizon}.{name}")) is None else scale * value
        for headline_name, (name, scale) in names_and_scales.items()
    }
    return _number_metrics(values_by_name, horizon)
