from datetime import date

import pytest
from pydantic import ValidationError

from model.errors import UserError
from model.evaluation.periods import choose_split, create_walk_forward_splits, is_split_final, list_scorable_tickers
from model.recipe import CALIBRATED, Recipe
from tests import synthetic_data

BARS = synthetic_data.generate_bars(5500)
BARS_BY_TICKER = {"A": BARS}
# The calibrated recipe has no default periods, and bars from 2008 do not cover the paper's.
LATEST_YEAR_CASES = [(CALIBRATED, BARS), (Recipe(), BARS.loc["2008":])]
EXPLICIT_PERIODS_RECIPE = Recipe(train="2005:2010", test="2019:2020")
HALF_YEAR_RECIPE = Recipe(test="2019-01-01:2019-06-04")
INCOMPLETE_BARS_BY_TICKER = {
    "SUSPENDED": BARS.drop(BARS.loc["2019-02-04":"2019-03"].index),
    "DELISTED": BARS.loc[:"2019-01-02"],
}


def format_split(split):
    return [str(period) for period in (split.train, split.validation, split.test) if period]


def test_choose_split_uses_paper_periods_when_covered():
    assert format_split(choose_split(BARS_BY_TICKER, Recipe())) == ["2005-01-03:2014-12-31", "2015-01-02:2015-12-31"]


@pytest.mark.parametrize(("recipe", "bars"), LATEST_YEAR_CASES)
def test_choose_split_falls_back_to_latest_year(recipe, bars):
    split = choose_split({"A": bars}, recipe)
    assert split.test.select_bars(bars).equals(bars[-252:])
    assert split.train.select_bars(bars).equals(bars[:-252])


def test_choose_split_without_test_period_tests_on_later_days():
    split = choose_split(BARS_BY_TICKER, Recipe(train="2010:2012"))
    assert format_split(split) == ["2010-01-04:2012-12-31", "2013-01-02:2024-06-28"]


def test_choose_split_without_training_period_trains_on_earlier_days():
    assert choose_split(BARS_BY_TICKER, Recipe(test="2020-03-02:")).train.end == date(2020, 2, 28)


def test_choose_split_with_patience_validates_on_end_of_training_period():
    split = choose_split(BARS_BY_TICKER, Recipe(patience=3))
    assert format_split(split) == ["2005-01-03:2013-12-31", "2014-01-02:2014-12-31", "2015-01-02:2015-12-31"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"test": "2030:2031"}, "has 0 sessions"),
        ({"train": ":"}, "has 0 sessions"),
        ({"test": ":"}, "Insufficient history"),
        ({"train": "2010:2010"}, "Insufficient history"),
    ],
)
def test_choose_split_rejects_periods_with_insufficient_data(options, expected_message):
    with pytest.raises(UserError, match=expected_message):
        choose_split(BARS_BY_TICKER, Recipe(**options))


def test_is_split_final_for_paper_periods():
    assert is_split_final(Recipe(), BARS)


@pytest.mark.parametrize(("recipe", "bars"), LATEST_YEAR_CASES)
def test_is_split_final_false_for_latest_year(recipe, bars):
    assert not is_split_final(recipe, bars)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"train": "2005:2015", "test": "2015-06-01:2016"}, "overlaps"),
        ({"train": "2016:2017", "test": "2015:2015"}, "follows"),
        ({"train": "2015"}, "START:END"),
        ({"test": "2015:2014"}, "ends before"),
    ],
)
def test_recipe_rejects_invalid_periods(options, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        Recipe(**options)


@pytest.mark.parametrize(("refit_months", "rolling_years", "expected_fold_count"), [(12, None, 5), (6, 3, 9)])
def test_walk_forward_folds_partition_test_period(refit_months, rolling_years, expected_fold_count):
    folds = create_walk_forward_splits(BARS_BY_TICKER, CALIBRATED, refit_months, rolling_years)
    test_sessions = [session for fold in folds for session in fold.test.select_bars(BARS).index]
    assert len(folds) == expected_fold_count
    assert test_sessions == list(BARS.loc["2020":].index)


@pytest.mark.parametrize(("refit_months", "rolling_years"), [(12, None), (6, 3)])
def test_walk_forward_folds_train_on_preceding_days(refit_months, rolling_years):
    for fold in create_walk_forward_splits(BARS_BY_TICKER, CALIBRATED, refit_months, rolling_years):
        expected_start_year = fold.test.start.year - rolling_years if rolling_years else BARS.index[0].year
        assert fold.train.start.year == expected_start_year
        assert fold.train.get_row_slice(BARS.index).stop == fold.test.get_row_slice(BARS.index).start


def test_walk_forward_advances_end_of_explicit_training_period():
    folds = create_walk_forward_splits(BARS_BY_TICKER, EXPLICIT_PERIODS_RECIPE, refit_months=12, rolling_years=3000)
    assert [str(fold.train) for fold in folds] == ["2005-01-03:2010-12-31", "2005-01-03:2011-12-30"]


def test_walk_forward_limits_explicit_training_period_to_rolling_years():
    folds = create_walk_forward_splits(BARS_BY_TICKER, EXPLICIT_PERIODS_RECIPE, refit_months=12, rolling_years=2)
    assert str(folds[1].train) == "2010-01-04:2011-12-30"


def test_walk_forward_rejects_insufficient_rolling_years():
    with pytest.raises(UserError, match="--rolling-years 1 leaves no ticker the 300 bars"):
        create_walk_forward_splits(BARS_BY_TICKER, EXPLICIT_PERIODS_RECIPE, refit_months=12, rolling_years=1)


def test_walk_forward_merges_suspension_into_next_fold():
    folds = create_walk_forward_splits(INCOMPLETE_BARS_BY_TICKER, HALF_YEAR_RECIPE, refit_months=1, rolling_years=None)
    expected = ["2019-01-02:2019-01-31", "2019-02-01:2019-04-30", "2019-05-01:2019-06-04"]
    assert [str(fold.test) for fold in folds] == expected


@pytest.mark.parametrize(("horizon", "expected"), [(1, "2024-01-02:2024-01-19"), (20, "2023-01-03:2024-01-19")])
def test_walk_forward_merges_last_fold_shorter_than_horizon(horizon, expected):
    folds = create_walk_forward_splits({"A": BARS.loc[:"2024-01-19"]}, CALIBRATED, 12, None, horizon)
    assert str(folds[-1].test) == expected


def test_list_scorable_tickers_includes_delisted_ticker_through_last_bar():
    folds = create_walk_forward_splits(INCOMPLETE_BARS_BY_TICKER, HALF_YEAR_RECIPE, refit_months=1, rolling_years=None)
    fold_tickers = [list_scorable_tickers(INCOMPLETE_BARS_BY_TICKER, fold, HALF_YEAR_RECIPE) for fold in folds]
    assert fold_tickers == [["SUSPENDED", "DELISTED"], ["SUSPENDED"], ["SUSPENDED"]]
