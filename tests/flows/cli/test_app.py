import errno
import json
import os
import sqlite3
import subprocess
import sys
import uuid
from importlib.metadata import version
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from flows.cli import errors
from tasks.storage.settings import ensure_directory
from tests import synthetic_data
from tests.flows.conftest import (
    BIN_DIRECTORY,
    find_free_port,
    get_shared_server_environment,
    run_nextbar,
    run_process,
    wait_until,
)


@pytest.mark.parametrize(
    ("arguments", "expected_exit_code", "expected_text"),
    [
        ("--help", 0, "backtest"),
        ("--version", 0, version("nextbar")),
        ("backtest --help", 0, "[default: calibrated]"),
        ("train --hiden 3", 2, "Did you mean --hidden?"),
        ("train --hidden 0", 2, "--hidden: Input should be greater than or equal to 1."),
        ("sweep --layers 1,x", 2, "--layers: 'x' is not an integer."),
        ("sweep --layers 1,99", 2, "--layers: Input should be less than or equal to 8"),
        ("train --train 2005:2015 --test 2015:2016", 2, "overlaps"),
        ("forecast --test 2015:2016", 2, "See `nextbar forecast --help`"),
        ("data --out rows.txt", 1, "ends in .csv or .parquet or .xlsx"),
        ("data --out ~no-such-user/rows.csv", 1, "--out cannot write"),
        ("data --source bars.csv --out bars.csv", 1, "would write into the source"),
        ("data A --split 2024-01-02=x", 1, "is not DATE=RATIO"),
        ("history --since monday", 2, "--since"),
    ],
)
def test_cli_prints_usage_output_without_slow_imports(arguments, expected_exit_code, expected_text):
    script = "import sys; sys.modules.update(torch=None, prefect=None, mlflow=None, pandas=None);"
    script += "import flows.cli; flows.cli.main()"
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments.split()],
        capture_output=True,
        text=True,
        env=os.environ | {"COLUMNS": "200"},
    )
    assert process.returncode == expected_exit_code
    assert expected_text in process.stdout + process.stderr
    assert process.stderr.count("\n") <= 1


@pytest.fixture(scope="module")
def partial_data_run(tmp_path_factory):
    """Run `data` on a directory with one valid and one invalid file."""
    directory = tmp_path_factory.mktemp("partial_data_run")
    (directory / "source").mkdir()
    synthetic_data.write_csv(synthetic_data.generate_bars(50), directory / "source" / "good.csv")
    (directory / "source" / "bad.csv").write_text("1,2,3,4,5")
    process = run_nextbar("data", "--source", "source", "--json", "--out", "rows.parquet", cwd=directory)
    return SimpleNamespace(process=process, directory=directory)


@pytest.mark.xdist_group("partial_data_run")
class TestDataWithOneInvalidTicker:
    def test_exits_with_error(self, partial_data_run):
        assert partial_data_run.process.returncode == 1

    def test_reports_invalid_ticker(self, partial_data_run):
        assert "\nError: BAD: bad.csv: There is no header" in partial_data_run.process.stderr

    def test_prints_valid_ticker_as_json(self, partial_data_run):
        assert json.loads(partial_data_run.process.stdout)["data"][0]["bars"] == 50

    def test_writes_rows_of_valid_ticker(self, partial_data_run):
        rows = pd.read_parquet(partial_data_run.directory / "rows.parquet")
        assert list(rows) == ["ticker", "date", "open", "high", "low", "close", "volume"]
        assert len(rows) == 50

    def test_creates_only_output_file(self, partial_data_run):
        assert sorted(path.name for path in partial_data_run.directory.iterdir()) == ["rows.parquet", "source"]


@pytest.fixture(scope="module")
def failed_data_run(tmp_path_factory):
    """Run `data` on a missing file, in a home that has expired locks and an expired checkpoint."""
    home = tmp_path_factory.mktemp("failed_data_run") / "home"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("NEXTBAR_HOME", str(home))
        expired_paths = [
            ensure_directory("locks") / "run-1a.lock",
            ensure_directory("locks") / f"{uuid.uuid4()}.lock",
            ensure_directory("checkpoints") / "a",
        ]
        for path in expired_paths:
            path.touch()
            os.utime(path, (0, 0))
        environment = get_shared_server_environment() | {"PREFECT_HOME": str(home / "prefect")}
        process = run_nextbar("data", "--source", "absent.csv", env=environment)
    return SimpleNamespace(process=process, home=home, expired_paths=expired_paths)


@pytest.mark.xdist_group("failed_data_run")
class TestDataWithMissingSource:
    def test_exits_with_error(self, failed_data_run):
        assert failed_data_run.process.returncode == 1

    def test_stores_error_as_json(self, failed_data_run):
        stored_errors = [json.loads(path.read_text()) for path in failed_data_run.home.glob("prefect/storage/*")]
        assert stored_errors
        assert all("absent.csv" in error["message"] for error in stored_errors)

    def test_removes_expired_files(self, failed_data_run):
        assert not any(path.exists() for path in failed_data_run.expired_paths)


def test_train_reports_insufficient_history_in_one_line(tmp_path):
    source = synthetic_data.write_csv(synthetic_data.generate_bars(400), tmp_path / "a.csv")
    process = run_nextbar("train", "--source", source, "--json")
    assert list(json.loads(process.stdout)["failures"]) == ["A"]
    assert process.returncode == 1
    assert process.stderr.startswith("Error: A: Insufficient history")
    assert process.stderr.count("\n") == 1


