import subprocess
import sys

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

import model
from model import api
from model.distribution import QuantileDistribution
from model.errors import UserError
from model.forecasters.forecast import LEVELS, QUANTILE_COLUMNS
from model.forecasters.registry import get_baselines
from model.recipe import Recipe
from tests import synthetic_data

pytestmark = pytest.mark.xdist_group("api")

BARS_BY_TICKER = {"AA": synthetic_data.generate_bars(700), "BB": synthetic_data.generate_bars(700, seed=1)}
# In the layout of yfinance.download.
BARS = pd.concat(BARS_BY_TICKER, axis=1).rename(columns=str.title, level=1).swaplevel(axis=1)
TRAINING_BARS = BARS[:450]


@pytest.fixture(scope="module")
def unused_home(tmp_path_factory):
    """A home directory that does not exist. NEXTBAR_HOME points to it during the tests of this module."""
    path = tmp_path_factory.mktemp("api") / "home"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEXTBAR_HOME", str(path))
        yield path


@pytest.fixture(scope="module")
def trained_model(unused_home):
    return model.fit(TRAINING_BARS, epochs=1)


@pytest.fixture(scope="module")
def predicted_rows(trained_model):
    return trained_model.predict(BARS, horizon=[1, 5])


def test_fit_rejects_input_named_as_bar_column():
    with pytest.raises(UserError, match="cannot be named Close"):
        model.fit(BARS, inputs=["Close"])


def test_predict_on_training_bars_returns_only_next_bar(trained_model):
    assert len(trained_model.predict(TRAINING_BARS)) == 2 * 4


def test_predict_starts_at_last_training_day(predicted_rows):
    assert predicted_rows["as_of"].min() == TRAINING_BARS.index[-1]


def test_predict_extends_dates_past_last_bar(predicted_rows):
    assert predicted_rows["date"].max() == pd.Timestamp("2024-07-08")  # 4 July is a holiday


def test_predict_accepts_timezone_aware_single_ticker_frame(trained_model, predicted_rows):
    rows = trained_model.predict(BARS_BY_TICKER["AA"].tz_localize("America/New_York"))
    np.testing.assert_allclose(rows["q95"], predicted_rows.query("ticker == 'AA' and horizon == 1")["q95"])


def test_predict_next_accepts_dates_as_column(trained_model):
    pd.testing.assert_frame_equal(trained_model.predict_next(BARS.reset_index()), trained_model.predict_next(BARS))


def test_predict_next_ignores_superseded_earnings_date(trained_model):
    def compute_close_interval_width(earnings_dates):
        rows = trained_model.predict_next(BARS_BY_TICKER["AA"].assign(next_report=earnings_dates))
        return np.ptp(rows.loc[3, ["q05", "q95"]])

    rescheduled_width = compute_close_interval_width(["2024-07-01"] * 690 + ["2024-07-25"] * 10)
    assert rescheduled_width == pytest.approx(compute_close_interval_width("2024-07-25"), rel=0.05)


def test_api_does_not_create_home_directory(unused_home, predicted_rows):
    model.score(predicted_rows, BARS)
    assert not unused_home.exists()


