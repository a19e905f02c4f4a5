"""Notifications from the real flow, through Apprise's JSON and SMTP senders."""

import json
import logging
import shutil
from contextlib import suppress
from uuid import uuid4

import pytest

from flows import forecast as forecast_module
from flows.cli.status import read_status
from flows.command import Incomplete, close_abandoned_runs, connect_to_prefect
from flows.forecast import forecast
from flows.run_alerts import notify_if_failed
from model.errors import UserError
from tasks.notifying.outbox import get_outbox_path
from tasks.storage.settings import ensure_directory, get_settings
from tests import synthetic_data
from tests.flows.conftest import run_nextbar
from tests.flows.forecast_helpers import set_clock_after_close
from tests.notification_servers import SECRET, run_json_server, run_smtp_server

pytestmark = pytest.mark.xdist_group("notifications")

DAYS = ["2024-06-25", "2024-06-26", "2024-06-27"]
BARS_BY_TICKER = {"AA": synthetic_data.generate_bars(252), "BB": synthetic_data.generate_bars(252, seed=1)}


@pytest.fixture
def server(notification_server):
    get_outbox_path().unlink(missing_ok=True)
    yield notification_server
    get_outbox_path().unlink(missing_ok=True)


@pytest.fixture
def run_evening(tmp_path, monkeypatch):
    """Return a function that forecasts on `DAYS[day_index]`, on which AA's prices are multiplied by `factor`."""
    (directory := tmp_path / "bars").mkdir()

    def run_forecast(day_index, factor=1.0, tickers=("AA", "BB"), **options):
        set_clock_after_close(monkeypatch, DAYS[day_index])
        for ticker in tickers:
            bars = BARS_BY_TICKER[ticker][: DAYS[day_index]].copy()
            bars.iloc[-1, :4] *= factor if ticker == "AA" else 1
            synthetic_data.write_csv(bars, directory / f"{ticker}.csv")
        return forecast(source=str(directory), **options)

    run_forecast.directory = directory
    return run_forecast


def get_bodies(server):
    return [message["message"] for message in server.messages]


def test_only_an_eventful_evening_sends_one_message(server, run_evening, tmp_path):
    (positions_path := tmp_path / "positions.csv").write_text("ticker,quantity\nAA,100\nBB,1\n")
    run_evening(0, positions=positions_path)
    assert server.messages == []
    for _ in range(2):
        run_evening(1, 0.85)
    (body,) = get_bodies(server)
    assert body.startswith("Your portfolio lost")
    assert body.splitlines()[1].startswith("AA fell 1")
    assert server.messages[0]["title"] == "nextbar, Wed 26 Jun"


def test_broad_move_is_one_line(server, run_evening, monkeypatch):
    monkeypatch.setattr("tasks.notifying.detection.MIN_BROAD_MOVE_COUNT", 1)
    run_evening(0)
    run_evening(1, 0.85)
    assert get_bodies(server)[0].startswith("1 of 2 tickers closed below their range. The typical move was -")


def test_earnings_in_next_session_are_announced(server, run_evening, tmp_path):
    (earnings_path := tmp_path / "earnings.csv").write_text("ticker,date\nAA,2024-06-26\nBB,2024-07-25\n")
    run_evening(0, earnings=earnings_path)
    assert get_bodies(server)[0].startswith("AA reports on Wed 26 Jun. Next close: -")


def test_always_sends_each_summary_once(server, run_evening, monkeypatch):
    monkeypatch.setenv("NEXTBAR_NOTIFY_ON", "always")
    for day_index in (0, 0, 1):
        run_evening(day_index)
    assert [body.splitlines()[0] for body in get_bodies(server)] == [
        "Forecast for Wed 26 Jun:",
        "Forecast for Thu 27 Jun:",
    ]


def test_stale_ticker_is_reported_once_each_evening(server, run_evening):
    run_evening(0)
    for day_index in (1, 1, 2):
        with suppress(Incomplete):
            run_evening(day_index, tickers=["AA"])
    assert get_bodies(server) == ["Stale: no prices for BB since Tue 25 Jun 2024."] * 2


def test_failed_delivery_is_retried(server, run_evening):
    server.status_codes += [503, 503]
    run_evening(0, 0.85)
    assert len(server.messages) == 1


