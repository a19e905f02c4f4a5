"""The sentences that the terminal, the Prefect artifacts and the HTML pages share."""

from collections.abc import Sequence
from datetime import date

from model.evaluation.live_record import AlertCause, CoverageVerdict, LiveRecord
from model.evaluation.significance import is_significant
from model.limits import get_min_day_count
from model.reporting import format_finding, format_unchecked_horizon
from model.symbols import format_ticker_list
lazy from model.forecasters.paper import PUBLISHED_NO_CHANGE_RMSE

from ..records.failures import LiveRecordAlert, TickerFailure
from ..records.notices import ChampionReplaced, StaleBars
from .daily_report import CloseForecast, DailyReport, ServingModel, TickerSummary, get_expected_returns
from .failures import format_cause, format_close_coverage, format_failures, format_live_record_alert
from .formatting import format_count, format_short_date, group_keys_by_value, group_messages
from .notices import format_notice, format_outdated_member
from .prices import format_price, format_return, format_return_range
from .range_causes import RangeCause
lazy from .results import ScoredRun

MAX_DETAILED_OUTLIERS = 3
MAX_DETAILED_DIVIDENDS = 5
EARNINGS_SCALE_THRESHOLD = 1.1  # a smaller factor is not reported, since other causes change the range as much
RANGE_CAUSE_LABELS = {  # for a narrow range, and for a wide one
    RangeCause.EARNINGS: ("the timing of an earnings report", "an earnings report"),
    RangeCause.INFERRED_EARNINGS: ("the timing of an earnings report", "an earnings report that is probably due"),
    RangeCause.MARKET: ("a calm market", "the market's volatility"),
    RangeCause.TICKER_MOVES: ("the ticker's small recent moves", "the ticker's large recent moves"),
    RangeCause.SHORT_HISTORY: ("a short history", "a short history"),
}
RANGE_FORECAST_NOTE = "Each range should hold the close nine times in ten. Direction is not forecast."
POINT_FORECAST_NOTE = "This recipe gives no ranges, and its forecasts of the close say nothing about direction."
PAPER_DISCREPANCY_NOTE = (
    "The paper's figure for no change is near that of repeating the last return, which makes its gain look larger. "
    "Errors as small as its best appear here only on the training days, and it does not say how it scored its test."
)


def _format_baseline_comparison(record: LiveRecord) -> str:
    """Return a sentence with a leading space, or "" if the losses are equal or cannot be compared."""
    if not (loss_change := round(record.excess_loss or 0, 3)):
        return ""
    direction = "larger" if loss_change > 0 else "smaller"
    comparison = f" Its errors were {abs(loss_change):.1%} {direction} than the baseline's"
    if record.p_value is None:
        return f"{comparison}, on too few days to tell."
    return f"{comparison}." if is_significant(record.p_value) else f"{comparison}, which could be chance."


def format_live_record(record: LiveRecord | None) -> str:
    if not record:
        return "Live record: no forecast has been scored yet."
    coverage = "." if record.close_coverage_90 is None else f": the 90% ranges held {format_close_coverage(record)}."
    text = f"Live record over {format_count(record.sessions, 'session')}{coverage}{_format_baseline_comparison(record)}"
    if record.void_count:
        text += f" It leaves out {format_count(record.void_count, 'void forecast')}, whose prices were wrong."
    return text


def format_trust_sentence(record: LiveRecord | None) -> str:
    """Return one plain sentence on whether the ranges of `record` have held as promised.

    To agree with the live record alert, `record` must be `ServingModel.recent`.
    """
    if not record:
        return "It is too early to say whether the ranges hold: no forecast has an outcome yet."
    period = "in the last session" if record.sessions == 1 else f"over the last {record.sessions:,} sessions"
    if record.alert_cause is AlertCause.LOSS:
        return f"Treat the forecasts with caution: {period} their errors were clearly larger than a simple model's."
    if record.close_coverage_90 is None:
        return "This model gives no ranges, so there is no promise to check."
    if record.coverage_verdict is CoverageVerdict.UNDETERMINED:
        closes = f"{record.covered_close_count:,} of {format_count(record.close_count, 'close')}"
        return f"It is too early to say whether the ranges hold: {period}, {closes} stayed inside."
    outcome = f"{period}, {record.close_coverage_90:.0%} of closes stayed inside"
    if record.alert_cause:
        return f"The ranges have not held as promised: {outcome}, far short of 90%."
    verdict = {
        CoverageVerdict.LOW: "have held less often than the promised 90%",
        CoverageVerdict.NOMINAL: "have held about as promised",
        CoverageVerdict.HIGH: "have been wider than they needed to be",
    }[record.coverage_verdict]
    lower_bound, upper_bound = record.coverage_acceptance_interval
    return f"The ranges {verdict}: {outcome}, where {lower_bound:.0%} to {upper_bound:.0%} is normal."


