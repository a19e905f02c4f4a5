"""Training, validation and test periods, for a single split or for walk-forward folds."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np
import pandas as pd

from ..data.bars import BarsByTicker, list_sessions
from ..errors import UserError
from ..forecasters.registry import get_min_training_bar_count, get_recipe_forecaster
from ..recipe import Recipe, parse_period

SESSIONS_PER_YEAR = 252
ONE_DAY = timedelta(days=1)
MAX_FIRST_SESSION_DELAY = timedelta(days=7)  # from the start of a period to its first session
MIN_TEST_SESSION_COUNT = 5
MAX_ROLLING_YEARS = 400  # longer than any history


class InsufficientTrainingDataError(UserError):
    pass


@dataclass(frozen=True)
class Period:
    """A date range that includes both `start` and `end`."""

    start: date = date.min
    end: date = date.max

    def get_row_slice(self, dates: pd.Index) -> slice:
        """Return the slice of the sorted `dates` that lies in this period."""
        bounds = [np.datetime64(self.start), np.datetime64(self.end) + np.timedelta64(1, "D")]
        start_index, stop_index = np.searchsorted(dates.to_numpy("M8[D]"), bounds)
        return slice(int(start_index), int(stop_index))

    def select_bars(self, bars: pd.DataFrame) -> pd.DataFrame:
        return bars.iloc[self.get_row_slice(bars.index)]

    def __str__(self) -> str:
        return f"{self.start}:{self.end}"


@dataclass(frozen=True)
class Split:
    """The periods of one training, in chronological order."""

    train: Period
    validation: Period | None = None  # only with `Recipe.patience`
    test: Period | None = None  # None for a final refit
    last_outcome_day: date | None = None  # by which a bar that starts in `test` must end, if later than `test.end`

    @property
    def fit_period(self) -> Period:
        """The training and validation periods combined."""
        return Period(self.train.start, (self.validation or self.train).end)

    @property
    def first_holdout_day(self) -> date:
        """The first day on which the model is evaluated or used."""
        holdout_period = self.validation or self.test
        return holdout_period.start if holdout_period else self.train.end + ONE_DAY

    def format_periods(self) -> dict[str, str | None]:
        return {name: (period := getattr(self, name)) and str(period) for name in ("train", "validation", "test")}


def create_no_outcomes_error(period: Period) -> UserError:
    return UserError(f"No ticker has both enough history to train on and bars in {period}. Choose other periods.")


def select_trainable_bars(bars_by_ticker: BarsByTicker, period: Period, min_bar_count: int) -> dict[str, pd.DataFrame]:
    """Return the bars in `period`, for the tickers that have at least `min_bar_count` of them."""
    period_bars = {ticker: period.select_bars(bars) for ticker, bars in bars_by_ticker.items()}
    return {ticker: bars for ticker, bars in period_bars.items() if len(bars) >= min_bar_count}


def _get_date_range(sessions: pd.DatetimeIndex) -> Period:
    return Period(sessions[0].date(), sessions[-1].date())


def create_split(
    bars_by_ticker: BarsByTicker, recipe: Recipe, train_period: Period, test_period: Period | None
) -> Split:
    """Return `train_period` and `test_period` narrowed to the sessions with bars, or raise if either is too short.

    With `recipe.patience`, the end of `train_period` becomes the validation period.
    """
    sessions = list_sessions(bars_by_ticker)
    data_summary = (
        f"The data of {', '.join(list(bars_by_ticker)[:5])} has {len(sessions)} sessions, "
        f"{sessions[0].date()} to {sessions[-1].date()}."
    )
    test_sessions = sessions[test_period.get_row_slice(sessions)] if test_period else None
    if test_sessions is not None and len(test_sessions) < MIN_TEST_SESSION_COUNT:
        raise UserError(
            f"The test period has {len(test_sessions)} sessions and needs {MIN_TEST_SESSION_COUNT}. {data_summary} "
            "Choose another period with --test."
        )
    fit_sessions = sessions[train_period.get_row_slice(sessions)]
    validation_count = min(SESSIONS_PER_YEAR, len(fit_sessions) // 5) if recipe.patience else 0
    train_count = len(fit_sessions) - validation_count
    train_sessions, validation_sessions = fit_sessions[:train_count], fit_sessions[train_count:]
    min_bar_count = get_min_training_bar_count(recipe)
    if not train_count or not select_trainable_bars(bars_by_ticker, _get_date_range(train_sessions), min_bar_count):
        raise InsufficientTrainingDataError(
            f"Insufficient history: the {recipe.recipe} recipe needs a ticker with {min_bar_count} bars to train on, "
            f"before those that it is tested on. {data_summary} Give more history, or a shorter --test period."
        )
    return Split(
        train=_get_date_range(train_sessions),
        validation=_get_date_range(validation_sessions) if recipe.patience else None,
        test=None if test_sessions is None else _get_date_range(test_sessions),
    )


def create_latest_year_split(bars_by_ticker: BarsByTicker, recipe: Recipe) -> Split:
    """Return a split that tests on the latest year of sessions, and trains on all earlier ones."""
    test_start = list_sessions(bars_by_ticker)[-SESSIONS_PER_YEAR:][0].date()
    return create_split(bars_by_ticker, recipe, Period(end=test_start - ONE_DAY), Period(test_start))


def _resolve_periods(train_text: str | None, test_text: str | None) -> tuple[Period, Period]:
    """Return the training and test periods. One whose text is None covers every day on its side of the other."""
    train_period, test_period = Period(*parse_period(train_text or ":")), Period(*parse_period(test_text or ":"))
    if not test_text:
        return train_period, Period(min(train_period.end, date.max - ONE_DAY) + ONE_DAY)
    return _truncate_period(train_period, test_period.start), test_period


def _truncate_period(period: Period, stop_date: date) -> Period:
    """Return the part of `period` before `stop_date`, which may be `date.min`."""
    return Period(period.start, min(period.end, max(stop_date, date.min + ONE_DAY) - ONE_DAY))


def get_training_period(recipe: Recipe) -> Period:
    """Return the period `recipe.train`, by default every day before `recipe.test`, or every day without either."""
    return _resolve_periods(recipe.train, recipe.test)[0]


def create_validation_split(
    bars_by_ticker: BarsByTicker, recipe: Recipe, test_split: Split, validation_period: Period
) -> Split:
    """Return a split for ranking, which tests on `validation_period` and trains on earlier days of `test_split`."""
    assert test_split.test
    if validation_period.end >= test_split.test.start:
        raise UserError(
            f"--validate has to end before the test period, {test_split.test}, and it ends on {validation_period.end}. "
            "Change --validate or --test."
        )
    train_period = _truncate_period(test_split.fit_period, validation_period.start)
    return create_split(bars_by_ticker, recipe, train_period, validation_period)


def _find_default_periods(sessions: pd.DatetimeIndex, recipe: Recipe) -> tuple[Period, Period] | None:
    """Return the default training and test periods of `recipe`'s network, if it has them and `sessions` cover them."""
    if not (period_texts := get_recipe_forecaster(recipe).default_periods):
        return None
    train_period, test_period = _resolve_periods(*period_texts)
    data_range = _get_date_range(sessions)
    is_covered = data_range.start <= train_period.start + MAX_FIRST_SESSION_DELAY and data_range.end >= test_period.end
    return (train_period, test_period) if is_covered else None


