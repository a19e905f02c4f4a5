"""Evaluation of external forecasts against the baselines or another model, on identical rows and levels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.bars import FIELDS, Array, BarsByTicker, get_prices
from ..data.targets import compute_target_bars
from ..distribution import QuantileDistribution
from ..errors import UserError
from ..forecasters.forecast import LEVELS, QUANTILE_COLUMNS, Forecast, get_level_slice
from ..forecasters.forecaster import FittedForecaster
from .external_forecasts import KEY_COLUMNS, list_quantile_columns, parse_quantile_column, select_loss_columns
from .external_matching import select_scored_fields
from .holdout import Outcomes, predict_outcomes, select_baselines
from .losses import build_loss_table, compute_losses
from .periods import Period
from .range_timing import has_implausible_timing
from .scorecard import Scorecard, compute_scorecard

# A larger gain than these is reported as a likely look-ahead.
MAX_PLAUSIBLE_GAIN = 0.15  # over the best baseline
MAX_PLAUSIBLE_CLOSE_GAIN = 0.1  # over the `zero` baseline, in the RMSE of the close
MAX_PLAUSIBLE_SMALL_SAMPLE_GAIN = 0.5  # over the best baseline, on too few days for a p-value


def _build_prices(rows: pd.DataFrame, outcomes: Outcomes, columns: Sequence[str]) -> Array:
    """Return the `columns` of `rows` with the shape (day of `outcomes`, field, column), and NaN for what they omit."""
    prices = np.full((len(outcomes.as_of_indices), len(FIELDS), len(columns)), np.nan)
    day_indices = outcomes.as_of_indices.searchsorted(rows["as_of_index"])
    prices[day_indices, pd.Index(FIELDS).get_indexer(rows["field"])] = rows.reindex(columns=columns)
    return prices


def _build_baseline_prices(forecast: Forecast, levels: Array) -> Array:
    """Return the point of `forecast` and any quantiles at `levels`, with the shape (day, field, column)."""
    if forecast.quantiles is None or not len(levels):
        return forecast.point[..., None]
    own_levels = LEVELS[get_level_slice(forecast.quantiles)]
    if np.array_equal(own_levels, levels):
        return np.dstack([forecast.point, forecast.quantiles])
    return np.dstack([forecast.point, *QuantileDistribution(own_levels, forecast.quantiles).ppf(levels[:, None, None])])


def _parse_levels(quantile_columns: Sequence[str]) -> Array:
    return np.array(list(map(parse_quantile_column, quantile_columns)))


def compute_loss_table(
    rows_by_model: Mapping[str, pd.DataFrame],
    bars_by_ticker: BarsByTicker,
    fit_period: Period | None = None,
    ablations: Sequence[FittedForecaster] = (),
) -> pd.DataFrame:
    """Return the losses of `rows_by_model`, whose matched rows have the same keys and levels, and one horizon.

    With `fit_period`, the baselines are fitted on it and scored on the same cells. For quantiles, so are `ablations`.
    """
    candidate_rows = next(iter(rows_by_model.values()))
    horizon, given_columns = int(candidate_rows["horizon"].iloc[0]), list_quantile_columns(candidate_rows)
    quantile_columns = sorted({*given_columns, *QUANTILE_COLUMNS}) if given_columns else []
    levels, loss_levels = _parse_levels(quantile_columns), _parse_levels(select_loss_columns(given_columns))
    baselines = select_baselines("pinball" if given_columns else "squared", bars_by_ticker)
    grouped_rows = {name: dict(list(rows.groupby("ticker"))) for name, rows in rows_by_model.items()}
    loss_tables = []
    for ticker, ticker_rows in select_scored_fields(candidate_rows).groupby("ticker"):
        bars, as_of_indices = bars_by_ticker[str(ticker)], np.unique(ticker_rows["as_of_index"])
        outcomes = Outcomes(bars, horizon, as_of_indices, compute_target_bars(bars, horizon)[as_of_indices])
        prices_by_model = {}
        for name, rows_by_ticker in grouped_rows.items():
            rows = rows_by_ticker[ticker][rows_by_ticker[ticker]["as_of_index"].isin(as_of_indices)]
            prices_by_model[name] = _build_prices(rows, outcomes, ["forecast", *quantile_columns])
        is_omitted = np.isnan(list(prices_by_model.values())).any(axis=0)
        if fit_period:
            fitted_baselines = [
                baseline.fit_horizons(fit_period.select_bars(bars), [horizon]) for baseline in baselines
            ]
            for baseline in [*(ablations if given_columns else []), *fitted_baselines]:
                (forecast,) = predict_outcomes(baseline, [outcomes])
                prices_by_model[baseline.label] = _build_baseline_prices(forecast, levels)
        last_prices, losses_by_model = get_prices(bars)[as_of_indices], {}
        for name, prices in prices_by_model.items():
            prices = np.where(is_omitted[..., : prices.shape[-1]], np.nan, prices)
            quantiles = prices[..., 1:] if prices.shape[-1] > 1 else None
            losses_by_model[name] = compute_losses(
                prices[..., 0], quantiles, last_prices, outcomes.actual, horizon, levels, loss_levels
            )
        loss_tables.append(build_loss_table(losses_by_model, ticker, outcomes.dates))
    loss_table = pd.concat(loss_tables)
    return loss_table[loss_table[next(iter(rows_by_model)), "pinball" if given_columns else "squared"].notna()]


def select_shared_rows(rows: pd.DataFrame, reference_rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the keys and prices that both tables have: their shared quantiles, or without any, their forecasts."""
    shared_keys = select_scored_fields(rows)[KEY_COLUMNS].merge(reference_rows[KEY_COLUMNS])
    if shared_keys.empty:
        raise UserError("The two tables have no forecast of the same ticker, date, horizon and field.")
    tables = [shared_keys.merge(table) for table in (rows, reference_rows)]
    columns = ["forecast", *sorted({*list_quantile_columns(tables[0]), *list_quantile_columns(tables[1])})]
    prices = [table.reindex(columns=columns) for table in tables]
    is_shared = prices[0].notna() & prices[1].notna()
    is_comparable = is_shared[select_loss_columns(list_quantile_columns(prices[0][is_shared])) or ["forecast"]]
    if not is_comparable.any(axis=None):
        raise UserError(
            "The two tables have no level in common, and one has no point forecast. Supply the same levels."
        )
    candidate, reference = (
        tables[0][[*KEY_COLUMNS, "as_of_index"]].join(table_prices[is_shared])[is_comparable.any(axis=1)]
        for table_prices in prices
    )
    return candidate, reference


