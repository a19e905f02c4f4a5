"""The `task` decorator with nextbar's defaults, and Prefect's retry options."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import prefect
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.utilities.annotations import quote

# Prefect's default cache policy would hash every DataFrame argument, and never have a hit.
task = partial(prefect.task, cache_policy=NO_CACHE, persist_result=False, result_serializer="json")


def hide_dependencies[T](value: T) -> T:
    """Return a task argument that the task receives as `value`, and that adds no edge to Prefect's graph."""
    return cast(T, quote(value))


def get_retry_options(error_type: type[Exception], delays: list[float]) -> dict[str, Any]:
    """Return the task options that retry on `error_type`, once after each of `delays` seconds."""

    def should_retry(_task: Any, _task_run: Any, state: Any) -> bool:
        return isinstance(state.data, error_type)

    return {"retries": len(delays), "retry_delay_seconds": delays or None, "retry_condition_fn": should_retry}


def run_with_retries[T](name: str, function: Callable[[], T], error_type: type[Exception], delays: list[float]) -> T:
    """Return the result of `function`, run as the task `name` with retries. Outside a flow, call it once."""
    if not FlowRunContext.get():
        return function()
    return task(function, name=name, **get_retry_options(error_type, delays))()
