"""The result of `nextbar risk --test`, as a document, as JSON and as metrics."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from model.evaluation.significance import is_significant
from model.risk.backtest import CANDIDATE, RiskBacktest
from model.risk.baselines import GJR_GARCH, HISTORICAL, RISKMETRICS
from model.risk.scoring import REJECTION_LEVEL, is_rejected

from ..records.notices import IncompleteMarketInputs
from ..records.portfolio import Coverage
from .coverage import format_coverage_sentence, format_position_notices, format_uncovered_lines, serialize_coverage
from .document import Document, Section, build_text_table
from .formatting import add_horizon_suffix, format_count
from .notices import format_incomplete_market_inputs
from .risk_report import format_level

METHOD_TITLES = {
    CANDIDATE: "nextbar",
    HISTORICAL: "historical simulation",
    RISKMETRICS: "RiskMetrics",
    GJR_GARCH: "GJR-GARCH",
}
MIN_POWERFUL_OUTCOME_COUNT = 250
_DEFINITIONS = [
    "A 95% VaR should be exceeded by 5% of the outcomes. Kupiec's test asks whether the rate is right, and "
    "Christoffersen's whether exceedances come in runs. Loss / ES is the mean loss beyond the VaR, over the expected "
    "shortfall, and its test asks whether that is above 1.",
    f"A test fails at p < {REJECTION_LEVEL}. It counts only outcomes that do not overlap, and is blank with too few.",
    "The pinball loss rewards a VaR that is both tight and right, so smaller is better. It is in basis points of the "
    "positions' value, averaged over the three levels.",
]


def _format_test_result(backtest: RiskBacktest) -> str:
    scores, problems = backtest.scores_by_method[CANDIDATE], []
    if scores[0].kupiec_p is None:
        return "There are too few outcomes to test the VaR."
    for score in scores:
        var_name = f"the {format_level(score.level)} VaR"
        if is_rejected(score.kupiec_p):
            is_high = score.exceedance_rate > 1 - score.level
            problems.append(
                f"{var_name} was exceeded too {'often' if is_high else 'seldom'} ({score.exceedance_rate:.1%})"
            )
        if is_rejected(score.christoffersen_p):
            problems.append(f"the exceedances of {var_name} were not independent")
        if is_rejected(score.es_p):
            problems.append(f"the losses beyond {var_name} were {score.es_ratio:.2f} times the expected shortfall")
    if problems:
        return f"It fails a test: {'; '.join(problems)}."
    disjoint_count = math.ceil(len(backtest.pnl) / backtest.horizon)
    caveat = f", though {disjoint_count} independent outcomes can reveal only large errors"
    return f"It passes every test{caveat * (disjoint_count < MIN_POWERFUL_OUTCOME_COUNT)}."


def format_verdict(backtest: RiskBacktest) -> str:
    lowest, *_, highest = backtest.scores_by_method[CANDIDATE]
    gain, p_value = backtest.compare_with(backtest.best_baseline)
    if p_value is None:
        significance = "on too few outcomes to judge"
    else:
        significance = f"which {'is significant' if is_significant(p_value) else 'may be chance'} (p = {p_value:.2g})"
    return (
        f"Over {format_count(backtest.horizon, 'session')}, the 95% VaR was exceeded by {lowest.exceedance_count} of "
        f"{format_count(len(backtest.pnl), 'outcome')} ({lowest.exceedance_rate:.1%}), and the 99% VaR by "
        f"{highest.exceedance_count} ({highest.exceedance_rate:.1%}). {_format_test_result(backtest)} "
        f"Its errors were {abs(gain):.1%} {'smaller' if gain >= 0 else 'larger'} than those of the best baseline, "
        f"{METHOD_TITLES[backtest.best_baseline]}, {significance}."
    )


def _format_optional(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)


@dataclass(frozen=True)
class RiskBacktestReport:
    coverage: Coverage
    backtests: list[RiskBacktest]  # by ascending horizon
    rows: pd.DataFrame  # in RISK_COLUMNS
    train_period: str
    market_notice: IncompleteMarketInputs | None
    run_id: str
    run_url: str
    page_path: Path | None = None

    @property
    def test_period(self) -> str:
        return ":".join(map(str, self.backtests[0].end_dates[[0, -1]].date))

    def _compute_pinball_losses(self, backtest: RiskBacktest) -> dict[str, float]:
        """Return each method's mean pinball loss, in basis points of the gross value."""
        return {
            str(name): 1e4 * loss / self.coverage.gross_value for name, loss in backtest.daily_losses.mean().items()
        }

    def _build_section(self, backtest: RiskBacktest) -> Section:
        pinball_losses = self._compute_pinball_losses(backtest)
        table_rows = [
            {
                "method": METHOD_TITLES[method],
                "level": format_level(score.level),
                "exceeded": f"{score.exceedance_rate:.1%}",
                "Kupiec p": _format_optional(score.kupiec_p, ".3f"),
                "Christoffersen p": _format_optional(score.christoffersen_p, ".3f"),
                "loss / ES": _format_optional(score.es_ratio, ".2f"),
                "ES p": _format_optional(score.es_p, ".3f"),
                "pinball": f"{pinball_losses[method]:.2f}" * (score is scores[0]),
            }
            for method, scores in backtest.scores_by_method.items()
            for score in scores
        ]
        table = build_text_table(table_rows)._replace(highlighted_row_label=METHOD_TITLES[CANDIDATE])
        notes = [] if backtest is self.backtests[0] else [format_verdict(backtest)]
        return Section(
            format_count(backtest.horizon, "session"), table, notes, add_horizon_suffix("var", backtest.horizon)
        )

    def build_document(self, max_position_count: int | None = None) -> Document:
        warnings = [
            f"{ticker}: "
            + (f"Counts only from {day}, when it has enough prices." if day else "Has no prices in the period.")
            for ticker, day in self.backtests[0].entry_dates.items()
        ]
        warnings += format_position_notices(self.coverage)
        warnings += [format_incomplete_market_inputs(self.market_notice)] if self.market_notice else []
        method = (
            f"The positions keep their latest values on every day of {self.test_period}. The model and GJR-GARCH were "
            f"fitted on {self.train_period}, and each estimate uses only the bars up to its day."
        )
        sections = list(map(self._build_section, self.backtests))
        if uncovered_lines := format_uncovered_lines(self.coverage):
            sections.append(Section("Not covered", notes=uncovered_lines))
        sections.append(Section("Method", notes=[method, *_DEFINITIONS]))
        headline = f"{format_verdict(self.backtests[0])} {format_coverage_sentence(self.coverage)}".rstrip()
        return Document(f"Test of the portfolio's risk, {self.test_period}", headline, warnings, sections)

    def _serialize_backtest(self, backtest: RiskBacktest) -> dict[str, Any]:
        gain, p_value = backtest.compare_with(backtest.best_baseline)
        pinball_losses = self._compute_pinball_losses(backtest)
        return {
            "horizon": backtest.horizon,
            "outcomes": len(backtest.pnl),
            "verdict": format_verdict(backtest),
            "best_baseline": backtest.best_baseline,
            "gain": gain,
            "p_value": p_value,
            "methods": {
                method: {"pinball_bp": pinball_losses[method], "levels": list(map(asdict, scores))}
                for method, scores in backtest.scores_by_method.items()
            },
        }

    def flatten_metrics(self) -> dict[str, float]:
        """Return the MLflow metrics, such as `risk.h1.gain` and `baseline.gjr_garch.risk.h1.pinball_bp`."""
        metrics: dict[str, float | None] = {}
        for test in map(self._serialize_backtest, self.backtests):
            prefix = f"risk.h{test['horizon']}."
            metrics |= {prefix + name: test[name] for name in ("gain", "p_value")}
            for method, scores in test["methods"].items():
                method_prefix = prefix if method == CANDIDATE else f"baseline.{method}.{prefix}"
                metrics[f"{method_prefix}pinball_bp"] = scores["pinball_bp"]
                for level_scores in scores["levels"]:
                    names = level_scores.keys() - {"level"} if method == CANDIDATE else ["exceedance_rate"]
                    metrics |= {
                        f"{method_prefix}{name}_{100 * level_scores['level']:g}": level_scores[name] for name in names
                    }
        return {name: value for name, value in metrics.items() if value is not None}

    def as_dict(self) -> dict[str, Any]:
        return {
            "summary": self.build_document().headline,
            **serialize_coverage(self.coverage),
            "train": self.train_period,
            "test": self.test_period,
            "tests": list(map(self._serialize_backtest, self.backtests)),
            "run_id": self.run_id,
            "run_url": self.run_url,
            "page": self.page_path and str(self.page_path),
        }
