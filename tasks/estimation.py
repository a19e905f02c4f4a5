"""Pipeline step of sweeps and backtests: estimate how long each job takes."""

import timeit
from collections.abc import Mapping
from functools import partial

from model.evaluation.holdout import evaluate_forecasters
from model.evaluation.periods import list_scorable_tickers
from model.fitting import compute_training_data, create_trainer
from model.forecasters.forecaster import FittedForecaster
from model.recipe import Recipe
from model.training.dataset import create_window_views
from model.training.devices import use_device

from .experiments.job import TrainingJob
from .reporting.formatting import format_count, format_duration
from .reporting.progress import log_progress
from .servers.task_options import task

MIN_TICKERS_TO_TIME_EVALUATION = 10


def _estimate_job_seconds(job: TrainingJob) -> float:
    """Return the time to train and evaluate `job`. In a large pool, fitting each ticker's baselines dominates."""
    recipe = job.recipe
    with use_device(recipe.device, recipe.state_count):
        training_data = compute_training_data(recipe, job.bars_by_ticker, job.split, job.network)
        trainer = create_trainer(recipe, job.bars_by_ticker, job.split, job.network, training_data)
        untrained_network = FittedForecaster(job.network, trainer.get_weights())
        (windows,) = create_window_views(training_data, [recipe.window], recipe.device)
        training_seconds = trainer.estimate_seconds(windows) * (2 if job.network.ablation else 1)
    tickers = list_scorable_tickers(job.bars_by_ticker, job.split, recipe)
    if len(tickers) < MIN_TICKERS_TO_TIME_EVALUATION:
        return training_seconds
    sample_bars = {tickers[0]: job.bars_by_ticker[tickers[0]]}
    evaluate_sample = partial(evaluate_forecasters, [untrained_network], sample_bars, job.split, recipe, job.horizons)
    seconds_per_ticker = min(timeit.repeat(evaluate_sample, number=1, repeat=2))  # the first call includes imports
    return training_seconds + len(tickers) * seconds_per_ticker


@task
def estimate_durations(jobs: Mapping[str, TrainingJob]) -> dict[str, float]:
    """Return the estimated seconds of each of `jobs` by name, and log their sum. A plug-in's is unknown, and 0."""
    network_jobs = {name: job for name, job in jobs.items() if not job.recipe.is_plugin}
    seconds_by_recipe: dict[Recipe, float] = {}
    seconds_by_name = dict.fromkeys(jobs, 0.0)
    for name, job in network_jobs.items():
        unseeded_recipe = job.recipe.model_copy(update={"seed": 0})
        if unseeded_recipe not in seconds_by_recipe:
            seconds_by_recipe[unseeded_recipe] = _estimate_job_seconds(job)
        seconds_by_name[name] = seconds_by_recipe[unseeded_recipe]
    if network_jobs:
        duration = format_duration(max(1, sum(seconds_by_name.values())))
        network_count = format_count(len(network_jobs), "network")
        log_progress(f"{network_count} to train. From scratch, that takes this machine about {duration}.")
    return seconds_by_name
