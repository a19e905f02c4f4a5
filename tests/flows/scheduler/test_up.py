import json
import os
import re
import signal
import socket
import sqlite3
import subprocess
import threading
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
import psutil
import pytest

from flows.cli.status import read_status
from flows.data import data
from flows.scheduler import deployments
from flows.sweep import sweep
from model.recipe import Grid
from tasks.servers import addresses
from tasks.storage import ledger
from tasks.storage.locks import create_lock
from tasks.tracking import loading
from tasks.tracking.client import get_mlflow_client
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.flows.conftest import (
    build_pausing_command,
    find_runs_by_source,
    open_browser,
    run_nextbar,
    run_process,
    run_up_command,
    use_free_ports,
    wait_until,
)

# The parameters that Prefect's schedule dialog adds when only the time is edited.
DIALOG_NULL_PARAMETERS = {
    **dict.fromkeys(["source", "model", "limit_hours", "name"]),
    "recipe": {"patience": None, "recipe": None},
}


def send_request(api, path, body, method="POST"):
    """Send `body` to `path` of `api` with the HTTP `method`, and return the JSON response.

    Retry on status 503, which means that SQLite is busy, as Prefect's client does.
    """
    response = wait_until(lambda: (response := api.request(method, path, json=body)).status_code != 503 and response)
    return response.raise_for_status().content and response.json()


def read_flow_runs(api, state_type):
    return send_request(api, "/flow_runs/filter", {"flow_runs": {"state": {"type": {"any_": [state_type]}}}})


def read_run_names(api, state_type):
    return {run["name"] for run in read_flow_runs(api, state_type)}


def count_task_runs(api, task_run_filter):
    return send_request(api, "/task_runs/count", {"task_runs": task_run_filter})


def create_overdue_run(api, deployment, name_prefix, overdue_hours, parameters=None):
    """Create a run of `deployment` that was due `overdue_hours` ago, with a name that starts with `name_prefix`.

    The default `parameters` distinguish it from runs that the schedule creates meanwhile.
    """
    scheduled_time = (datetime.now(UTC) - timedelta(hours=overdue_hours)).isoformat()
    run = {
        "name": f"{name_prefix} {overdue_hours}",
        "state": {"type": "SCHEDULED", "state_details": {"scheduled_time": scheduled_time}},
        "parameters": parameters or {"tickers": ["BRK-B"], "retrain_days": 8},
        "tags": ["auto-scheduled"],
        "idempotency_key": str(uuid.uuid4()),
    }
    send_request(api, f"/deployments/{deployment['id']}/create_flow_run", run)


def is_process_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def assert_scheduled_forecast_recorded(flow_run, champion_status, summary, log_path):
    assert f"The forecast run {flow_run['name']} is done." in log_path.read_text()
    assert flow_run["parameters"]["limit_hours"] == deployments.FORECAST_TIMEOUT_HOURS
    assert flow_run["auto_scheduled"]
    assert get_mlflow_client().tracking_uri == summary["mlflow"]
    assert set(ledger.read_ledger(champion_status["list"]).query("horizon == 1")["date"].astype(str)) == {"2024-07-01"}
    assert "forecast BRK-B 2024-07-01" in [run.info.run_name for run in find_runs_by_source("yahoo")]


def assert_unauthorized_requests_rejected(summary, api):
    cross_origin_headers = {"Origin": "http://untrusted.invalid"}
    assert httpx.post(f"{summary['prefect']}/api/flows/filter", headers=cross_origin_headers).status_code == 401
    assert "access-control-allow-origin" not in api.get("/health", headers=cross_origin_headers).headers
    create_url = f"{summary['mlflow']}/api/2.0/mlflow/experiments/create"
    for headers in (cross_origin_headers, {"Origin": "http://127.0.0.1:8888"}, {"Host": "untrusted.invalid"}):
        assert httpx.post(create_url, json={"name": "x"}, headers=headers, auth=api.auth).status_code == 403
    assert httpx.post(create_url, json={"name": "x"}).status_code == 401


def assert_sigterm_stops_training(up_process, source, marker_directory):
    command = [*build_pausing_command(1, marker_directory), "train", "--source", source]
    with run_process(command, stderr=subprocess.PIPE) as train_process:
        wait_until(lambda: list(marker_directory.glob("paused-*")))
        up_process.send_signal(signal.SIGTERM)
        assert up_process.wait(90) == 0
        assert "has stopped its servers" in train_process.communicate(timeout=60)[1]
        assert train_process.returncode == 1


