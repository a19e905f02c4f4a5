"""Descriptions for the models of formats 1 and 2, which stored none. With them, they give their original forecasts."""

import numpy as np

from ..features.earnings import MULTIPLICATIVE_FEATURE_NAMES
from .architecture import ARCHITECTURE_KEY, Architecture, Calibration
from .calibrated.heads import build_output_loadings
from .forecast import Parameters

_CALIBRATION = Calibration(shift_rate=0.001, shared_rate=0.03)
_FORMAT_1_FEATURE_NAMES = (
    "open_move", "high_move", "low_move", "close_move", "true_range", "high_to_low", "gap_size", "close_move_size",
    "volume", "range_of_days", "range_of_weeks", "range_of_months", "range_level", "trend_of_days", "trend_of_months",
    "recent_gap_share", "recent_close_share", "usual_open_share", "usual_high_share", "usual_low_share",
    "usual_close_share", "monday", "thursday", "before_weekend", "after_holiday", "echo_quarter", "echo_52_weeks",
    "echo_53_weeks", "echo_2_and_3_quarters", "echo_2_years", "echo_near_quarter", "echo_near_year",
    "echo_all_quarters", "echo_all_quarters_week_off", "echo_all_quarters_days_off", "recent_event",
)  # fmt: skip


def _decode_names(array: np.ndarray) -> tuple[str, ...]:
    return tuple(array.tobytes().decode().split("\n"))


def _describe_network(parameters: Parameters, architecture: Architecture, loadings: np.ndarray) -> Parameters:
    """Return `parameters` with `architecture` and `loadings`, and with empty weights for the inputs that they lack."""
    member_count, head_count, _, output_count = parameters["W"].shape
    no_weights = np.zeros((member_count, head_count, 0, output_count), np.float32)
    weights = {name: array for name, array in parameters.items() if not name.endswith("feature_names")}
    description = {"loadings": loadings, ARCHITECTURE_KEY: architecture.encode()}
    return {"W_reports": no_weights, "W_market": no_weights} | weights | description


def _migrate_format_1_network(parameters: Parameters) -> Parameters:
    """Return the current form of `parameters`, which have one head, seven levels, and no earnings features."""
    architecture = Architecture(
        calibration=_CALIBRATION, feature_names=_FORMAT_1_FEATURE_NAMES, head_horizons=(1,), head_scales=(1.0,)
    )
    head = {"W": parameters["W"][:, None], "b": parameters["b"][:, None], "shape": parameters["shape"][None]}
    return _describe_network(parameters | head, architecture, build_output_loadings([0.7, 1.3, 1.6], ()))


def _migrate_format_2_network(parameters: Parameters) -> Parameters:
    stored_names = parameters.get("horizon_feature_names")
    architecture = Architecture(
        calibration=_CALIBRATION,
        feature_names=_decode_names(parameters["feature_names"]),
        horizon_feature_names=MULTIPLICATIVE_FEATURE_NAMES if stored_names is None else _decode_names(stored_names),
        head_horizons=(1, 5, 20),
        head_scales=(1.0, 0.4, 0.15),
    )
    return _describe_network(parameters, architecture, build_output_loadings([0.7, 1.3, 1.6, 2.3]))


def migrate_forecaster(name: str, parameters: Parameters) -> tuple[str, Parameters]:
    """Return the current name and parameters of a forecaster in a model of format 1 or 2."""
    match name:
        case "calibrated":
            return name, _migrate_format_1_network(parameters)
        case "calibrated_v2":
            return "calibrated", _migrate_format_2_network(parameters)
        case "linear":
            return name, _migrate_format_2_network(parameters)
        case "har_online":
            return name, parameters | {ARCHITECTURE_KEY: Architecture(calibration=_CALIBRATION).encode()}
    return name, parameters
