"""The interface of a forecaster in another package. docs/plugins.md is its guide.

The package names a module, or any object with the methods of `Plugin`, in its pyproject.toml:

    [project.entry-points."nextbar.forecasters"]
    NAME = "its_module"

The plug-in may also have the attribute `HORIZONS`, the horizons at which it is fitted, which must include 1. The
types below are only for annotations: nextbar checks no instance's class, so a plug-in need not import nextbar.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

DEFAULT_HORIZONS = (1, 5, 20, 63)

# A fitted model. Each value is a NumPy array or a number, bytes, or a str. It is stored without pickle.
State = Mapping[str, Any]


@dataclass(frozen=True)
class TrainingSet:
    """The training period of all tickers, for one horizon."""

    # By ticker, with an ascending date index. Each frame has the same columns: open, high, low, close, volume, and any
    # covariates. Row t holds only what was known at the close of day t.
    bars: Mapping[str, pd.DataFrame]
    # By ticker, with the index of its bars, and the columns open, high, low and close. Row t is log(price / close of
    # day t) of the bar of the next `horizon` sessions, or NaN where that is unknown, as in the last `horizon` rows.
    targets: Mapping[str, pd.DataFrame]
    horizon: int  # in sessions
    levels: NDArray[np.float64]  # of the quantiles to predict, ascending
    seed: int


class Plugin(Protocol):
    def fit(self, training: TrainingSet) -> State:
        """Return one model for all tickers. It is called once for each horizon."""

    def predict(self, state: State, bars: pd.DataFrame, horizon: int) -> ArrayLike:
        """Return the quantiles of the targets, for each row of one ticker's `bars`, from the `state` of `horizon`.

        The shape is (day, level) for the close alone, or (day, field, level) for the open, high, low and close. A row
        must depend only on the bars up to its day. The first rows may be NaN, while rolling windows fill.
        """
