"""A training's state between epochs, in one safetensors file that belongs to one MLflow run and one job."""

import json
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from mlflow.exceptions import MlflowException
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from model.errors import check_format_version
from model.training.curriculum import Epoch, Trainer

from ..storage.atomic_write import replace_file_atomically
from ..storage.settings import ensure_directory
from .client import get_mlflow_client
from .runs import Run

FORMAT_VERSION = 1


def write_checkpoint(path: Path, trainer: Trainer) -> None:
    metadata = {"format": str(FORMAT_VERSION), "history": json.dumps([asdict(epoch) for epoch in trainer.history])}
    with replace_file_atomically(path) as temporary_path:
        save_file({name: tensor.cpu() for name, tensor in trainer.get_state().items()}, temporary_path, metadata)


@dataclass(frozen=True)
class Checkpoint:
    state: dict[str, Tensor]
    history: list[Epoch]


def read_checkpoint(path: Path) -> Checkpoint | None:
    """Return the checkpoint, or None if `path` is missing or corrupt. A restarted training reaches the same weights."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            check_format_version(path, int(metadata["format"]), FORMAT_VERSION)
            state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return Checkpoint(state, [Epoch(**epoch) for epoch in json.loads(metadata["history"])])
    except OSError, SafetensorError, ValueError, KeyError, TypeError:
        return None


def _get_checkpoint_path(run: Run, job_key: str) -> Path:
    return ensure_directory("checkpoints") / f"{run.id}-{job_key}.safetensors"


def save_checkpoint(run: Run, job_key: str, trainer: Trainer) -> None:
    """Write the state of `trainer`. On a cluster, also upload it to `run`, where the next worker finds it."""
    write_checkpoint(_get_checkpoint_path(run, job_key), trainer)
    if run.is_remote:
        get_mlflow_client(run.tracking_uri).log_artifact(run.id, str(_get_checkpoint_path(run, job_key)), "checkpoint")


def load_checkpoint(run: Run, job_key: str) -> Checkpoint | None:
    path = _get_checkpoint_path(run, job_key)
    if run.is_remote and get_mlflow_client(run.tracking_uri).list_artifacts(run.id, "checkpoint"):
        with suppress(MlflowException), run.download_artifact(f"checkpoint/{path.name}") as downloaded_path:
            shutil.copyfile(downloaded_path, path)
    return read_checkpoint(path)


def load_other_version_checkpoints(run: Run) -> list[Checkpoint]:
    """Return the checkpoints that other nextbar versions left for the job of `run`, with the most epochs first."""
    if not any(ensure_directory("checkpoints").glob("*.safetensors")):
        return []
    paths = (
        path
        for run_id in run.list_other_version_run_ids()
        for path in ensure_directory("checkpoints").glob(f"{run_id}-*")
    )
    return sorted(filter(None, map(read_checkpoint, paths)), key=lambda checkpoint: -len(checkpoint.history))
