"""`model.fit`, the command and the registered model give the same forecast for the same input."""

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import model
from flows.forecast import forecast
from flows.train import train
from model.forecasters.forecast import QUANTILE_COLUMNS
from model.recipe import Recipe
from tasks.tracking.client import get_mlflow_client
from tests import synthetic_data

from .conftest import isolate_module_fixture

pytestmark = pytest.mark.xdist_group("interface_agreement")

HORIZONS = [1, 5]
RECIPE = Recipe(recipe="calibrated", epochs=1, train=":2023-06-30", test="2023-07-01:")
LAST_DATE = "2024-07-03"  # the next session follows a holiday, and has an announcement
BARS, SPY, VIX = (synthetic_data.generate_bars(1100, seed, LAST_DATE) for seed in range(3))
EARNINGS_DATES = BARS.index[36::63].append(pd.DatetimeIndex(["2024-07-05"]))
MARKET = pd.concat([SPY.assign(ticker="SPY"), (VIX / 5).assign(ticker="^VIX")])
FRAME = BARS.assign(ticker="ABC", next_report=EARNINGS_DATES[EARNINGS_DATES.searchsorted(BARS.index, "right")])


@pytest.fixture(scope="module")
def rows_by_interface(tmp_path_factory):
    with isolate_module_fixture(tmp_path_factory) as (directory, patch):
        patch.setenv("NEXTBAR_NOW", f"{LAST_DATE}T17:00-04:00")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{directory}/mlflow.db")
        arguments = {
            "source": synthetic_data.write_csv(BARS, directory / "ABC.csv"),
            "earnings": pd.DataFrame({"ticker": "ABC", "date": EARNINGS_DATES}),
            "market": MARKET,
        }
        uri = train(recipe=RECIPE, **arguments).record.runs[0].model
        model_location = get_mlflow_client().get_model_version_download_uri(*uri.split("/")[1:])
        served_model, request = mlflow.pyfunc.load_model(model_location), pd.concat([FRAME, MARKET])
        return {
            "command": forecast(model=uri, horizon=HORIZONS, **arguments).rows,
            "fit": model.fit(FRAME, RECIPE, market=MARKET).predict_next(FRAME, HORIZONS, MARKET),
            "load": model.load(model_location.removeprefix("file://")).predict_next(FRAME, HORIZONS, MARKET),
            "served": served_model.predict(request, {"horizons": HORIZONS}),
            "served_250_bars": served_model.predict(request[request.index >= BARS.index[-250]], {"horizons": HORIZONS}),
        }


@pytest.mark.parametrize("interface", ["fit", "load", "served", "served_250_bars"])
def test_forecast_equals_command(rows_by_interface, interface):
    rows, expected = rows_by_interface[interface].query("ticker == 'ABC'"), rows_by_interface["command"]
    np.testing.assert_allclose(rows[QUANTILE_COLUMNS], expected[QUANTILE_COLUMNS], rtol=1e-6)
    assert rows["date"].tolist() == expected["date"].tolist()
    assert set(rows["doubts"]) == {""}
