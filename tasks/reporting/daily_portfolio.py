"""The portfolio's part of the daily report: its risk, its last outcome, and the record of its VaR."""

import math
from dataclasses import dataclass, replace
from typing import Any

from model.risk.rows import PORTFOLIO_SCOPE
from model.symbols import format_ticker_list

from ..records.portfolio import DataWarnings
from ..records.portfolio_outcomes import ExceedanceCount, PortfolioHistory, RiskRecord
from .coverage import format_uncovered_lines
from .document import Section, build_text_table
from .formatting import add_horizon_suffix, format_count, format_horizon, format_money
from .risk_report import HEADLINE_LEVEL, RiskReport, format_level

MAX_PAGE_POSITION_COUNT = 50


@dataclass(frozen=True)
class PortfolioLine:
    text: str
    is_alert: bool = False


def _format_amount(record: RiskRecord, amount: float) -> str:
    return format_money(amount, record.gross_value, record.currency)


def _format_outcome(record: RiskRecord) -> PortfolioLine:
    assert record.pnl is not None
    period = "On" if record.horizon == 1 else f"In the {format_horizon(record.horizon)} to"
    amount = f"{_format_amount(record, abs(record.pnl))} ({abs(record.pnl) / record.gross_value:.1%})"
    outcome = f"{period} {record.end_date:%a %Y-%m-%d} the portfolio {'lost' if record.pnl < 0 else 'gained'} {amount}"
    var = f"{format_level(HEADLINE_LEVEL)} VaR of {_format_amount(record, record.var_by_level[HEADLINE_LEVEL])}"
    if not (level := record.exceeded_level):
        text = f"{outcome}, within its {var}." if record.pnl < 0 else f"{outcome}, against a {var}."
    else:
        higher_var = f" and its {format_level(level)} VaR of {_format_amount(record, record.var_by_level[level])}"
        text = f"VaR exceeded. {outcome}, more than its {var}{higher_var * (level > HEADLINE_LEVEL)}."
    return PortfolioLine(text + " That VaR was recorded late, and does not count." * record.is_late, bool(level))


def _format_exceedances(count: ExceedanceCount) -> str:
    return (
        f"So far the loss has exceeded the {format_level(count.level)} VaR on {count.exceeded_count:,} of "
        f"{format_count(count.scored_count, 'day')}, against {count.expected_count:.{1 + (count.scored_count < 20)}f} "
        "expected."
    )


def _serialize_outcome(record: RiskRecord) -> dict[str, Any]:
    return {
        "as_of": str(record.as_of),
        "date": str(record.end_date),
        "horizon": record.horizon,
        "currency": record.currency or None,
        "pnl": record.pnl,
        "var": record.var_by_level[HEADLINE_LEVEL],
        "exceeded": bool(record.exceeded_level),
        "exceeded_level": record.exceeded_level,
        "late": record.is_late,
    }


