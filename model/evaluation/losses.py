"""Per-day losses of forecasts. Test periods, the ledger and external files are all scored with these functions."""

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, FIELDS, OPEN, Array
from ..forecasters.forecast import CENTRAL_LEVEL_SLICE, LEVELS, format_quantile_column

Losses = dict[str, Array]  # an array (day,) for each score name
STANDARD_LOSS_LEVELS = LEVELS[CENTRAL_LEVEL_SLICE]


def compute_pinball_loss(errors: Array, levels: Array) -> Array:
    """Return the pinball loss of `errors`, outcome - quantile, whose last axis corresponds to `levels`."""
    return np.maximum(levels * errors, (levels - 1) * errors)


def _compute_daily_mean(values: Array) -> Array:
    """Return the mean of `values` over all axes but the first, ignoring NaN. It is NaN for a day with no value."""
    values = values.reshape(len(values), -1)
    has_value = ~np.isnan(values)
    if has_value.all():
        return values.mean(axis=1)
    with np.errstate(invalid="ignore"):  # np.nanmean would warn about each day with no value
        return np.where(has_value, values, 0).sum(axis=1) / has_value.sum(axis=1)


def _compute_point_losses(point: Array, last_prices: Array, actual: Array, field_indices: list[int]) -> Losses:
    squared_errors = ((point - actual) / last_prices) ** 2

    def compute_direction(prices: Array) -> Array:
        # Floating-point error makes a forecast of no change differ from the last close in the 16th digit.
        return np.sign(np.round(prices[:, CLOSE] / last_prices[:, CLOSE] - 1, 12))

    sign_agreement = compute_direction(point) * compute_direction(actual)
    return {
        "squared": _compute_daily_mean(squared_errors[:, field_indices]),
        **{f"squared_{field}": squared_errors[:, index] for index, field in enumerate(FIELDS)},
        "hit": np.where(sign_agreement == 0, np.nan, (sign_agreement + 1) / 2),
    }


def _compute_quantile_losses(
    quantiles: Array, actual: Array, field_indices: list[int], levels: Array, loss_levels: Array
) -> Losses:
    names, loss_indices = list(map(format_quantile_column, levels)), levels.searchsorted(loss_levels)
    log_errors = np.log(actual[:, :, None] / quantiles)  # (day, field, level)
    is_below = np.where(np.isnan(log_errors), np.nan, log_errors < 0)
    is_above = np.where(np.isnan(log_errors), np.nan, log_errors > 0)

    def compute_coverage(lower_name: str, upper_name: str) -> Array:
        return 1 - is_below[..., names.index(lower_name)] - is_above[..., names.index(upper_name)]

    interval_scores = {  # (day, field)
        "coverage_90": compute_coverage("q05", "q95"),
        "coverage_50": compute_coverage("q25", "q75"),
        "width_90": log_errors[..., names.index("q05")] - log_errors[..., names.index("q95")],
    }
    other_coverages = {  # those of external forecasts, such as close_coverage_80
        f"close_coverage_{100 - 200 * level:g}": compute_coverage(names[index], upper_name)[:, CLOSE]
        for index, level in zip(loss_indices, loss_levels, strict=True)
        if not np.array_equal(loss_levels, STANDARD_LOSS_LEVELS)
        and level < 0.5
        and (upper_name := format_quantile_column(1 - level)) in names
    }
    return {
        "pinball": _compute_daily_mean(
            compute_pinball_loss(log_errors[:, field_indices][..., loss_indices], loss_levels)
        ),
        **other_coverages,
        **{name: _compute_daily_mean(scores[:, field_indices]) for name, scores in interval_scores.items()},
        **{f"close_{name}": scores[:, CLOSE] for name, scores in interval_scores.items()},
        "tail": is_below[:, CLOSE, names.index("q05")],
        **{
            f"below_{name}": _compute_daily_mean(is_below[:, field_indices, level_index])
            for level_index, name in enumerate(names)
        },
    }


def list_scored_fields(horizon: int) -> list[str]:
    """Return the fields in the losses. At a `horizon` above 1 the open is excluded, as it equals that of horizon 1."""
    return [field for index, field in enumerate(FIELDS) if horizon == 1 or index != OPEN]


def compute_losses(
    point: Array,
    quantiles: Array | None,
    last_prices: Array,
    actual: Array,
    horizon: int,
    levels: Array = LEVELS,
    loss_levels: Array = STANDARD_LOSS_LEVELS,
) -> Losses:
    """Return each day's scores, ignoring NaN. `point`, `last_prices` and `actual` are prices of shape (day, field).

    Squared errors are of the paper's percent returns, relative to `last_prices`, the prices of the as-of day.
    `quantiles` are scored on log prices. Their `levels` include LEVELS, and the pinball loss is over `loss_levels`.
    """
    field_indices = list(map(FIELDS.index, list_scored_fields(horizon)))
    losses = _compute_point_losses(point, last_prices, actual, field_indices)
    if quantiles is None:
        return losses
    return losses | _compute_quantile_losses(quantiles, actual, field_indices, levels, loss_levels)


def build_loss_table(losses_by_model: dict[str, Losses], tickers: object, dates: pd.Index) -> pd.DataFrame:
    """Return the input of `compute_scorecard`: a table with the index (ticker, date) and the columns (model, score).

    `tickers` is a single ticker, or one for each of `dates`.
    """
    columns = [(model_name, score_name) for model_name, losses in losses_by_model.items() for score_name in losses]
    values = np.array([losses_by_model[model_name][score_name] for model_name, score_name in columns], np.float32).T
    index = pd.MultiIndex.from_arrays([np.broadcast_to(np.array(tickers, object), len(dates)), dates])
    return pd.DataFrame(values, index.set_names(["ticker", "date"]), pd.MultiIndex.from_tuples(columns))