def assert_servers_stopped(summary):
    assert addresses.read_up_addresses() == {}
    for url in (summary["prefect"], summary["mlflow"]):
        with pytest.raises(httpx.ConnectError):
            httpx.get(url)


def assert_mlflow_ui_compares_runs(summary, run_ids):
    username, password = summary["password"].split(":")
    with open_browser(http_credentials={"username": username, "password": password}) as page:
        page.goto(summary["mlflow_runs"])
        page.get_by_text("sweep ABC").first.wait_for()
        page.goto(f'{summary["mlflow"]}/#/compare-runs?runs={json.dumps(run_ids)}&experiments=["1"]')
        page.get_by_text(re.compile("Comparing 2 Runs")).wait_for()
        page.locator(".parcoords .axis-title", has_text="hidden").wait_for()
        metric_links = page.locator("[role=grid] a[title='Plot chart']")
        metric_links.first.wait_for()
        assert [text.strip() for text in metric_links.all_inner_texts()[:2]] == ["1_gain_pct", "2_rmse_bp"]


def edit_deployments_in_prefect(api, forecast_deployment):
    """Change one schedule of `forecast_deployment`, deactivate another, add a third, and pause the sweep deployment."""
    schedules_path = f"/deployments/{forecast_deployment['id']}/schedules"
    ids_by_timezone = {
        schedule["schedule"]["timezone"]: schedule["id"] for schedule in forecast_deployment["schedules"]
    }
    timing_update = {"schedule": {"cron": "5 5 2 2 *", "timezone": "America/New_York"}}
    send_request(api, f"{schedules_path}/{ids_by_timezone['America/New_York']}", timing_update, "PATCH")
    send_request(api, f"{schedules_path}/{ids_by_timezone['Europe/Berlin']}", {"active": False}, "PATCH")
    send_request(api, schedules_path, [{"schedule": {"cron": "7 7 3 3 *", "timezone": "UTC"}, "active": True}])
    sweep_deployment = api.get("/deployments/name/sweep/sweep").json()
    send_request(api, f"/deployments/{sweep_deployment['id']}/pause_deployment", None)


def test_up_reports_port_in_use_in_one_line(home):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = run_nextbar("up", env=os.environ | {"NEXTBAR_PREFECT_PORT": str(listener.getsockname()[1])})
    assert process.returncode == 1
    assert "NEXTBAR_PREFECT_PORT" in process.stderr
    assert process.stderr.count("\n") == 1