def choose_split(bars_by_ticker: BarsByTicker, recipe: Recipe) -> Split:
    """Return the split of `recipe`'s periods, else of its network's default periods, else of the latest year."""
    if recipe.train or recipe.test:
        return create_split(bars_by_ticker, recipe, *_resolve_periods(recipe.train, recipe.test))
    if default_periods := _find_default_periods(list_sessions(bars_by_ticker), recipe):
        return create_split(bars_by_ticker, recipe, *default_periods)
    return create_latest_year_split(bars_by_ticker, recipe)


def is_split_final(recipe: Recipe, bars: pd.DataFrame) -> bool:
    """Return whether the result of `choose_split` would be unchanged if later bars were appended to `bars`."""
    if recipe.test:
        return bars.index[-1].date() >= parse_period(recipe.test)[1]
    return not recipe.train and _find_default_periods(pd.DatetimeIndex(bars.index), recipe) is not None


def _add_months(start_date: date, month_count: int) -> date:
    return (pd.Timestamp(start_date) + pd.DateOffset(months=month_count)).date()


def _compute_fold_offsets(
    sessions: pd.DatetimeIndex, origin: date, end_date: date, refit_months: int, horizon: int
) -> list[int]:
    """Return the months from `origin` to each fold's start.

    A fold with too few sessions, as in a trading suspension, is merged with an adjacent one.
    """
    offsets = [0]
    for offset in range(refit_months, 12 * (end_date.year - origin.year + 1), refit_months):
        fold_start = _add_months(origin, offset)
        previous_fold = Period(_add_months(origin, offsets[-1]), fold_start - ONE_DAY)
        previous_count = len(sessions[previous_fold.get_row_slice(sessions)])
        remaining_count = len(sessions[Period(fold_start, end_date).get_row_slice(sessions)])
        if previous_count >= MIN_TEST_SESSION_COUNT and remaining_count >= max(MIN_TEST_SESSION_COUNT, horizon):
            offsets.append(offset)
    return offsets


