"""Every use of Prefect's and MLflow's internals. Check this module first when an upgrade of either breaks a test."""

import sqlite3
from typing import Any

lazy from mlflow.server.fastapi_app import app as mlflow_app
lazy from prefect.deployments.runner import RunnerDeployment
lazy from prefect.events.worker import EventsWorker
lazy from prefect.server.api.server import create_app
lazy from prefect.server.database import provide_database_interface

EVENT_DRAIN_TIMEOUT_SECONDS = 10
MLFLOW_DATABASE_MODULE = "mlflow.store.tracking.sqlalchemy_store"  # which MLflow imports on its first connection
# The tables and columns in which MLflow stores absolute artifact URIs.
_ARTIFACT_URI_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


def stop_prefect_event_worker() -> None:
    """Send the queued events and stop the worker, which would otherwise send later runs' events to the same server."""
    EventsWorker.drain_all(timeout=EVENT_DRAIN_TIMEOUT_SECONDS)


def create_prefect_app(is_embedded: bool) -> Any:
    """Return Prefect's ASGI app. An embedded one runs no scheduler."""
    return create_app(ephemeral=is_embedded, final=True)


async def create_prefect_database() -> None:
    await provide_database_interface().create_db()


def exclude_schedules_from_update(deployment: RunnerDeployment) -> None:
    """Keep the server's schedules for `deployment`. An update sends only the fields that are marked as set."""
    deployment.model_fields_set.discard("schedules")


def get_mlflow_app() -> Any:
    """Return MLflow's ASGI app."""
    return mlflow_app


def relocate_mlflow_artifacts(database: sqlite3.Connection, experiment_name: str, artifact_root: str) -> None:
    """Rewrite the artifact URIs in `database` if `experiment_name` shows that they are not under `artifact_root`."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'model_versions'").fetchone():
        return
    row = database.execute("SELECT artifact_location FROM experiments WHERE name = ?", [experiment_name]).fetchone()
    if (
        row
        and (old_root := row[0]) != artifact_root
        and old_root.startswith("file:")
        and old_root.endswith("/artifacts")
    ):
        with database:
            for table, column in _ARTIFACT_URI_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"new": artifact_root, "old": old_root},
                )