def test_up_restart_after_sigterm_end_to_end(home, yahoo, prices_csv, monkeypatch, tmp_path):
    use_free_ports(monkeypatch)
    yahoo.charts["BRK-B"] = build_chart_response(synthetic_data.generate_bars(252))
    for file_name in ("model.py", "tasks.py"):
        (tmp_path / file_name).write_text("raise SystemExit('imported from the working directory')")

    log_path = tmp_path / "up.log"
    with (
        log_path.open("w") as log_file,
        run_up_command("brk-b", "--cron", "* * * * * */20", cwd=tmp_path, stderr=log_file) as (process, summary, api),
    ):
        (completed_run, *_) = wait_until(lambda: read_flow_runs(api, "COMPLETED"))
        deployment = api.get("/deployments/name/forecast/forecast").json()
        (champion_status,) = read_status().as_dict()["champions"]
        assert_scheduled_forecast_recorded(completed_run, champion_status, summary, log_path)
        assert_unauthorized_requests_rejected(summary, api)
        assert "already running" in run_nextbar("up", env=dict(os.environ)).stderr
        assert_sigterm_stops_training(process, prices_csv, tmp_path)
    assert_servers_stopped(summary)
    assert loading.load_model(champion_status["model"]).serving

    data(source="sample")  # starts an embedded server, which must not receive the task runs of later calls

    # While `up` is stopped, three scheduled runs become overdue, and a crash leaves another pending.
    url, auth_string = addresses.ensure_prefect_api()
    with httpx.Client(base_url=url, auth=tuple(auth_string.split(":")), timeout=120) as api:
        assert api.get(f"/deployments/{deployment['id']}").json()["schedules"][0]["active"]
        pending_run = {"name": "interrupted", "state": {"type": "PENDING"}}
        send_request(api, f"/deployments/{deployment['id']}/create_flow_run", pending_run)
        for overdue_hours in (1, 2, 3):
            create_overdue_run(api, deployment, "missed", overdue_hours)

    with (
        create_lock(f"model-{champion_status['model'].split('/')[1]}") as model_lock,
        run_up_command("--cron", "0 0 1 1 *") as (_, summary, api),
    ):
        assert summary["schedules"] == [
            {
                "tickers": ["BRK-B"],
                "cron": "0 0 1 1 *",
                "timezone": "America/New_York",
                "active": True,
                "list": "calibrated-yahoo",
            }
        ]
        assert {"missed 2", "missed 3"} <= read_run_names(api, "CANCELLED")
        assert "interrupted" in read_run_names(api, "CRASHED")

        # Two more runs become overdue while one is blocked on the model lock.
        wait_until(lambda: "missed 1" in read_run_names(api, "RUNNING"))
        for overdue_hours in (1, 2):
            create_overdue_run(api, deployment, "queued", overdue_hours)
        wait_until(lambda: "queued 2" in read_run_names(api, "CANCELLED"))
        model_lock.release()
        wait_until(lambda: {"missed 1", "queued 1"} <= read_run_names(api, "COMPLETED"))
        assert [run.info.status for run in find_runs_by_source(prices_csv)] == ["KILLED"]

        sweep_rows = sweep(source=prices_csv, lists=Grid(hidden=[3, 4], epochs=[1])).rows
        wait_until(lambda: count_task_runs(api, {"name": {"like_": "ABC 1x"}}) == 2)
        # The server records task states asynchronously, from events.
        wait_until(lambda: not count_task_runs(api, {"state": {"type": {"any_": ["RUNNING"]}}}))
        assert_mlflow_ui_compares_runs(summary, list(sweep_rows["run_id"]))


def test_up_restart_after_sigkill_end_to_end(home, yahoo, monkeypatch, notification_server):
    use_free_ports(monkeypatch)
    monkeypatch.setenv("NEXTBAR_PING_URL", f"http://127.0.0.1:{notification_server.port}/ping")
    yahoo.charts |= {
        "GOOG": build_chart_response(synthetic_data.generate_bars(252)),
        "SAP.DE": build_chart_response(synthetic_data.generate_bars(252), "Europe/Berlin"),
    }
    data(["GOOG"])  # Prefect's block types must be registered even if another command precedes the first `up`

    with (
        create_lock("model-calibrated-yahoo") as model_lock,
        run_up_command("GOOG", "SAP.DE", "7203.T", "--cron", "0 0 1 1 *") as (process, _, api),
    ):
        assert "slack-webhook" in {block_type["slug"] for block_type in send_request(api, "/block_types/filter", {})}
        deployment = api.get("/deployments/name/forecast/forecast").json()
        edit_deployments_in_prefect(api, deployment)

        create_overdue_run(api, deployment, "killed", 1, DIALOG_NULL_PARAMETERS | {"tickers": ["GOOG"]})
        wait_until(lambda: "killed 1" in read_run_names(api, "RUNNING") and list(home.glob("running/*")))
        child_processes = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        wait_until(lambda: not any(map(is_process_alive, child_processes)))
        model_lock.release()

    with run_up_command("GOOG", "SAP.DE", "--hidden", 5) as (process, summary, api):
        # The edits in Prefect are preserved.
        assert [(schedule["timezone"], schedule["cron"], schedule["active"]) for schedule in summary["schedules"]] == [
            ("America/New_York", "5 5 2 2 *", True),
            ("Europe/Berlin", "0 0 1 1 *", False),
            ("UTC", "7 7 3 3 *", True),
        ]
        assert api.get("/deployments/name/sweep/sweep").json()["paused"]

        # The killed run is retried, with the new options.
        wait_until(lambda: "killed 1 again" in read_run_names(api, "COMPLETED"))
        assert read_run_names(api, "CRASHED") == {"killed 1"}
        assert sum("forecast crashed" in message["message"] for message in notification_server.messages) == 1
        assert notification_server.ping_paths == ["/ping"]
        assert ledger.read_ledger("calibrated-yahoo")["q95"].notna().all()
        (champion_status,) = read_status().as_dict()["champions"]
        assert champion_status["options"] == {"recipe": "calibrated", "hidden": 5}
        assert champion_status["tickers"] == ["GOOG", "SAP.DE"]

        # If a server is killed, `up` exits and the port is released.
        (mlflow_process,) = (child for child in psutil.Process(process.pid).children() if "mlflow" in child.cmdline())
        mlflow_process.kill()
        assert process.wait(90) == 1
    socket.create_server(("127.0.0.1", int(os.environ["NEXTBAR_MLFLOW_PORT"]))).close()