def format_report_trust_sentence(report: DailyReport) -> str:
    """Return the trust sentence of `report`, or "" if it is of no list and so has no live record."""
    return format_trust_sentence(report.serving_model.recent) if report.list_id and report.serving_model else ""


def _format_model_label(serving: ServingModel) -> str:
    qualifiers = ", ".join(filter(None, [serving.serving, "pinned by hand" if serving.pinned else None]))
    return f"{serving.model} ({qualifiers})" if qualifiers else serving.model


def format_percent_range(forecast: CloseForecast, last_close: float) -> str:
    """Return the 90% range of `forecast` as returns from `last_close`, or "" if it has no range."""
    returns = get_expected_returns(forecast, last_close)
    return format_return_range(returns) if returns else ""


def _format_outlier(summary: TickerSummary) -> str:
    prefix = f"{summary.ticker} {'rose' if summary.last_return > 0 else 'fell'} {abs(summary.last_return):.1%}"
    prefix += " with its dividend counted" * bool(summary.dividend_fraction)
    if not (forecast := summary.last_bar_forecast):
        return f"{prefix}, far more than on a usual day."
    previous_close = summary.last_close / (1 + summary.last_return)
    return f"{prefix}, far outside its forecast range of {format_percent_range(forecast, previous_close)}."


def _format_outliers(summaries: Sequence[TickerSummary]) -> list[str]:
    """Return a line for each outlier in `summaries`, or one line if there are more than MAX_DETAILED_OUTLIERS."""
    outliers = [summary for summary in summaries if summary.is_outlier and summary.has_latest_bar]
    outliers.sort(key=lambda summary: -summary.normalized_return)
    if len(outliers) <= MAX_DETAILED_OUTLIERS:
        return list(map(_format_outlier, outliers))
    fall_count = sum(summary.last_return < 0 for summary in outliers)
    direction = {0: "rose", len(outliers): "fell"}.get(fall_count, "moved")
    moves = (f"{summary.ticker} {format_return(summary.last_return)}" for summary in outliers[:MAX_DETAILED_OUTLIERS])
    return [
        f"{len(outliers)} of {len(summaries)} tickers {direction} far outside their ranges. "
        f"The furthest out: {', '.join(moves)}."
    ]


def _format_earnings_day(earnings_date: date, local_date: date | None) -> str:
    day_label = format_short_date(earnings_date)
    days_ahead = (earnings_date - local_date).days if local_date else None
    return f"{'tomorrow' if days_ahead else 'today'}, {day_label}" if days_ahead in (0, 1) else f"on {day_label}"


def _format_due_earnings(summaries: Sequence[TickerSummary]) -> list[str]:
    """Return a line for each date of the earnings reports that the next session of `summaries` may reflect."""
    tickers_by_timing = group_keys_by_value(
        {
            summary.ticker: (
                summary.earnings_date <= summary.bar_dates[-1],
                summary.is_earnings_date_estimated,
                _format_earnings_day(summary.earnings_date, summary.local_date),
            )
            for summary in summaries
            if summary.earnings_date and summary.has_earnings_in_next_session
        }
    )
    lines = []
    for (is_past, is_estimated, day_label), tickers in sorted(tickers_by_timing.items()):
        verb = "probably " * is_estimated + ("had" if is_past else "reports" if len(tickers) == 1 else "report")
        effect = ", which may still move the next close" * is_past
        lines.append(f"{format_ticker_list(tickers)} {verb} earnings {day_label}{effect}.")
    return lines


