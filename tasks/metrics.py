"""Pipeline step: compute the scorecards, and log them to MLflow and Prefect."""

from collections.abc import Sequence

from model.evaluation.external_evaluation import flag_look_ahead
from model.evaluation.scorecard import compute_scorecard
from model.training.curriculum import Epoch

from .experiments.job import TrainingJob
from .experiments.run_logging import log_scorecards
from .experiments.training_result import EvaluationsByHorizon, ScorecardsByHorizon
from .servers.task_options import task
from .tracking.runs import Run


@task
def log_metrics(
    evaluations: EvaluationsByHorizon, job: TrainingJob, title: str, run: Run, epochs: Sequence[Epoch] = ()
) -> ScorecardsByHorizon:
    """Log and return the scorecard of each of `evaluations`. With `epochs`, also log their total duration."""
    if epochs:
        run.log_metrics_and_tags({"train_seconds": sum(epoch.seconds for epoch in epochs)})
    scorecards = {
        horizon: compute_scorecard(evaluation.loss_table, horizon) for horizon, evaluation in evaluations.items()
    }
    if job.recipe.is_plugin:  # it may read later prices from outside its bars
        scorecards = {
            horizon: flag_look_ahead(scorecard, evaluations[horizon].rows, job.bars_by_ticker)
            for horizon, scorecard in scorecards.items()
        }
    log_scorecards(title, list(scorecards.values()), run)
    return scorecards
