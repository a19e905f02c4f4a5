"""A scorecard as MLflow metrics and tags. A metric's name determines the fields and levels that it covers."""

from model.evaluation.losses import STANDARD_LOSS_LEVELS, list_scored_fields
from model.evaluation.scorecard import INTERVAL_SCORES, Scorecard
from model.forecasters.forecast import LEVELS, format_quantile_column

from ..storage.digest import compute_digest

FIELD_MEAN_METRICS = {"rmse", "pinball", *INTERVAL_SCORES}


def _format_levels(levels: list[float]) -> str:
    """Return `levels` as q05_q95, or as their number and a digest if they are too many for a name."""
    if len(levels) > len(LEVELS):
        return f"{len(levels)}_levels_{compute_digest(levels)[:6]}"
    return "_".join(map(format_quantile_column, levels))


def qualify_metric_name(name: str, scorecard: Scorecard) -> str:
    """Return `name`, followed by the fields and levels of `scorecard` where they are not those of its definition."""
    parts = [name]
    if name in FIELD_MEAN_METRICS and scorecard.fields != list_scored_fields(scorecard.horizon):
        parts.append("_".join(scorecard.fields))
    if name == "pinball" and scorecard.levels != STANDARD_LOSS_LEVELS.tolist():
        parts.append(_format_levels(scorecard.levels))
    return ".".join(parts)


def build_scorecard_metrics(scorecard: Scorecard, is_shortest_horizon: bool) -> dict[str, float]:
    """Return the metrics of `scorecard`. The candidate's have no model prefix.

    Those of a horizon N above 1 have the prefix `horizon_N.`. A run's shortest horizon also has the plain names.
    """
    metrics = {"gain": scorecard.gain} | ({} if scorecard.p_value is None else {"p_value": scorecard.p_value})
    metrics |= {"rows": scorecard.row_count, "missing_rows": scorecard.missing_row_count}
    for model_name, model_metrics in scorecard.models.items():
        prefix = "" if model_name == scorecard.candidate else f"baseline.{model_name}."
        metrics |= {prefix + qualify_metric_name(name, scorecard): value for name, value in model_metrics.items()}
    prefixes = [""] * is_shortest_horizon + [f"horizon_{scorecard.horizon}."] * (scorecard.horizon > 1)
    return {prefix + name: value for prefix in prefixes for name, value in metrics.items()}


def build_scorecard_tags(scorecard: Scorecard, is_shortest_horizon: bool) -> dict[str, object]:
    """Return the verdict of `scorecard` and what it covers. Those of a horizon N above 1 have the suffix `_N`."""
    tags: dict[str, object] = {
        "verdict": scorecard.verdict,
        "scored_fields": ",".join(scorecard.fields),
        "scored_levels": ",".join(f"{level:g}" for level in scorecard.levels) or None,
    }
    horizon_tags = {f"{name}_{scorecard.horizon}": value for name, value in tags.items() if scorecard.horizon > 1}
    return horizon_tags | (tags | {"scored_horizon": scorecard.horizon} if is_shortest_horizon else {})