@pytest.mark.parametrize(("command", "url_variable"), [("data", "PREFECT_API_URL"), ("status", "MLFLOW_TRACKING_URI")])
def test_command_reports_unreachable_server_in_one_line(command, url_variable):
    environment = os.environ | {
        url_variable: f"http://127.0.0.1:{find_free_port()}",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "PREFECT_CLIENT_MAX_RETRIES": "0",
    }
    process = run_nextbar(command, env=environment)
    assert process.returncode == 1
    assert url_variable in process.stderr
    assert process.stderr.count("\n") == 1


def test_status_does_not_create_home(home):
    assert "No champion yet" in run_nextbar("status", env=dict(os.environ)).stdout
    assert not home.exists()


def test_embedded_server_exits_after_command_is_killed(home):
    with run_process([BIN_DIRECTORY / "nextbar", "data", "--source", "sample"]) as process:
        (server_process,) = wait_until(psutil.Process(process.pid).children)
        process.kill()
    wait_until(lambda: not server_process.is_running() or server_process.status() == psutil.STATUS_ZOMBIE, 30)


@pytest.mark.parametrize(
    ("output_path", "expected_message"),
    [
        ("link_target.csv", "into the source"),
        ("read_only.csv", "which is read-only"),
        ("home/ledger/a.parquet", "internal directory"),
    ],
)
def test_data_rejects_protected_output_path(output_path, expected_message, tmp_path, home):
    (tmp_path / "source").mkdir()
    (home / "ledger").mkdir(parents=True)
    link_target = synthetic_data.write_csv(synthetic_data.generate_bars(50), tmp_path / "link_target.csv")
    (tmp_path / "source" / "a.csv").symlink_to(link_target)
    (tmp_path / "read_only.csv").touch(0o444)
    process = run_nextbar("data", "--source", "source", "--out", output_path, cwd=tmp_path, env=dict(os.environ))
    assert process.returncode == 1
    assert expected_message in process.stderr


def test_status_reports_corrupt_files_without_traceback(home):
    home.mkdir()
    with sqlite3.connect(home / "mlflow.db") as database:
        database.executescript("CREATE TABLE a (b); INSERT INTO a VALUES (zeroblob(90000)); CREATE TABLE c (d)")
    os.truncate(home / "mlflow.db", 5000)
    (home / "watchlist.json").write_text("{")
    process = run_nextbar("status", env=dict(os.environ))
    assert process.returncode == 1
    assert "mlflow.db is corrupt" in process.stderr
    assert "watchlist.json is corrupt" in process.stderr
    assert "Traceback" not in process.stderr
    assert "No stale tickers" in process.stdout


def test_status_rejects_question_mark_in_home_path(tmp_path):
    assert "'?' in it" in run_nextbar("status", env=os.environ | {"NEXTBAR_HOME": str(tmp_path / "a?b")}).stderr


@pytest.mark.parametrize(
    ("cause", "expected_message"),
    [
        (MemoryError(), "Out of memory"),
        (OSError(errno.ENOSPC, "No space"), "disk is full"),
        (sqlite3.OperationalError("full"), "database"),
    ],
)
def test_exit_with_error_reports_wrapped_resource_error(cause, expected_message, capsys):
    library_error = RuntimeError("raised by a library")
    library_error.__cause__ = cause
    with pytest.raises(SystemExit):
        errors.exit_with_error(library_error)
    assert expected_message in capsys.readouterr().err


@pytest.fixture(scope="module")
def proxied_data_run(tmp_path_factory):
    """Run `data` with an unreachable HTTP proxy, in a world-readable home."""
    home = tmp_path_factory.mktemp("proxied_data_run") / "home"
    home.mkdir(mode=0o755)
    proxy_variables = {"HTTP_PROXY": f"http://127.0.0.1:{find_free_port()}", "NO_PROXY": "", "no_proxy": ""}
    process = run_nextbar("data", "--source", "sample", env=os.environ | proxy_variables | {"NEXTBAR_HOME": str(home)})
    return SimpleNamespace(process=process, home=home)


@pytest.mark.xdist_group("proxied_data_run")
class TestDataWithEmbeddedServer:
    def test_bypasses_http_proxy(self, proxied_data_run):
        assert proxied_data_run.process.returncode == 0

    def test_restricts_home_permissions(self, proxied_data_run):
        assert proxied_data_run.home.stat().st_mode & 0o777 == 0o700


def test_flow_import_preserves_caller_configuration(tmp_path):
    profile_url = f"http://127.0.0.1:{find_free_port()}/api"
    (tmp_path / ".prefect").mkdir()
    (tmp_path / ".prefect/profiles.toml").write_text(
        f'active = "caller"\n[profiles.caller]\nPREFECT_API_URL = "{profile_url}"'
    )
    script = f"""
import logging, flows.data, mlflow, prefect.settings
assert prefect.settings.get_current_settings().api.url == "{profile_url}"
assert logging.getLogger("mlflow").isEnabledFor(logging.INFO)
assert len(flows.data.data(source="sample").rows) == 5031
"""
    environment = {"HOME": str(tmp_path), "NEXTBAR_HOME": os.environ["NEXTBAR_HOME"]}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "Finished in state" in process.stderr