def _choose_walk_forward_periods(sessions: pd.DatetimeIndex, recipe: Recipe) -> tuple[Period, Period]:
    """Return the first fold's training period, and the test period of all folds.

    Without periods in `recipe`, the test period is the last five calendar years that leave two years for training.
    """
    if recipe.train or recipe.test:
        return _resolve_periods(recipe.train, recipe.test)
    first_test_year = max(sessions[-1].year - 4, sessions[: 2 * SESSIONS_PER_YEAR][-1].year + 1)
    test_start = min(date(first_test_year, 1, 1), sessions[-SESSIONS_PER_YEAR:][0].date())
    return Period(end=test_start - ONE_DAY), Period(test_start)


def create_walk_forward_splits(
    bars_by_ticker: BarsByTicker, recipe: Recipe, refit_months: int, rolling_years: int | None, horizon: int = 1
) -> list[Split]:
    """Return a split for each `refit_months` of the test period, which trains only on days before its fold.

    `recipe.train` is the first fold's training period, and its end advances with the folds. With `rolling_years`, each
    training period is at most that long.
    """
    sessions = list_sessions(bars_by_ticker)
    train_period, test_period = _choose_walk_forward_periods(sessions, recipe)
    test_range = create_split(bars_by_ticker, recipe, train_period, test_period).test
    assert test_range
    origin = test_period.start if test_period.start > test_range.start - MAX_FIRST_SESSION_DELAY else test_range.start
    first_train_stop = train_period.end + ONE_DAY if recipe.train and recipe.test else origin  # exclusive
    max_train_months = 12 * min(rolling_years or MAX_ROLLING_YEARS, MAX_ROLLING_YEARS)
    offsets = _compute_fold_offsets(sessions, origin, test_range.end, refit_months, horizon)
    fold_starts = [_add_months(origin, offset) for offset in offsets]
    fold_stops = [*fold_starts[1:], test_range.end + ONE_DAY]
    splits = []
    for offset, fold_start, fold_stop in zip(offsets, fold_starts, fold_stops, strict=True):
        train_stop = _add_months(first_train_stop, offset)
        train_start = max(_add_months(train_stop, -max_train_months), train_period.start)
        fold_periods = Period(train_start, train_stop - ONE_DAY), Period(fold_start, fold_stop - ONE_DAY)
        try:
            splits.append(create_split(bars_by_ticker, recipe, *fold_periods))
        except InsufficientTrainingDataError:  # `train_period` passed the same check, so `rolling_years` is the cause
            raise UserError(
                f"--rolling-years {rolling_years} leaves no ticker the {get_min_training_bar_count(recipe)} bars that "
                f"the {recipe.recipe} recipe needs to train on before {train_stop}. Increase --rolling-years."
            ) from None
    return splits


def list_scorable_tickers(bars_by_ticker: BarsByTicker, split: Split, recipe: Recipe) -> list[str]:
    """Return the tickers that have enough bars in `split.train`, and at least one in `split.test`."""
    test_period = split.test or Period()
    return [
        ticker
        for ticker in select_trainable_bars(bars_by_ticker, split.train, get_min_training_bar_count(recipe))
        if len(test_period.select_bars(bars_by_ticker[ticker]))
    ]
