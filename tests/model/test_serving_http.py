"""A registered model behind `mlflow models serve`, and through `load_model`."""

import json
import os

import httpx
import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from model.forecasters.artifact import ANY_TICKER, ModelArtifact
from model.trained_model import TrainedModel
from tasks.tracking.registry import save_pyfunc_model
from tests.flows.conftest import BIN_DIRECTORY, find_free_port, run_process

from .forecasters.fitted_forecasters import BARS, fit_forecaster

FRAME = (
    BARS[-130:]
    .reset_index()
    .astype({"date": str, "volume": int})
    .assign(ticker="A", fear=1.5, next_report=[None] * 100 + ["2024-07-01"] * 30)
)
JSON_LAYOUTS = ["dataframe_split", "dataframe_records", "instances", "inputs_records", "inputs_columns"]
INVALID_REQUESTS = {
    "too_few_bars": (FRAME[-30:], "there are 30 bars"),
    "missing_close": (FRAME.drop(columns="close"), "close"),
    "missing_exogenous_series": (FRAME.drop(columns="fear"), "exogenous series fear"),
    "horizon_out_of_range": (FRAME.assign(horizon=64), "from 1 to 63"),
    "text_horizon": (FRAME.assign(horizon="week"), "horizon must hold numbers"),
    "level_out_of_range": (FRAME.assign(quantiles=95), "95"),
    "invalid_dates": (FRAME.assign(date="28/06/2024"), "written as 2024-01-31"),
    "text_prices": (FRAME.assign(close="high"), "numbers"),
    "missing_ticker": (FRAME.assign(ticker=[None] + ["A"] * 129), "ticker is blank"),
    "blank_ticker": (FRAME.assign(ticker=" "), "ticker is blank"),
}


@pytest.fixture(scope="module")
def artifact():
    forecasters = {ANY_TICKER: fit_forecaster("calibrated", has_covariates=True)}
    return ModelArtifact(forecasters, {}, {"tickers": ["A", "0700", "7203"]})


@pytest.fixture(scope="module")
def model_directory(artifact, tmp_path_factory):
    save_pyfunc_model(artifact, directory := tmp_path_factory.mktemp("served") / "model")
    return directory


@pytest.fixture(scope="module")
def loaded_model(model_directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{model_directory.parent}/mlflow.db")
        return mlflow.pyfunc.load_model(str(model_directory))


@pytest.fixture(scope="module")
def client(model_directory):
    port, environment = find_free_port(), os.environ | {"PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}"}
    command = [BIN_DIRECTORY / "mlflow", "models", "serve", "-m", model_directory, "--env-manager", "local", "-p", port]
    transport = httpx.HTTPTransport(retries=9)
    with (
        run_process(command, cwd=model_directory.parent, env=environment),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=transport, timeout=120) as client,
    ):
        yield client


def post_frame(client, frame, layout, params=None):
    if layout == "csv":
        return client.post("/invocations", content=frame.to_csv(index=False), headers={"Content-Type": "text/csv"})
    if layout == "parquet":
        headers = {"Content-Type": "application/vnd.apache.parquet"}
        return client.post("/invocations", content=frame.to_parquet(), headers=headers)
    cells = frame.astype(object).where(frame.notna(), None)
    key, table = {
        "dataframe_split": ("dataframe_split", cells.to_dict("split")),
        "dataframe_records": ("dataframe_records", cells.to_dict("records")),
        "instances": ("instances", cells.to_dict("records")),
        "inputs_records": ("inputs", cells.to_dict("records")),
        "inputs_columns": ("inputs", cells.to_dict("list")),
    }[layout]
    return client.post("/invocations", json={key: table} | ({"params": params} if params else {}))


def read_rows(response):
    """Return the rows of `response`, which must be a success in strict JSON."""
    assert response.status_code == 200, response.text
    return pd.DataFrame(json.loads(response.text, parse_constant=pytest.fail)["predictions"])


@pytest.mark.parametrize("layout", ["csv", "parquet", *JSON_LAYOUTS])
def test_reply_matches_predict_next(client, artifact, layout):
    rows = read_rows(post_frame(client, FRAME.rename(columns=str.title), layout))
    expected = TrainedModel(artifact).predict_next(FRAME)
    pd.testing.assert_frame_equal(rows.astype(expected.dtypes), expected, rtol=1e-9)


@pytest.mark.parametrize("layout", ["csv", *JSON_LAYOUTS])
@pytest.mark.parametrize("case", INVALID_REQUESTS)
def test_invalid_request_gets_reason(client, case, layout):
    frame, expected_text = INVALID_REQUESTS[case]
    response = post_frame(client, frame, layout)
    assert response.status_code == 400
    assert expected_text in response.json()["reason"]
    assert response.json()["message"].endswith(response.json()["reason"])


