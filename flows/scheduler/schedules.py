"""The forecast's schedules: one that nextbar manages per list and exchange, and those that a user adds in Prefect."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.schedules import CronSchedule

from model.data.trading_days import DAY_NAMES
from model.errors import UserError
from tasks.forecasting import lists
from tasks.forecasting.lists import ForecastList
from tasks.forecasting.members import group_by_calendar
from tasks.reporting.status import ScheduleStatus
from tasks.sources import calendar

MANAGED_SLUG_PATTERN = re.compile(rf"({'|'.join([*calendar.EXCHANGES, *DAY_NAMES])})-[a-z0-9-]+", re.IGNORECASE)
MANAGED_PARAMETERS = {"tickers", "source", "name", "exchange"}  # earlier releases stored `tickers` in a schedule


@dataclass(frozen=True)
class ListSchedule:
    """The schedule of the members of one list that trade on one exchange."""

    timing: CronSchedule
    parameters: dict[str, Any]
    tickers: list[str]  # the current members, for display; a run reads them again


def validate_cron(cron: str) -> None:
    try:
        if cron:
            CronSchedule(cron=cron)
    except ValueError:
        remedy = "For 18:30 on weekdays, give --cron '30 18 * * 1-5'."
        raise UserError(f"--cron {cron!r} is not a cron expression. {remedy}") from None


def build_list_parameters(forecast_lists: Sequence[ForecastList]) -> dict[str, Any]:
    """Return the forecast deployment's parameters, which select the first of `forecast_lists` and its members.

    Every schedule inherits them, so they have a source and a recipe only for a single list without a name. Only the
    recipe's name is set, so that Prefect's form leaves the sizes empty and they follow a change of recipe.
    """
    first_list = forecast_lists[0]
    if first_list.name or len(forecast_lists) > 1:
        return {"tickers": None, "name": first_list.label, "source": None, "recipe": {}}
    return {"tickers": None, "name": None, "source": first_list.source, "recipe": {"recipe": first_list.recipe.recipe}}


def build_schedules(forecast_lists: Sequence[ForecastList], cron: str) -> dict[str, ListSchedule]:
    """Return a schedule for each of `forecast_lists` and each exchange of its members, by slug.

    The slugs of a single list name only the exchange, so that the user's edits apply to whichever list is scheduled.
    """
    schedules = {}
    for forecast_list in forecast_lists:
        list_suffix = forecast_list.id if len(forecast_lists) > 1 else ""
        for exchange_calendar, tickers in group_by_calendar(forecast_list.source, forecast_list.members).items():
            title = f"{exchange_calendar.name} {exchange_calendar.timezone} {list_suffix}"
            timing = CronSchedule(
                cron=cron or exchange_calendar.build_cron_expression(), timezone=exchange_calendar.timezone
            )
            parameters = {"name": forecast_list.label, "exchange": exchange_calendar.exchange_name}
            slug = re.sub(r"[^a-z0-9]+", "-", title.strip().lower())
            schedules[slug] = ListSchedule(timing, parameters, tickers)
    return schedules


def _is_managed_schedule(schedule: DeploymentSchedule) -> bool:
    has_managed_slug = bool(MANAGED_SLUG_PATTERN.fullmatch(schedule.slug or ""))
    return has_managed_slug and not schedule.parameters.keys().isdisjoint({"tickers", "exchange"})


def _match_schedule(
    stored_schedules: list[DeploymentSchedule], slug: str, requested: ListSchedule
) -> DeploymentSchedule | None:
    """Return the stored schedule of the list and exchange of `requested`, or else the one with `slug`."""
    same_list = (
        schedule for schedule in stored_schedules if requested.parameters.items() <= schedule.parameters.items()
    )
    return next(same_list, None) or next((schedule for schedule in stored_schedules if schedule.slug == slug), None)


def _apply_schedules(deployment_id: UUID, requested_schedules: dict[str, ListSchedule], has_cron_changed: bool) -> None:
    """Create, update and delete the managed schedules of `deployment_id` to match `requested_schedules`.

    An existing schedule keeps its active flag, its other parameters and, unless `has_cron_changed`, its timing.
    """
    with get_client(sync_client=True) as client:
        stored_schedules = list(filter(_is_managed_schedule, client.read_deployment_schedules(deployment_id)))
        matches = {
            slug: _match_schedule(stored_schedules, slug, requested) for slug, requested in requested_schedules.items()
        }
        for schedule in stored_schedules:
            if schedule not in matches.values():
                client.delete_deployment_schedule(deployment_id, schedule.id)
        for slug, requested in requested_schedules.items():
            if not (stored := matches[slug]):
                request = DeploymentScheduleCreate(
                    schedule=requested.timing, slug=slug, parameters=requested.parameters
                )
                client.create_deployment_schedules(deployment_id, [request])
                continue
            parameters = {name: value for name, value in stored.parameters.items() if name not in MANAGED_PARAMETERS}
            parameters |= requested.parameters
            if has_cron_changed or parameters != stored.parameters or slug != stored.slug:
                timing = requested.timing if has_cron_changed else stored.schedule
                client.update_deployment_schedule(
                    deployment_id, stored.id, stored.active, timing, parameters=parameters, slug=slug
                )


def _format_timing(timing: object) -> str:
    """Return the cron expression, recurrence rule or interval of `timing`, depending on its type."""
    return getattr(timing, "cron", None) or getattr(timing, "rrule", None) or f"every {getattr(timing, 'interval', '')}"


class ScheduleSynchronizer:
    """Keeps the forecast deployment consistent with the stored lists, which other commands may edit at any time."""

    def __init__(self, list_ids: list[str], cron: str, has_cron_changed: bool) -> None:
        self._list_ids, self._cron, self._has_cron_changed = list_ids, cron, has_cron_changed
        self._applied_lists: list[ForecastList] | None = None
        self._schedules: dict[str, ListSchedule] = {}

    def read_lists(self) -> list[ForecastList]:
        return list(filter(None, map(lists.read_list, self._list_ids)))

    def synchronize_deployment(self, deployment_id: UUID) -> None:
        """Update the schedules and the default list of `deployment_id`, if a list has changed since the last call."""
        if (forecast_lists := self.read_lists()) == self._applied_lists:
            return
        with get_client(sync_client=True) as client:
            stored_parameters = client.read_deployment(deployment_id).parameters
            list_parameters = build_list_parameters(forecast_lists) if forecast_lists else {}
            if (parameters := stored_parameters | list_parameters) != stored_parameters:
                client.update_deployment(deployment_id, DeploymentUpdate(parameters=parameters))
        self._schedules = build_schedules(forecast_lists, self._cron)
        _apply_schedules(deployment_id, self._schedules, self._has_cron_changed)
        self._applied_lists, self._has_cron_changed = forecast_lists, False

    def read_statuses(self, deployment_id: UUID) -> tuple[list[ScheduleStatus], bool]:
        """Return the schedules that Prefect stores for `deployment_id`, and whether the whole deployment is paused."""
        with get_client(sync_client=True) as client:
            deployment = client.read_deployment(deployment_id)
        statuses = []
        for schedule in deployment.schedules:
            if managed_schedule := self._schedules.get(schedule.slug or ""):
                tickers, list_label = managed_schedule.tickers, managed_schedule.parameters["name"]
            else:
                parameters = deployment.parameters | {
                    name: value for name, value in schedule.parameters.items() if value
                }
                recipe_name = (parameters.get("recipe") or {}).get("recipe")
                forecast_list = lists.find_list(parameters.get("name"), parameters.get("source"), recipe_name)
                tickers, list_label = parameters.get("tickers") or forecast_list.members, forecast_list.label
            timezone, is_active = (
                getattr(schedule.schedule, "timezone", None),
                schedule.active and not deployment.paused,
            )
            statuses.append(ScheduleStatus(tickers, _format_timing(schedule.schedule), timezone, is_active, list_label))
        return sorted(statuses, key=lambda status: (status.timezone or "", status.cron, status.list)), deployment.paused