def _format_data_warnings(summaries: Sequence[TickerSummary]) -> list[str]:
    return group_messages(
        [(summary.ticker, format_finding(finding)) for summary in summaries for finding in summary.data_warnings]
    )


def _format_stale_tickers(report: DailyReport) -> list[str]:
    """Return a line for each reason that some tickers of `report` are not current, with those tickers."""
    reasons_by_ticker = {
        notice.ticker: format_cause(notice.staleness) for notice in report.notices if isinstance(notice, StaleBars)
    }
    reasons_by_ticker |= {member.ticker: format_outdated_member(member) for member in report.outdated_members}
    tickers_by_reason = group_keys_by_value(reasons_by_ticker)
    return [f"{format_ticker_list(tickers)}: {reason}" for reason, tickers in tickers_by_reason.items()]


def format_failed_tickers(report: DailyReport) -> list[str]:
    """Return one line that names the failed tickers of `report`, or none. The command's error gives the reasons."""
    tickers = list(dict.fromkeys(failure.ticker for failure in report.failures if isinstance(failure, TickerFailure)))
    return [f"No forecast for {format_ticker_list(tickers)}. The error at the end says why."] if tickers else []


def format_ticker_warnings(report: DailyReport) -> list[str]:
    """Return the lines on stale tickers, outliers, due earnings and data warnings, and then the other notices."""
    summaries = report.ticker_summaries
    return [
        *_format_stale_tickers(report),
        *_format_outliers(summaries),
        *_format_due_earnings(summaries),
        *_format_data_warnings(summaries),
        *(format_notice(notice) for notice in report.notices if not isinstance(notice, StaleBars | ChampionReplaced)),
    ]


def format_live_record_alerts(report: DailyReport) -> list[str]:
    recent_record = report.serving_model.recent if report.serving_model else None
    return [format_live_record_alert(recent_record)] if recent_record and recent_record.alert_cause else []


def format_warnings(report: DailyReport) -> list[str]:
    """Return the lines above the table of `report`."""
    return format_ticker_warnings(report) + format_live_record_alerts(report)


def format_retrain_notices(report: DailyReport) -> list[str]:
    return [format_notice(notice) for notice in report.notices if isinstance(notice, ChampionReplaced)]


def format_failure_lines(report: DailyReport) -> list[str]:
    """Return a line for each failure of `report` that `format_warnings` does not already include."""
    remaining_failures = [
        failure
        for failure in report.failures
        if failure not in report.notices and not (isinstance(failure, LiveRecordAlert) and report.serving_model)
    ]
    return [f"{key} failed. {message}" for key, message in format_failures(remaining_failures).items()]


def _format_range_causes(summaries: Sequence[TickerSummary]) -> list[str]:
    """Return a line for each cause of an unusual range in `summaries`, with its tickers."""
    tickers_by_cause = group_keys_by_value(
        {summary.ticker: (summary.width_ratio > 1, summary.range_cause) for summary in summaries if summary.range_cause}
    )
    return [
        f"{'Wider' if is_wide else 'Narrower'} than usual, mainly for {RANGE_CAUSE_LABELS[cause][is_wide]}: "
        f"{format_ticker_list(tickers)}."
        for (is_wide, cause), tickers in tickers_by_cause.items()
    ]


def _format_horizon_warnings(report: DailyReport) -> list[str]:
    """Return a line for each displayed horizon that some tickers are too young for, or that a baseline forecasts."""
    lines, summaries = [], report.ticker_summaries
    for horizon in sorted({horizon for summary in summaries for horizon in summary.forecasts_by_horizon}):
        if tickers := [summary.ticker for summary in summaries if summary.bar_count < get_min_day_count(horizon)]:
            lines.append(f"{format_ticker_list(tickers)}: {format_unchecked_horizon(horizon)}.")
    if len(rows := report.rows):
        next_session_labels = rows["model"][rows["horizon"] == 1]
        fallback_rows = rows[~rows["model"].isin(next_session_labels)].drop_duplicates("horizon")
        lines += map(format_fallback_horizon, fallback_rows["horizon"], fallback_rows["model"], strict=True)
    return lines


def format_fallback_horizon(horizon: int, label: str) -> str:
    return f"The model does not reach {horizon} sessions until it is retrained, so {label} forecasts them."


