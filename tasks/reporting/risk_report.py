"""The result of `nextbar risk`, as a document and as JSON."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from model.risk.rows import PORTFOLIO_SCOPE, POSITION_SCOPE
from model.risk.scenarios import PastLoss
from model.symbols import format_ticker_list

from ..records.notices import Notice
from ..records.portfolio import Coverage
from .coverage import format_coverage_sentence, format_position_notices, format_uncovered_lines, serialize_coverage
from .document import Document, Section, build_text_table
from .formatting import format_count, format_horizon, format_money
from .notices import format_notice, serialize_notice

HEADLINE_LEVEL = 0.95
MAX_RELIABLE_HORIZON = 5  # sessions; benchmarks/risk.py measures the exceedances


@dataclass(frozen=True)
class EarningsEvent:
    day: date
    ticker: str
    is_estimated: bool


def format_level(level: float) -> str:
    return f"{100 * level:g}%"


@dataclass(frozen=True)
class RiskReport:
    coverage: Coverage
    rows: pd.DataFrame  # in RISK_COLUMNS
    undiversified_var: dict[tuple[int, float], float] = field(default_factory=dict)  # by horizon and level
    earnings: list[EarningsEvent] = field(default_factory=list)  # within the longest horizon
    has_earnings_dates: bool = False
    undated_tickers: list[str] = field(default_factory=list)  # whose next earnings date was looked up, and is unknown
    worst_periods: list[PastLoss] = field(default_factory=list)
    is_outdated: bool = False  # whether the shortest horizon has already ended
    model: str | None = None  # the champion's URI, or the name of the fallback baseline
    notices: list[Notice] = field(default_factory=list)
    page_path: Path | None = None

    def select_rows(self, scope: str, level: float | None = None) -> pd.DataFrame:
        rows = self.rows[self.rows["scope"] == scope]
        return rows if level is None else rows[rows["level"] == level]

    def _compute_saving(self, row: dict[Any, Any]) -> float:
        """Return how far the portfolio's VaR in `row` lies below the sum of its positions' own."""
        return max(self.undiversified_var.get((row["horizon"], row["level"]), 0) - row["var"], 0)

    def format_loss(self, amount: float, has_currency: bool = False) -> str:
        """Return `amount` in money, and as a percentage of the gross value."""
        gross_value, currency = self.coverage.gross_value, self.coverage.currency * has_currency
        return f"{format_money(amount, gross_value, currency)} ({amount / (gross_value or 1):z.1%})"

    def format_headline(self) -> str:
        coverage = self.coverage
        if not coverage.position_count:
            return "There is no risk to estimate: the file has only cash, or positions that cancel each other."
        first, *others = self.select_rows(PORTFOLIO_SCOPE, HEADLINE_LEVEL).to_dict("records")
        positions = format_count(coverage.position_count, "position")
        value = format_money(coverage.gross_value, coverage.gross_value, coverage.currency)
        size = f"{value} long and short" if abs(coverage.net_value) < coverage.gross_value * (1 - 1e-9) else value
        sentence = (
            f"There {'was' if self.is_outdated else 'is'} a 1 in 20 chance of losing more than "
            f"{self.format_loss(first['var'], True)} by the close of {first['date']:%a %Y-%m-%d}"
        )
        if others:
            sentence += f", and more than {self.format_loss(others[-1]['var'], True)} by {others[-1]['date']:%Y-%m-%d}"
        sentences = [f"{sentence}, on {positions} of {size}."]
        if coverage.position_count > 1 and first["var"] > 0:
            top_row = self._list_contributions()[0]
            sentences.append(f"{top_row['ticker']} causes the most, {top_row['var'] / first['var']:.0%} of the risk.")
        return " ".join(filter(None, [*sentences, format_coverage_sentence(coverage)]))

    def _list_contributions(self) -> list[dict[Any, Any]]:
        """Return the positions' rows of the shortest horizon at HEADLINE_LEVEL, by descending contribution."""
        rows = self.select_rows(POSITION_SCOPE, HEADLINE_LEVEL)
        return rows[rows["horizon"] == rows["horizon"].min()].sort_values("var", ascending=False).to_dict("records")

    def format_warnings(self) -> list[str]:
        warnings = [*format_position_notices(self.coverage), *map(format_notice, self.notices)]
        if self.is_outdated:
            warnings.insert(
                0, f"Old prices: they end on {self.rows['as_of'].max():%Y-%m-%d}, so this is not today's risk."
            )
        return warnings

    def build_loss_section(self) -> Section:
        table_rows = [
            {
                "period": format_horizon(row["horizon"]),
                "until": f"{row['date']:%a %Y-%m-%d}",
                "level": format_level(row["level"]),
                "VaR": self.format_loss(row["var"]),
                "expected shortfall": self.format_loss(row["es"]),
                "diversification saves": format_money(self._compute_saving(row), self.coverage.gross_value)
                * (self.coverage.position_count > 1),
            }
            for row in self.select_rows(PORTFOLIO_SCOPE).to_dict("records")
        ]
        notes = [
            "The value at risk (VaR) at 95% is the loss that is exceeded in 1 of 20 such periods, at 97.5% in 1 of 40, "
            "and at 99% in 1 of 100. The expected shortfall is the mean loss when that happens."
        ]
        if self.rows["horizon"].max() > MAX_RELIABLE_HORIZON:
            notes.append("Beyond a week, the 99% VaR and the shortfalls have been too low for a crash, as in 2020.")
        if self.coverage.position_count > 1:
            notes.append("Diversification saves the difference to the sum of the positions' own VaRs.")
        unit = f" in {self.coverage.currency}" * bool(self.coverage.currency)
        return Section(f"Possible losses{unit}", build_text_table(table_rows, ("until",)), notes)

    def _build_position_section(self, max_row_count: int | None) -> Section:
        gross_value, contributions = self.coverage.gross_value, self._list_contributions()
        rows = self.select_rows(POSITION_SCOPE, HEADLINE_LEVEL)
        var_table = rows.pivot(index="ticker", columns="horizon", values="var")
        table = var_table.assign(value=rows.groupby("ticker")["value"].first()).loc[
            [row["ticker"] for row in contributions]
        ]
        total_var = var_table.iloc[:, 0].sum()

        def format_row(label: str, values: pd.Series, quantity: str = "") -> dict[str, str]:
            return {
                "position": label,
                "quantity": quantity,
                "value": format_money(values["value"], gross_value),
                "of value": f"{values['value'] / gross_value:z.1%}",
                "of risk": f"{values.iloc[0] / total_var:z.1%}" if total_var > 0 else "",
                **{format_horizon(int(horizon)): format_money(values[horizon], gross_value) for horizon in var_table},
            }

        row_count = max_row_count if max_row_count and len(table) > max_row_count + 1 else len(table)
        table_rows = [
            format_row(row["ticker"], table.iloc[index], f"{row['quantity']:,.4f}".rstrip("0").rstrip("."))
            for index, row in enumerate(contributions[:row_count])
        ]
        if row_count < len(table):
            table_rows.append(format_row(f"{len(table) - row_count} others", table.iloc[row_count:].sum()))
        notes = ["A negative contribution offsets the others' risk."] * bool((var_table < 0).any(axis=None))
        return Section(
            "Contributions to the 95% VaR", build_text_table([*table_rows, format_row("total", table.sum())]), notes
        )

    def _build_earnings_section(self) -> Section:
        end_date = f"{self.rows['date'].max():%Y-%m-%d}"
        if events := [
            f"{event.ticker} on {event.day:%a %Y-%m-%d}" + " (estimated)" * event.is_estimated
            for event in self.earnings
        ]:
            notes = [f"{', '.join(events)}. The risk includes these reports."]
        elif self.has_earnings_dates:
            notes = [f"No holding is known to report by {end_date}."]
        else:
            notes = ["No earnings dates are known, so the risk allows for none. See --earnings."]
        if self.undated_tickers:
            notes.append(f"No date is known for {format_ticker_list(self.undated_tickers)}. A report would add risk.")
        return Section("Earnings", notes=notes)

    def _build_worst_period_section(self) -> Section:
        table_rows = [
            {
                "period": format_horizon(period.horizon),
                "dates": " to ".join(map(str, dict.fromkeys([period.start_date, period.end_date]))),
                "loss": self.format_loss(period.loss),
                "without prices then": format_ticker_list(period.missing_tickers),
            }
            for period in self.worst_periods
        ]
        table = build_text_table(table_rows, ("dates", "without prices then"))
        return Section("What these positions would have lost in their worst past days and weeks", table)

    def build_document(self, max_position_count: int | None = None) -> Document:
        sections = []
        if self.coverage.position_count:
            sections += [self.build_loss_section(), self._build_position_section(max_position_count)]
        if uncovered_lines := format_uncovered_lines(self.coverage):
            sections.append(Section("Not covered", notes=uncovered_lines))
        if self.coverage.position_count:
            sections += [self._build_earnings_section(), self._build_worst_period_section()]
            note = f"The ranges come from {self.model}. `nextbar risk --test` scores this method on these positions."
            sections.append(Section("Can it be believed?", notes=[note]))
        return Document("Portfolio risk", self.format_headline(), self.format_warnings(), sections)

    def as_dict(self) -> dict[str, Any]:
        portfolio_rows = self.select_rows(PORTFOLIO_SCOPE).drop(columns=["scope", "ticker", "quantity", "value", "pnl"])
        return {
            "summary": self.format_headline(),
            **serialize_coverage(self.coverage),
            "risk": [row | {"diversification": self._compute_saving(row)} for row in portfolio_rows.to_dict("records")],
            "positions": self.select_rows(POSITION_SCOPE).drop(columns=["scope", "pnl"]).to_dict("records"),
            "earnings": [
                {"ticker": event.ticker, "date": str(event.day), "estimated": event.is_estimated}
                for event in self.earnings
            ],
            "worst_periods": [
                {
                    "horizon": period.horizon,
                    "first": str(period.start_date),
                    "last": str(period.end_date),
                    "loss": period.loss,
                    "without": period.missing_tickers,
                }
                for period in self.worst_periods
            ],
            "model": self.model,
            "page": self.page_path and str(self.page_path),
            "notes": list(map(serialize_notice, self.notices)),
        }
