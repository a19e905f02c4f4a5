from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from flows.backtest import backtest
from flows.command import Incomplete
from flows.forecast import forecast
from model.errors import UserError
from model.forecasters.forecast import QUANTILE_COLUMNS
from model.recipe import Recipe
from tests import synthetic_data
from tests.flows.child_job_helpers import find_child_runs, inject_job_failure, write_price_directory
from tests.flows.conftest import isolate_module_fixture

pytestmark = pytest.mark.xdist_group("backtest")

RECIPE = Recipe(recipe="calibrated", epochs=1, test="2023-07-01:2024-06-30")
CUTOFF_DATE = "2024-03-14"  # in the second of two folds
FORECAST_COLUMNS = ["forecast", *QUANTILE_COLUMNS]


@pytest.fixture(scope="module")
def retried_backtest(tmp_path_factory):
    """Run a backtest whose second fold fails, then rerun it. NEW has too few bars for the first fold."""
    bars_by_ticker = {"OLD": synthetic_data.generate_bars(600), "NEW": synthetic_data.generate_bars(300, seed=1)}
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        source = write_price_directory(bars_by_ticker, directory / "prices")
        with monkeypatch.context() as patch, pytest.raises(Incomplete):
            inject_job_failure(patch, lambda job: job.split.test.start.year == 2024)
            backtest(source=source, recipe=RECIPE, refit_months=6)
        result = backtest(source=source, recipe=RECIPE, refit_months=6)
    (run_summary,) = result.summary["runs"]
    return SimpleNamespace(
        bars_by_ticker=bars_by_ticker, rows=result.rows, run_summary=run_summary, fold_runs=find_child_runs(source)
    )


def test_retried_backtest_reuses_fold_runs(retried_backtest):
    assert len(retried_backtest.fold_runs) == 2


def test_backtest_reports_each_year(retried_backtest):
    assert [row["year"] for row in retried_backtest.run_summary["by_year"]] == [2023, 2024]


def test_backtest_confidence_set_covers_all_models(retried_backtest):
    summary = retried_backtest.run_summary
    assert {row["model"] for row in summary["confidence_set"]} == {"lstm", *summary["scorecard"]["rivals"]}


def test_backtest_adds_ticker_at_first_eligible_fold(retried_backtest):
    first_dates = retried_backtest.rows.groupby("ticker")["date"].min()
    assert first_dates.dt.year.to_dict() == {"NEW": 2024, "OLD": 2023}


def test_backtest_forecasts_ignore_later_bars(retried_backtest, tmp_path):
    perturbed_bars_by_ticker = {
        ticker: pd.concat([bars.loc[:CUTOFF_DATE], bars.loc[CUTOFF_DATE:][1:] * 1.1])
        for ticker, bars in retried_backtest.bars_by_ticker.items()
    }
    source = write_price_directory(perturbed_bars_by_ticker, tmp_path / "perturbed")
    perturbed_forecasts = backtest(source=source, recipe=RECIPE, refit_months=6).rows[FORECAST_COLUMNS]
    original_forecasts = retried_backtest.rows[FORECAST_COLUMNS]
    is_unaffected = retried_backtest.rows["as_of"] <= CUTOFF_DATE
    np.testing.assert_allclose(perturbed_forecasts[is_unaffected], original_forecasts[is_unaffected], rtol=1e-12)
    assert not np.allclose(perturbed_forecasts, original_forecasts)


def test_backtest_matches_live_forecast(retried_backtest, tmp_path):
    (fold_run,) = (run for run in retried_backtest.fold_runs if run.data.params["test"].startswith("2024"))
    past_bars_by_ticker = {ticker: bars.loc[:CUTOFF_DATE] for ticker, bars in retried_backtest.bars_by_ticker.items()}
    source = write_price_directory(past_bars_by_ticker, tmp_path / "truncated")
    live_rows = forecast(source=source, model=f"runs:/{fold_run.info.run_id}/model").rows
    backtest_rows = retried_backtest.rows[retried_backtest.rows["as_of"] == CUTOFF_DATE].reset_index(drop=True)
    columns = ["ticker", "date", "field", *FORECAST_COLUMNS]
    pd.testing.assert_frame_equal(live_rows[columns], backtest_rows[columns], rtol=1e-12)


def test_backtest_requires_ticker_spanning_both_periods(tmp_path):
    bars_by_ticker = {
        "before": synthetic_data.generate_bars(400, end_date="2023-06-30"),
        "after": synthetic_data.generate_bars(250),
    }
    with pytest.raises(UserError, match="No ticker has both"):
        backtest(source=write_price_directory(bars_by_ticker, tmp_path / "prices"), recipe=RECIPE)


def test_backtest_keeps_long_horizons_across_fold_boundary(prices_csv):
    rows = backtest(source=prices_csv, recipe=RECIPE, refit_months=6, horizon=[1, 20]).rows
    dates_by_horizon = rows.groupby("horizon")["as_of"].unique()
    assert list(dates_by_horizon[20]) == list(dates_by_horizon[1][:-19])
