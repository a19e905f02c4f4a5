"""The text and JSON of failures and notices. Their keys and kinds are part of the --json interface."""

from datetime import date

import numpy as np
import pytest

from model.errors import UserError
from model.evaluation.live_record import LiveRecord
from model.findings import Finding, FindingKind
from tasks.records.data_quality import DataCheck, FailedRefresh, MissingSession
from tasks.records.failures import (
    CovariateFailure,
    CovariateKind,
    JobFailure,
    LiveRecordAlert,
    NotAPriceFile,
    OverdueBar,
    RetrainBlocked,
    RetrainFailure,
    TickerFailure,
    UnmatchedCorrections,
    UnreadableFile,
    UnusableLatestBar,
)
from tasks.records.notices import (
    ChampionReplaced,
    ChampionUnusable,
    RetrainReason,
    RetrainTrigger,
    SkippedTicker,
    StaleBars,
)
from tasks.reporting.failures import format_failures, serialize_data_check
from tasks.reporting.notices import format_notice, format_retrain_trigger, serialize_notice

LAST_BAR_DATE, SESSION_DATE = date(2024, 6, 27), date(2024, 6, 28)
MODEL_URI = "models:/list-a/3"
ERROR = UserError("Invalid input.")
HALT_FINDING = Finding(FindingKind.HALT, np.array([LAST_BAR_DATE], "M8[D]"))
MISSING_SESSION = MissingSession(LAST_BAR_DATE, SESSION_DATE)

MISSING_SESSION_MESSAGE = "Stale: the bars end on 2024-06-27, before the session of 2024-06-28."
OVERDUE_PREFIX = "The last bar is of 2024-06-27, and the session after it, 2024-06-28, has closed."
RETRAIN_FAILED_PREFIX = "The retrain failed, and is tried again at the next run."
RETRAIN_BLOCKED_MESSAGE = "The champion alias was moved to version 3 by hand. Add --release to retrain."
ALERT_PREFIX = "The live record has gone bad. Over the last 60 sessions,"
CHAMPION_UNUSABLE_PREFIX = "The champion cannot be used, so a baseline serves tonight."


def parametrize_cases(parameter_names, cases_by_id):
    return pytest.mark.parametrize(parameter_names, list(cases_by_id.values()), ids=list(cases_by_id))


@parametrize_cases(
    "cause, expected_message",
    {
        "user_error": (ERROR, "Invalid input."),
        "missing_session": (MISSING_SESSION, MISSING_SESSION_MESSAGE),
        "failed_refresh": (FailedRefresh(LAST_BAR_DATE, ERROR), "Stale: the cache ends on 2024-06-27. Invalid input."),
        "unreadable_file": (UnreadableFile("abc.csv", ERROR), "abc.csv: Invalid input."),
        "not_a_price_file": (
            NotAPriceFile("abc.csv", ERROR),
            "abc.csv was skipped, since it seems to hold no bars. Invalid input.",
        ),
        "unusable_latest_bar": (
            UnusableLatestBar([HALT_FINDING]),
            "The latest bar cannot be used, so there is no forecast until a valid one follows: "
            "bars of a halt dropped: 1 (2024-06-27).",
        ),
        "overdue_bar_pending": (
            OverdueBar(LAST_BAR_DATE, SESSION_DATE, None),
            f"{OVERDUE_PREFIX} Its final bar has not arrived yet. Try again 20 minutes after the close.",
        ),
        "overdue_bar_stale": (
            OverdueBar(LAST_BAR_DATE, SESSION_DATE, MISSING_SESSION),
            f"{OVERDUE_PREFIX} {MISSING_SESSION_MESSAGE}",
        ),
        "unmatched_corrections": (
            UnmatchedCorrections([LAST_BAR_DATE, SESSION_DATE]),
            "No bar shows such a move on 2024-06-27, 2024-06-28. Check the date and the ratio.",
        ),
    },
)
def test_format_failures_ticker_failure(cause, expected_message):
    assert format_failures([TickerFailure("ABC", cause)]) == {"ABC": expected_message}


