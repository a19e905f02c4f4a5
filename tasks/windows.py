"""Pipeline step: build the sliding windows of each curriculum stage."""

from model.recipe import Recipe
from model.training.dataset import SlidingWindows, TrainingData, create_window_views

from .reporting.progress import log_to_prefect
from .servers.task_options import task


@task
def build_sliding_windows(training_data: TrainingData, recipe: Recipe) -> list[SlidingWindows]:
    """Return the windows of each stage of `recipe`, shortest first. They are views of `training_data`, not copies."""
    log_to_prefect(f"Window lengths: {', '.join(map(str, recipe.window_lengths))}.")
    return create_window_views(training_data, recipe.window_lengths, recipe.device)
