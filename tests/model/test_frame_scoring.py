import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import model
from model.errors import UserError
from model.forecasters.forecast import LEVELS, format_quantile_column
from model.recipe import Recipe
from tests import synthetic_data

pytestmark = pytest.mark.xdist_group("frame_scoring")

BARS_BY_TICKER = {"AA": synthetic_data.generate_bars(700), "BB": synthetic_data.generate_bars(700, seed=1)}
# In the layout of yfinance.download.
BARS = pd.concat(BARS_BY_TICKER, axis=1).rename(columns=str.title, level=1).swaplevel(axis=1)
SHORT_BARS = BARS_BY_TICKER["AA"][-230:]
CLOSES = SHORT_BARS["close"]


@pytest.fixture(scope="module", autouse=True)
def _shorten_ablation_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("model.scoring.CALIBRATED", Recipe(recipe="calibrated", epochs=1, window=8))
        yield


@pytest.fixture(scope="module")
def trained_model():
    return model.fit(BARS[:450], Recipe(recipe="calibrated", epochs=1))


@pytest.fixture(scope="module")
def predicted_rows(trained_model):
    return trained_model.predict(BARS, horizon=[1, 5])


@pytest.fixture(scope="module")
def scorecard(predicted_rows):
    return model.score(predicted_rows, BARS).set_index(["model", "horizon"])


def build_lagged_forecasts(lag=1):
    """Return point forecasts of the last 200 closes of AA, each equal to the close `lag` sessions earlier."""
    closes = BARS_BY_TICKER["AA"]["close"]
    return pd.DataFrame({"ticker": "AA", "field": "close", "forecast": closes.shift(lag)})[-200:].reset_index()


def build_quantile_forecasts(levels=(0.05, 0.95), closes=CLOSES, horizon=1):
    """Return log-normal quantiles of the last 100 `closes`, around the close `horizon` sessions earlier."""
    last_closes = closes.shift(horizon)[-100:]
    quantiles = {format_quantile_column(level): last_closes * np.exp(0.015 * norm.ppf(level)) for level in levels}
    return pd.DataFrame({"field": "close", "forecast": last_closes, **quantiles}).reset_index()


def build_cross_validation(closes=CLOSES, horizon=1):
    """Return the table of StatsForecast.cross_validation with step_size=1 and level=[90], for one step."""
    rows = build_quantile_forecasts(closes=closes, horizon=horizon)
    keys = {"unique_id": "AA", "ds": rows["date"], "cutoff": closes.index[-100 - horizon : -horizon]}
    prices = {"Naive": rows["forecast"], "Naive-lo-90": rows["q05"], "Naive-hi-90": rows["q95"]}
    return pd.DataFrame(keys | {"y": closes.to_numpy()[-100:]} | prices)


