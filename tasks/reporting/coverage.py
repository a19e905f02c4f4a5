"""What a portfolio's risk leaves out or assumes, as text and as JSON."""

from typing import Any

from model.reporting import format_findings

from ..records import portfolio as records
from ..records.holdings import HoldingKind
from ..records.portfolio import Coverage, PositionNotice, UncoveredHolding
from .failures import format_cause
from .formatting import format_count, format_money, group_keys_by_value, group_messages

_KIND_REASONS = {
    HoldingKind.CASH: "Cash.",
    HoldingKind.OPTION: "Options are not modelled, and their risk can exceed their value.",
    HoldingKind.FUTURE: "Futures are not modelled, and their risk can exceed their value.",
    HoldingKind.BOND: "Bonds are not modelled.",
    HoldingKind.UNIDENTIFIED: "The file gives no ticker.",
    HoldingKind.OTHER: "This kind of holding is not modelled.",
    HoldingKind.SECURITY: "The source has no prices for it.",
}


def _format_price_mismatch(mismatch: records.PriceMismatch) -> str:
    return (
        f"The positions file prices it at {mismatch.file_price:,.6g}, and its last close is {mismatch.last_close:,.6g}."
    )


def format_uncovered_reason(holding: UncoveredHolding) -> str:
    match holding.cause:
        case None:
            return _KIND_REASONS[holding.kind]
        case records.UnknownCurrency():
            return "The currency of its prices is unknown. Give it in a `currency` column of the positions file."
        case records.CurrencyConflict(file_currency, bar_currency):
            return (
                f"The positions file quotes it in {file_currency} and the bars are in {bar_currency}, as for another "
                f"listing. Add that exchange's suffix to its ticker, as in SHOP.TO. If it is the share in "
                f"{bar_currency}, export again, or list only its ticker and quantity."
            )
        case records.AmbiguousUnit(major_currency, minor_unit):
            return (
                f"Its bars may be in {major_currency}, or as usual in {minor_unit}, a hundredth of that. Write "
                f"{minor_unit} as its currency, or add its `price` in {major_currency}."
            )
        case records.PriceMismatch() as mismatch:
            return f"{_format_price_mismatch(mismatch)} If the bars are another listing's, add the exchange's suffix."
        case records.NoRecentPrice(last_change_date):
            return f"It has had no new price since {last_change_date}."
        case records.NoRecentRate(currency):
            return f"The exchange rate of {currency} is too old, or has too short a history."
        case cause:
            return format_cause(cause)


def format_position_notice(notice: PositionNotice) -> str:
    match notice:
        case records.StalePosition(last_bar_date, missed_count, cause):
            widening = f", with the risk of {format_count(missed_count, 'missed session')} added" * bool(missed_count)
            state = f"Failed to load. {format_cause(cause)} It counts" if cause else "Stale. It counts"
            return f"{state} at its close of {last_bar_date}{widening}."
        case records.ShortHistory():
            return "Under a year of prices, so it is taken to diversify less than those suggest."
        case records.AssumedCurrency(currency):
            return f"The currency is unknown, and all are taken to be in {currency or 'the same one'}."
        case records.AssumedMinorUnit(minor_unit):
            return f"The bars are taken to be in {minor_unit}, a hundredth of the currency, as usual on that exchange."
        case records.AssumedValueCurrency(currency):
            return (
                f"The value in the positions file is taken to be in {currency}. A `currency` column can say otherwise."
            )
        case records.MatchedByPrice(file_currency, bar_currency):
            return f"Quoted in {file_currency} in the file, and matched by price to the bars in {bar_currency}."
        case records.StaleRate(currency, last_date):
            return f"The exchange rate of {currency} is that of {last_date}."
        case records.PriceMismatch():
            return f"{_format_price_mismatch(notice)} If it has split since the export, the quantity is wrong."
        case records.DataWarnings(findings):
            return format_findings(findings)


def _format_share(coverage: Coverage, holdings: list[UncoveredHolding]) -> str:
    unknown_count = sum(holding.value is None for holding in holdings)
    if unknown_count == len(holdings):
        return "of unknown value"
    share = coverage.compute_share(holdings)
    percentage = "under 0.1%" if share < 0.0005 else f"{share:.1%}"
    return f"{percentage} of the value" + f", not counting {unknown_count} of them whose value is unknown" * bool(
        unknown_count
    )


def format_coverage_sentence(coverage: Coverage) -> str:
    """Return the sentence on the holdings other than cash that are not covered, or "" if there are none."""
    if not (holdings := coverage.risky_uncovered):
        return ""
    names = holdings[0].label if len(holdings) == 1 else format_count(len(holdings), "holding")
    return f"This leaves out {names} ({_format_share(coverage, holdings)}), so the true risk may be higher."


def format_position_notices(coverage: Coverage) -> list[str]:
    return group_messages([(ticker, format_position_notice(notice)) for ticker, notice in coverage.notices])


def format_uncovered_lines(coverage: Coverage) -> list[str]:
    """Return the share that is not covered, and then every such holding, with a line for each reason."""
    if not coverage.uncovered:
        return []
    cash_label = " including cash" * (0 < len(coverage.risky_uncovered) < len(coverage.uncovered))
    share = _format_share(coverage, coverage.uncovered)
    lines = [f"{format_count(len(coverage.uncovered), 'holding')}{cash_label}, {share}."]
    values = (
        "value unknown" if h.value is None else format_money(h.value, coverage.gross_value) for h in coverage.uncovered
    )
    labels = [f"{holding.label} ({value})" for holding, value in zip(coverage.uncovered, values, strict=True)]
    reasons = dict(zip(labels, map(format_uncovered_reason, coverage.uncovered), strict=True))
    return lines + [f"{', '.join(names)}: {reason}" for reason, names in group_keys_by_value(reasons).items()]


def serialize_coverage(coverage: Coverage) -> dict[str, Any]:
    has_all_values = all(holding.value is not None for holding in coverage.uncovered)
    return {
        "currency": coverage.currency or None,
        "value": coverage.net_value,
        "gross_value": coverage.gross_value,
        "uncovered_share": coverage.compute_share(coverage.uncovered) if has_all_values else None,
        "uncovered": [
            {
                "name": holding.label,
                "kind": holding.kind,
                "value": holding.value,
                "reason": format_uncovered_reason(holding),
            }
            for holding in coverage.uncovered
        ],
        "warnings": [
            {"ticker": ticker, "detail": format_position_notice(notice)} for ticker, notice in coverage.notices
        ],
    }
