"""Reuse of what is computed from one ticker's bars, between its horizons, its model and its baselines."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Concatenate

import numpy as np
import pandas as pd

# Each value holds the frame too, so that its id cannot be reused.
_results: ContextVar[dict[tuple[Any, ...], tuple[pd.DataFrame, Any]] | None] = ContextVar("results", default=None)


@contextmanager
def reuse_results() -> Iterator[None]:
    """Within the block, which must not modify any frame, a memoized function runs once for each set of arguments."""
    outer_results = _results.get()
    token = _results.set({} if outer_results is None else outer_results)
    try:
        yield
    finally:
        _results.reset(token)


def memoize_by_frame[**P, Result](
    function: Callable[Concatenate[pd.DataFrame, P], Result],
) -> Callable[Concatenate[pd.DataFrame, P], Result]:
    """Return `function`, memoized within `reuse_results` by its frame's identity and its other, hashable arguments."""

    @wraps(function)
    def call_once(bars: pd.DataFrame, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        if (results := _results.get()) is None:
            return function(bars, *args, **kwargs)
        if (key := (function, id(bars), args, *kwargs.items())) not in results:
            results[key] = bars, function(bars, *args, **kwargs)
        result = results[key][1]
        return result.copy() if isinstance(result, np.ndarray) else result  # callers modify arrays in place

    return call_once
