import exchange_calendars
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import model
from model.errors import UserError
from model.recipe import Recipe
from model.reporting import NO_MARKET_WARNING
from tests import synthetic_data

SPY_BARS, VIX_BARS = synthetic_data.generate_bars(500, seed=1), synthetic_data.generate_bars(500, seed=2) / 5
START_DATE, END_DATE = SPY_BARS.index[[0, -1]]
SESSIONS_BY_TICKER = {
    "ABC": SPY_BARS.index,
    "BTC-USD": pd.date_range(START_DATE, END_DATE),
    "GC=F": SPY_BARS.index,
    "FUND": SPY_BARS.index,
    "EURUSD": pd.bdate_range(START_DATE, END_DATE),
    "7203.T": exchange_calendars.get_calendar("XTKS", START_DATE, END_DATE).sessions,
    "VOD.L": exchange_calendars.get_calendar("XLON", START_DATE, END_DATE).sessions,
}
SAME_DAY_TICKERS = ["ABC", "BTC-USD"]


def build_frame(**bars_by_ticker):
    return pd.concat(bars_by_ticker, names=["ticker", "date"])


def build_market(vix_bars=VIX_BARS):
    return build_frame(SPY=SPY_BARS, **{"^VIX": vix_bars})


def generate_correlated_bars(ticker):
    """Return bars that follow the SPY session that is known at their close."""
    bars = synthetic_data.generate_bars(seed=3, dates=SESSIONS_BY_TICKER[ticker])
    known_dates = bars.index - pd.Timedelta(days=int(ticker not in SAME_DAY_TICKERS))
    factors = SPY_BARS["close"].reindex(known_dates, method="ffill").bfill().to_numpy() / 100
    bars = synthetic_data.keep_only_closes(bars) if ticker == "FUND" else bars
    return bars.mul(factors, axis=0).assign(ticker=ticker)


@pytest.fixture(scope="module")
def trained():
    return model.fit(generate_correlated_bars("ABC"), Recipe(recipe="calibrated", epochs=1), market=build_market())


@pytest.mark.parametrize("ticker", SESSIONS_BY_TICKER)
@settings(max_examples=3)
@given(day_index=st.integers(-100, -2))
def test_forecast_uses_vix_only_once_it_is_known(trained, ticker, day_index):
    bars = generate_correlated_bars(ticker)
    day = bars.index.intersection(SPY_BARS.index)[day_index]

    def predict(first_changed_day):
        vix_bars = VIX_BARS.mul(np.where(VIX_BARS.index >= first_changed_day, 1.5, 1), axis=0)
        return trained.predict_next(bars.loc[:day], market=build_market(vix_bars))["q95"].tolist()

    first_unknown_day = day + pd.Timedelta(days=int(ticker in SAME_DAY_TICKERS))
    last_known_day = SPY_BARS.index[SPY_BARS.index < first_unknown_day][-1]
    assert predict(first_unknown_day) == predict(pd.Timestamp.max) != predict(last_known_day)


def test_frame_with_spy_and_vix_supplies_market_inputs(trained):
    bars = generate_correlated_bars("ABC")
    rows = trained.predict_next(pd.concat([build_frame(ABC=bars.drop(columns="ticker")), build_market()]))
    pd.testing.assert_frame_equal(rows[:4], trained.predict_next(bars, market=build_market()))


@pytest.mark.parametrize(
    ("market", "expected"),
    [(build_market(), ""), (None, NO_MARKET_WARNING), (build_market(VIX_BARS[:-1]), NO_MARKET_WARNING)],
    ids=["current", "missing", "stale"],
)
def test_doubts_name_missing_market_inputs(trained, market, expected):
    assert set(trained.predict_next(generate_correlated_bars("ABC"), market=market)["doubts"]) == {expected}


def test_market_without_vix_is_refused(trained):
    with pytest.raises(UserError, match=r"needs the bars of SPY and \^VIX"):
        trained.predict_next(generate_correlated_bars("ABC"), market=build_frame(SPY=SPY_BARS))


def test_doubts_name_horizon_that_history_cannot_check(trained):
    rows = trained.predict_next(generate_correlated_bars("ABC"), [20, 63], build_market())
    expected = {20: "", 63: "too little history to check a range of 63 sessions, which takes 567 bars"}
    assert dict(zip(rows["horizon"], rows["doubts"], strict=True)) == expected


def test_future_has_no_drift(trained):
    row = trained.predict_next(generate_correlated_bars("GC=F"), 63).iloc[-1]
    assert row["q50"] == pytest.approx(row["last_close"])
