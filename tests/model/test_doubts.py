"""A short request gives the whole history's forecast, and any poor input is reported."""

import numpy as np
import pandas as pd
import pytest

import model
from model.data.bars import FIELDS
from model.errors import UserError
from model.forecasters.forecast import QUANTILE_COLUMNS
from tests import synthetic_data

pytestmark = pytest.mark.xdist_group("api")

HORIZONS = [1, 5, 20]
SHORT_HISTORY_DOUBT, EARNINGS_DOUBT = "may differ from the whole history's", "next_report is missing"


def generate_share(ticker, seed):
    """Return 1,200 bars, with an earnings date every 63 sessions."""
    bars = synthetic_data.generate_bars(1200, seed)
    earnings_dates = bars.index[30::63].append(pd.DatetimeIndex(["2024-08-15"]))
    return bars.assign(ticker=ticker, next_report=earnings_dates[earnings_dates.searchsorted(bars.index, "right")])


BARS = generate_share("AA", 0)
MARKET = pd.concat(
    synthetic_data.generate_bars(1200, seed).assign(ticker=ticker) for seed, ticker in ((8, "SPY"), (9, "^VIX"))
)
TRAINING_END = BARS.index[1050]


def predict_next(trained_model, bars, horizon=1):
    """Return the forecast from `bars` and the market's bars of the same days."""
    return trained_model.predict_next(bars, horizon, MARKET[MARKET.index.isin(bars.index)])


def get_doubts(trained_model, bars):
    return predict_next(trained_model, bars)["doubts"][0]


@pytest.fixture(scope="module")
def trained_model():
    bars = pd.concat([BARS, generate_share("BB", 1)])
    return model.fit(bars[bars.index <= TRAINING_END], market=MARKET[MARKET.index <= TRAINING_END], epochs=1)


@pytest.fixture(scope="module")
def input_model():
    return model.fit(BARS.assign(fear=FEAR), inputs=["fear"], epochs=1)


@pytest.fixture(scope="module")
def paper_options():
    return {"recipe": "paper", "hidden": 4, "window": 4, "epochs": 1}


FEAR = synthetic_data.generate_bars(1200, 5)["close"]
SHORT_REQUESTS = {
    "latest": BARS[-250:],
    "within_training": BARS[700:760],
    "lower_case": BARS[-250:].assign(ticker="aa"),
    "no_ticker": BARS[-250:].drop(columns="ticker"),
    "after_split": BARS[-250:].assign(**BARS[FIELDS] / 4, volume=BARS["volume"] * 4),
    "earnings_from_later_row": BARS[-250:].assign(next_report=BARS["next_report"][-200:]),
}


@pytest.mark.parametrize("request_name", SHORT_REQUESTS)
def test_short_request_equals_whole_history(trained_model, request_name):
    bars = SHORT_REQUESTS[request_name]
    rows, expected = (predict_next(trained_model, frame, HORIZONS) for frame in (bars, BARS[: bars.index[-1]]))
    np.testing.assert_allclose(
        *(frame[QUANTILE_COLUMNS].div(frame["last_close"], axis=0) for frame in (rows, expected)), rtol=1e-6
    )
    assert set(rows["doubts"]) == {""}


@pytest.mark.parametrize("columns", [{"volume": 0}, {"volume": np.nan}, dict.fromkeys(["open", "high", "low"])])
def test_short_request_with_absent_values_equals_whole_history(columns):
    bars = BARS.drop(columns="next_report").assign(**columns)
    trained = model.fit(bars[:1050], "har_online")
    pd.testing.assert_frame_equal(trained.predict_next(bars[-250:]), trained.predict_next(bars), rtol=1e-6)


def test_predict_returns_only_requested_days(trained_model):
    assert trained_model.predict(BARS[700:760])["as_of"].unique().tolist() == [BARS.index[759]]


@pytest.mark.parametrize(
    ("bars", "expected_cause"),
    [
        (BARS[-250:].assign(ticker="CC"), "not stored this ticker's"),
        (generate_share("AA", 7)[-250:], "not stored this ticker's"),
        (BARS[-100:], "start after the model's stored bars end"),
    ],
    ids=["unknown_ticker", "other_prices", "gap"],
)
def test_short_request_without_stored_history_has_doubt(trained_model, bars, expected_cause):
    assert expected_cause in get_doubts(trained_model, bars)


def test_long_request_of_unknown_ticker_has_no_doubt(trained_model):
    assert get_doubts(trained_model, generate_share("CC", 2)) == ""


def test_request_after_gap_needs_min_bar_count(trained_model):
    with pytest.raises(UserError, match="there are 59 bars"):
        trained_model.predict_next(BARS[-59:])


def test_predict_reports_short_history_for_each_day(trained_model):
    rows = trained_model.predict(generate_share("CC", 2)[100:], market=MARKET)
    assert rows.loc[rows["doubts"].str.contains(SHORT_HISTORY_DOUBT), "as_of"].max() == BARS.index[1098]


