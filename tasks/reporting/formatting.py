"""Counts, durations and names as text."""

from collections.abc import Hashable, Mapping, Sequence
from datetime import date

from model.symbols import format_ticker_list

MIN_WHOLE_AMOUNT = 10_000  # a portfolio of this value is shown without cents


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_money(amount: float, reference_amount: float, currency: str = "") -> str:
    """Return `amount` with `currency`, and with cents if `reference_amount` is small."""
    return f"{amount:z,.{2 * (abs(reference_amount) < MIN_WHOLE_AMOUNT)}f} {currency}".rstrip()


def format_horizon(horizon: int) -> str:
    return {1: "day", 5: "week", 20: "month"}.get(horizon, f"{horizon} sessions")


def format_day_and_month(day: date) -> str:
    return f"{day.day} {day:%b}"


def format_short_date(day: date) -> str:
    return f"{day:%a} {format_day_and_month(day)}"


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def format_tickers_label(tickers: Sequence[str]) -> str:
    """Return the ticker, or the count of several `tickers`."""
    return tickers[0] if len(tickers) == 1 else f"{len(tickers)} tickers"


def group_keys_by_value[Value: Hashable](values_by_key: Mapping[str, Value]) -> dict[Value, list[str]]:
    """Return the keys of each distinct value, so that tickers with the same message share one line."""
    keys_by_value: dict[Value, list[str]] = {}
    for key, value in values_by_key.items():
        keys_by_value.setdefault(value, []).append(key)
    return keys_by_value


def add_horizon_suffix(name: str, horizon: int) -> str:
    """Return the name of the file or tag `name` for `horizon`. Horizon 1 has no suffix."""
    return name if horizon == 1 else f"{name}_{horizon}"


def group_messages(labelled_messages: list[tuple[str, str]]) -> list[str]:
    """Return each distinct message once, after the labels that it has in `labelled_messages`."""
    labels_by_message: dict[str, list[str]] = {}
    for label, message in dict.fromkeys(labelled_messages):
        labels_by_message.setdefault(message, []).append(label)
    return [f"{format_ticker_list(labels)}: {message}" for message, labels in labels_by_message.items()]
