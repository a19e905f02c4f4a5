"""Evaluation of a fitted model and every baseline on the same held-out days."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import starmap
from typing import Any

import numpy as np
import pandas as pd

from ..data.bars import CLOSE, FIELDS, BarsByTicker, get_prices
from ..data.memoization import memoize_by_frame, reuse_results
from ..data.targets import compute_target_bars
from ..forecasters.forecast import Forecast
from ..forecasters.forecaster import Baseline, FittedForecaster, Loss
from ..forecasters.registry import get_baselines, get_min_training_bar_count, get_recipe_forecaster
from ..recipe import Recipe
from .losses import Losses, build_loss_table, compute_losses
from .periods import Period, Split, create_no_outcomes_error, select_trainable_bars


@dataclass(frozen=True)
class Evaluation:
    rows: pd.DataFrame  # the candidate's forecasts, a row for each ticker, day and field
    loss_table: pd.DataFrame  # from `build_loss_table`


@dataclass(frozen=True)
class Outcomes:
    """One ticker's actual bars of `horizon` sessions, and the day from which each is forecast."""

    bars: pd.DataFrame
    horizon: int
    as_of_indices: np.ndarray  # into `bars`
    actual: np.ndarray  # (day, field)

    @classmethod
    def from_period(
        cls, bars: pd.DataFrame, period: Period, horizon: int, last_outcome_day: date | None = None
    ) -> "Outcomes":
        """Return the outcomes that start in `period` and end by `last_outcome_day`, by default the period's end."""
        period_slice = period.get_row_slice(bars.index)
        stop_index = Period(end=last_outcome_day or period.end).get_row_slice(bars.index).stop
        as_of_indices = np.arange(max(period_slice.start - 1, 0), min(period_slice.stop - 1, stop_index - horizon))
        actual = compute_target_bars(bars, horizon)[as_of_indices]
        has_outcome = ~np.isnan(actual[:, CLOSE])
        return cls(bars, horizon, as_of_indices[has_outcome], actual[has_outcome])

    @property
    def is_empty(self) -> bool:
        return not len(self.as_of_indices)

    @property
    def dates(self) -> pd.Index:
        """The last session of each outcome."""
        return self.bars.index[self.as_of_indices + self.horizon]

    def build_rows(self, forecast: Forecast, ticker: str, label: str) -> pd.DataFrame:
        return forecast.to_rows(
            ticker=ticker, model=label, date=self.dates.repeat(len(FIELDS)), actual=self.actual.ravel()
        )

    def compute_losses(self, forecast: Forecast) -> Losses:
        last_prices = get_prices(self.bars)[self.as_of_indices]
        return compute_losses(forecast.point, forecast.quantiles, last_prices, self.actual, self.horizon)


@memoize_by_frame
def _truncate_bars(bars: pd.DataFrame, stop_index: int) -> pd.DataFrame:
    """Return the first `stop_index` bars. All forecasters get the same frame, so that they share its features."""
    return bars.iloc[:stop_index]


def predict_outcomes(forecaster: FittedForecaster, horizon_outcomes: Sequence[Outcomes]) -> list[Forecast]:
    """Return a forecast for each of one ticker's `horizon_outcomes`, using no bar after the last as-of day."""
    start_index = min(outcomes.as_of_indices[0] for outcomes in horizon_outcomes)
    stop_index = max(outcomes.as_of_indices[-1] for outcomes in horizon_outcomes) + 1
    horizons = [outcomes.horizon for outcomes in horizon_outcomes]
    forecasts = forecaster.predict_horizons(_truncate_bars(horizon_outcomes[0].bars, stop_index), start_index, horizons)
    return [
        forecast.select_days(outcomes.as_of_indices - start_index)
        for forecast, outcomes in zip(forecasts, horizon_outcomes, strict=True)
    ]


def select_baselines(loss: Loss, bars_by_ticker: BarsByTicker) -> list[Baseline]:
    """Return the baselines for `loss`, then the point baselines, since every forecaster predicts a point.

    A baseline is omitted if no ticker has its required column.
    """
    return [
        baseline
        for baseline in (get_baselines(loss) | get_baselines("squared")).values()
        if baseline.is_scored
        and (not baseline.required_column or any(baseline.required_column in bars for bars in bars_by_ticker.values()))
    ]


