"""Handling of runs that become overdue or crash while the scheduler is stopped, suspended or busy."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

from prefect import get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter
from prefect.states import Cancelled

from tasks.servers import recovery

from ..run_alerts import notify_crash

SCHEDULED_TAG, RETRY_TAG_PREFIX = "auto-scheduled", "again"
MAX_RETRY_COUNT = 3  # a run that always crashes must not be retried indefinitely
MAX_SESSION_GAP = timedelta(days=5)  # from one session's close to the next session's open


def _read_flow_runs(deployment_ids: list[UUID], state_types: list[str], **extra_filters: object) -> list[FlowRun]:
    """Return the runs of `deployment_ids`, ordered by scheduled time. An empty `state_types` matches every state."""
    query = {
        "deployment_id": {"any_": deployment_ids},
        **({"state": {"type": {"any_": state_types}}} if state_types else {}),
        **extra_filters,
    }
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(query))
    return sorted(runs, key=lambda run: run.expected_start_time or run.created or datetime.min)


def _get_schedule_key(run: FlowRun) -> str:
    return str(sorted(run.parameters.items()))


def close_interrupted_runs(deployment_ids: list[UUID]) -> None:
    """Mark the pending or running runs of `deployment_ids` that have no process as crashed.

    This covers a run that was interrupted during startup, before it wrote its marker file. Call it only while no runner
    is active, because a run that is still starting looks the same.
    """
    for run in _read_flow_runs(deployment_ids, ["PENDING", "RUNNING"]):
        if not recovery.is_flow_run_active(run.id):
            recovery.close_flow_run(run.id)
    recovery.close_task_runs({})


def cancel_superseded_runs(deployment_id: UUID) -> None:
    """Cancel all overdue runs of each schedule but the latest. Runs that a user started are not affected."""
    while True:  # the API returns one page per request
        overdue_filters = {"expected_start_time": {"before_": datetime.now(UTC)}, "tags": {"all_": [SCHEDULED_TAG]}}
        overdue_runs = _read_flow_runs([deployment_id], ["SCHEDULED"], **overdue_filters)
        latest_run_by_schedule = {_get_schedule_key(run): run for run in overdue_runs}
        if len(latest_run_by_schedule) == len(overdue_runs):
            return
        with get_client(sync_client=True) as client:
            for run in overdue_runs:
                if run is not latest_run_by_schedule[_get_schedule_key(run)]:
                    client.set_flow_run_state(run.id, Cancelled(message="A later run does its work."), force=True)


def retry_crashed_runs(deployment_id: UUID) -> None:
    """Report each crashed scheduled run of `deployment_id`, and retry it unless a later one of its schedule is due."""
    now = datetime.now(UTC)

    def read_scheduled_runs(state_types: list[str], start_time: datetime | None) -> list[FlowRun]:
        time_range, tags = {"after_": start_time, "before_": now}, {"all_": [SCHEDULED_TAG]}
        return _read_flow_runs([deployment_id], state_types, expected_start_time=time_range, tags=tags)

    for crashed_run in read_scheduled_runs(["CRASHED"], now - MAX_SESSION_GAP):
        notify_crash(crashed_run.id)  # this covers a process that was killed before it wrote its marker file
        runs_since_crash = read_scheduled_runs([], crashed_run.expected_start_time)
        *_, latest_run = (run for run in runs_since_crash if _get_schedule_key(run) == _get_schedule_key(crashed_run))
        retry_count = sum(tag.startswith(RETRY_TAG_PREFIX) for tag in crashed_run.tags)
        if latest_run.id == crashed_run.id and retry_count < MAX_RETRY_COUNT:
            with get_client(sync_client=True) as client:
                client.create_flow_run_from_deployment(
                    deployment_id,
                    parameters=crashed_run.parameters,
                    name=f"{crashed_run.name} again",
                    tags=[*crashed_run.tags, f"{RETRY_TAG_PREFIX}-{retry_count + 1}"],
                    idempotency_key=f"again-{crashed_run.id}",
                )