@parametrize_cases(
    "failure, expected_key, expected_message",
    {
        "job": (JobFailure("fold 2", ValueError("Invalid shape.")), "fold 2", "Invalid shape."),
        "job_without_message": (JobFailure("fold 2", MemoryError()), "fold 2", "MemoryError()"),
        "earnings": (CovariateFailure(CovariateKind.EARNINGS, ERROR), "earnings dates", "Invalid input."),
        "exogenous": (CovariateFailure(CovariateKind.EXOGENOUS, ERROR), "outside inputs", "Invalid input."),
        "retrain_user_error": (RetrainFailure(ERROR), "retrain", f"{RETRAIN_FAILED_PREFIX} Invalid input."),
        "retrain_unexpected_error": (
            RetrainFailure(KeyError("close")),
            "retrain",
            f"{RETRAIN_FAILED_PREFIX} KeyError('close'). Its Prefect run has the traceback.",
        ),
        "retrain_blocked": (RetrainBlocked(3), "retrain", RETRAIN_BLOCKED_MESSAGE),
        "coverage_alert": (
            LiveRecordAlert(
                LiveRecord(60, 1.0, 1.0, 0.8, 0.5, close_coverage_90=0.6, covered_close_count=36, close_count=60)
            ),
            "live record",
            f"{ALERT_PREFIX} the 90% ranges held only 36 of 60 closes (60%).",
        ),
        "loss_alert": (
            LiveRecordAlert(LiveRecord(60, loss=1.25, baseline_loss=1.0, coverage_90=0.9, p_value=0.001)),
            "live record",
            f"{ALERT_PREFIX} the errors were 25.0% larger than the baseline's.",
        ),
    },
)
def test_format_failures_non_ticker_failure(failure, expected_key, expected_message):
    assert format_failures([failure]) == {expected_key: expected_message}


def test_format_failures_keeps_last_message_of_duplicate_key():
    assert format_failures([RetrainFailure(ERROR), RetrainBlocked(3)]) == {"retrain": RETRAIN_BLOCKED_MESSAGE}


@parametrize_cases(
    "notice, expected_message",
    {
        "skipped_ticker": (SkippedTicker("ABC", ERROR), "ABC: Invalid input."),
        "stale_bars": (StaleBars("ABC", MISSING_SESSION), f"ABC: {MISSING_SESSION_MESSAGE}"),
        "champion_load_error": (ChampionUnusable(MODEL_URI, ERROR), f"{CHAMPION_UNUSABLE_PREFIX} Invalid input."),
        "champion_invalid_forecast": (
            ChampionUnusable(MODEL_URI, None),
            f"{CHAMPION_UNUSABLE_PREFIX} {MODEL_URI} gives no valid forecast.",
        ),
        "retrain_blocked": (RetrainBlocked(3), RETRAIN_BLOCKED_MESSAGE),
        "champion_replaced": (
            ChampionReplaced(MODEL_URI, "Verdict."),
            f"Retrained after tonight's forecast. The next one comes from {MODEL_URI}. Verdict.",
        ),
    },
)
def test_format_notice(notice, expected_message):
    assert format_notice(notice) == expected_message


@parametrize_cases(
    "notice, expected_kind, expected_ticker, expected_detail",
    {
        "skipped_ticker": (SkippedTicker("ABC", ERROR), "passed_over", "ABC", "Invalid input."),
        "stale_bars": (StaleBars("ABC", MISSING_SESSION), "stale", "ABC", MISSING_SESSION_MESSAGE),
        "champion_load_error": (ChampionUnusable(MODEL_URI, ERROR), "champion_broken", None, "Invalid input."),
        "champion_invalid_forecast": (
            ChampionUnusable(MODEL_URI, None),
            "champion_broken",
            None,
            f"{MODEL_URI} gives no valid forecast.",
        ),
        "retrain_blocked": (RetrainBlocked(3), "pinned", None, "3"),
        "champion_replaced": (ChampionReplaced(MODEL_URI, "Verdict."), "retrained", None, f"{MODEL_URI}. Verdict."),
    },
)
def test_serialize_notice(notice, expected_kind, expected_ticker, expected_detail):
    assert serialize_notice(notice) == {"kind": expected_kind, "ticker": expected_ticker, "detail": expected_detail}


def test_serialize_data_check_with_stale_bars():
    check = DataCheck("ABC", date(2024, 1, 2), LAST_BAR_DATE, 123, "XNYS", [HALT_FINDING], MISSING_SESSION)
    assert serialize_data_check(check) == {
        "ticker": "ABC",
        "first": "2024-01-02",
        "last": "2024-06-27",
        "bars": 123,
        "calendar": "XNYS",
        "findings": [MISSING_SESSION_MESSAGE, "bars of a halt dropped: 1 (2024-06-27)"],
    }


def test_format_retrain_trigger_distinguishes_every_reason():
    messages = {format_retrain_trigger(RetrainTrigger(reason, ("ABC",), 7)) for reason in RetrainReason}
    assert len(messages) == len(RetrainReason)


def test_format_retrain_trigger_truncates_tickers():
    trigger = RetrainTrigger(RetrainReason.TICKERS_ADDED, tuple("ABCDEFG"))
    assert format_retrain_trigger(trigger) == "A, B, C, D, E joined the list"