@pytest.mark.parametrize(
    "bars",
    [
        BARS.drop(columns="next_report"),
        BARS.drop(columns="next_report").assign(ticker="CC"),
        BARS.assign(next_report=None),
        BARS.assign(next_report=BARS["next_report"][:-100]),
        BARS[:1165].assign(next_report=BARS["next_report"][1164:1165]),
        BARS[:1165].assign(next_report=BARS["next_report"].iloc[1164]),
        BARS.assign(ticker="CC", next_report=BARS["next_report"].iloc[-1]),
    ],
    ids=[
        "missing",
        "missing_for_unknown_ticker",
        "blank",
        "past",
        "unannounced_earnings_day",
        "skipped_date",
        "single_date",
    ],
)
def test_poor_earnings_column_has_doubt(trained_model, bars):
    assert EARNINGS_DOUBT in get_doubts(trained_model, bars)


def test_stored_earnings_dates_complete_single_date(trained_model):
    bars = BARS[:1060]
    rows = predict_next(trained_model, bars.assign(next_report=bars["next_report"][1045:]))
    pd.testing.assert_frame_equal(rows, predict_next(trained_model, bars))


def test_half_yearly_earnings_have_no_doubt(trained_model):
    earnings_dates = BARS.index[60::126].append(pd.DatetimeIndex(["2024-12-15"]))
    bars = BARS.assign(ticker="CC", next_report=earnings_dates[earnings_dates.searchsorted(BARS.index, "right")])
    assert get_doubts(trained_model, bars[:1180]) == ""


def test_short_request_of_closes_equals_whole_history(trained_model):
    closes = BARS[["close", "ticker", "next_report"]]
    rows = predict_next(trained_model, closes[-250:])
    pd.testing.assert_frame_equal(rows, predict_next(trained_model, closes), rtol=1e-6)
    assert rows["doubts"][0].startswith("only closes")


def test_index_needs_no_earnings_column(trained_model):
    assert get_doubts(trained_model, BARS.drop(columns="next_report").assign(ticker="^IXIC")) == ""


def test_predict_risk_reports_doubts(trained_model):
    rows = trained_model.predict_risk(BARS.drop(columns="next_report"), {"AA": 1}, 1, market=MARKET)
    assert rows["doubts"].str.contains(EARNINGS_DOUBT).all()


@pytest.mark.parametrize(
    ("values", "is_stale"),
    [
        (FEAR, False),
        (FEAR[::21], False),
        (FEAR[:-1], True),
        (FEAR[:-30:21], True),
        (FEAR[:-10].reindex(FEAR.index).ffill(), True),
        (np.nan, True),
    ],
    ids=["daily", "monthly", "last_blank", "monthly_overdue", "forward_filled", "blank"],
)
def test_stale_input_has_doubt(input_model, values, is_stale):
    assert ("fear is blank or stale" in input_model.predict_next(BARS.assign(fear=values))["doubts"][0]) == is_stale


def test_short_request_with_input_has_doubt(input_model):
    assert SHORT_HISTORY_DOUBT in input_model.predict_next(BARS.assign(fear=FEAR)[-250:])["doubts"][0]


def test_per_ticker_networks_reject_unknown_ticker(paper_options):
    trained = model.fit(pd.concat([BARS[-400:], BARS[-400:].assign(ticker="MSFT")]), **paper_options)
    with pytest.raises(UserError, match=r"MSFT\.O: .*each of AA, MSFT, and none for this ticker"):
        trained.predict_next(BARS.assign(ticker="MSFT.O"))


def test_single_network_reports_other_ticker(paper_options):
    trained = model.fit(BARS[-400:], **paper_options)
    assert [get_doubts(trained, BARS.assign(ticker=ticker)) for ticker in ("aa", "CC")] == [
        "",
        "the network was trained on AA, and not on this ticker",
    ]


@pytest.mark.parametrize("blank", [None, np.nan, "", " "])
def test_blank_ticker_is_rejected(trained_model, blank):
    with pytest.raises(UserError, match="blank in 3 rows, the first on 2024-06-26"):
        trained_model.predict_next(BARS.assign(ticker=["AA"] * 1197 + [blank] * 3))


def test_spellings_of_ticker_are_merged(trained_model):
    bars = BARS.assign(ticker=["aa", "AA", " AA "] * 400)
    pd.testing.assert_frame_equal(trained_model.predict_next(bars), trained_model.predict_next(BARS))


def test_apple_on_earnings_day_with_250_bars(test_data_directory):
    bars = pd.read_csv(test_data_directory / "panel" / "AAPL.csv", parse_dates=["Date"], index_col="Date")[
        :"2020-07-30"
    ]
    earnings = pd.read_csv(test_data_directory / "earnings.csv", parse_dates=["date"]).query("ticker == 'AAPL'")["date"]
    bars = bars.assign(ticker="AAPL", next_report=earnings.to_numpy()[earnings.searchsorted(bars.index, "right")])
    trained = model.fit(bars[:"2019"], epochs=1)
    whole_width, short_width, undated_width = (
        np.ptp(trained.predict_next(frame).loc[3, ["q05", "q95"]])
        for frame in (bars, bars[-250:], bars.drop(columns="next_report"))
    )
    assert short_width == pytest.approx(whole_width, rel=1e-4)
    assert whole_width > 1.5 * undated_width