def _has_implausible_gain(scorecard: Scorecard) -> bool:
    if scorecard.p_value is None:
        return scorecard.gain > MAX_PLAUSIBLE_SMALL_SAMPLE_GAIN
    candidate_rmse = scorecard.models[scorecard.candidate].get("rmse_close", np.nan)
    zero_rmse = scorecard.models["zero"].get("rmse_close", np.nan)
    return scorecard.gain > MAX_PLAUSIBLE_GAIN or candidate_rmse < (1 - MAX_PLAUSIBLE_CLOSE_GAIN) * zero_rmse


def flag_look_ahead(scorecard: Scorecard, rows: pd.DataFrame, bars_by_ticker: BarsByTicker) -> Scorecard:
    """Return `scorecard`, which is that of `rows` against the baselines, marked if they are too good to be true."""
    is_implausible = _has_implausible_gain(scorecard) or (
        scorecard.horizon == 1 and has_implausible_timing(rows, bars_by_ticker)
    )
    return replace(scorecard, is_implausible=is_implausible)


def compute_external_scorecard(loss_table: pd.DataFrame, rows: pd.DataFrame, missing_row_count: int) -> Scorecard:
    """Return the scorecard of `loss_table`, with the fields, levels and number of the candidate's matched `rows`."""
    rows, scorecard = select_scored_fields(rows), compute_scorecard(loss_table, int(rows["horizon"].iloc[0]))
    loss_columns = select_loss_columns(list_quantile_columns(rows))
    rows = rows.dropna(subset=loss_columns or ["forecast"], how="all")
    return replace(
        scorecard,
        fields=[field for field in FIELDS if field in set(rows["field"].unique())],
        levels=_parse_levels(loss_columns).tolist(),
        row_count=len(rows),
        missing_row_count=missing_row_count,
    )
