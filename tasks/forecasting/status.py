"""The status of every list. Nothing is written, and a corrupt file affects only its own part of the result."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.entities.model_registry import ModelVersion

from model.errors import UserError

from ..reporting.status import ListStatus, StaleTicker
from ..sources import cache
from ..sources.names import get_source_key
from ..sources.staleness import find_missing_session
from ..storage import ledger
from ..storage.settings import get_current_time
from ..tracking.client import get_mlflow_client, has_tracking_store
from . import lists, migration
from .champion import Champion, get_champion
from .legacy_models import LegacyList
from .lists import ForecastList

MAX_LISTED_VERSIONS = 5


@contextmanager
def collect_user_errors(error_messages: list[str]) -> Iterator[None]:
    """Suppress a UserError in the block, and append its message to `error_messages`."""
    try:
        yield
    except UserError as error:
        error_messages.append(str(error))


def _find_stale_members(forecast_list: ForecastList) -> list[StaleTicker]:
    """Return the members whose bars, as last read, are missing or end before the last completed session."""
    stale_tickers = []
    for ticker in forecast_list.members:
        if not (date_and_calendar := cache.read_last_bar_date(get_source_key(forecast_list.source), ticker)):
            stale_tickers.append(StaleTicker(ticker, forecast_list.label, None))
        elif missing_session := find_missing_session(*date_and_calendar, get_current_time()):
            stale_tickers.append(StaleTicker(ticker, forecast_list.label, missing_session))
    return stale_tickers


def _build_list_status(forecast_list: ForecastList, champion: Champion, summary: ledger.LedgerSummary) -> ListStatus:
    versions: list[ModelVersion] = []
    if champion.tags:
        name_filter = f"name = '{champion.name}'"
        versions = get_mlflow_client().search_model_versions(name_filter, MAX_LISTED_VERSIONS, ["version_number DESC"])
    return ListStatus(
        id=forecast_list.id,
        name=forecast_list.name,
        source=forecast_list.source,
        options=forecast_list.options,
        tickers=forecast_list.members,
        serving_model=champion.describe_serving_model(summary) if champion.version else None,
        decisions_by_version={int(version.version): version.tags.get("decision", "from train") for version in versions},
        last_attempt_date=forecast_list.attempt.at.date() if forecast_list.attempt else None,
        last_forecast=summary.last_forecast,
        failures={key: (failure.day, failure.reason) for key, failure in forecast_list.failures.items()},
        stale_tickers=_find_stale_members(forecast_list),
        positions_label=forecast_list.positions_label,
    )


def _build_legacy_list_status(legacy_list: LegacyList) -> ListStatus:
    forecast_list = legacy_list.build_list()
    champion = next(iter(legacy_list.rank_champions()), Champion(forecast_list.id, None, {}))
    summary = migration.read_current_summary(forecast_list, legacy_list.ledger_names)
    return _build_list_status(forecast_list, champion, summary)


def read_list_statuses(error_messages: list[str]) -> list[ListStatus]:
    """Return the status of each stored or legacy list, and append any read errors to `error_messages`."""
    statuses = []
    for list_id in lists.list_stored_ids():
        summary, champion = ledger.LedgerSummary(), Champion(list_id, None, {})
        with collect_user_errors(error_messages):
            if forecast_list := lists.read_list(list_id):
                summary = migration.read_current_summary(forecast_list)
        with collect_user_errors(error_messages):
            champion = get_champion(list_id) if has_tracking_store() else champion
        with collect_user_errors(error_messages):
            if forecast_list := lists.read_list(list_id):
                statuses.append(_build_list_status(forecast_list, champion, summary))
    with collect_user_errors(error_messages):
        for list_id, legacy_list in migration.find_legacy_lists().items():
            with collect_user_errors(error_messages):
                if list_id not in lists.list_stored_ids():
                    statuses.append(_build_legacy_list_status(legacy_list))
    return statuses
