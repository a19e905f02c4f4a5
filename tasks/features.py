"""Pipeline step: compute the network's inputs and targets."""

from model.fitting import compute_training_data
from model.training.dataset import TrainingData

from .experiments.job import TrainingJob
from .reporting.progress import log_to_prefect
from .servers.task_options import task


@task
def compute_returns(job: TrainingJob) -> TrainingData:
    """Return the training period's percent returns, or for the calibrated recipe its features, with the targets."""
    training_data = compute_training_data(job.recipe, job.bars_by_ticker, job.split, job.network)
    row_count, input_count = training_data.arrays["inputs"].shape
    log_to_prefect(f"{job.label}: {row_count:,} rows of {input_count} inputs, from {job.split.train}.")
    return training_data
