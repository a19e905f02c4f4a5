"""Models in MLflow: saved as self-contained pyfunc models, and registered."""

import shutil
import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from mlflow.exceptions import MlflowException
lazy from mlflow import pyfunc
lazy from mlflow.models import Model

import model
from model.forecasters.artifact import ModelArtifact
from model.forecasters.plugins.forecaster import list_plugin_requirements

from ..storage.digest import compute_code_digest
from .client import MAX_VALUE_LENGTH, get_mlflow_client
from .runs import Run
from .signature import build_input_example, build_signature

REQUIREMENTS = ("exchange-calendars", "mlflow", "numba", "numpy", "pandas", "pydantic", "safetensors", "scipy")
MODEL_DESCRIPTION = (
    "Takes a frame of daily bars (date, close, and optionally open, high, low, volume and ticker) "
    "and returns the next bar in prices, a row for each field. The parameter `horizon` is its length in sessions, "
    "`horizons` takes several lengths, and `quantiles` takes the levels."
)


def save_pyfunc_model(artifact: ModelArtifact, model_directory: Path) -> None:
    """Save `artifact` with a copy of `model/`, whose package name is unique to this version of the code."""
    package_name = f"nextbar_model_{compute_code_digest()}"
    with tempfile.TemporaryDirectory() as temporary_directory:
        code_directory, data_directory = Path(temporary_directory, package_name), Path(temporary_directory, "bundle")
        shutil.copytree(
            Path(model.__file__).parent,
            code_directory,
            ignore=shutil.ignore_patterns("__pycache__", "pretrained_weights", "gpu"),
        )
        for path in (code_directory, *code_directory.rglob("*")):
            path.chmod(0o755 if path.is_dir() else 0o644)  # the installed package may be read-only
        artifact.save(data_directory)
        requirements = [f"{name}=={version(name)}" for name in REQUIREMENTS]
        requirements += list_plugin_requirements(artifact.serving.values())
        input_example = build_input_example(artifact)
        pyfunc.save_model(
            str(model_directory),
            f"{package_name}.serving",
            str(data_directory),
            [str(code_directory)],
            pip_requirements=list(dict.fromkeys(requirements)),
            mlflow_model=Model(signature=build_signature(artifact, input_example)),
            input_example=input_example,
        )


def log_model(run: Run, artifact: ModelArtifact, artifact_path: str = "model") -> None:
    with run.upload_artifacts() as directory:
        save_pyfunc_model(artifact, directory / artifact_path)


def ensure_registered_model(model_name: str, tags: Mapping[str, str]) -> None:
    try:
        get_mlflow_client().create_registered_model(
            model_name, {tag: value[:MAX_VALUE_LENGTH] for tag, value in tags.items()}, MODEL_DESCRIPTION
        )
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def create_model_version(
    model_name: str, run: Run, artifact: ModelArtifact, tags: Mapping[str, str], artifact_path: str = "model"
) -> int:
    """Log `artifact` to `run`, and return its new version. The version is created after all files are written."""
    log_model(run, artifact, artifact_path)
    source_uri = f"{get_mlflow_client().get_run(run.id).info.artifact_uri}/{artifact_path}"
    labels = sorted({fitted.label for fitted in artifact.serving.values()})
    tags = {tag: value[:MAX_VALUE_LENGTH] for tag, value in {"model": ", ".join(labels), **tags}.items()}
    return int(get_mlflow_client().create_model_version(model_name, source_uri, run.id, tags).version)
