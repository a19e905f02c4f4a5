"""Scorecards and HTML reports in an MLflow run. Trainings and external forecasts share them."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from model.data.bars import BarsByTicker
from model.evaluation.holdout import Evaluation
from model.evaluation.odds import compute_touch_rates
from model.evaluation.scorecard import Scorecard, compute_breakdown, get_years
from model.training.curriculum import Epoch

from ..reporting.formatting import add_horizon_suffix
from ..reporting.prefect_artifacts import escape_markdown, format_markdown_table, post_markdown
from ..reporting.results import ScoredRun, serialize_scorecard
from ..reporting.tables import build_scorecard_tables
from ..reporting.training_page import write_training_page
from ..sources.market_coverage import find_incomplete_market_inputs
from ..tracking.headline_metrics import build_scorecard_headlines
from ..tracking.runs import Run
from ..tracking.scorecard_metrics import build_scorecard_metrics, build_scorecard_tags
from .job import DataProvenance

ROWS_DIGEST_TAG = "nextbar.forecasts"  # lets `score` find the training that produced a file's rows


def _get_report_file_name(horizon: int) -> str:
    return f"{add_horizon_suffix('report', horizon)}.html"


def _log_scorecard(title: str, scorecard: Scorecard, run: Run, is_shortest_horizon: bool) -> None:
    horizon = scorecard.horizon
    metrics = build_scorecard_headlines(scorecard) | build_scorecard_metrics(scorecard, is_shortest_horizon)
    run.log_metrics_and_tags(metrics, build_scorecard_tags(scorecard, is_shortest_horizon))
    with run.upload_artifacts() as directory:
        path = directory / f"{add_horizon_suffix('scorecard', horizon)}.json"
        path.write_text(json.dumps(serialize_scorecard(scorecard), indent=1))
    links = f"[Open the MLflow run]({run.url})"
    if not run.is_child:
        links = f"[Open the report]({run.get_artifact_page_url(_get_report_file_name(horizon))}) | {links}"
    name = f"scorecard {title}" + f" for {horizon:02} sessions" * (horizon > 1)
    tables = map(format_markdown_table, build_scorecard_tables(scorecard))
    post_markdown(name, f"**{escape_markdown(scorecard.verdict)}**", links, *tables)


def log_scorecards(title: str, scorecards: Sequence[Scorecard], run: Run) -> None:
    """Log the metrics, verdict and JSON of each horizon's scorecard to `run`, and post its tables under `title`."""
    shortest_horizon = min(scorecard.horizon for scorecard in scorecards)
    for scorecard in scorecards:
        _log_scorecard(title, scorecard, run, scorecard.horizon == shortest_horizon)


def log_report(
    evaluation: Evaluation,
    scorecard: Scorecard,
    run: Run,
    bars_by_ticker: BarsByTicker,
    provenance: DataProvenance,
    epochs: Sequence[Epoch] = (),
    **extra_fields: Any,
) -> ScoredRun:
    """Log the HTML report of `evaluation` to `run`, and return its record, which includes `extra_fields`."""
    loss_table, file_name = evaluation.loss_table, _get_report_file_name(scorecard.horizon)
    scored_tickers = list(loss_table.index.unique("ticker"))
    scored_run = ScoredRun(
        tickers=scored_tickers,
        unscored_tickers=sorted(bars_by_ticker.keys() - scored_tickers),
        scorecard=scorecard,
        scores_by_year=compute_breakdown(loss_table, scorecard, get_years(loss_table)).reset_index().to_dict("records"),
        scores_by_ticker=compute_breakdown(loss_table, scorecard, "ticker").reset_index().to_dict("records"),
        touch_rates=compute_touch_rates(evaluation.rows),
        run_id=run.id,
        run_url=run.url,
        report_url=run.get_artifact_url(file_name),
        **extra_fields,
    )
    market_notice = find_incomplete_market_inputs(provenance.market_inputs, bars_by_ticker, [scored_run.split])
    with run.upload_artifacts() as directory:
        checks, failures = provenance.checks, provenance.failures
        write_training_page(
            directory / file_name, scored_run, evaluation, bars_by_ticker, epochs, checks, failures, market_notice
        )
        return replace(scored_run, page_html=(directory / file_name).read_text(encoding="utf-8"))
