"""Live record alerts, and the failures that a ForecastList stores for `nextbar status`."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta

from model.evaluation.live_record import LiveRecord

from ..records.failures import Failure, LiveRecordAlert
from ..reporting.failures import PORTFOLIO_KEY, RETRAIN_KEY, format_failures
from ..sources.market_data import MarketData
from .lists import ForecastList, StoredFailure
from .retraining_policy import has_elapsed

ALERT_INTERVAL = timedelta(days=7)
FAILURE_RETENTION = timedelta(days=30)


def check_live_record(
    forecast_list: ForecastList, recent_record: LiveRecord | None, now: datetime
) -> tuple[ForecastList, list[Failure]]:
    """Return `forecast_list`, and an alert if `recent_record` has an alert cause and ALERT_INTERVAL has elapsed.

    With an alert, the returned list has `bad_record_alert` set to `now`. An alert fails the flow run, which triggers
    Prefect's automations.
    """
    if recent_record and recent_record.alert_cause and has_elapsed(ALERT_INTERVAL, forecast_list.bad_record_alert, now):
        return forecast_list.model_copy(update={"bad_record_alert": now}), [LiveRecordAlert(recent_record)]
    return forecast_list, []


def record_failures(
    forecast_list: ForecastList, market: MarketData, failures: Sequence[Failure], today: date
) -> ForecastList:
    """Return `forecast_list` with `failures`, and without older ones that expired, were retried or were removed."""
    retried_keys = {
        PORTFOLIO_KEY,
        *forecast_list.removed,
        *market.tickers,
        *(notice.ticker for notice in market.skipped),
    }
    if market.histories:
        retried_keys.add(RETRAIN_KEY)
    older_failures = {
        key: failure
        for key, failure in forecast_list.failures.items()
        if key not in retried_keys and today - failure.day < FAILURE_RETENTION
    }
    new_failures = {key: StoredFailure(day=today, reason=message) for key, message in format_failures(failures).items()}
    return forecast_list.model_copy(update={"failures": older_failures | new_failures})
