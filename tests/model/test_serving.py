import json

import numpy as np
import pandas as pd
import pytest

from model.data.bars import FIELDS
from model.errors import UserError
from model.features.market import MARKET_PREFIX
from model.forecasters.artifact import ANY_TICKER, ModelArtifact
from model.serving import PyfuncModel
from tests import synthetic_data

from .forecasters.fitted_forecasters import BARS, EARNINGS_DATES, add_covariates, fit_forecaster

LONG_BARS = synthetic_data.generate_bars(1100)  # a shorter history is itself a doubt
BARS_WITH_TEXT_DATES = BARS.reset_index().astype({"date": str, "volume": int})


def create_bars_with_adjusted_close():
    """Return BARS with a 2:1 split that only `Adj Close` reflects. That column has two missing values."""
    bars = BARS.assign(**{"Adj Close": BARS["close"]})
    bars.iloc[:300, :4] *= 2
    bars.iloc[[100, -1], -1] = np.nan
    return bars


def create_bars_with_unadjusted_split(ratio, split_index, bars=BARS):
    return pd.concat([bars[:split_index] * [ratio, ratio, ratio, ratio, 1 / ratio], bars[split_index:]])


VALID_FRAMES = {
    "native": BARS,
    "yfinance_download": pd.concat({"A": BARS.rename(columns=str.title)}, axis=1).swaplevel(axis=1),
    "timezone_aware": BARS.rename(columns=str.title).tz_localize("Asia/Tokyo"),
    "descending_text_dates": BARS_WITH_TEXT_DATES[::-1],
    "adjusted_close": create_bars_with_adjusted_close(),
}
INVALID_FRAMES = {
    "list_cells": BARS.assign(ticker=[["A"]] * len(BARS)),
    "missing_close": BARS[FIELDS[:3]],
    "conflicting_duplicates": pd.concat([BARS, BARS * 1.1]),
    "negative_prices": BARS * -1,
    "empty": BARS[:0],
    "too_short": BARS[:59],
}


@pytest.fixture
def pyfunc_model():
    return PyfuncModel(ModelArtifact({ANY_TICKER: fit_forecaster("calibrated")}, {}, {}))


@pytest.fixture
def covariate_model():
    return PyfuncModel(ModelArtifact({ANY_TICKER: fit_forecaster("calibrated", has_covariates=True)}, {}, {}))


@pytest.mark.parametrize("frame_name", VALID_FRAMES)
def test_predict_accepts_frame_layout(pyfunc_model, frame_name):
    expected = fit_forecaster("calibrated").predict(BARS, -1).point[0]
    np.testing.assert_allclose(pyfunc_model.predict(VALID_FRAMES[frame_name])["forecast"], expected, rtol=1e-9)


def test_predict_forecasts_each_ticker_of_long_frame(pyfunc_model):
    frame = pd.concat([BARS_WITH_TEXT_DATES.assign(ticker=ticker) for ticker in "AB"])
    assert pyfunc_model.predict(frame)["ticker"].tolist() == list("AAAABBBB")


@pytest.mark.parametrize("frame_name", INVALID_FRAMES)
def test_predict_rejects_invalid_frame(pyfunc_model, frame_name):
    with pytest.raises(UserError):
        pyfunc_model.predict(INVALID_FRAMES[frame_name])


def test_predict_rejects_recent_unadjusted_split(pyfunc_model):
    with pytest.raises(UserError, match=f"split.*{BARS.index[-3].date()}"):
        pyfunc_model.predict(create_bars_with_unadjusted_split(2, -3))


def test_predict_rejects_invalid_latest_bar(pyfunc_model):
    with pytest.raises(UserError, match="latest bar cannot be used"):
        pyfunc_model.predict(pd.concat([BARS[:-1], BARS[-1:] * -1]))


def test_predict_warns_of_possible_recent_split(pyfunc_model):
    rows = pyfunc_model.predict(create_bars_with_unadjusted_split(4 / 3, -3))
    assert str(BARS.index[-3].date()) in rows["doubts"][0]


def test_predict_has_no_warning_for_clean_bars(pyfunc_model):
    assert pyfunc_model.predict(LONG_BARS)["doubts"][0] == ""


def test_predict_quantile_is_unchanged_by_old_unadjusted_split(pyfunc_model):
    rows = pyfunc_model.predict(create_bars_with_unadjusted_split(2, -130))
    np.testing.assert_allclose(rows["q95"], pyfunc_model.predict(BARS)["q95"], rtol=1e-3)


def test_predict_has_no_warning_for_old_unadjusted_split(pyfunc_model):
    rows = pyfunc_model.predict(create_bars_with_unadjusted_split(2, -130, LONG_BARS))
    assert rows["doubts"][0] == ""


@pytest.mark.parametrize(
    ("columns", "params"), [({}, {"horizon": 7}), ({"horizon": 7}, None)], ids=["parameter", "column"]
)
def test_predict_accepts_horizon_with_covariates(covariate_model, columns, params):
    bars, earnings_dates = add_covariates(BARS), EARNINGS_DATES["date"]
    next_earnings_dates = earnings_dates.reindex(earnings_dates.searchsorted(BARS.index, "right")).to_numpy()
    frame = BARS.assign(Fear=bars["input:fear"], next_report=next_earnings_dates, **columns)
    bars = bars.drop(columns=bars.filter(like=MARKET_PREFIX).columns)
    expected = fit_forecaster("calibrated", has_covariates=True).predict(bars, -1, 7).to_rows()["q99"]
    np.testing.assert_allclose(covariate_model.predict(frame, params)["q99"], expected)


def test_predict_rejects_missing_exogenous_series(covariate_model):
    with pytest.raises(UserError, match="exogenous series fear"):
        covariate_model.predict(BARS)


def test_predict_returns_none_for_missing_quantiles():
    artifact = ModelArtifact({"A": fit_forecaster("ewma"), "B": fit_forecaster("zero")}, {}, {})
    rows = PyfuncModel(artifact).predict(pd.concat([BARS.assign(ticker=ticker) for ticker in "AB"]))
    records = json.loads(json.dumps(rows.to_dict("records"), allow_nan=False, default=str))
    assert [record["q05"] is None for record in records] == [False] * 4 + [True] * 4
