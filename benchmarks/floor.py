"""The lower bound of a command's duration: import torch, and run an empty Prefect flow with one MLflow run."""

import mlflow
import torch
from prefect import flow


@flow
def log_torch_version():
    with mlflow.start_run():
        mlflow.log_param("torch", torch.__version__)


if __name__ == "__main__":
    log_torch_version()
