"""Failures, alerts and data checks as text and as JSON."""

from collections.abc import Iterable, Sequence

from model.errors import UserError
from model.reporting import format_dates, format_finding, format_unusable_latest_bar
lazy from model.evaluation.live_record import AlertCause, LiveRecord

from ..records.data_quality import DataCheck, FailedRefresh, MissingSession
from ..records.failures import (
    Cause,
    CovariateFailure,
    CovariateKind,
    DiscontinuousBars,
    Failure,
    JobFailure,
    LiveRecordAlert,
    NotAPriceFile,
    OverdueBar,
    RefusedSource,
    RetrainBlocked,
    RetrainFailure,
    TickerFailure,
    UnmatchedCorrections,
    UnreadableFile,
    UnusableLatestBar,
)
from .formatting import format_count

RETRAIN_KEY, PORTFOLIO_KEY = "retrain", "portfolio"
_REPLACE_HISTORY_REMEDY = "If that is meant, run `nextbar forecast` with --replace-history, or with a new --name."
_COVARIATE_KEYS = {CovariateKind.EARNINGS: "earnings dates", CovariateKind.EXOGENOUS: "outside inputs"}


def format_cause(cause: Cause) -> str:
    match cause:
        case UserError():
            return str(cause)
        case MissingSession(last_bar_date, session_date):
            return f"Stale: the bars end on {last_bar_date}, before the session of {session_date}."
        case FailedRefresh(last_bar_date, error):
            return f"Stale: the cache ends on {last_bar_date}. {error}"
        case UnreadableFile(file_name, error):
            return f"{file_name}: {error}"
        case NotAPriceFile(file_name, error):
            return f"{file_name} was skipped, since it seems to hold no bars. {error}"
        case UnusableLatestBar(findings):
            return format_unusable_latest_bar(findings)
        case OverdueBar(last_bar_date, session_date, staleness):
            pending_message = "Its final bar has not arrived yet. Try again 20 minutes after the close."
            explanation = format_cause(staleness) if staleness else pending_message
            summary = f"The last bar is of {last_bar_date}, and the session after it, {session_date}, has closed."
            return f"{summary} {explanation}"
        case UnmatchedCorrections(days):
            return f"No bar shows such a move on {format_dates(days)}. Check the date and the ratio."
        case DiscontinuousBars():
            return (
                "These prices differ from those of the list's earlier forecasts, as if they were another company's. "
                f"{_REPLACE_HISTORY_REMEDY}"
            )


def format_source_refusal(refusal: RefusedSource, failures: Sequence[Failure]) -> str:
    """Return the reason for `refusal`, followed by the `failures` of the source's tickers."""
    if refusal.discontinuous_tickers:
        tickers = ", ".join(refusal.discontinuous_tickers)
        cause = f"Its prices of {tickers} differ from those of the list's earlier forecasts."
    elif refusal.missing_members:
        cause = f"It lacks {', '.join(refusal.missing_members)}, which `nextbar list remove` can take out of the list."
    else:
        cause = "It has none of the prices that the list's latest forecasts were made from."
    summary = f"{refusal.source_name} does not continue the list {refusal.list_label}, so the list is unchanged."
    failure_lines = (f"{key}: {message}" for key, message in format_failures(failures).items())
    return "\n".join([f"{summary} {cause} {_REPLACE_HISTORY_REMEDY}", *failure_lines])


def format_close_coverage(record: LiveRecord) -> str:
    closes = format_count(record.close_count, "close")
    return f"{record.covered_close_count:,} of {closes} ({record.close_coverage_90:.0%})"


def format_live_record_alert(record: LiveRecord) -> str:
    prefix = f"The live record has gone bad. Over the last {format_count(record.sessions, 'session')},"
    if record.alert_cause is AlertCause.COVERAGE:
        return f"{prefix} the 90% ranges held only {format_close_coverage(record)}."
    return f"{prefix} the errors were {record.excess_loss:.1%} larger than the baseline's."


def format_failure(failure: Failure) -> tuple[str, str]:
    """Return the key of `failure` in the JSON output, and its message."""
    match failure:
        case TickerFailure(ticker, cause):
            return ticker, format_cause(cause)
        case JobFailure(job_name, error):
            return job_name, str(error) or repr(error)
        case CovariateFailure(kind, error):
            return _COVARIATE_KEYS[kind], str(error)
        case RetrainFailure(error):
            detail = str(error) if isinstance(error, UserError) else f"{error!r}. Its Prefect run has the traceback."
            return RETRAIN_KEY, f"The retrain failed, and is tried again at the next run. {detail}"
        case RetrainBlocked(version):
            return RETRAIN_KEY, f"The champion alias was moved to version {version} by hand. Add --release to retrain."
        case LiveRecordAlert(recent_record):
            return "live record", format_live_record_alert(recent_record)


def format_failures(failures: Iterable[Failure]) -> dict[str, str]:
    """Return the messages of `failures` by key. Of several with the same key, the last is kept."""
    return dict(map(format_failure, failures))


def serialize_data_check(check: DataCheck) -> dict[str, object]:
    staleness = [format_cause(check.staleness)] if check.staleness else []
    return {
        "ticker": check.ticker,
        "first": str(check.first_bar_date),
        "last": str(check.last_bar_date),
        "bars": check.bar_count,
        "calendar": check.calendar_name,
        "findings": [*staleness, *["closes only"] * check.is_close_only, *map(format_finding, check.findings)],
    }