def format_dividend_note(summary: TickerSummary) -> str:
    """Return why the last return of `summary`, whose last bar is ex-dividend, differs from the quoted one."""
    amount = format_price(summary.dividend_amount, summary.last_close, summary.ticker)
    return (
        f"{summary.ticker} went ex-dividend by {amount} a share. Its move of {format_return(summary.last_return)} "
        f"counts that dividend, so your broker may show {format_return(summary.quoted_return)}."
    )


def _format_dividend_notes(summaries: Sequence[TickerSummary]) -> list[str]:
    ex_dividend_summaries = [summary for summary in summaries if summary.dividend_fraction]
    if len(ex_dividend_summaries) <= MAX_DETAILED_DIVIDENDS:
        return list(map(format_dividend_note, ex_dividend_summaries))
    tickers = format_ticker_list([summary.ticker for summary in ex_dividend_summaries])
    return [f"{tickers} went ex-dividend. Their moves count the dividend, so your broker may show lower ones."]


def format_table_notes(report: DailyReport) -> list[str]:
    """Return the lines that explain the table of `report`."""
    summaries, rows = report.ticker_summaries, report.rows
    if not summaries:
        return []
    has_ranges = any(summary.next_forecast.has_range for summary in summaries)
    lines = [RANGE_FORECAST_NOTE if has_ranges else POINT_FORECAST_NOTE, *_format_range_causes(summaries)]
    lines += _format_dividend_notes(summaries)
    scale_labels = [
        f"{summary.ticker} by {summary.range_factors.inferred_earnings - 1:.0%}"
        for summary in summaries
        if summary.range_factors.inferred_earnings > EARNINGS_SCALE_THRESHOLD
    ]
    if scale_labels:
        ticker_list = format_ticker_list(scale_labels)
        lines.append(f"Widened on a guess that earnings are due, from past quarters' dates: {ticker_list}.")
    if undated_tickers := [summary.ticker for summary in summaries if summary.is_earnings_date_unknown]:
        lines.append(f"No date is known for the next earnings report of {format_ticker_list(undated_tickers)}.")
    if close_only_tickers := [summary.ticker for summary in summaries if summary.is_close_only]:
        lines.append(
            f"Only closes are known for {format_ticker_list(close_only_tickers)}, so only the close is forecast."
        )
    lines += _format_horizon_warnings(report)
    if any(summary.is_late for summary in summaries):
        lines.append("A late forecast was made after its session opened, and does not count in the live record.")
    if "entered" in rows and (unrecorded_tickers := set(rows["ticker"][~rows["entered"] & (rows["horizon"] == 1)])):
        ticker_list = format_ticker_list(sorted(unrecorded_tickers))
        lines.append(f"The model or its inputs have changed. The ledger keeps its earlier forecast for {ticker_list}.")
    return lines


def format_footnotes(report: DailyReport) -> list[str]:
    """Return the lines below the table of `report`."""
    return format_table_notes(report) + format_retrain_notices(report)


def format_model_description(serving: ServingModel) -> list[str]:
    """Return the label of `serving`, and for a registered version also the verdict at its training."""
    return [f"Model: {_format_model_label(serving)}", *[f"At its training: {serving.reason}"] * bool(serving.version)]


def format_model_summary(serving: ServingModel) -> list[str]:
    """Return the description of `serving`, and for a registered version also its live record."""
    return [*format_model_description(serving), *[format_live_record(serving.record)] * bool(serving.version)]


def format_paper_comparison(run: ScoredRun) -> str | None:
    """Return the RMSEs of `run` beside the published ones, or None if `run` does not reproduce the paper's task."""
    if run.published_rmse is None:
        return None
    candidate_rmse, no_change_rmse = run.scorecard.get_loss(run.scorecard.candidate), run.scorecard.get_loss("zero")
    return (
        f"The paper prints an RMSE of {run.published_rmse:.4f} for this network and "
        f"{PUBLISHED_NO_CHANGE_RMSE:.4f} for no change. "
        f"Here they score {candidate_rmse:.4f} and {no_change_rmse:.4f}. {PAPER_DISCREPANCY_NOTE}"
    )