def compute_mean_loss(fitted_forecaster: FittedForecaster, bars_by_ticker: BarsByTicker, period: Period) -> float:
    """Return the mean next-session loss in `period`, using the loss that `fitted_forecaster` declares."""
    losses = []
    for bars in bars_by_ticker.values():
        outcomes = Outcomes.from_period(bars, period, 1)
        if not outcomes.is_empty:
            (forecast,) = predict_outcomes(fitted_forecaster, [outcomes])
            losses.append(outcomes.compute_losses(forecast)[fitted_forecaster.forecaster.loss])
    if not losses:
        raise create_no_outcomes_error(period)
    return float(np.concatenate(losses).mean())


def _evaluate_ticker(
    trained_forecasters: Sequence[FittedForecaster],
    baselines: Sequence[Baseline],
    ticker: str,
    bars: pd.DataFrame,
    fit_bars: pd.DataFrame,
    split: Split,
    horizons: Sequence[int],
) -> dict[int, Evaluation]:
    """Return the evaluation of `ticker` for each of `horizons` that has an outcome in `split.test`."""
    assert split.test
    all_outcomes = (Outcomes.from_period(bars, split.test, horizon, split.last_outcome_day) for horizon in horizons)
    if not (horizon_outcomes := [outcomes for outcomes in all_outcomes if not outcomes.is_empty]):
        return {}
    with reuse_results():
        baseline_forecasters = [baseline.fit_horizons(fit_bars, horizons) for baseline in baselines]
        forecasts_by_model = {
            forecaster.label: predict_outcomes(forecaster, horizon_outcomes)
            for forecaster in [*trained_forecasters, *baseline_forecasters]
        }
    evaluations, candidate_label = {}, trained_forecasters[0].label
    for horizon_index, outcomes in enumerate(horizon_outcomes):
        forecasts = {label: model_forecasts[horizon_index] for label, model_forecasts in forecasts_by_model.items()}
        losses_by_model = {label: outcomes.compute_losses(forecast) for label, forecast in forecasts.items()}
        evaluations[outcomes.horizon] = Evaluation(
            outcomes.build_rows(forecasts[candidate_label], ticker, candidate_label),
            build_loss_table(losses_by_model, ticker, outcomes.dates),
        )
    return evaluations


def evaluate_forecasters(
    trained_forecasters: Sequence[FittedForecaster],
    bars_by_ticker: BarsByTicker,
    split: Split,
    recipe: Recipe,
    horizons: Sequence[int] = (1,),
    map_tickers: Callable[[Callable[..., Any], Any], Iterable[dict[int, Evaluation]]] = starmap,
) -> dict[int, Evaluation]:
    """Return the evaluation on `split.test` for each of `horizons`.

    `trained_forecasters` is the candidate, followed by any ablation with the same training procedure. The baselines
    are fitted for each ticker and horizon on `split.fit_period`, which is all the data that the candidate used.
    `map_tickers` has the interface of `itertools.starmap`, and may run the tickers in parallel.
    """
    assert split.test
    baselines = select_baselines(get_recipe_forecaster(recipe).loss, bars_by_ticker)
    trainable_bars = select_trainable_bars(bars_by_ticker, split.fit_period, get_min_training_bar_count(recipe))
    argument_tuples = (
        (trained_forecasters, baselines, ticker, bars_by_ticker[ticker], fit_bars, split, horizons)
        for ticker, fit_bars in trainable_bars.items()
    )
    ticker_evaluations, evaluations = list(map_tickers(_evaluate_ticker, argument_tuples)), {}
    for horizon in horizons:
        if not (parts := [by_horizon[horizon] for by_horizon in ticker_evaluations if horizon in by_horizon]):
            raise create_no_outcomes_error(split.test)
        rows = pd.concat([part.rows for part in parts], ignore_index=True)
        evaluations[horizon] = Evaluation(rows, pd.concat([part.loss_table for part in parts]))
    return evaluations
