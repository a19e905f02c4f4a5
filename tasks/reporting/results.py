"""The results of `data`, `train`, `backtest`, `score` and `sweep`. `as_dict` returns what --json prints."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from model.evaluation.periods import Split
from model.evaluation.scorecard import Scorecard
from model.recipe import Recipe

from ..records.data_quality import DataCheck
from ..records.notices import IncompleteMarketInputs, SkippedTicker
from .failures import format_cause, serialize_data_check
from .formatting import format_count
from .notices import format_incomplete_market_inputs

if TYPE_CHECKING:  # a dataclass field's annotation would resolve a lazy import
    from model.trained_model import TrainedModel

Rows = list[dict[str, Any]]
_SCORECARD_JSON_KEYS = {
    "day_count": "days",
    "ticker_count": "tickers",
    "row_count": "rows",
    "missing_row_count": "missing_rows",
    "baseline_names": "rivals",
    "is_implausible": "too_good",
}


def serialize_scorecard(scorecard: Scorecard) -> dict[str, Any]:
    fields = {_SCORECARD_JSON_KEYS.get(name, name): value for name, value in asdict(scorecard).items()}
    return fields | {"verdict": scorecard.verdict}


def format_scope(scorecard: Scorecard) -> str:
    """Return a sentence on the rows, fields and levels that `scorecard` covers."""
    levels_text = ", ".join(f"{100 * level:g}%" for level in scorecard.levels)
    return (
        f"Scored {format_count(scorecard.row_count, 'row')} on {format_count(scorecard.day_count, 'day')}: "
        f"{', '.join(scorecard.fields)}, {f'at the levels {levels_text}' if levels_text else 'as point forecasts'}."
    )


def _format_market_notes(notice: IncompleteMarketInputs | None) -> dict[str, str]:
    return {"market inputs": format_incomplete_market_inputs(notice)} if notice else {}


@dataclass(frozen=True)
class DataResult:
    checks: list[DataCheck]
    skipped: list[SkippedTicker]
    market_notice: IncompleteMarketInputs | None = None

    @property
    def notes(self) -> dict[str, str]:
        skip_messages = {notice.ticker: format_cause(notice.cause) for notice in self.skipped}
        return skip_messages | _format_market_notes(self.market_notice)

    def as_dict(self) -> dict[str, Any]:
        return {"data": list(map(serialize_data_check, self.checks)), "notes": self.notes}


@dataclass(frozen=True)
class ScoredRun:
    """The scores of one model's test, or of one backtest, at one horizon."""

    tickers: list[str]
    unscored_tickers: list[str]  # the tickers that have no bars in one of the periods
    recipe: Recipe | None  # None for external forecasts
    split: Split
    scorecard: Scorecard
    scores_by_year: Rows
    scores_by_ticker: Rows
    run_id: str
    run_url: str
    report_url: str  # the URL of the HTML page
    touch_rates: Rows  # the observed touch rates for each stated probability
    page_html: str = field(default="", repr=False)
    model: str | None = None
    trained: TrainedModel | None = None
    uses_pretrained_weights: bool = False  # whether the training started from the pretrained weights
    published_rmse: float | None = None  # only if the run reproduces the paper's task
    reference_scorecard: Scorecard | None = None  # the comparison with the forecasts of a reference file
    exclusion_messages: list[str] = field(default_factory=list)  # messages about the excluded rows of a forecast file
    notes: list[str] = field(default_factory=list)  # what the scoring of a forecast file changed or assumed
    folds: list[Split] = field(default_factory=list)
    confidence_set: dict[str, float] = field(default_factory=dict)  # the p-value of each model

    @property
    def improved_ticker_count(self) -> int:
        """The number of tickers on which the candidate has a lower loss than the best baseline."""
        return sum(row["gain"] > 0 for row in self.scores_by_ticker)

    @property
    def confidence_set_rows(self) -> Rows:
        return [
            {"model": model, "p_value": p_value, "in_90%_set": p_value > 0.1}
            for model, p_value in self.confidence_set.items()
        ]

    def as_dict(self) -> dict[str, Any]:
        optional_items = {
            "model": self.model,
            "paper_rmse": self.published_rmse,
            "against": self.reference_scorecard and serialize_scorecard(self.reference_scorecard),
            "left_out": self.exclusion_messages,
            "notes": self.notes,
            "folds": [fold.format_periods() for fold in self.folds],
            "confidence_set": self.confidence_set_rows,
        }
        return {
            "tickers": self.tickers,
            "not_scored": self.unscored_tickers,
            "run_id": self.run_id,
            "url": self.run_url,
            "report": self.report_url,
            "by_year": self.scores_by_year,
            "by_ticker": self.scores_by_ticker,
            "odds": self.touch_rates,
            "head_start": self.uses_pretrained_weights,
            "recipe": self.recipe and self.recipe.model_dump(),
            "horizon": self.scorecard.horizon,
            "periods": self.split.format_periods(),
            "scorecard": serialize_scorecard(self.scorecard),
            **{key: value for key, value in optional_items.items() if value},
        }


@dataclass(frozen=True)
class ScoredRuns:
    runs: list[ScoredRun]
    data: DataResult

    def as_dict(self) -> dict[str, Any]:
        return {"runs": [run.as_dict() for run in self.runs], **self.data.as_dict()}


@dataclass(frozen=True)
class SweepResult:
    """The result of a sweep. The field names are JSON keys."""

    cells: Rows
    columns: list[str]  # the keys of `cells` that the tables display
    baselines: Rows
    measure: str  # the loss that scores the baselines and the validation period
    period: str  # the period on which the baselines were scored: "validation" or "test"
    best_on_validation: str | None
    run_id: str
    url: str
    market_notice: IncompleteMarketInputs | None = None  # in the JSON, it is under `notes`
    page_html: str = field(default="", repr=False)  # not in the JSON

    @property
    def measure_name(self) -> str:
        return "RMSE" if self.measure == "rmse" else "Pinball loss"

    @property
    def baselines_title(self) -> str:
        return f"{self.measure_name} of the baselines, on the {self.period} period:"

    def as_dict(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name not in ("market_notice", "page_html")}
        return fields | {"notes": _format_market_notes(self.market_notice)}
