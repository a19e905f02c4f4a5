"""The connection to MLflow's tracking store and model registry."""

import os
import sqlite3
from contextlib import closing
from functools import cache

from mlflow import MlflowClient
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException

from model.errors import UserError

from ..servers import addresses
from ..servers.compat import relocate_mlflow_artifacts
from ..storage.locks import create_lock
from ..storage.settings import get_settings

DEFAULT_EXPERIMENT_NAME = "nextbar"
FAILED_TAG = "nextbar.failed"  # on a run: the tickers that failed
MAX_VALUE_LENGTH = 5000  # of a parameter or tag


def _prepare_database() -> None:
    path = addresses.get_mlflow_database_path()
    try:
        with closing(sqlite3.connect(path, timeout=30)) as database:
            relocate_mlflow_artifacts(database, DEFAULT_EXPERIMENT_NAME, (get_settings().home / "artifacts").as_uri())
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:  # MLflow would retry for minutes
        raise UserError(
            f"{path} is corrupt ({error}). Restore it from a backup, or rename it: the ledgers stay, and the next "
            "forecast trains a new model."
        ) from None


@cache
def _create_client(uri: str) -> MlflowClient:
    is_read_only = get_settings().home.exists() and not os.access(get_settings().home, os.W_OK)
    if uri.startswith("http") or is_read_only:
        return MlflowClient(uri, uri)
    try:
        with create_lock("mlflow-database"):  # two commands may create a new SQLite store concurrently
            if uri == addresses.get_local_mlflow_uri():
                _prepare_database()
            return MlflowClient(uri, uri)
    except MlflowException as error:
        if "upgrade" in error.message:
            raise UserError(
                "MLflow's database is from an older MLflow. Back it up, then run `mlflow db upgrade` on it."
            ) from None
        raise


def get_mlflow_client(uri: str | None = None) -> MlflowClient:
    uri = uri or addresses.get_mlflow_uri()
    if uri.rstrip("/") == addresses.read_up_addresses().get("mlflow"):
        # MLflow reads credentials only from the environment.
        user, _, password = addresses.get_server_credentials().partition(":")
        os.environ.update(MLFLOW_TRACKING_USERNAME=user, MLFLOW_TRACKING_PASSWORD=password)
    return _create_client(uri)


def has_tracking_store() -> bool:
    """Return False if connecting would only create an empty store."""
    is_local = addresses.get_mlflow_uri() == addresses.get_local_mlflow_uri()
    return not is_local or addresses.get_mlflow_database_path().exists()


def search_all_runs(query: str, max_results: int = 1000) -> list[MlflowRun]:
    """Return the runs of all experiments that match `query`, latest first."""
    client = get_mlflow_client()
    experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiment_ids, query, max_results=max_results) if experiment_ids else []
