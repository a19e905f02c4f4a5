"""DataFrames in place of the files of `earnings`, `inputs` and `market`."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from prefect.client.schemas.sorting import FlowRunSort

from flows.arguments import normalize_arguments
from flows.forecast import forecast
from flows.risk import risk
from model.errors import UserError
from tasks.forecasting import lists
from tasks.servers import recovery
from tasks.sources.covariates import Covariates, join_covariates
from tasks.sources.dataframe import DataFrameSource
from tasks.storage.digest import compute_digest
from tests import synthetic_data

from .conftest import isolate_module_fixture
from .forecast_helpers import ONE_EPOCH_RECIPE, get_list_id, list_version_decisions

BARS = synthetic_data.generate_bars(500)
EARNINGS = pd.DataFrame({"ticker": "ABC", "date": [*BARS.index[20::63], pd.Timestamp("2024-07-01")]})
FEAR = pd.Series(np.random.default_rng(0).lognormal(size=len(BARS)).round(4), BARS.index, name="fear")
MARKET_BARS = {"SPY": synthetic_data.generate_bars(700, seed=1), "^VIX": synthetic_data.generate_bars(700, seed=2) / 5}
MARKET = pd.concat(MARKET_BARS, names=["ticker"]).reset_index()
TIMED_EARNINGS = EARNINGS.assign(date=(EARNINGS["date"] + pd.Timedelta(hours=17)).dt.tz_localize("America/New_York"))
# Each case is a parameter, a frame, and the table of the equivalent CSV file.
LAYOUTS = {
    "earnings": ("earnings", EARNINGS, EARNINGS),
    "earnings_by_ticker": ("earnings", EARNINGS.set_index("ticker"), EARNINGS),
    "earnings_with_times": ("earnings", TIMED_EARNINGS, TIMED_EARNINGS),
    "earnings_of_mixed_types": (
        "earnings",
        EARNINGS.assign(date=[str(day.date()) if day.month > 6 else day.date() for day in EARNINGS["date"]]),
        EARNINGS,
    ),
    "series": ("inputs", FEAR, FEAR.reset_index()),
    "list_of_frames": ("inputs", [FEAR.to_frame()], FEAR.reset_index()),
    "unnamed_date_index": ("inputs", FEAR.rename_axis(None).to_frame(), FEAR.reset_index()),
    "date_as_index_and_column": ("inputs", FEAR.reset_index().set_index("date", drop=False), FEAR.reset_index()),
    "filtered_rows": ("inputs", FEAR.reset_index().drop(index=[3, 9]), FEAR.reset_index().drop(index=[3, 9])),
    "market": ("market", MARKET, MARKET),
    "yfinance_market": (
        "market",
        pd.concat(MARKET_BARS, axis=1).rename(columns=str.title, level=1).swaplevel(axis=1).rename_axis("Date"),
        MARKET,
    ),
}


def join_arguments(**raw_arguments):
    """Return BARS with the covariates of a flow that is called with `raw_arguments`."""
    arguments = normalize_arguments({"earnings": None, "inputs": None} | raw_arguments)
    market_data = join_covariates(DataFrameSource(BARS).load("ABC"), Covariates.from_arguments(**arguments))
    return market_data.bars_by_ticker["ABC"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_frame_matches_file(tmp_path, layout):
    parameter_name, frame, table = LAYOUTS[layout]
    table.to_csv(tmp_path / "table.csv", index=False)
    expected = join_arguments(**{parameter_name: tmp_path / "table.csv"})
    assert len(expected.columns) > len(join_arguments().columns)
    pd.testing.assert_frame_equal(join_arguments(**{parameter_name: frame}), expected)


@pytest.mark.parametrize(("name", "frame"), [("earnings", EARNINGS), ("inputs", FEAR), ("market", MARKET)])
def test_frame_contents_determine_data_digest(name, frame):
    frames = [frame, frame.copy(), frame.drop(index=frame.index[-3])]
    digest, repeated_digest, changed_digest = (compute_digest(join_arguments(**{name: frame})) for frame in frames)
    assert digest == repeated_digest != changed_digest


@pytest.mark.parametrize(
    ("frame", "message"),
    [(pd.DataFrame({"fear": [1.0]}), "header"), (pd.DataFrame([[1, 2]], columns=["a", "a"]), "not a table")],
    ids=["no_dates", "duplicate_columns"],
)
def test_invalid_frame_is_user_error(frame, message):
    with pytest.raises(UserError, match=f"input1.*{message}"):
        join_arguments(inputs=frame)


def expire_frame_arguments():
    modification_time = time.time() - (recovery.RETENTION_DAYS + 1) * 86400
    for directory in Path(os.environ["NEXTBAR_HOME"]).glob("frames/arguments/*"):
        os.utime(directory, (modification_time, modification_time))
    recovery.remove_expired_files()


def test_only_old_frame_arguments_expire():
    old_path = normalize_arguments({"earnings": EARNINGS})["earnings"]
    expire_frame_arguments()
    new_path = normalize_arguments({"earnings": TIMED_EARNINGS})["earnings"]
    recovery.remove_expired_files()
    assert (Path(old_path).exists(), Path(new_path).exists()) == (False, True)


@pytest.fixture(scope="module")
def frame_list(tmp_path_factory):
    """Forecast a list from frames on two days, from the stored frames, and from the same tables in files."""
    with isolate_module_fixture(tmp_path_factory) as (directory, _):
        source = synthetic_data.write_csv(BARS[:-1], directory / "abc.csv")
        frames = {"earnings": EARNINGS, "market": MARKET}
        forecast(source=source, recipe=ONE_EPOCH_RECIPE, inputs=FEAR[:-1], **frames)
        synthetic_data.write_csv(BARS, directory / "abc.csv")
        frame_result = forecast(source=source, inputs=FEAR, **frames)
        with pytest.raises(UserError, match="no value"):
            forecast(source=source, inputs=FEAR * np.nan)
        expire_frame_arguments()
        stored_result = forecast(source=source)
        paths = {name: directory / f"{name}.csv" for name in ("earnings", "market", "inputs")}
        for name, table in (frames | {"inputs": FEAR.reset_index()}).items():
            table.to_csv(paths[name], index=False)
        file_result = forecast(source=source, model=f"models:/{get_list_id(frame_result)}@champion", **paths)
    return SimpleNamespace(frame_result=frame_result, stored_result=stored_result, file_result=file_result)


def test_forecast_from_frames_matches_files(frame_list):
    np.testing.assert_allclose(frame_list.frame_result.rows["q95"], frame_list.file_result.rows["q95"], rtol=1e-9)


def test_list_remembers_last_readable_frames(frame_list):
    assert not frame_list.stored_result.failures
    pd.testing.assert_frame_equal(frame_list.stored_result.rows, frame_list.frame_result.rows)
    (input_path,) = lists.read_list(get_list_id(frame_list.frame_result)).inputs
    assert pd.read_parquet(input_path)["fear"].tolist() == FEAR.tolist()


def test_longer_frame_causes_no_retrain(frame_list):
    assert len(list_version_decisions(get_list_id(frame_list.frame_result))) == 1


def test_risk_sends_no_frame_to_prefect(tmp_path, prefect_client):
    (tmp_path / "positions.csv").write_text("ticker,quantity\nABC,10\n")
    source = synthetic_data.write_csv(BARS, tmp_path / "abc.csv")
    forecast(source=source, recipe=ONE_EPOCH_RECIPE)
    results = [risk(tmp_path / "positions.csv", source, 1, earnings=earnings) for earnings in (None, EARNINGS)]
    assert results[1].rows["var"][0] > results[0].rows["var"][0]
    (flow_run,) = prefect_client.read_flow_runs(sort=FlowRunSort.START_TIME_DESC, limit=1)
    assert Path(flow_run.parameters["earnings"]).name == "earnings.parquet"