@dataclass(frozen=True)
class DailyPortfolio:
    risk: RiskReport | None  # None if the positions file is unreadable, or the estimate has failed
    history: PortfolioHistory | None  # None with --model, or if the ledger is unreadable

    def _match_records(self) -> list[tuple[float, RiskRecord]]:
        """Return the displayed VaR at HEADLINE_LEVEL of each horizon that is recorded, with its record."""
        if not (self.risk and self.risk.coverage.position_count and self.history):
            return []
        return [
            (row["var"], record)
            for row in self.risk.select_rows(PORTFOLIO_SCOPE, HEADLINE_LEVEL).to_dict("records")
            if (record := self.history.find_record(row["horizon"], row["date"].date()))
        ]

    def format_headline(self) -> str:
        if not self.risk:
            return "The portfolio's risk is unknown, because of the failure that this report names."
        if not self.risk.coverage.position_count and self.risk.coverage.risky_uncovered:
            return "The portfolio's risk is unknown, because none of its holdings is covered."
        return self.risk.format_headline()

    def format_outcome_lines(self) -> list[PortfolioLine]:
        """Return the last day's outcome, a week's or month's that has just exceeded its VaR, and the count so far."""
        if not self.history:
            return []
        outcomes = self.history.latest_outcomes
        lines = [
            _format_outcome(record)
            for record in outcomes
            if record.horizon == 1
            or (
                record.exceeded_level
                and (record.end_date >= outcomes[0].end_date or record in self.history.newly_scored)
            )
        ]
        counts = [c for c in self.history.count_exceedances() if (c.horizon, c.level) == (1, HEADLINE_LEVEL)]
        lines += [PortfolioLine(_format_exceedances(count)) for count in counts]
        return lines or [PortfolioLine("No recorded VaR has an outcome yet.")]

    def format_warnings(self) -> list[str]:
        warnings = []
        if risk := self.risk:
            # The warnings on the tickers already include doubtful bars.
            notices = [item for item in risk.coverage.notices if not isinstance(item[1], DataWarnings)]
            coverage = replace(risk.coverage, uncovered=risk.coverage.risky_uncovered, notices=notices)
            warnings += [f"Not covered: {line}" for line in format_uncovered_lines(coverage)[1:]]
            warnings += replace(risk, coverage=coverage).format_warnings()
        if self.history and (missing := self.history.missing_outcomes):
            dates = " to ".join(map(str, dict.fromkeys([missing.end_dates[0], missing.end_dates[-1]])))
            tickers = format_ticker_list(missing.tickers)
            warnings.append(
                f"No outcome yet for a period that ended on {dates}: a price or exchange rate of {tickers} is missing."
            )
        for var, record in self._match_records()[:1]:
            if not math.isclose(var, recorded_var := record.var_by_level[HEADLINE_LEVEL], rel_tol=1e-4):
                amount = _format_amount(record, recorded_var)
                warnings.append(f"The ledger keeps its earlier VaR for {record.end_date}, of {amount}.")
            if record.is_late:
                warnings.append("This VaR was recorded after its period began, so it will not count in the record.")
        return warnings

    def build_sections(self) -> list[Section]:
        """Return the tables that stand lower on the page."""
        risk_sections = self.risk.build_document(MAX_PAGE_POSITION_COUNT).sections if self.risk else []
        sections = [section for section in risk_sections if section.table]
        if count_rows := [
            {
                "period": f"{format_horizon(count.horizon)}, {format_level(count.level)}",
                "scored": f"{count.scored_count:,}",
                "exceeded": f"{count.exceeded_count:,}",
                "expected": f"{count.expected_count:.2f}",
            }
            for count in (self.history.count_exceedances() if self.history else [])
        ]:
            note = "Weeks and months overlap, so one fall can exceed several of their VaRs."
            sections.append(Section("How often the VaR was exceeded", build_text_table(count_rows), [note]))
        return sections

    def flatten_metrics(self) -> dict[str, float]:
        """Return the recorded VaRs, the latest outcomes and the exceedance counts, by the name of their metric."""
        metrics: dict[tuple[str, int], float] = {}
        for _, record in self._match_records():
            metrics |= {(f"var_{100 * level:g}", record.horizon): var for level, var in record.var_by_level.items()}
        for record in self.history.latest_outcomes if self.history else []:
            metrics["pnl", record.horizon] = record.pnl or 0.0
            metrics["exceeded", record.horizon] = record.is_exceeded(HEADLINE_LEVEL)
        for count in self.history.count_exceedances() if self.history else []:
            if count.level == HEADLINE_LEVEL:
                metrics["exceedances", count.horizon] = count.exceeded_count
                metrics["expected_exceedances", count.horizon] = count.expected_count
        return {f"portfolio.{add_horizon_suffix(*key)}": value for key, value in metrics.items()}

    def as_dict(self) -> dict[str, Any]:
        history = self.history or PortfolioHistory([], [], None)
        missing = history.missing_outcomes
        risk_fields = self.risk.as_dict() if self.risk else {}
        return {name: value for name, value in risk_fields.items() if name != "page"} | {
            "summary": self.format_headline(),
            "outcomes": list(map(_serialize_outcome, history.latest_outcomes)),
            "missing_outcomes": missing and {"dates": list(map(str, missing.end_dates)), "tickers": missing.tickers},
            "exceedances": [
                {
                    "horizon": count.horizon,
                    "level": count.level,
                    "scored": count.scored_count,
                    "exceeded": count.exceeded_count,
                    "expected": count.expected_count,
                }
                for count in history.count_exceedances()
            ],
        }
