"""`model.fit` and `model.load`, which need no server, home directory or MLflow."""

__lazy_modules__ = [f"{__package__}.fitting"]  # it imports torch, which is slow

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from .data.bars import BarsByTicker
from .errors import UserError
from .evaluation.periods import Period, create_split, get_training_period
from .fitting import fit_recipe, get_precision_warning
from .forecasters.artifact import ANY_TICKER, ForecastersByTicker, build_artifact
from .forecasters.forecaster import Baseline, FittedForecaster
from .forecasters.registry import get_baselines, get_recipe_forecaster
from .forecasters.term_structure import TERM_STRUCTURE
from .market_frames import build_bars_and_market
from .model_files import load_artifact
from .recipe import CALIBRATED, Recipe
from .trained_model import TrainedModel

PROGRESS_INTERVAL_SECONDS = 1.0  # between updates; a shorter training shows no bar


def _build_recipe(recipe: Recipe | str, options: dict[str, Any]) -> Recipe:
    if unknown_names := [name for name in options if name not in Recipe.model_fields]:
        option_names = ", ".join(name for name in Recipe.model_fields if name != "recipe")
        raise UserError(f"fit has no option {unknown_names[0]!r}. Its options are {option_names}.")
    recipe_options = recipe.model_dump(exclude_unset=True) if isinstance(recipe, Recipe) else {"recipe": recipe}
    try:
        return Recipe(**recipe_options | options)
    except ValidationError as error:
        details = error.errors()[0]
        location = "".join(f"{name}={details['input']!r}: " for name in details["loc"][:1])
        raise UserError(f"{location}{details['msg'].removeprefix('Value error, ')}.") from None


@contextmanager
def _show_progress(description: str, total: int, is_enabled: bool) -> Iterator[Callable[[float], None]]:
    """Yield a function that moves a progress bar on standard error to a position between 0 and `total`."""
    from tqdm import tqdm  # a served model has no tqdm

    bar_format = "{l_bar}{bar}| {elapsed} elapsed, {remaining} left"
    with tqdm(
        desc=description,
        total=total,
        bar_format=bar_format,
        mininterval=PROGRESS_INTERVAL_SECONDS,
        delay=PROGRESS_INTERVAL_SECONDS,
        disable=not is_enabled,
    ) as bar:
        yield lambda position: bar.update(min(position, total) - bar.n)


def _fit_baseline(
    baseline: Baseline, bars_by_ticker: BarsByTicker, period: Period, has_progress_bar: bool
) -> ForecastersByTicker:
    forecasters_by_ticker = {}
    with _show_progress(f"Fitting {baseline.name}", len(bars_by_ticker), has_progress_bar) as set_progress:
        for ticker, bars in bars_by_ticker.items():
            training_bars = period.select_bars(bars)
            if len(training_bars) < baseline.min_forecast_bar_count:
                raise UserError(
                    f"{ticker} has {len(training_bars)} bars to fit on, and {baseline.name!r} requires at least "
                    f"{baseline.min_forecast_bar_count}. Supply a longer history, or omit the ticker."
                )
            forecasters_by_ticker[ticker] = baseline.fit_horizons(training_bars, TERM_STRUCTURE.calibrated_horizons)
            set_progress(len(forecasters_by_ticker))
    return forecasters_by_ticker


def _fit_recipe(recipe: Recipe, bars_by_ticker: BarsByTicker, has_progress_bar: bool) -> ForecastersByTicker:
    if warning := get_precision_warning(recipe):
        warnings.warn(warning, stacklevel=3)
    groups = {ticker: {ticker: bars} for ticker, bars in bars_by_ticker.items()}
    if get_recipe_forecaster(recipe).is_pooled:
        groups = {ANY_TICKER: dict(bars_by_ticker)}
    forecasters_by_ticker: dict[str, FittedForecaster] = {}
    with _show_progress(f"Training {recipe.recipe}", len(groups), has_progress_bar) as set_progress:
        for ticker, group_bars in groups.items():
            split = create_split(group_bars, recipe, get_training_period(recipe), None)
            forecasters_by_ticker[ticker] = fit_recipe(
                recipe, group_bars, split, lambda fraction: set_progress(len(forecasters_by_ticker) + fraction)
            )
    return forecasters_by_ticker


def fit(
    bars: pd.DataFrame,
    recipe: Recipe | str = CALIBRATED,
    inputs: Sequence[str] = (),
    market: pd.DataFrame | None = None,
    *,
    progress: bool = True,
    **options: Any,
) -> TrainedModel:
    """Return a model trained on all `bars`, or on the training period that the options specify.

    `recipe` may also be the name of a baseline, such as "har". `options` are the fields of Recipe, as in `epochs=3`.
    `inputs` are the columns of `bars` that hold exogenous series. `market` has the bars of SPY and ^VIX, unless `bars`
    has them. `progress` shows a bar on standard error.
    """
    baseline = get_baselines().get(recipe) if isinstance(recipe, str) else None
    if baseline and (network_options := sorted(options.keys() - {"train", "test"})):
        raise UserError(f"The baseline {recipe!r} takes only the options train and test. Omit {network_options[0]}.")
    recipe = _build_recipe(CALIBRATED if baseline else recipe, options)
    input_names = [inputs] if isinstance(inputs, str) else inputs
    bars_by_ticker, market_bars = build_bars_and_market(bars, input_names, market=market)
    split = create_split(bars_by_ticker, recipe, get_training_period(recipe), None)
    if baseline:
        forecasters_by_ticker = _fit_baseline(baseline, bars_by_ticker, split.train, progress)
    else:
        forecasters_by_ticker = _fit_recipe(recipe, bars_by_ticker, progress)
    metadata = {"recipe": recipe.model_dump(), "tickers": list(bars_by_ticker), "periods": split.format_periods()}
    return TrainedModel(build_artifact(forecasters_by_ticker, {}, metadata, bars_by_ticker, market_bars))


def load(path: str | os.PathLike[str]) -> TrainedModel:
    """Return the model in the directory `path`, from `TrainedModel.save` or from MLflow. It runs no stored code."""
    return TrainedModel(load_artifact(Path(path)))
