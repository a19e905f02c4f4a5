"""One ticker's past forecasts beside their outcomes, as text for the daily page."""

from typing import NamedTuple

from .daily_report import PastOutcome, TickerSummary
from .daily_table import format_price_range
from .formatting import format_count, format_day_and_month
from .prices import format_price, format_return


class OutcomeRow(NamedTuple):
    session: str
    price_range: str
    close: str
    move: str
    result: str
    miss_side: str  # "above", "below" or ""


def _build_outcome_row(outcome: PastOutcome, ticker: str) -> OutcomeRow:
    forecast, reference_price = outcome.forecast, outcome.previous_close
    miss_side = "" if outcome.is_void else forecast.find_miss_side(outcome.close)
    result = "void" if outcome.is_void else (miss_side or "inside" * forecast.has_range) + " (late)" * outcome.is_late
    return OutcomeRow(
        session=format_day_and_month(forecast.session_date),
        price_range=format_price_range(forecast, reference_price, ticker),
        close=format_price(outcome.close, reference_price, ticker) + "*" * outcome.is_adjusted,
        move="" if outcome.is_void else format_return(outcome.close / reference_price - 1),
        result=result.strip(),
        miss_side=miss_side,
    )


def build_outcome_rows(summary: TickerSummary, max_row_count: int) -> list[OutcomeRow]:
    """Return the rows of the latest outcomes of `summary`, the latest first."""
    return [_build_outcome_row(outcome, summary.ticker) for outcome in summary.past_outcomes[::-1][:max_row_count]]


def format_ticker_coverage(summary: TickerSummary) -> str:
    """Return the count of the closes of `summary` that lay inside their range, or "" if none has been scored."""
    if not (coverage := summary.coverage):
        return ""
    start_label = f"{format_day_and_month(coverage.start_date)} {coverage.start_date.year}"
    closes = format_count(coverage.close_count, "close")
    return f"Its ranges held {coverage.covered_count:,} of {closes} since {start_label}."