def test_api_runs_without_orchestration_packages():
    script = (
        "import sys; sys.modules.update(prefect=None, mlflow=None, tasks=None);"
        "import model; from arch.data import sp500; bars = sp500.load();"
        "assert len(model.fit(bars, 'calibrated').predict(bars)) == 4"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_fit_keywords_change_recipe():
    recipe = model.fit(TRAINING_BARS, Recipe(recipe="calibrated", seed=3, epochs=9), epochs=1).artifact.metadata[
        "recipe"
    ]
    assert Recipe(**recipe) == Recipe(recipe="calibrated", seed=3, epochs=1)


@pytest.mark.parametrize(
    ("recipe", "options", "expected_message"),
    [
        ("calibrated", {"epoch": 3}, "no option 'epoch'.*epochs"),
        ("calibrated", {"epochs": 0}, "epochs=0"),
        ("calibrated", {"train": "2020"}, "START:END"),
        ("har", {"epochs": 3}, "Omit epochs"),
        ("hra", {}, "hra"),
    ],
)
def test_fit_rejects_invalid_options(recipe, options, expected_message):
    with pytest.raises(UserError, match=expected_message):
        model.fit(TRAINING_BARS, recipe, **options)


def test_fit_rejects_array():
    with pytest.raises(UserError, match="Got a ndarray"):
        model.fit(TRAINING_BARS.to_numpy())


@pytest.mark.parametrize("progress", [True, False])
def test_fit_shows_progress_bar(progress, capsys, monkeypatch):
    monkeypatch.setattr(api, "PROGRESS_INTERVAL_SECONDS", 0)
    model.fit(TRAINING_BARS, epochs=1, progress=progress)
    assert ("Training calibrated: 100%" in capsys.readouterr().err) == progress


@pytest.mark.parametrize("name", get_baselines())
def test_fit_baseline_matches_scored_baseline(name):
    bars = BARS_BY_TICKER["AA"]
    expected = get_baselines()[name].fit_horizons(bars[:450], [5]).predict(bars, 449, 5).to_rows(model=name)
    rows = model.fit(bars[:450], name).predict(bars, 5)
    pd.testing.assert_frame_equal(rows[expected.columns], expected)


def test_baseline_of_unseen_ticker_has_no_look_ahead():
    trained, bars = model.fit(TRAINING_BARS, "har"), synthetic_data.generate_bars(700, seed=2).assign(ticker="CC")
    truncated_rows = trained.predict(bars[:500])
    np.testing.assert_allclose(trained.predict(bars)["q95"][: len(truncated_rows)], truncated_rows["q95"])


def test_predict_starts_with_min_bar_count(trained_model):
    bars = synthetic_data.generate_bars(100, seed=2).assign(ticker="CC")
    assert trained_model.predict(bars)["as_of"].min() == bars.index[59]


@pytest.mark.parametrize(
    ("ticker", "exchange", "last_date", "expected_date"),
    [
        (None, "XNYS", "2024-07-03", "2024-07-05"),
        ("CC", "XNYS", "2020-12-24", "2020-12-28"),
        ("7203.T", "XTKS", "2024-05-02", "2024-05-07"),
        ("EURUSD=X", "24/5", "2024-07-03", "2024-07-04"),
        ("BTC-USD", "24/7", "2024-07-05", "2024-07-06"),
        (None, "XLON", "2024-07-03", "2024-07-04"),
    ],
)
def test_target_date_is_next_session(trained_model, ticker, exchange, last_date, expected_date):
    dates = exchange_calendars.get_calendar(exchange, "2019-01-01", last_date).sessions[-300:]
    bars = synthetic_data.generate_bars(dates=dates, seed=2).assign(**{"ticker": ticker} if ticker else {})
    assert trained_model.predict_next(bars)["date"].tolist() == [pd.Timestamp(expected_date)] * 4


def test_predict_risk_skips_holidays(trained_model):
    assert set(trained_model.predict_risk(BARS, {"AA": 1}, 4)["date"]) == {pd.Timestamp("2024-07-05")}


def test_holiday_does_not_delay_earnings_date(trained_model):
    def compute_width(last_date, earnings_date):
        bars = synthetic_data.generate_bars(700, seed=2, end_date=last_date).assign(next_report=earnings_date)
        return np.ptp(trained_model.predict_next(bars).loc[3, ["q05", "q95"]])

    assert compute_width("2024-07-03", "2024-07-05") == pytest.approx(
        compute_width("2024-07-10", "2024-07-11"), rel=0.1
    )


def test_predict_interpolates_requested_quantiles(trained_model):
    rows, own_rows = trained_model.predict_next(BARS, quantiles=[0.975, 0.025, 0.05]), trained_model.predict_next(BARS)
    distribution = QuantileDistribution(LEVELS, own_rows[QUANTILE_COLUMNS])
    expected = {"q025": distribution.ppf(0.025), "q05": own_rows["q05"], "q975": distribution.ppf(0.975)}
    pd.testing.assert_frame_equal(rows.filter(regex=r"^q\d"), pd.DataFrame(expected))


@pytest.mark.parametrize("quantiles", [[5, 95], [], [0], [np.nan], "median"])
def test_predict_rejects_invalid_quantiles(trained_model, quantiles):
    with pytest.raises(UserError, match="between 0 and 1"):
        trained_model.predict(BARS, quantiles=quantiles)


def test_point_model_rejects_quantiles():
    with pytest.raises(UserError, match="no ranges"):
        model.fit(TRAINING_BARS, "zero").predict(BARS, quantiles=0.5)


def test_repr_is_short(trained_model):
    assert repr(trained_model).splitlines() == [
        "TrainedModel: calibrated",
        "  forecasts: ranges of 1 to 63 sessions",
        "  tickers: AA, BB",
        f"  trained: {BARS.index[0].date()}:{BARS.index[449].date()}",
        "  inputs: bars",
    ]


def test_load_reproduces_saved_model(trained_model, predicted_rows, tmp_path):
    model.fit(TRAINING_BARS, "zero").save(tmp_path / "new" / "model")
    trained_model.save(str(tmp_path / "new" / "model"))
    assert {path.name for path in (tmp_path / "new" / "model").iterdir()} == {"config.json", "weights.safetensors"}
    pd.testing.assert_frame_equal(model.load(tmp_path / "new" / "model").predict(BARS, [1, 5]), predicted_rows)


def test_save_can_omit_history(trained_model, tmp_path):
    trained_model.save(tmp_path, history=False)
    assert not model.load(tmp_path).artifact.history


@pytest.mark.parametrize("file_name", ["config.json", "weights.safetensors"])
def test_save_keeps_foreign_file(trained_model, tmp_path, file_name):
    (tmp_path / file_name).write_text('{"mine": 1}')
    with pytest.raises(UserError, match="not nextbar's"):
        trained_model.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']


@pytest.mark.parametrize("file_name", ["config.json", "weights.safetensors"])
def test_load_rejects_truncated_file(trained_model, tmp_path, file_name):
    trained_model.save(tmp_path)
    (tmp_path / file_name).write_bytes((tmp_path / file_name).read_bytes()[:-9])
    with pytest.raises(UserError, match="cannot be loaded"):
        model.load(tmp_path)


def test_plot_draws_predicted_range(trained_model):
    (axes,) = trained_model.plot(BARS, horizon=[1, 5], tickers="bb").axes
    (band,) = (collection for collection in axes.collections if collection.get_label() == "90% range")
    expected = trained_model.predict_next(BARS, 5).query("ticker == 'BB' and field == 'close'")[["q05", "q95"]]
    prices = band.get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose([[prices.min(), prices.max()]], expected)


def test_plot_draws_point_model_without_ticker():
    (axes,) = model.fit(BARS_BY_TICKER["AA"][:450], "zero").plot(BARS_BY_TICKER["AA"]).axes
    assert [len(line.get_xdata()) for line in axes.lines] == [60, 60, 20]


def test_plot_rejects_unknown_ticker(trained_model):
    with pytest.raises(UserError, match="no prices of CC"):
        trained_model.plot(BARS, tickers=["CC"])
