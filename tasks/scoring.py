"""Pipeline step of `score`: evaluate external forecasts against the baselines, and log the reports."""

from collections.abc import Sequence

import pandas as pd

from model.evaluation.external_forecasts import select_reference
from model.evaluation.external_notes import ExcludedRows, Note
from model.scoring import score_models

from .experiments.external_forecasts import ForecastFile, find_source_training
from .experiments.job import DataProvenance
from .experiments.run_logging import log_report, log_scorecards
from .experiments.run_names import format_option_labels, join_labels
from .reporting.formatting import format_tickers_label
from .reporting.results import ScoredRun
from .servers.task_options import task
from .sources.market_data import MarketData
from .storage.digest import compute_digest, compute_rows_digest
from .tracking.runs import open_run


@task
def score_forecasts(
    market: MarketData, file: ForecastFile, reference_file: ForecastFile | None, experiment: str, labels: Sequence[str]
) -> tuple[list[ScoredRun], list[pd.DataFrame]]:
    """Return the report and the scored rows of each model and horizon in `file`. Each model gets an MLflow run.

    `labels` are appended to the runs' names.
    """
    bars_by_ticker, provenance = market.bars_by_ticker, DataProvenance(market)
    candidates, reference = file.split_by_model(market), None
    if reference_file:
        reference = select_reference(reference_file.split_by_model(market), candidates, reference_file.default_name)
    rows = pd.concat([candidate.rows for candidate in candidates])
    training = find_source_training(rows, bars_by_ticker)
    scored_models = score_models(candidates, reference, bars_by_ticker, market.quoted_closes_by_ticker, training)
    scored_runs, split = [], scored_models[0].split
    for model_name in (candidate.name for candidate in candidates):
        parameters = {
            "model": model_name,
            "forecasts": file.path,
            "against": reference_file and reference_file.path,
            "source": market.source_name,
            "tickers": ",".join(bars_by_ticker),
            **split.format_periods(),
        }
        title, key = (
            f"{format_tickers_label(market.tickers)} {model_name}",
            compute_digest(parameters, compute_rows_digest(rows), *labels),
        )
        file_labels = format_option_labels(
            file=None if file.default_name == model_name else file.path.name,
            against=reference_file and reference_file.path.name,
        )
        with open_run(
            join_labels(f"score {title}", *file_labels, *labels), key, parameters, experiment=experiment
        ) as run:
            run.log_data_checks(provenance.checks, provenance.failures)
            model_results = [scored for scored in scored_models if scored.scorecard.candidate == model_name]
            log_scorecards(title, [scored.scorecard for scored in model_results], run)
            for scored in model_results:
                scored_run = log_report(
                    scored.evaluation,
                    scored.scorecard,
                    run,
                    bars_by_ticker,
                    provenance,
                    recipe=None,
                    split=split,
                    reference_scorecard=scored.reference_scorecard,
                    exclusion_messages=scored.format_remarks(ExcludedRows),
                    notes=scored.format_remarks(Note),
                )
                scored_runs.append(scored_run)
                if scored.reference_scorecard:
                    run.log_metrics_and_tags(tags={"verdict_against": scored.reference_scorecard.verdict})
    return scored_runs, [scored.evaluation.rows for scored in scored_models]
