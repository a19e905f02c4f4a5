"""Pipeline step: train one curriculum stage, with checkpoints and each epoch's loss in MLflow, or a plug-in."""

import copy
import time
from typing import Any

from model.fitting import fit_network, fit_recipe, share_training_data
from model.forecasters.forecaster import FittedForecaster
from model.training.curriculum import Epoch, Trainer
from model.training.dataset import SlidingWindows, TrainingData

from .experiments.cancellation import raise_if_cancelled
from .experiments.job import TrainingJob
from .experiments.training_session import resume_from_checkpoint
from .reporting.progress import ProgressBar, log_progress, log_to_prefect
from .servers.task_options import task
from .tracking import checkpoints
from .tracking.runs import Run

CHECKPOINT_INTERVAL_SECONDS = 1.0  # the minimum within a stage; an epoch can be as short as 20 ms


def _format_stage(trainer: Trainer, window_length: int) -> str:
    window_lengths = sorted(set(trainer.schedule))
    return f"stage {window_lengths.index(window_length) + 1}/{len(window_lengths)} (window {window_length})"


def _format_status(trainer: Trainer, window_length: int) -> str:
    epoch_number = len(trainer.history) - trainer.schedule.index(window_length) + 1
    epoch = f"epoch {epoch_number}/{trainer.schedule.count(window_length)}"
    loss = f", loss {trainer.history[-1].loss:.3g}" if trainer.history else ""
    return f"{_format_stage(trainer, window_length)}, {epoch}{loss}"


def _log_epochs(run: Run, history: list[Epoch], logged_epoch_count: int, metric_prefix: str) -> None:
    points = []
    for epoch_number, epoch in enumerate(history[logged_epoch_count:], logged_epoch_count + 1):
        metrics = {"loss": epoch.loss, "stage": epoch.length, "validation_loss": epoch.validation}
        points += [(metric_prefix + name, value, epoch_number) for name, value in metrics.items() if value is not None]
    run.log_metric_points(points)


def _format_task_run_name(parameters: dict[str, Any]) -> str:
    return f"train_stage window={parameters['windows'].length} {parameters['job'].label}"


@task(task_run_name=_format_task_run_name)
def train_stage(
    windows: SlidingWindows,
    previous_trainer: Trainer,
    job: TrainingJob,
    run: Run,
    progress_bar: ProgressBar,
    metric_prefix: str = "",
) -> tuple[Trainer, FittedForecaster]:
    """Return the trainer after its epochs at the length of `windows`, and the forecaster with its weights.

    `previous_trainer` is not changed. Epochs that it restored from a checkpoint are skipped. `metric_prefix` precedes
    the MLflow metric names, for a `run` that trains twice.
    """
    trainer = copy.deepcopy(previous_trainer)
    progress_bar.eta_estimator.restart_at(trainer.count_time_steps(len(trainer.history)))
    # Another version's checkpoint is valid only after this version has reproduced its losses at every window length.
    is_last_stage = windows.length == job.recipe.window
    unverified_checkpoints = checkpoints.load_other_version_checkpoints(run) if is_last_stage else []
    logged_epoch_count, last_save_time = run.get_last_logged_step(f"{metric_prefix}loss"), time.monotonic()

    def save_progress() -> None:
        nonlocal logged_epoch_count, last_save_time
        checkpoints.save_checkpoint(run, job.key, trainer)
        _log_epochs(run, trainer.history, logged_epoch_count, metric_prefix)
        logged_epoch_count, last_save_time = max(logged_epoch_count, len(trainer.history)), time.monotonic()

    def record_step() -> None:
        raise_if_cancelled()
        progress_bar.record_step(windows.length, _format_status(trainer, windows.length))

    for _ in trainer.run_stage(windows, record_step):
        for checkpoint in unverified_checkpoints:
            if trainer.has_reproduced(checkpoint.history):
                resume_from_checkpoint(job, trainer, checkpoint, progress_bar.eta_estimator)
        if time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS:
            save_progress()
    if len(trainer.history) > logged_epoch_count:
        save_progress()

    loss = [epoch.loss for epoch in trainer.history if epoch.length == windows.length][-1]
    stage = _format_stage(trainer, windows.length)
    log_to_prefect(f"{job.network_label}: {stage} ended with loss {loss:.3g}, {progress_bar.format_remaining_time()}.")
    return trainer, FittedForecaster(job.network, trainer.get_weights())


@task
def train_ablation(job: TrainingJob, network_data: TrainingData | None = None) -> FittedForecaster:
    """Return the baseline that is the network without its LSTMs. It trains in seconds, so it has no checkpoints.

    `network_data` is the network's training data, if that is already computed.
    """
    ablation = job.network.ablation
    assert ablation
    training_data = network_data and share_training_data(network_data, job.recipe, job.split, ablation)
    return fit_network(
        job.recipe, job.bars_by_ticker, job.split, ablation, lambda _: raise_if_cancelled(), training_data
    )


@task
def train_plugin(job: TrainingJob, run: Run, metric_prefix: str = "") -> FittedForecaster:
    """Return the fitted plug-in of `job`, which has passed the look-ahead check. Log the duration to `run`."""
    log_progress(f"{job.network_label}: fitting on {job.split.train}, and checking for look-ahead.")
    start_time = time.perf_counter()
    fitted_plugin = fit_recipe(job.recipe, job.bars_by_ticker, job.split, lambda _: raise_if_cancelled())
    run.log_metrics_and_tags({f"{metric_prefix}train_seconds": time.perf_counter() - start_time})
    return fitted_plugin
