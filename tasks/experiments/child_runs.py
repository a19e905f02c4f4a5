"""The results of sweep cells and backtest folds, as their MLflow child runs store them."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa

from model.evaluation.holdout import Evaluation
from model.evaluation.scorecard import Scorecard, compute_scorecard
from model.training.curriculum import Epoch

from ..reporting.formatting import add_horizon_suffix
from ..tracking.runs import Run
from .training_result import EvaluationsByHorizon

FORECASTS_FILE_NAME = "forecasts.parquet"
EPOCHS_FILE_NAME = "epochs.json"


@dataclass(frozen=True)
class ChildResult:
    """The result of a sweep cell or backtest fold. Its forecasts can be large, so they stay in MLflow."""

    run: Run
    epochs: list[Epoch]
    scorecard: Scorecard  # of the shortest horizon


def _get_losses_file_name(horizon: int) -> str:
    return f"{add_horizon_suffix('losses', horizon)}.parquet"


def _download_table(run: Run, file_name: str) -> pd.DataFrame:
    with run.download_artifact(file_name) as path:
        return pd.read_parquet(path)


def write_child_files(directory: Path, evaluations: EvaluationsByHorizon, epochs: Sequence[Epoch]) -> None:
    (directory / EPOCHS_FILE_NAME).write_text(json.dumps([asdict(epoch) for epoch in epochs]))
    for horizon, evaluation in evaluations.items():
        evaluation.loss_table.to_parquet(directory / _get_losses_file_name(horizon))


def load_child_result(run: Run, horizon: int) -> ChildResult:
    with run.download_artifact(EPOCHS_FILE_NAME) as path:
        epochs = [Epoch(**fields) for fields in json.loads(path.read_text())]
    return ChildResult(run, epochs, compute_scorecard(_download_table(run, _get_losses_file_name(horizon)), horizon))


def concatenate_folds(folds: Collection[ChildResult], horizons: Sequence[int]) -> EvaluationsByHorizon:
    """Return the evaluations of all `folds`, which are in date order. Tables are joined one by one to limit memory."""
    pa.system_memory_pool().release_unused()  # this thread cannot reuse what the folds' threads have freed
    rows = pd.concat(_download_table(fold.run, FORECASTS_FILE_NAME) for fold in folds)
    rows = rows.sort_values("ticker", kind="stable", ignore_index=True)
    rows_by_horizon = {horizons[0]: rows} if len(horizons) == 1 else dict(list(rows.groupby("horizon")))
    return {
        horizon: Evaluation(
            rows_by_horizon[horizon],
            pd.concat(_download_table(fold.run, _get_losses_file_name(horizon)) for fold in folds),
        )
        for horizon in horizons
    }
