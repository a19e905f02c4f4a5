"""The description that a range model stores with its weights. Prediction reads it, and no constant of the training."""

from functools import lru_cache

import numpy as np
from pydantic import BaseModel

from .forecast import Parameters

ARCHITECTURE_KEY = "architecture"  # among a model's parameters


class Calibration(BaseModel, frozen=True):
    """The learning rates of the online calibration, at one session. The field names are stored."""

    shift_rate: float  # of each quantile's shift
    shared_rate: float  # of the scale that the fields share; high, to follow regime changes
    side_rate: float = 0.0  # of the scale of each field's lower and upper side
    tail_rate: float = 0.0  # of the scale of each field's 1% and 99% quantiles
    shared_weights: tuple[float, ...] = (1, 1, 1, 1)  # of each field's misses in the shared scale
    shifts_median: bool = True  # whether the medians of the open and close shift too
    # Each rate is divided by a power of the horizon, as longer outcomes overlap and are delayed.
    shift_exponent: float = 0.5
    scale_exponent: float = 0.8  # of `shared_rate` and `side_rate`
    tail_exponent: float = 0.8
    next_session_weight: float = 0.0  # the part of the next session's shared log scale that longer horizons take


class TermStructure(BaseModel, frozen=True):
    """The rules that relate a model's horizons. The field names are stored."""

    calibrated_horizons: tuple[int, ...]  # the corrections of the others are interpolated
    daily_drift: float  # the median log return of a share
    min_growth_exponent: float  # without earnings, a range grows at least as this power of the horizon


class Architecture(BaseModel, frozen=True):
    """The field names are stored. A model of a baseline has only `calibration` and `term_structure`."""

    calibration: Calibration
    term_structure: TermStructure | None = None  # without it, each horizon is forecast on its own
    feature_names: tuple[str, ...] = ()  # the inputs of the LSTMs and of the heads
    market_feature_names: tuple[str, ...] = ()  # inputs of the heads only
    horizon_feature_names: tuple[str, ...] = ()  # of earnings; a model without them ignores earnings dates
    head_horizons: tuple[int, ...] = ()
    head_scales: tuple[float, ...] = ()  # a factor on each head's weights
    imputes_ranges: bool = False  # whether the features of close-only bars are from `impute_ranges`
    has_market_training: bool = False  # whether its training bars had market inputs

    def encode(self) -> np.ndarray:
        """Return the JSON as an array of bytes, which can be stored with the weights."""
        return np.frombuffer(self.model_dump_json().encode(), np.uint8).copy()


@lru_cache(maxsize=16)
def _parse_architecture(json_bytes: bytes) -> Architecture:
    return Architecture.model_validate_json(json_bytes)


def read_architecture(parameters: Parameters) -> Architecture:
    return _parse_architecture(parameters[ARCHITECTURE_KEY].tobytes())
