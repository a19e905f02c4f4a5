"""A model in a directory of the user's choice."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError

from .errors import UserError
from .forecasters.artifact import CONFIG_FILE_NAME, WEIGHTS_FILE_NAME, CorruptModelError, ModelArtifact

MLFLOW_ARTIFACT_PATH = "data/bundle"  # within the directory of a registered model


def _has_model_config(directory: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return {"format", "serving", "facts"} <= set(json.loads((directory / CONFIG_FILE_NAME).read_text()))
    return False


def save_artifact(artifact: ModelArtifact, path: Path) -> None:
    """Write `artifact` to the directory `path`. It replaces an earlier model, and no other file."""
    directory, file_names = path.expanduser(), (CONFIG_FILE_NAME, WEIGHTS_FILE_NAME)
    try:
        existing_names = [name for name in file_names if (directory / name).exists()]
        if existing_names and not _has_model_config(directory):
            raise UserError(f"{path} holds a {existing_names[0]} that is not nextbar's. Choose another directory.")
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory, prefix=".saving-") as temporary_directory:
            artifact.save(Path(temporary_directory))
            for name in file_names:
                Path(temporary_directory, name).replace(directory / name)
    except OSError as error:
        raise UserError(f"The model cannot be saved in the directory {path}: {error.strerror}.") from None


def load_artifact(path: Path) -> ModelArtifact:
    """Return the model in the directory `path`, which `save_artifact` or MLflow wrote."""
    directory = path.expanduser()
    try:
        return ModelArtifact.load(directory / MLFLOW_ARTIFACT_PATH if (directory / "MLmodel").exists() else directory)
    except (OSError, ValueError, KeyError, TypeError, SafetensorError, CorruptModelError) as error:
        raise UserError(
            f"{path} cannot be loaded as a nextbar model: {error}. Pass the path given to `save`."
        ) from None
