"""The names of MLflow runs, which show the options that differ from their defaults."""

from collections.abc import Sequence
from pathlib import Path

from model.recipe import Grid, Recipe

MAX_LISTED_VALUE_COUNT = 4


def format_option_labels(**values_by_option: object) -> list[str]:
    """Return OPTION=VALUE for each value that is not None or an empty list. A long list is abbreviated."""
    labels = []
    for option, value in values_by_option.items():
        texts = list(map(str, value)) if isinstance(value, list | tuple) else [] if value is None else [str(value)]
        if len(texts) > MAX_LISTED_VALUE_COUNT:
            texts = [*texts[:2], "...", texts[-1]]
        if texts:
            labels.append(f"{option}={','.join(texts)}")
    return labels


def format_recipe_labels(recipe: Recipe) -> list[str]:
    """Return the name and size of `recipe`, and its other options that are not defaults."""
    defaults = Recipe(recipe=recipe.recipe, layers=recipe.layers, hidden=recipe.hidden)
    changed_options = {option: value for option, value in recipe if value != getattr(defaults, option)}
    size_labels = [] if recipe.is_plugin else [recipe.size_label]
    return [recipe.recipe, *size_labels, *format_option_labels(**changed_options)]


def format_grid_labels(grid: Grid) -> list[str]:
    return format_option_labels(**dict(grid))


def format_horizon_labels(horizons: Sequence[int], default_horizons: Sequence[int] = (1,)) -> list[str]:
    return [] if list(horizons) == list(default_horizons) else format_option_labels(horizon=list(horizons))


def format_covariate_labels(earnings: str | None, inputs: Sequence[str] | None, market: str | None) -> list[str]:
    """Return the labels of the covariate options that are given, with each path shortened to its last component."""
    return format_option_labels(
        earnings=Path(earnings).name if earnings else None,
        inputs=[Path(name).name for name in inputs or () if name],
        market=None if market is None else Path(market).name or "none",
    )


def join_labels(name: str, *labels: str) -> str:
    """Return `name`, followed by those of `labels` that it does not have yet."""
    words = name.replace("recipe=", "").split()
    return " ".join([name, *(label for label in labels if label not in words)])