def read_schedule_parameters(api):
    schedules = api.get("/deployments/name/forecast/forecast").json()["schedules"]
    return {(schedule["parameters"]["name"], schedule["parameters"]["exchange"]) for schedule in schedules}


def test_up_follows_list_edits_end_to_end(home, yahoo, monkeypatch):
    use_free_ports(monkeypatch)
    yahoo.charts |= {ticker: build_chart_response(synthetic_data.generate_bars(200)) for ticker in ("AA", "BB", "CC")}
    run_nextbar("list", "add", "AA", "--name", "first", env=dict(os.environ), check=True)
    run_nextbar("list", "add", "BB", "--name", "second", env=dict(os.environ), check=True)

    with run_up_command("--name", "first", "--name", "second", "--cron", "0 0 1 1 *") as (_, summary, api):
        scheduled_members = [(schedule["list"], schedule["tickers"]) for schedule in summary["schedules"]]
        assert scheduled_members == [("first", ["AA"]), ("second", ["BB"])]

        deployment = api.get("/deployments/name/forecast/forecast").json()
        (first_schedule,) = (
            schedule for schedule in deployment["schedules"] if schedule["parameters"]["name"] == "first"
        )
        send_request(
            api, f"/deployments/{deployment['id']}/schedules/{first_schedule['id']}", {"active": False}, "PATCH"
        )
        for arguments in ("add CC SAP.DE --name second", "rename renamed --name second", "delete --name first"):
            run_nextbar("list", *arguments.split(), env=dict(os.environ), check=True)
        wait_until(lambda: read_schedule_parameters(api) == {("renamed", "XNYS"), ("renamed", "XETR")})

        deployment = api.get("/deployments/name/forecast/forecast").json()
        assert deployment["parameters"]["name"] == "renamed"
        assert all(schedule["active"] for schedule in deployment["schedules"])
        create_overdue_run(api, deployment, "edited", 1, {"name": "renamed", "exchange": "XNYS"})
        wait_until(lambda: "edited 1" in read_run_names(api, "COMPLETED"))
        assert set(ledger.read_ledger("list-second")["ticker"]) == {"BB", "CC"}


def test_source_advice_works_in_deployment(home, yahoo, monkeypatch):
    use_free_ports(monkeypatch)
    yahoo.charts["GOOG"] = build_chart_response(synthetic_data.generate_bars(130))
    with run_up_command("--source", "sample", "--cron", "0 0 1 1 *") as (_, _, api):
        run_path = f"/deployments/{api.get('/deployments/name/forecast/forecast').json()['id']}/create_flow_run"
        send_request(api, run_path, {"parameters": {"tickers": ["GOOG"], "source": None}})
        (failed_run,) = wait_until(lambda: read_flow_runs(api, "FAILED"))
        assert 'set "source" to yahoo' in failed_run["state"]["message"]
        send_request(api, run_path, {"parameters": {"tickers": ["GOOG"], "source": "yahoo"}})
        wait_until(lambda: read_flow_runs(api, "COMPLETED"))


def test_prefect_server_creates_run_while_database_is_locked(home):
    url, auth_string = addresses.ensure_prefect_api()
    with httpx.Client(base_url=url, auth=tuple(auth_string.split(":")), timeout=120) as api:
        flow_id = send_request(api, "/flows/", {"name": "locked"})["id"]
        deployment_id = send_request(api, "/deployments/", {"name": "locked", "flow_id": flow_id})["id"]
        with closing(sqlite3.connect(home / "prefect/prefect.db", timeout=60, check_same_thread=False)) as database:
            database.execute("BEGIN IMMEDIATE")
            (unlock_timer := threading.Timer(1, database.rollback)).start()
            response = api.post(f"/deployments/{deployment_id}/create_flow_run", json={})
            unlock_timer.join()
        assert response.status_code == 201
        assert send_request(api, "/flow_runs/count", {}) == 1
