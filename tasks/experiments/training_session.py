"""The resources that a training holds across its stages: the device, the initial state and the progress bar."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from model.fitting import create_trainer, get_precision_warning
from model.training.curriculum import Trainer
from model.training.dataset import SlidingWindows, TrainingData
from model.training.devices import use_device

from ..reporting.eta import EtaEstimator
from ..reporting.progress import ProgressBar, log_progress, show_progress_bar
from ..tracking.checkpoints import Checkpoint, load_checkpoint
from ..tracking.runs import Run
from .cancellation import raise_if_cancelled
from .job import TrainingJob


@contextmanager
def reserve_device(job: TrainingJob) -> Iterator[None]:
    """Wait for the device of `job`. On a GPU, all tasks that use the training's tensors must run inside this block."""
    with use_device(job.recipe.device, job.recipe.state_count):
        raise_if_cancelled()  # `use_device` can block until a CUDA stream is free
        if warning := get_precision_warning(job.recipe):
            log_progress(f"{job.network_label}: {warning}")
        yield


def resume_from_checkpoint(
    job: TrainingJob, trainer: Trainer, checkpoint: Checkpoint, eta_estimator: EtaEstimator
) -> None:
    trainer.restore_state(checkpoint.state, checkpoint.history)
    eta_estimator.restart_at(trainer.count_time_steps(len(trainer.history)))
    log_progress(f"{job.network_label}: resuming after epoch {len(trainer.history)}, counted over all stages.")


@contextmanager
def start_or_resume_training(
    job: TrainingJob, training_data: TrainingData, longest_windows: SlidingWindows, run: Run
) -> Iterator[tuple[Trainer, ProgressBar]]:
    """Yield a trainer with the checkpoint of `run` or else the initial weights, and its progress bar."""
    trainer = create_trainer(job.recipe, job.bars_by_ticker, job.split, job.network, training_data)
    eta_estimator = EtaEstimator(trainer.count_time_steps(), copy.deepcopy(trainer).estimate_seconds(longest_windows))
    if checkpoint := load_checkpoint(run, job.key):
        resume_from_checkpoint(job, trainer, checkpoint, eta_estimator)
    with show_progress_bar(job.network_label, run.url, eta_estimator) as progress_bar:
        yield trainer, progress_bar