def test_undelivered_message_goes_with_next_run(server, run_evening, monkeypatch, prefect_client, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    with run_smtp_server() as smtp_server:
        monkeypatch.setenv("NEXTBAR_NOTIFY_URL", f"{server.url}, {smtp_server.url}")
        server.status_codes += [500] * 3
        assert len(run_evening(0, 0.85).rows)
        (undelivered,) = read_status().as_dict()["undelivered"]
        stored_bytes = [path.read_bytes() for path in get_settings().home.rglob("*") if path.is_file()]
        run_evening(0, 0.85)
    assert undelivered["error"] == "In NEXTBAR_NOTIFY_URL, URL 1 (JSON) answered with HTTP 500."
    assert (len(server.messages), len(smtp_server.messages), read_status().undelivered_messages) == (1, 1, [])
    assert not [content for content in stored_bytes if SECRET.encode() in content]
    assert SECRET not in repr(
        [caplog.text, capfd.readouterr(), prefect_client.read_logs(limit=200, sort="TIMESTAMP_DESC")]
    )


@pytest.mark.parametrize("url", [f"nonsense-{SECRET}", f"json://127.0.0.1:9/{SECRET}"])
def test_unusable_url_costs_no_forecast(server, run_evening, monkeypatch, capfd, url):
    monkeypatch.setenv("NEXTBAR_NOTIFY_URL", url)
    assert len(run_evening(0, 0.85).rows)
    assert SECRET not in (stderr := capfd.readouterr().err)
    assert "A notification was not delivered" in stderr


def test_undelivered_message_follows_its_url_when_another_is_removed(server, run_evening, monkeypatch):
    with run_json_server() as other_server:
        monkeypatch.setenv("NEXTBAR_NOTIFY_URL", f"{other_server.url} {server.url}")
        server.status_codes += [500] * 3
        run_evening(0, 0.85)
    monkeypatch.setenv("NEXTBAR_NOTIFY_URL", server.url)
    run_evening(0, 0.85)
    assert (len(other_server.messages), len(server.messages)) == (1, 1)


def test_summary_of_late_ticker_follows_that_of_the_others(server, run_evening, monkeypatch):
    run_evening(0)
    monkeypatch.setenv("NEXTBAR_NOTIFY_ON", "Always")
    with suppress(Incomplete):
        run_evening(1, tickers=["AA"])
    run_evening(1)
    assert [("Forecast for Thu 27 Jun:" in body, "\nBB " in body) for body in get_bodies(server)] == [
        (True, False),
        (True, True),
    ]


def test_corrupt_outbox_costs_no_forecast(server, run_evening):
    get_outbox_path().write_text("{")
    assert len(run_evening(0).rows)


def test_ticker_stays_text_in_email(server, run_evening, monkeypatch):
    monkeypatch.setenv("NEXTBAR_NOTIFY_ON", "always")
    run_evening(0)
    shutil.copy(run_evening.directory / "AA.csv", run_evening.directory / "<B>&@ALL.csv")
    with run_smtp_server() as smtp_server:
        monkeypatch.setenv("NEXTBAR_NOTIFY_URL", f"{smtp_server.url} {smtp_server.url}&format=html")
        run_evening(1)
    text_message, html_message = smtp_server.messages
    assert (text_message.get_content_type(), "<B>&@" in text_message.get_content()) == ("text/plain", True)
    assert "&lt;B&gt;&amp;@\N{WORD JOINER}ALL" in html_message.get_body(["html"]).get_content()


def test_failed_run_is_delivered_once(server, tmp_path):
    server.status_codes += [500] * 3
    for _ in range(3):
        with pytest.raises(UserError):
            forecast(source=str(tmp_path / "missing"))
    (body,) = get_bodies(server)
    assert body.startswith("The forecast failed. There is no file or directory")


def test_timeout_is_reported(server, monkeypatch):
    def raise_timeout(*_):
        raise TimeoutError

    monkeypatch.setattr(forecast_module, "download_latest_bars", raise_timeout)
    with pytest.raises(UserError, match="timed out"):
        forecast(source="sample")
    assert get_bodies(server)[0].startswith("The forecast timed out.")


def test_only_abandoned_forecast_is_reported(server):
    for flow_name in ("forecast", "train"):
        (ensure_directory("running") / str(uuid4())).write_text(flow_name)
    with connect_to_prefect():
        close_abandoned_runs()
    assert get_bodies(server) == ["The forecast crashed. Its process was killed, or the machine stopped."]


@pytest.mark.parametrize(("is_served", "expected"), [(True, [f"/{SECRET}"]), (False, [])])
def test_only_served_run_pings(server, monkeypatch, is_served, expected):
    monkeypatch.setenv("NEXTBAR_PING_URL", f"http://127.0.0.1:{server.port}/{SECRET}")
    monkeypatch.setattr("flows.run_alerts.is_served_run", lambda: is_served)
    with notify_if_failed(None):
        pass
    assert server.ping_paths == expected


def test_notify_command_sends_latest_summary(server, run_evening, monkeypatch):
    assert run_nextbar("notify").returncode == 0
    with monkeypatch.context() as patch:
        patch.delenv("NEXTBAR_NOTIFY_URL")
        assert "NEXTBAR_NOTIFY_URL is not set" in run_nextbar("notify").stderr
    run_evening(0)
    process = run_nextbar("notify")
    assert [body.split()[0] for body in get_bodies(server)] == ["Notifications", "Forecast"]
    assert SECRET not in json.dumps([process.stdout, process.stderr])
