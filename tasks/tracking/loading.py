"""Loading a stored model with the installed code. The model's own copy of the code is not run."""

import re
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mlflow.exceptions import MlflowException
from safetensors import SafetensorError
lazy from mlflow.artifacts import download_artifacts

from model.errors import UserError
from model.forecasters.artifact import CorruptModelError, ModelArtifact
from model.model_files import MLFLOW_ARTIFACT_PATH

from ..servers import addresses
from .client import get_mlflow_client


class ModelLoadError(UserError):
    pass


def _resolve_artifact_uri(uri: str) -> str:
    """Return the storage URI of model `uri`. MLflow would look it up in a new database in the working directory."""
    if match := re.fullmatch(r"models:/([^/@]+)(?:/(\d+)|@(.+))", uri):
        name, version, alias = match.groups()
        version = version or get_mlflow_client().get_model_version_by_alias(name, alias).version
        return get_mlflow_client().get_model_version_download_uri(name, version)
    if match := re.fullmatch(r"runs:/([^/]+)/(.+)", uri):
        return f"{get_mlflow_client().get_run(match[1]).info.artifact_uri}/{match[2]}"
    if not Path(uri).is_dir():
        raise ValueError("it is not models:/NAME/VERSION, models:/NAME@ALIAS, runs:/ID/model or a directory")
    return Path(uri).resolve().as_uri()


def load_model(uri: str) -> ModelArtifact:
    try:
        artifact_uri = f"{_resolve_artifact_uri(uri.rstrip('/'))}/{MLFLOW_ARTIFACT_PATH}"
        if artifact_uri.startswith("file:"):
            return ModelArtifact.load(Path(unquote(urlsplit(artifact_uri).path)))
        with tempfile.TemporaryDirectory() as download_directory:
            local_path = download_artifacts(
                artifact_uri, dst_path=download_directory, tracking_uri=addresses.get_mlflow_uri()
            )
            return ModelArtifact.load(Path(local_path))
    except (MlflowException, OSError, ValueError, KeyError, SafetensorError, CorruptModelError) as error:
        if addresses.describe_connection_error(error):
            raise
        cause = str(error).removeprefix("RESOURCE_DOES_NOT_EXIST: ").rstrip(".")
        raise ModelLoadError(f"{uri} cannot be loaded as a nextbar model: {cause}. See `nextbar status`.") from None
