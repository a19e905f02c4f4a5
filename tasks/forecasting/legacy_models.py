"""The models of format 1, one for each set of tickers, and their migration to one champion for each list."""

from dataclasses import dataclass, field
from datetime import datetime

from model.forecasters.artifact import ANY_TICKER, ModelArtifact
from model.forecasters.registry import get_recipe_forecaster
from model.recipe import Recipe

from ..sources.names import SAMPLE, YAHOO
from ..storage import legacy_ledger
from ..storage.digest import compute_digest
from ..tracking.client import get_mlflow_client, has_tracking_store
from ..tracking.loading import ModelLoadError, load_model
from . import lists
from .champion import CHAMPION_ALIAS, Champion, get_champion, promote_version
from .lists import ForecastList, RetrainAttempt
lazy from ..tracking import registry  # it imports Prefect, which `status` has no use for
lazy from ..tracking.runs import open_run

LAST_ATTEMPT_TAG = "nextbar.last_attempt"


@dataclass(frozen=True)
class LegacyList:
    forecast_list: ForecastList  # without members
    models: list[Champion] = field(default_factory=list)  # each has a ledger of its name

    @property
    def ledger_names(self) -> list[str]:
        return [model.name for model in self.models]

    def build_list(self) -> ForecastList:
        """Return `forecast_list` with the members that its ledgers imply."""
        rows = legacy_ledger.read_merged_ledger(self.forecast_list.id, self.ledger_names)
        last_request_dates = rows.groupby("ticker")["made_at"].max().dt.date.to_dict()
        return self.forecast_list.model_copy(
            update=lists.infer_membership(self.forecast_list.source, last_request_dates), deep=True
        )

    def rank_champions(self) -> list[Champion]:
        """Return the models that have a champion: pinned ones first, and then the most recently used."""
        last_use_times = {name: legacy_ledger.read_file(name)["made_at"].max() for name in self.ledger_names}
        versioned_models = (model for model in self.models if model.version)
        return sorted(versioned_models, key=lambda model: (model.is_pinned, last_use_times[model.name]), reverse=True)


def find_legacy_lists() -> dict[str, LegacyList]:
    """Return the format 1 models, by the id of the list that they migrate to. Nothing is written."""
    legacy_lists: dict[str, LegacyList] = {}
    for match in legacy_ledger.match_format_1_names():
        name = match.string
        model = get_champion(name) if has_tracking_store() else Champion(name, None, {})
        source = model.tags.get("nextbar.source", match["source"])
        if source in (YAHOO, SAMPLE) or "nextbar.source" in model.tags:
            target_list = lists.create_list(None, source, match["recipe"])
        else:  # without its registered model, its source is unknown
            target_list = ForecastList(id=name, source="unknown files", options={"recipe": match["recipe"]})
        legacy_lists.setdefault(target_list.id, LegacyList(target_list)).models.append(model)
    return legacy_lists


def _merge_artifacts(champions: list[Champion], is_pooled: bool) -> ModelArtifact:
    """Return the first of `champions` if `is_pooled`, or else one artifact with each ticker's forecaster."""
    if is_pooled:
        return load_model(champions[0].uri)
    artifacts = [load_model(champion.uri) for champion in reversed(champions)]
    serving = {
        artifact.metadata["tickers"][0]: artifact.serving.get(ANY_TICKER) or next(iter(artifact.serving.values()))
        for artifact in artifacts
    }
    baselines = {ticker: fitted for artifact in artifacts for ticker, fitted in artifact.baseline.items()}
    return ModelArtifact(serving, baselines, artifacts[-1].metadata | {"tickers": sorted(serving)})


def migrate_champion(target_list: ForecastList, champions: list[Champion]) -> None:
    """Register the first of `champions` for `target_list`, and set that list's options and attempt from it."""
    champion = champions[0]
    try:
        artifact = _merge_artifacts(champions, get_recipe_forecaster(target_list.recipe).is_pooled)
    except ModelLoadError:  # the list then trains a new champion
        return
    trained_recipe, default_recipe = Recipe(**artifact.metadata["recipe"]), target_list.recipe
    target_list.options |= {name: value for name, value in trained_recipe if value != getattr(default_recipe, name)}
    if LAST_ATTEMPT_TAG in champion.tags:
        target_list.attempt = RetrainAttempt(
            at=datetime.fromisoformat(champion.tags[LAST_ATTEMPT_TAG]), options=trained_recipe.model_dump()
        )
    if get_champion(target_list.id).version is None:
        registry.ensure_registered_model(
            target_list.id, {"nextbar.list": target_list.id, "nextbar.source": target_list.source}
        )
        tags = {
            "decision": f"taken over from {champion.uri}",
            "reason": champion.describe_serving_model().reason,
        }
        with open_run(
            f"upgrade {target_list.id}", compute_digest("upgrade", target_list.id), {"model": champion.uri}
        ) as run:
            version = registry.create_model_version(target_list.id, run, artifact, tags)
        if champion.is_pinned:
            get_mlflow_client().set_registered_model_alias(target_list.id, CHAMPION_ALIAS, str(version))
        else:
            promote_version(target_list.id, version)
