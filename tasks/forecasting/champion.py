"""A list's champion: the model version that serves, and whether the user pinned it. MLflow's registry stores both."""

from dataclasses import dataclass

from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from model.errors import UserError
from model.forecasters.artifact import ModelArtifact

from ..records.failures import detach_error
from ..reporting.daily_report import ServingModel
from ..storage.ledger import LedgerSummary
from ..tracking.client import get_mlflow_client, has_tracking_store
from ..tracking.loading import ModelLoadError, load_model

CHAMPION_ALIAS = "champion"
PROMOTED_VERSIONS_TAG = "nextbar.promoted"  # the versions to which nextbar, and not the user, gave the alias


@dataclass(frozen=True)
class Champion:
    name: str  # of the registered model
    version: int | None
    tags: dict[str, str]

    @classmethod
    def from_registered_model(cls, model: RegisteredModel) -> Champion:
        version = model.aliases.get(CHAMPION_ALIAS)
        return cls(model.name, int(version) if version else None, model.tags)

    @property
    def is_pinned(self) -> bool:
        promoted_versions = self.tags.get(PROMOTED_VERSIONS_TAG, "").split(",")
        return self.version is not None and str(self.version) not in promoted_versions

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"

    def describe_serving_model(self, summary: LedgerSummary | None = None) -> ServingModel:
        """Return the version's tags for display, with the live records of `summary`."""
        tags, summary = (
            get_mlflow_client().get_model_version(self.name, str(self.version)).tags,
            summary or LedgerSummary(),
        )
        reason = tags.get("reason") or tags.get("verdict", "")
        return ServingModel(
            self.uri, self.version, tags.get("model"), self.is_pinned, reason, summary.record, summary.recent
        )


@dataclass(frozen=True)
class LoadedChampion(Champion):
    artifact: ModelArtifact | None = None  # None if there is no version, or if it is not loaded
    load_error: ModelLoadError | None = None


def get_champion(model_name: str) -> Champion:
    """Return the champion of `model_name`. Its version is None if the model or the alias does not exist."""
    try:
        return Champion.from_registered_model(get_mlflow_client().get_registered_model(model_name))
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return Champion(model_name, None, {})


def load_champion(model_name: str, load_artifact: bool = True) -> LoadedChampion:
    champion = get_champion(model_name)
    if not (champion.version and load_artifact):
        return LoadedChampion(**vars(champion))
    try:
        return LoadedChampion(**vars(champion), artifact=load_model(champion.uri))
    except ModelLoadError as error:
        return LoadedChampion(**vars(champion), load_error=detach_error(error))


def promote_version(model_name: str, version: int) -> bool:
    """Move the alias to `version`, or return False if it is pinned. A crash in between leaves no version pinned."""
    champion, client = get_champion(model_name), get_mlflow_client()
    if champion.is_pinned:
        return False
    client.set_registered_model_tag(model_name, PROMOTED_VERSIONS_TAG, f"{champion.version},{version}")
    client.set_registered_model_alias(model_name, CHAMPION_ALIAS, str(version))
    client.set_registered_model_tag(model_name, PROMOTED_VERSIONS_TAG, str(version))
    return True


def retire_champion(model_name: str) -> None:
    """Delete the alias, so that a new list of the same id trains its own model. The versions stay."""
    if has_tracking_store() and get_champion(model_name).version:
        get_mlflow_client().delete_registered_model_alias(model_name, CHAMPION_ALIAS)


def release_pinned_champion(model_name: str) -> bool:
    """Let the next retrain replace the champion, and return whether it was pinned. It serves until then."""
    if not (champion := get_champion(model_name)).tags:
        raise UserError(f"The list {model_name} has no model to release. See `nextbar status`.")
    if champion.is_pinned:
        get_mlflow_client().set_registered_model_tag(model_name, PROMOTED_VERSIONS_TAG, str(champion.version))
    return champion.is_pinned
