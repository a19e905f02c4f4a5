"""Notices and retrain triggers as text and as JSON."""

from model.symbols import format_ticker_list

from ..records.failures import RetrainBlocked
from ..records.notices import (
    ChampionReplaced,
    ChampionUnusable,
    IncompleteMarketInputs,
    MarketInputsNotice,
    MissingMarketInputs,
    Notice,
    OutdatedMember,
    RetrainReason,
    RetrainTrigger,
    SkippedTicker,
    StaleBars,
)
from .failures import format_cause, format_failure

MAX_LISTED_TICKERS = 5
_JSON_KINDS = {
    SkippedTicker: "passed_over",
    StaleBars: "stale",
    MissingMarketInputs: "no_market_inputs",
    ChampionUnusable: "champion_broken",
    RetrainBlocked: "pinned",
    ChampionReplaced: "retrained",
}
_RETRAIN_REASONS = {
    RetrainReason.NO_CHAMPION: "there is no champion",
    RetrainReason.RECIPE_CHANGED: "the list has another recipe now",
    RetrainReason.PLUGIN_CHANGED: "the plug-in's version or code has changed",
    RetrainReason.TICKERS_ADDED: "{tickers} joined the list",
    RetrainReason.REQUESTED: "--retrain was given",
    RetrainReason.OPTIONS_CHANGED: "the training options have changed",
    RetrainReason.CHAMPION_UNUSABLE: "the champion cannot be used",
    RetrainReason.NO_PREVIOUS_ATTEMPT: "no earlier attempt is recorded",
    RetrainReason.PREVIOUS_ATTEMPT_FAILED: "the last attempt failed",
    RetrainReason.TICKERS_RECOVERED: "{tickers} failed at the last attempt, and can be loaded now",
    RetrainReason.LIVE_RECORD_ALERT: "the live record has gone bad",
    RetrainReason.INTERVAL_ELAPSED: "{interval_days} days have passed since the last attempt",
}


def _format_market_inputs_cause(notice: MarketInputsNotice, state_description: str) -> str:
    """Return a sentence that ends in `state_description` if the inputs of `notice` loaded, and their error if any."""
    origin = {"yahoo": "Yahoo", "dataframe": "the DataFrame"}.get(notice.origin, notice.origin)
    summary = f"SPY and ^VIX from {origin} {state_description if notice.date_range else 'did not load'}."
    return f"{summary} {notice.error}" if notice.error else summary


def _format_missing_market_inputs(notice: MissingMarketInputs) -> str:
    description = f"lack the session of {notice.session_date}"
    if notice.date_range and notice.date_range[1] < notice.session_date:
        description = f"end on {notice.date_range[1]}, before the session of {notice.session_date}"
    scope = f" for {format_ticker_list(notice.tickers)}" if notice.tickers else ""
    return f"Forecast without market inputs{scope}: {_format_market_inputs_cause(notice, description)}"


def format_incomplete_market_inputs(notice: IncompleteMarketInputs) -> str:
    description = f"cover {' to '.join(map(str, notice.date_range or ()))}"
    scope = f" on {notice.missing_day_count:,} of the {notice.day_count:,} days" if notice.date_range else ""
    return f"No market inputs{scope}: {_format_market_inputs_cause(notice, description)}"


def _format_detail(notice: Notice) -> str:
    match notice:
        case MissingMarketInputs():
            return _format_missing_market_inputs(notice)
        case SkippedTicker(_, cause) | StaleBars(_, cause):
            return format_cause(cause)
        case ChampionUnusable(uri, load_error):
            return str(load_error) if load_error else f"{uri} gives no valid forecast."
        case RetrainBlocked(version):
            return str(version)
        case ChampionReplaced(uri, verdict):
            return f"{uri}. {verdict}"


def format_notice(notice: Notice) -> str:
    match notice:
        case SkippedTicker(ticker) | StaleBars(ticker):
            return f"{ticker}: {_format_detail(notice)}"
        case MissingMarketInputs():
            return _format_detail(notice)
        case ChampionUnusable():
            return f"The champion cannot be used, so a baseline serves tonight. {_format_detail(notice)}"
        case RetrainBlocked():
            return format_failure(notice)[1]
        case ChampionReplaced():
            return f"Retrained after tonight's forecast. The next one comes from {_format_detail(notice)}"


def format_outdated_member(member: OutdatedMember) -> str:
    if member.failure_message:
        return f"Failed in an earlier run. {member.failure_message}"
    if member.as_of:
        return f"Stale: not part of this run, and last forecast from the close of {member.as_of}."
    return "Not part of this run, and has no recent forecast."


def serialize_notice(notice: Notice) -> dict[str, str | None]:
    ticker = notice.ticker if isinstance(notice, SkippedTicker | StaleBars) else None
    return {"kind": _JSON_KINDS[type(notice)], "ticker": ticker, "detail": _format_detail(notice)}


def format_retrain_trigger(trigger: RetrainTrigger) -> str:
    tickers = ", ".join(trigger.tickers[:MAX_LISTED_TICKERS])
    return _RETRAIN_REASONS[trigger.reason].format(tickers=tickers, interval_days=trigger.interval_days)


def format_champion_release(model_name: str, was_pinned: bool) -> str:
    if was_pinned:
        return f"{model_name} is released: the next retrain replaces its champion."
    return f"{model_name} is not pinned, so there is nothing to release."