def build_unadjusted_bars(dividend_yield=0.01):
    """Return SHORT_BARS before their adjustment for a dividend every 60 sessions, with their adjusted close."""
    factors = (1 + dividend_yield) ** (np.arange(len(SHORT_BARS))[::-1] // 60)
    prices = SHORT_BARS.drop(columns="volume").mul(factors, axis=0)
    return prices.assign(volume=SHORT_BARS["volume"], adj_close=CLOSES)


def score_candidate(rows, bars=SHORT_BARS):
    return model.score(rows, bars).iloc[0]


@pytest.fixture(scope="module")
def expected_pinball():
    return score_candidate(build_quantile_forecasts())["pinball"]


def test_score_includes_range_baselines_for_quantile_forecasts(scorecard):
    assert {"lstm", "linear", "har"} <= set(scorecard.index.unique("model"))


def test_score_reports_rows_without_bar(scorecard):
    assert "5 days with no bar" in scorecard.attrs["left_out"][0]


def test_score_coverage_matches_rows(predicted_rows, scorecard):
    rows = predicted_rows.query("horizon == 1").dropna(subset="actual")
    expected = rows["actual"].between(rows["q05"], rows["q95"]).mean()
    assert scorecard.loc[("lstm", 1), "coverage_90"] == pytest.approx(expected)


def test_score_restricts_baselines_to_candidate_rows():
    table = model.score(build_lagged_forecasts()[::3], BARS).set_index("model")
    assert table.loc["yours", "rmse"] == pytest.approx(table.loc["zero", "rmse"])


def test_score_omits_rmse_of_field_without_forecasts():
    table = model.score(build_lagged_forecasts()[::3], BARS).set_index("model")
    assert "rmse_open" not in table


def test_score_accepts_subset_of_quantiles():
    rows = build_lagged_forecasts()
    table = model.score(rows.assign(q10=rows["forecast"] * 0.7, q90=rows["forecast"] * 1.3), BARS)
    assert "is worse at forecasting ranges" in table.attrs["verdict"]


def test_score_omits_coverage_of_missing_quantiles():
    rows = build_lagged_forecasts()
    table = model.score(rows.assign(q10=rows["forecast"] * 0.7, q90=rows["forecast"] * 1.3), BARS)
    assert "coverage_90" not in table


def test_score_accepts_capitalized_column_names():
    rows = build_lagged_forecasts().rename(columns=str.title)
    assert model.score(rows, BARS_BY_TICKER["AA"])["model"][0] == "yours"


@pytest.mark.parametrize("noise_scale", [0, 0.01])
def test_score_flags_look_ahead(noise_scale):
    rows = build_lagged_forecasts(lag=0)
    rows["forecast"] *= np.exp(np.random.default_rng(0).normal(0, noise_scale, len(rows)))
    assert "likely a look-ahead" in model.score(rows, BARS).attrs["verdict"]


def test_score_does_not_flag_lagged_forecasts():
    assert "look-ahead" not in model.score(build_lagged_forecasts(), BARS).attrs["verdict"]


def test_score_rejects_shifted_dates_with_last_close(trained_model):
    rows = trained_model.predict(BARS)
    with pytest.raises(UserError, match="likely look-ahead"):
        model.score(rows.assign(date=rows["as_of"]).drop(columns="as_of"), BARS)


@pytest.mark.parametrize(
    ("invalid_columns", "expected_message"),
    [
        ({"forecast": 0.001}, "have to be prices.*line 0: AA"),
        ({"forecast": lambda rows: rows["forecast"] * 2}, "not adjusted"),
        ({"field": "volume"}, "field has to be one of"),
        ({"horizon": 64}, "1 to 63"),
        ({"date": lambda rows: rows["date"][0]}, "two forecasts"),
        ({"ticker": "ZZ"}, "no bars"),
    ],
)
def test_score_rejects_invalid_rows(invalid_columns, expected_message):
    with pytest.raises(UserError, match=expected_message):
        model.score(build_lagged_forecasts().assign(**invalid_columns), BARS)


def test_score_rescales_rows_by_last_close():
    rows = build_lagged_forecasts()
    unadjusted_rows = rows.assign(forecast=2 * rows["forecast"], last_close=2 * rows["forecast"])
    pd.testing.assert_frame_equal(model.score(unadjusted_rows, BARS), model.score(rows, BARS))


def test_score_compares_with_reference_model():
    table = model.score(build_lagged_forecasts(), BARS, against=build_lagged_forecasts(lag=5))
    (comparison,) = table[table["against"] == "other"].itertuples()
    assert comparison.p_value < 0.001
    assert "yours is better than other" in comparison.verdict


def test_score_uses_only_baselines_at_horizon_missing_from_reference():
    rows = build_lagged_forecasts()
    table = model.score(pd.concat([rows, build_lagged_forecasts(lag=5).assign(horizon=5)]), BARS, against=rows)
    assert table.query("against == 'other'")["horizon"].tolist() == [1]
    assert 5 in set(table["horizon"])


def test_score_does_not_qualify_verdict_on_complete_rows(scorecard):
    assert scorecard["missing_rows"].dropna().tolist() == [0, 0]


def test_score_counts_rows():
    assert score_candidate(build_quantile_forecasts())["rows"] == 100


@pytest.mark.parametrize("blank_columns", [["forecast", "q05", "q95"], ["q05"], ["q05", "q95"]])
def test_score_reports_blank_prices(blank_columns):
    rows = build_quantile_forecasts()
    rows.loc[10:29, blank_columns] = np.nan
    table = model.score(rows, SHORT_BARS)
    assert table.attrs["verdict"].startswith("20 of 100 forecasts are blank or missing")
    (message,) = table.attrs["left_out"]
    assert "20 rows left out, for 20 days with a blank price" in message


def test_score_reports_missing_days():
    table = model.score(build_lagged_forecasts().drop(range(10, 60)), BARS)
    assert table.attrs["verdict"].startswith("50 of 200 forecasts are blank or missing")
    assert "50 days missing from the table" in table.attrs["left_out"][0]


def test_score_reports_ticker_that_ends_early():
    other_rows = build_lagged_forecasts().assign(
        ticker="BB", forecast=BARS_BY_TICKER["BB"]["close"].to_numpy()[-201:-1]
    )
    table = model.score(pd.concat([build_lagged_forecasts(), other_rows[:150]]), BARS)
    assert table.attrs["left_out"][0].startswith("BB: 50 rows left out")


def test_score_does_not_qualify_verdict_for_blank_rows_before_first_forecast():
    rows = build_lagged_forecasts()
    rows.loc[:49, "forecast"] = np.nan
    assert score_candidate(rows, BARS)[["rows", "missing_rows"]].tolist() == [150, 0]


def test_score_qualifies_reference_verdict_for_missing_days():
    table = model.score(build_lagged_forecasts().drop(range(10, 60)), BARS, against=build_lagged_forecasts(lag=5))
    assert table.query("against == 'other'")["verdict"].item().startswith("50 of 200")


def test_score_rejects_swapped_quantiles():
    with pytest.raises(UserError, match="q95 is below q05 in most rows"):
        model.score(build_quantile_forecasts().rename(columns={"q05": "q95", "q95": "q05"}), SHORT_BARS)


def test_score_sorts_occasionally_crossed_quantiles(expected_pinball):
    rows = build_quantile_forecasts()
    rows.loc[:6, ["q05", "q95"]] = rows.loc[:6, ["q95", "q05"]].to_numpy(copy=True)
    table = model.score(rows, SHORT_BARS)
    assert table["pinball"][0] == expected_pinball
    assert table.attrs["notes"] == ["The quantiles cross in 7 rows, and were sorted."]


@pytest.mark.parametrize("levels", [(0.01, 0.99), (0.025, 0.975), (0.025,), (0.001, 0.01, 0.05, 0.3, 0.995)])
def test_score_averages_pinball_loss_over_given_levels(levels):
    rows = build_quantile_forecasts(levels)
    errors = np.log(CLOSES.to_numpy()[-100:, None] / rows.filter(regex="^q").to_numpy())
    expected = np.maximum(np.array(levels) * errors, (np.array(levels) - 1) * errors).mean()
    candidate = score_candidate(rows)
    assert candidate["pinball"] == pytest.approx(expected, rel=1e-5)
    assert candidate["levels"] == list(levels)


def test_score_evaluates_baselines_at_given_levels():
    def score_baseline(levels):
        return model.score(build_quantile_forecasts(levels), SHORT_BARS).set_index("model").loc["har", "pinball"]

    assert score_baseline((0.01, 0.99)) < score_baseline((0.025, 0.975)) < score_baseline((0.05, 0.95))


def test_score_uses_seven_central_levels_of_own_rows(scorecard):
    assert scorecard.loc[("lstm", 1), "levels"] == [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]


def test_score_reports_coverage_of_given_interval():
    rows = build_quantile_forecasts((0.025, 0.975))
    expected = CLOSES[-100:].reset_index(drop=True).between(rows["q025"], rows["q975"]).mean()
    assert score_candidate(rows)["close_coverage_95"] == pytest.approx(expected)


def test_score_keeps_quantiles_when_reference_has_only_points():
    rows = build_quantile_forecasts()
    table = model.score(rows, SHORT_BARS, against=rows[["date", "field", "forecast"]][50:])
    assert table.attrs["verdict"] == model.score(rows, SHORT_BARS).attrs["verdict"]
    assert "RMSE" in table.query("against == 'other'")["verdict"].item()


def test_score_compares_with_reference_on_shared_levels():
    table = model.score(build_quantile_forecasts(), SHORT_BARS, against=build_quantile_forecasts((0.05, 0.5)))
    assert table.query("against == 'other'")["levels"].item() == [0.05]


def test_score_reads_nixtla_cross_validation(expected_pinball):
    assert score_candidate(build_cross_validation())[["model", "pinball"]].tolist() == ["Naive", expected_pinball]


def test_score_reads_each_nixtla_model():
    rows = build_cross_validation()
    table = model.score(rows.assign(Drift=rows["Naive"] * 1.001), SHORT_BARS).dropna(subset="verdict")
    assert dict(zip(table["model"], table["levels"], strict=True)) == {"Naive": [0.05, 0.95], "Drift": []}


def test_score_derives_horizon_from_cutoff():
    table = model.score(pd.concat([build_cross_validation(horizon=horizon) for horizon in (1, 3)]), SHORT_BARS)
    assert table.dropna(subset="verdict")[["horizon", "rows"]].to_numpy().tolist() == [[1, 100], [3, 100]]


def test_score_keeps_latest_cutoff_before_a_session():
    rows = build_cross_validation()
    holiday_row = rows[rows["ds"] == "2024-06-20"].assign(cutoff=pd.Timestamp("2024-06-19"), Naive=CLOSES["2024-06-18"])
    table = model.score(pd.concat([holiday_row, rows]), SHORT_BARS)
    assert table["rows"][0] == 100
    assert "1 day with a later as_of" in table.attrs["left_out"][0]


def test_score_rejects_nixtla_table_without_cutoff():
    with pytest.raises(UserError, match="Without the column cutoff"):
        model.score(build_cross_validation().drop(columns="cutoff"), SHORT_BARS)


def test_score_rejects_nixtla_table_of_other_field():
    with pytest.raises(UserError, match="y does not follow"):
        model.score(build_cross_validation(SHORT_BARS["high"]), SHORT_BARS)


def test_score_rescales_nixtla_table_by_outcomes(expected_pinball):
    assert score_candidate(build_cross_validation(1.02 * CLOSES))["pinball"] == pytest.approx(expected_pinball)


def test_score_keeps_no_change_forecast_of_unadjusted_outcomes():
    bars = build_unadjusted_bars().round(5)
    assert np.isnan(score_candidate(build_cross_validation(bars["close"]), bars)["hit_rate"])


@pytest.mark.parametrize("component", ["Close", "0", "AA"])
def test_score_reads_darts_quantiles(component, expected_pinball):
    rows = build_quantile_forecasts().set_index("date").rename_axis(None)[["q05", "q95"]]
    rows.columns = [f"{component}_q0.050", f"{component}_q0.950"]
    candidate = score_candidate(rows, SHORT_BARS.assign(ticker="AA"))
    assert candidate[["model", "pinball"]].tolist() == ["yours", expected_pinball]


def test_score_reads_darts_samples():
    sample_levels = np.linspace(0.001, 0.999, 999)
    samples = build_quantile_forecasts(sample_levels).set_index("date").filter(regex="^q")
    samples.columns = [f"close_s{index}" for index in range(len(sample_levels))]
    expected = score_candidate(build_quantile_forecasts(LEVELS))
    assert score_candidate(samples)["pinball"] == pytest.approx(expected["pinball"], rel=0.01)


def test_score_reports_assumed_horizon_of_darts_table():
    table = model.score(CLOSES.shift()[-100:].to_frame(), SHORT_BARS)
    assert "scored as a forecast of the next session" in table.attrs["notes"][0]


@pytest.mark.parametrize("dropped_columns", [[], ["forecast"], ["forecast", "q95"]])
def test_score_recognises_unadjusted_close(dropped_columns):
    bars = build_unadjusted_bars()
    table = model.score(build_quantile_forecasts(closes=bars["close"]).drop(columns=dropped_columns), bars)
    expected = score_candidate(build_quantile_forecasts().drop(columns=dropped_columns))
    assert table["pinball"][0] == pytest.approx(expected["pinball"], rel=1e-5)
    assert "follow the source's unadjusted close" in table.attrs["notes"][0]


def test_score_keeps_adjusted_scale_beside_unadjusted_close(expected_pinball):
    table = model.score(build_quantile_forecasts(), build_unadjusted_bars())
    assert table["pinball"][0] == pytest.approx(expected_pinball, rel=1e-5)
    assert not table.attrs["notes"]


def test_score_rejects_uncertain_scale():
    bars = build_unadjusted_bars()
    with pytest.raises(UserError, match="unadjusted or its adjusted close"):
        model.score(build_quantile_forecasts(closes=0.6 * bars["close"] + 0.4 * CLOSES), bars)


def test_score_reports_assumed_scale():
    bars = build_unadjusted_bars()
    table = model.score(build_quantile_forecasts(closes=0.4 * bars["close"] + 0.6 * CLOSES), bars)
    assert "were taken as adjusted" in table.attrs["notes"][0]


def test_score_reports_offset_from_adjusted_bars():
    table = model.score(build_quantile_forecasts(closes=1.02 * CLOSES), SHORT_BARS)
    assert "mostly on one side of the last close" in table.attrs["notes"][0]


def test_score_rescales_row_with_blank_last_close(expected_pinball):
    rows = build_quantile_forecasts(closes=1.02 * CLOSES)
    rows["last_close"] = rows["forecast"].mask(rows.index % 3 == 0)
    assert score_candidate(rows)["pinball"] == pytest.approx(expected_pinball)


@pytest.mark.parametrize("day_offset", [0, 3])
def test_score_rejects_as_of_that_does_not_precede_date(day_offset):
    rows = build_lagged_forecasts()
    with pytest.raises(UserError, match="has to precede its date"):
        model.score(rows.assign(as_of=rows["date"] + pd.Timedelta(days=day_offset)), BARS)


def test_score_rejects_as_of_that_contradicts_horizon():
    with pytest.raises(UserError, match="horizon is 5, but the number of bars from as_of to date is 1"):
        model.score(build_lagged_forecasts().assign(horizon=5, as_of=BARS.index[-201:-1]), BARS)


def test_score_leaves_out_single_row_whose_as_of_contradicts_horizon():
    rows = build_lagged_forecasts().assign(horizon=1, as_of=BARS.index[-201:-1])
    rows.loc[50, "as_of"] = rows.loc[48, "as_of"]
    assert "1 day whose horizon is not" in model.score(rows, BARS).attrs["left_out"][0]


def test_score_rejects_blank_ticker():
    with pytest.raises(UserError, match="ticker is blank"):
        model.score(build_lagged_forecasts().assign(ticker=["AA"] * 199 + [None]), BARS)


def test_score_reports_unknown_training(scorecard):
    assert "The training that produced these rows is not known" in scorecard.attrs["notes"][0]


@pytest.mark.parametrize("column", ["actual", "last_close"])
def test_score_ignores_single_wrong_stated_prices(column):
    rows = build_quantile_forecasts()
    stated_rows = rows.assign(**{column: CLOSES.to_numpy()[-100:] if column == "actual" else rows["forecast"]})
    stated_rows.loc[[0 if column == "actual" else 10, 20, 21, 50, 80], column] *= 1.05
    table = model.score(stated_rows, SHORT_BARS)
    assert table["pinball"][0] == pytest.approx(score_candidate(rows)["pinball"])
    assert "differs from the bars on single days" in table.attrs["notes"][0]


def build_leaking_ranges():
    rows, day_ranges = build_quantile_forecasts(), (SHORT_BARS["high"] / SHORT_BARS["low"]).to_numpy()[-100:]
    return rows.assign(q05=rows["forecast"] / day_ranges**2, q95=rows["forecast"] * day_ranges**2)


def test_score_flags_ranges_that_know_their_day():
    verdicts = model.score(build_leaking_ranges(), SHORT_BARS, against=build_quantile_forecasts())["verdict"].dropna()
    assert verdicts.str.contains("likely a look-ahead").tolist() == [True, True]


def test_score_counts_blank_rows_at_end():
    rows = build_lagged_forecasts()
    rows.loc[150:, "forecast"] = np.nan
    assert score_candidate(rows, BARS)[["rows", "missing_rows"]].tolist() == [150, 50]


@pytest.mark.parametrize(("dropped_indices", "expected_count"), [([], 0), ([50, 100], 2)])
def test_score_expects_only_days_of_stride(dropped_indices, expected_count):
    table = model.score(build_lagged_forecasts()[::5].drop(index=dropped_indices), BARS)
    assert table["missing_rows"][0] == expected_count
    assert table.attrs["notes"] == [
        "The forecasts are 5 sessions apart, so the days between them do not count as missing."
    ]


def test_score_accepts_forecasts_on_each_friday():
    rows = build_lagged_forecasts()
    assert score_candidate(rows[rows["date"].dt.day_of_week == 4], BARS)["missing_rows"] <= 1  # Good Friday


def test_score_ignores_extra_columns_in_own_layout(expected_pinball):
    rows = build_quantile_forecasts().assign(y=0.01, mean=0.0, origin="desk", lag_s1=0.02)
    assert score_candidate(rows)["pinball"] == expected_pinball


def test_score_needs_no_plugin_of_training():
    table = model.score(build_quantile_forecasts(), BARS_BY_TICKER["AA"], recipe=Recipe(recipe="uninstalled"))
    assert table["rows"][0] == 100