@pytest.mark.parametrize(
    ("params", "expected_text"),
    [({"horizon": 0}, "from 1 to 63"), ({"horizons": [1, 99]}, "from 1 to 63"), ({"horizon": "x"}, "horizon")],
)
def test_invalid_parameter_gets_reason(client, params, expected_text):
    response = post_frame(client, FRAME, "dataframe_split", params)
    assert response.status_code == 400
    assert expected_text in response.json()["message"].rpartition("Error: ")[2]


def test_instances_with_different_keys_get_reason(client):
    response = client.post("/invocations", json={"instances": [{"close": 1, "open": 1}, {"close": 1}, {"close": 1}]})
    assert response.status_code == 400
    assert "length" in response.json()["message"]


@pytest.mark.parametrize(
    ("columns", "params", "expected"),
    [
        ({}, {"horizon": 5}, [5]),
        ({}, {"horizons": [20, 1, 5]}, [1, 5, 20]),
        ({"horizon": 5}, None, [5]),
        ({"Horizon": [1, 5] + [None] * 128}, None, [1, 5]),
    ],
)
def test_reply_has_requested_horizons(client, columns, params, expected):
    rows = read_rows(post_frame(client, FRAME.assign(**columns), "dataframe_split", params))
    assert rows["horizon"].unique().tolist() == expected


def test_reply_has_requested_quantiles(client, artifact):
    expected = TrainedModel(artifact).predict_next(FRAME, quantiles=[0.025, 0.975]).filter(regex=r"^q\d")
    for response in (
        post_frame(client, FRAME, "dataframe_split", {"quantiles": [0.025, 0.975]}),
        post_frame(client, FRAME.assign(quantiles=[0.025, 0.975] * 65), "csv"),
    ):
        pd.testing.assert_frame_equal(read_rows(response).filter(regex=r"^q\d"), expected)


@pytest.mark.parametrize("layout", ["parquet", *JSON_LAYOUTS])
@pytest.mark.parametrize("ticker", ["0700", "0005", "NA"])
def test_typed_layout_preserves_ticker(client, ticker, layout):
    assert set(read_rows(post_frame(client, FRAME.assign(ticker=ticker), layout))["ticker"]) == {ticker}


@pytest.mark.parametrize("ticker", ["0700", "7203", "'0005", "'NA", "0005.HK"])
def test_csv_preserves_known_or_prefixed_ticker(client, ticker):
    rows = read_rows(post_frame(client, FRAME.assign(ticker=ticker), "csv"))
    assert set(rows["ticker"]) == {ticker.removeprefix("'")}
    assert "number" not in rows["doubts"][0]


@pytest.mark.parametrize("ticker", ["0005", "NA", "INF"])
def test_csv_rejects_altered_ticker(client, ticker):
    response = post_frame(client, FRAME.assign(ticker=ticker), "csv")
    assert response.status_code == 400
    assert "as '0700 or 'NA" in response.json()["reason"]


def test_csv_doubts_unknown_numeric_ticker(client):
    rows = read_rows(post_frame(client, FRAME.assign(ticker="6758"), "csv"))
    assert rows["ticker"][0] == "6758"
    assert rows["doubts"][0].endswith("without any leading zeros")


def test_server_answers_input_example(client, model_directory, loaded_model):
    body = json.loads((model_directory / "serving_input_example.json").read_text())
    rows = read_rows(client.post("/invocations", json=body))
    assert rows.columns.tolist() == loaded_model.metadata.get_output_schema().input_names()
    assert rows["date"][0] == "2024-11-01T00:00:00"


@pytest.mark.parametrize("layout", ["history", "download", "download_with_horizon"])
def test_loaded_model_accepts_yfinance_frame(loaded_model, artifact, layout):
    bars = BARS[-130:].assign(fear=1.5).rename(columns=str.title).rename_axis("Date")
    download = pd.concat({"A": bars}, axis=1, names=["Ticker", "Price"]).swaplevel(axis=1)
    download_with_horizon = download.copy()
    download_with_horizon["horizon", ""] = 5
    frame, params = {
        "history": (bars.tz_localize("America/New_York"), {"horizon": 5}),
        "download": (download, {"horizon": 5}),
        "download_with_horizon": (download_with_horizon, None),
    }[layout]
    expected = TrainedModel(artifact).predict_next(bars if layout == "history" else download, 5)
    np.testing.assert_allclose(loaded_model.predict(frame, params)["q95"], expected["q95"])


def test_requirements_include_calendars(model_directory):
    assert "exchange-calendars==" in (model_directory / "requirements.txt").read_text()
