"""Run the commands, environments and health checks of compose.yaml as local processes, against a Postgres server."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pandas as pd
import pytest

from model.evaluation.holdout import evaluate_forecasters
from model.evaluation.scorecard import compute_scorecard
from model.recipe import Recipe
from tasks.tracking import registry
from tasks.tracking.client import get_mlflow_client
from tests.flows.conftest import (
    BIN_DIRECTORY,
    PROJECT_ROOT,
    find_free_port,
    isolate_module_fixture,
    run_process,
    wait_until,
    write_prices_csv,
)
from tests.sources import load_market_data
from tests.training import TrainingHarness

pytestmark = pytest.mark.xdist_group("compose")

MLFLOW_CREDENTIAL_VARIABLES = ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD")


@pytest.fixture(scope="module")
def compose_config():
    arguments = ["--env-file", ".env.example", "--profile", "command", "config", "--format", "json"]
    environment = os.environ | {"SOURCE": "sample", "TICKERS": "^GSPC M&M.NS"}
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            return json.loads(subprocess.check_output([*command, *arguments], cwd=PROJECT_ROOT, env=environment))
    pytest.skip("Docker Compose is not installed")


@pytest.fixture(scope="module")
def services(compose_config):
    return compose_config["services"]


def find_postgres_bin_directory():
    if not (bin_directories := sorted(Path("/usr/lib/postgresql").glob("*/bin"))):
        pytest.skip("Postgres is not installed")
    return bin_directories[-1]


@contextmanager
def run_postgres(environment, port, setup_sql):
    """Run a temporary Postgres server on `port`, with the credentials in `environment`, and execute `setup_sql`."""
    bin_directory, database_user = find_postgres_bin_directory(), environment["POSTGRES_USER"]
    system_user = "postgres" if os.geteuid() == 0 else None  # Postgres refuses to run as root
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "password").write_text(environment["POSTGRES_PASSWORD"])
        if system_user:
            shutil.chown(directory, system_user)
        popen_options = {"user": system_user, "cwd": directory, "stdout": subprocess.DEVNULL}
        auth_arguments = ["-U", database_user, "--pwfile", "password", "--auth-host", "scram-sha-256"]
        subprocess.run([bin_directory / "initdb", "-N", "-D", "db", *auth_arguments], check=True, **popen_options)
        server_command = [bin_directory / "postgres", "-F", "-D", "db", "-h", "127.0.0.1", "-p", port, "-k", directory]
        psql_command = [bin_directory / "psql", "-h", directory, "-p", port, "-U", database_user, "postgres"]
        with run_process(server_command, **popen_options):
            wait_until(
                lambda: subprocess.run(psql_command, input=setup_sql, text=True, capture_output=True).returncode == 0
            )
            yield


class LocalStack:
    """The Compose `services`, with host names mapped to loopback ports and volumes to paths in `directory`."""

    def __init__(self, services, directory):
        self.services, self.directory = services, directory
        self.local_ports = {container_port: str(find_free_port()) for container_port in ("5432", "4200", "5000")}

    def replace_container_addresses(self, text):
        """Return `text` with local hosts, ports and volume paths, and without Compose's `$$` escapes."""
        text = re.sub(r"(postgres|prefect|mlflow)(?=:\d{4}\b)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(r"(?<=[:=])(5432|4200|5000)\b", lambda match: self.local_ports[match[0]], text)
        text = text.replace("$$", "$")
        return re.sub(r"(?<![\w/])/(data|artifacts)\b", rf"{self.directory}/\1", text)

    def build_environment(self, service_name):
        variables = self.services[service_name]["environment"]
        return {key: self.replace_container_addresses(value) for key, value in variables.items()} | {
            "PATH": f"{BIN_DIRECTORY}:{PROJECT_ROOT / 'docker'}:{find_postgres_bin_directory()}:{os.environ['PATH']}",
            "PGPORT": self.local_ports["5432"],
            "HOME": str(self.directory),
        }

    def build_command(self, service_name, *arguments):
        service = self.services[service_name]
        container_command = service["entrypoint"] + (service.get("command") or [])
        return [*map(self.replace_container_addresses, container_command), *map(str, arguments)]

    def is_healthy(self, service_name):
        command = [*map(self.replace_container_addresses, self.services[service_name]["healthcheck"]["test"][1:])]
        return subprocess.run(command, env=self.build_environment(service_name), capture_output=True).returncode == 0

    @contextmanager
    def run_service(self, service_name):
        """Start `service_name`, and assert that its health check changes from failing to passing."""
        assert not self.is_healthy(service_name)
        command, environment = self.build_command(service_name), self.build_environment(service_name)
        with run_process(command, env=environment, cwd=self.directory) as process:
            wait_until(lambda: process.poll() is not None or self.is_healthy(service_name))
            assert process.poll() is None
            yield


@pytest.fixture(scope="module")
def stack(compose_config, services, tmp_path_factory):
    stack = LocalStack(services, tmp_path_factory.mktemp("compose"))
    setup_sql = compose_config["configs"]["databases"]["content"]
    with run_postgres(services["postgres"]["environment"], stack.local_ports["5432"], setup_sql):
        assert stack.is_healthy("postgres")
        with stack.run_service("prefect"), stack.run_service("mlflow"), stack.run_service("scheduler"):
            yield stack


def connect_to_mlflow(stack, monkeypatch):
    """Set the MLflow credentials of `stack` in the environment, and return a client of its server."""
    credentials = (stack.directory / "data/password").read_text().split(":")
    for variable_name, value in zip(MLFLOW_CREDENTIAL_VARIABLES, credentials, strict=True):
        monkeypatch.setenv(variable_name, value)
    return get_mlflow_client(stack.build_environment("nextbar")["MLFLOW_TRACKING_URI"])


@pytest.fixture
def mlflow_client(stack, monkeypatch):
    return connect_to_mlflow(stack, monkeypatch)


def test_compose_ports_bind_to_loopback(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


@pytest.mark.parametrize("setting_name", ["restart", "healthcheck"])
def test_compose_servers_define_required_setting(services, setting_name):
    assert all(service[setting_name] for service_name, service in services.items() if service_name != "nextbar")


def test_compose_references_existing_dockerfile(services):
    assert (PROJECT_ROOT / services["prefect"]["build"]["dockerfile"]).is_file()


def test_scheduler_receives_tickers_with_shell_metacharacters(stack):
    (list_path,) = stack.directory.glob("data/lists/*.json")
    assert json.loads(list_path.read_text())["members"] == ["M&M.NS", "^GSPC"]


def test_mlflow_requires_authentication(mlflow_client):
    response = httpx.get(f"{mlflow_client.tracking_uri}/api/2.0/mlflow/experiments/search?max_results=1")
    assert response.status_code == 401


def test_mlflow_accepts_long_ticker_tag(mlflow_client, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_client.tracking_uri)
    registry.ensure_registered_model("many-tickers", {"nextbar.tickers": "TICKER," * 1000})
    assert mlflow_client.get_registered_model("many-tickers").tags["nextbar.tickers"].startswith("TICKER,")


def test_forecast_stores_champion_through_artifact_proxy(stack, mlflow_client, prices_csv):
    command = stack.build_command("nextbar", "forecast", "--source", prices_csv, "--epochs", 1, "--json")
    (model_summary,) = json.loads(subprocess.check_output(command, env=stack.build_environment("nextbar")))["models"]
    model_version = mlflow_client.get_model_version_by_alias(model_summary["model"].split("/")[1], "champion")
    assert model_version.source.startswith("mlflow-artifacts:")
    assert list((stack.directory / "artifacts").rglob("weights.safetensors"))


def run_dask_process(home, *arguments):
    """Return a context manager that runs `dask` with `arguments` in a new `home`, which no other process shares."""
    home.mkdir()
    environment = {variable_name: os.environ[variable_name] for variable_name in ("PATH", *MLFLOW_CREDENTIAL_VARIABLES)}
    environment |= {"HOME": str(home), "NEXTBAR_HOME": str(home), "NUMBA_NUM_THREADS": "1", "DO_NOT_TRACK": "1"}
    command = [sys.executable, "-m", "dask", *arguments, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    return run_process(command, env=environment, cwd=home)


@contextmanager
def run_dask_cluster(directory):
    """Yield a scheduler's address and its two workers by name.

    Trainings pause after 8 epochs, until `directory` contains a file named "resume".
    """
    address, preload_path = f"tcp://127.0.0.1:{find_free_port()}", directory / "pause_preload.py"
    preload_path.write_text(
        "from pathlib import Path; from tests.flows.pausing_cli import pause_trainings; "
        f"pause_trainings(8, Path({str(directory)!r}))"
    )
    arguments = ["worker", address, "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", "--preload", preload_path]
    with ExitStack() as exit_stack:
        exit_stack.enter_context(run_dask_process(directory / "scheduler", "scheduler", "--host", address))
        workers_by_name = {
            worker_name: exit_stack.enter_context(run_dask_process(directory / worker_name, *arguments))
            for worker_name in "ab"
        }
        yield address, workers_by_name


@pytest.fixture(scope="module")
def cluster_runs(stack, tmp_path_factory):
    """Run a sweep on a cluster without a shared disk, killing a worker during training, and then a backtest."""
    environment = stack.build_environment("nextbar")
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        mlflow_client = connect_to_mlflow(stack, monkeypatch)
        source, table_path = write_prices_csv(directory), directory / "table.csv"
        with run_dask_cluster(directory) as (address, workers_by_name):

            def build_cluster_command(*arguments):
                return stack.build_command("nextbar", *arguments, "--source", source, "--cluster", address)

            sweep_command = build_cluster_command("sweep", "--hidden", "30,40", "--epochs", 3, "--out", table_path)
            with run_process(sweep_command, env=environment) as sweep_process:
                wait_until(lambda: sweep_process.poll() is not None or len(list(directory.glob("paused-*"))) == 2)
                (checkpoint_path,) = (directory / "a" / "checkpoints").glob("*.safetensors")
                interrupted_run_id = checkpoint_path.name.partition("-")[0]
                assert mlflow_client.get_run(interrupted_run_id).info.status == "RUNNING"
                workers_by_name["a"].kill()
                (directory / "resume").touch()
                assert sweep_process.wait(240) == 0

            backtest_arguments = ["backtest", "--epochs", 1, "--test", "2023-07-01:", "--refit-months", 6, "--json"]
            backtest_stdout = subprocess.check_output(build_cluster_command(*backtest_arguments), env=environment)
    return SimpleNamespace(
        source=source,
        interrupted_run_id=interrupted_run_id,
        sweep_table=pd.read_csv(table_path),
        backtest_summary=json.loads(backtest_stdout),
    )


def test_cluster_sweep_completes_after_worker_is_killed(cluster_runs):
    assert cluster_runs.sweep_table["hidden"].tolist() == [30, 40]


def test_cluster_sweep_reuses_run_of_killed_worker(cluster_runs):
    assert cluster_runs.interrupted_run_id in set(cluster_runs.sweep_table["run_id"])


def test_cluster_sweep_logs_each_epoch_once(cluster_runs, mlflow_client):
    for run_id in cluster_runs.sweep_table["run_id"]:
        assert sorted(point.step for point in mlflow_client.get_metric_history(run_id, "loss")) == list(range(1, 11))


def test_cluster_sweep_matches_local_training(cluster_runs):
    bars_by_ticker = load_market_data(None, cluster_runs.source).bars_by_ticker
    for cell in cluster_runs.sweep_table.itertuples():
        recipe = Recipe(hidden=cell.hidden, epochs=3)
        harness = TrainingHarness(recipe, bars_by_ticker)
        evaluations = evaluate_forecasters([harness.fit()], bars_by_ticker, harness.split, recipe)
        expected_rmse = compute_scorecard(evaluations[1].loss_table).models["lstm"]["rmse"]
        assert cell.rmse == pytest.approx(expected_rmse, rel=1e-12)


def test_cluster_backtest_runs_all_folds(cluster_runs):
    assert len(cluster_runs.backtest_summary["runs"][0]["folds"]) == 2
