"""`TrainedModel.predict_risk`."""

import numpy as np
import pandas as pd
import pytest

from model.data.bars import FIELDS
from model.distribution import QuantileDistribution
from model.errors import UserError
from model.forecasters.artifact import ANY_TICKER, ModelArtifact
from model.forecasters.forecast import LEVELS, QUANTILE_COLUMNS
from model.risk.rows import RISK_COLUMNS
from model.trained_model import TrainedModel
from tests import synthetic_data
from tests.model.forecasters.fitted_forecasters import fit_forecaster

BARS_BY_TICKER = {
    ticker: synthetic_data.generate_bars(400, seed) for seed, ticker in enumerate(["A", "B", "1.T", "USDJPY=X", "V.L"])
}
BARS = pd.concat(BARS_BY_TICKER, names=["ticker"]).reset_index()
CLOSES = {ticker: bars["close"].iloc[-1] for ticker, bars in BARS_BY_TICKER.items()}


def create_model(forecaster_name="calibrated"):
    return TrainedModel(ModelArtifact({ANY_TICKER: fit_forecaster(forecaster_name)}, {}, {}))


@pytest.mark.parametrize("quantity", [10, -10])
@pytest.mark.parametrize("horizon", [1, 7])
def test_single_position_has_distribution_of_its_forecast(quantity, horizon):
    rows = create_model().predict_risk(BARS_BY_TICKER["A"], {"A": quantity}, horizon).query("scope == 'portfolio'")
    quantiles = create_model().predict_next(BARS_BY_TICKER["A"], horizon).query("field == 'close'")[QUANTILE_COLUMNS]
    distribution, levels = QuantileDistribution(LEVELS, quantiles.to_numpy()[0]), rows["level"].to_numpy()
    prices = distribution.ppf(levels if quantity < 0 else 1 - levels)
    shortfalls = distribution.compute_expected_shortfall(CLOSES["A"], levels, quantity < 0)
    np.testing.assert_allclose(rows["var"], quantity * (CLOSES["A"] - prices), rtol=1e-6)
    np.testing.assert_allclose(rows["es"], 10 * CLOSES["A"] * shortfalls, rtol=1e-6)


def test_contributions_sum_to_portfolio_rows():
    rows = create_model().predict_risk(BARS, {"a": 10, "B": -4, "1.T": 300}, currency="USD")
    sums = rows.groupby(["scope", "horizon", "level"])[["value", "var", "es"]].sum()
    assert list(rows) == [*RISK_COLUMNS, "doubts"]
    assert len(rows) == 4 * 9
    pd.testing.assert_frame_equal(sums.loc["position"], sums.loc["portfolio"])


def test_foreign_position_is_converted():
    rows = create_model().predict_risk(BARS, {"1.T": 300}, currency="USD")
    assert rows["value"][0] == pytest.approx(300 * CLOSES["1.T"] / CLOSES["USDJPY=X"])


def test_pence_become_pounds():
    assert create_model().predict_risk(BARS, {"V.L": 300})["value"][0] == pytest.approx(3 * CLOSES["V.L"])


def test_lots_that_cancel_have_no_risk():
    positions = pd.DataFrame({"Ticker": ["A", "A"], "Value": [500, -500]})
    assert not create_model().predict_risk(BARS, positions)["var"].any()


def test_pegged_exchange_rate_adds_no_risk():
    closes = 100 + 0.03 * np.sin(np.arange(400))
    peg = pd.DataFrame({"ticker": "USDJPY=X", "date": BARS_BY_TICKER["A"].index} | dict.fromkeys(FIELDS, closes))
    bars = pd.concat([BARS[BARS["ticker"] == "1.T"], peg])
    in_dollars, in_yen = (create_model().predict_risk(bars, {"1.T": 1}, 1, code)["var"][0] for code in ("USD", "JPY"))
    assert 100 * in_dollars == pytest.approx(in_yen, rel=0.1)


def test_ticker_that_ends_early_has_wider_risk():
    bars = BARS[(BARS["ticker"] != "A") | (BARS["date"] < "2024-06-24")]
    stale_rows, rows = (create_model().predict_risk(bars, {"A": 10, "B": size}, 1) for size in (1e-9, 0))
    assert stale_rows["var"][0] == pytest.approx(6**0.5 * rows["var"][0], rel=0.08)
    assert stale_rows["date"].nunique() == 1


@pytest.mark.parametrize(
    ("positions", "currency", "expected"),
    [
        ({"A": 1, "1.T": 1}, None, "currency of A is unknown"),
        ({"A": 1, "1.T": 1}, "JPY", "currency of A is unknown"),
        ({"V.L": 1, "1.T": 1}, None, "in GBP and JPY"),
        ({"A": 1, "V.L": 1}, "USD", "Supply GBPUSD=X"),
        ({"A": 1, "C": 1}, None, "no prices of C"),
        ({"A": "many"}, None, "a number in each row"),
        ({"A": np.inf}, None, "a number in each row"),
        (pd.DataFrame({"ticker": ["A"], "weight": [1]}), None, "either quantity or value"),
        ({"A": 1}, "dollars", "not a code"),
    ],
)
def test_unusable_positions_are_refused(positions, currency, expected):
    with pytest.raises(UserError, match=expected):
        create_model().predict_risk(BARS, positions, currency=currency)


def test_point_forecaster_is_refused():
    with pytest.raises(UserError, match="forecasts no ranges"):
        create_model("paper").predict_risk(BARS, {"A": 1})
