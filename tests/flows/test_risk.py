"""`nextbar risk`, through the real flow and the command line."""

import json

import pandas as pd
import pytest

from flows.forecast import forecast
from flows.risk import risk
from model.errors import UserError
from model.risk.rows import RISK_COLUMNS
from tasks.forecasting import lists
from tasks.storage.settings import get_settings
from tasks.tracking.client import get_mlflow_client
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.flows.conftest import list_artifact_paths, open_browser, run_nextbar

pytestmark = pytest.mark.xdist_group("risk")

ACCOUNT_NUMBER = "87654321"
EXPORT = f"""Account Number,Symbol,Description,Quantity,Current Value
Z{ACCOUNT_NUMBER},AA,<b>A</b> INC,40,$4000.00
Z{ACCOUNT_NUMBER},BB,B INC,-10,-$1000.00
Z{ACCOUNT_NUMBER},GONE,G INC,5,$500.00
Z{ACCOUNT_NUMBER},AA 03/19/2027 65.00 C,CALL <i>AA</i>,1,$300.00
"""


def write_source(directory, bar_count=252):
    """Write the bars of AA and BB. 252 are too few to train a network, so the pretrained weights serve."""
    directory.mkdir()
    for seed, ticker in enumerate(["AA", "BB"]):
        synthetic_data.write_csv(synthetic_data.generate_bars(bar_count, seed), directory / f"{ticker}.csv")
    return str(directory)


@pytest.fixture
def export_path(tmp_path):
    (path := tmp_path / f"Positions_Z{ACCOUNT_NUMBER}.csv").write_text(EXPORT)
    return path


def test_command_writes_rows_json_and_page(export_path, tmp_path):
    (earnings_path := tmp_path / "earnings.csv").write_text("ticker,date\nAA,2024-07-10\nBB,2024-09-10\n")
    options = ["--source", write_source(tmp_path / "bars"), "--earnings", earnings_path, "--json"]
    process = run_nextbar("risk", export_path, *options, "--out", tmp_path / "r.csv", "--report", tmp_path / "r.html")
    summary, rows = json.loads(process.stdout), pd.read_csv(tmp_path / "r.csv")
    sums = rows.groupby(["scope", "horizon", "level"])[["value", "var", "es"]].sum()
    assert process.returncode == 0
    assert list(rows) == RISK_COLUMNS
    assert sums.loc["portfolio"].index.tolist() == [(h, level) for h in (1, 5, 20) for level in (0.95, 0.975, 0.99)]
    pd.testing.assert_frame_equal(sums.loc["position"], sums.loc["portfolio"])
    assert [(holding["name"], holding["kind"]) for holding in summary["uncovered"]] == [
        ("GONE", "security"),
        ("AA 03/19/2027 65.00 C", "option"),
    ]
    assert summary["uncovered_share"] == pytest.approx(800 / (800 + summary["gross_value"]))
    assert summary["earnings"] == [{"ticker": "AA", "date": "2024-07-10", "estimated": False}]
    with open_browser(viewport={"width": 390, "height": 800}) as page:
        page.goto((tmp_path / "r.html").as_uri())
        assert page.locator(".headline").inner_text() == summary["summary"]
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_account_number_is_stored_nowhere(export_path, tmp_path, prefect_client):
    result = risk(export_path, write_source(tmp_path / "bars"))
    stored_files = [path for path in get_settings().home.rglob("*") if path.is_file() and "prefect" not in path.parts]
    assert ACCOUNT_NUMBER not in repr([result.summary, prefect_client.read_flow_runs(limit=200)])
    assert not [
        path for path in stored_files if path.suffix in (".html", ".json") and ACCOUNT_NUMBER in path.read_text()
    ]


def test_single_position_agrees_with_forecast(tmp_path):
    source = write_source(tmp_path / "bars")
    (path := tmp_path / "positions.csv").write_text("ticker,quantity\nAA,10\n")
    close = forecast(source=source).rows.query("ticker == 'AA' and field == 'close'").iloc[0]
    stored_list = lists.find_list(None, source, None)
    rows = risk(path, source, horizon=1).rows.query("scope == 'portfolio'")
    assert rows["var"].iloc[[0, 2]].tolist() == pytest.approx(10 * (close["last_close"] - close[["q05", "q01"]]))
    assert lists.find_list(None, source, None) == stored_list


def test_london_share_from_yahoo_is_converted_from_pence(yahoo, tmp_path):
    share_bars, pair_bars = synthetic_data.generate_bars(252), synthetic_data.generate_bars(252, seed=1) / 80
    yahoo.charts["RISK.L"] = build_chart_response(share_bars, "Europe/London", currency="GBp")
    yahoo.charts["GBPUSD=X"] = build_chart_response(pair_bars, "Europe/London", "CURRENCY", "00:00:00")
    (path := tmp_path / "positions.csv").write_text("ticker,quantity\nRISK.L,1000\n")
    summary = risk(path, currency="usd", name=tmp_path.name, market="").summary
    last_final_rate = pair_bars["close"].iloc[-2]  # a currency's day ends at midnight in London
    assert summary["value"] == pytest.approx(10 * share_bars["close"].iloc[-1] * last_final_rate, rel=1e-5)


def test_backtest_logs_run_with_plots(export_path, tmp_path):
    result = risk(export_path, write_source(tmp_path / "bars", 500), test="2024:", horizon=[1, 5])
    run, rows = (
        get_mlflow_client().get_run(result.summary["run_id"]),
        result.rows.query("horizon == 1 and level == 0.95"),
    )
    assert set(result.rows["scope"]) == {"portfolio"}
    assert run.data.params["train"].endswith(":2023-12-29")
    assert (str(rows["as_of"].min().date()), len(rows)) == ("2023-12-29", 124)
    assert run.data.metrics["risk.h1.exceedance_rate_95"] == pytest.approx((-rows["pnl"] > rows["var"]).mean())
    assert run.data.tags["verdict"] == result.summary["tests"][0]["verdict"]
    assert {"report.html", "var.png", "var_5.png", "risk.parquet"} <= list_artifact_paths(run.info.run_id)


def test_positions_that_cancel_have_no_risk(tmp_path):
    (path := tmp_path / "positions.csv").write_text("ticker,quantity\nAA,10\nAA,-10\n")
    assert risk(path, "sample").rows["var"].tolist() == [0] * 9


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, "no position with usable prices"), ({"currency": "euros"}, "--currency"), ({"test": "2019"}, "START:END")],
)
def test_unusable_request_is_refused(export_path, options, expected):
    with pytest.raises(UserError, match=expected):
        risk(export_path, "sample", **options)
