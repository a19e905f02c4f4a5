"""The Prefect tasks, one module for each pipeline step. The subpackages hold the I/O that the tasks use."""

from .storage.environment import disable_telemetry

disable_telemetry()  # Prefect and MLflow read their environment when they are imported
