"""Pipeline step: forecast the test period with the network and every baseline."""

from model.evaluation.holdout import evaluate_forecasters
from model.forecasters.forecaster import FittedForecaster

from .experiments.job import TrainingJob
from .experiments.training_result import EvaluationsByHorizon
from .servers.process_pool import count_workers, map_in_processes, raise_user_errors
from .servers.task_options import task


@task
def evaluate_model(
    network: FittedForecaster, ablation: FittedForecaster | None, job: TrainingJob
) -> EvaluationsByHorizon:
    """Return the test period's forecasts by `network`, and the daily losses of it, `ablation` and the baselines."""
    trained_forecasters = [network, ablation] if ablation else [network]
    worker_count = 0 if job.recipe.is_plugin else count_workers(len(job.tickers))
    return evaluate_forecasters(
        trained_forecasters, job.bars_by_ticker, job.split, job.recipe, job.horizons,
        lambda function, argument_tuples: raise_user_errors(map_in_processes(function, argument_tuples, worker_count)),
    )  # fmt: skip
