"""The tables that a list has received as DataFrames. It stores copies, because a later run may have no arguments."""

from ..storage.frames import copy_frame_for_list
from .lists import ForecastList


def store_list_frames(forecast_list: ForecastList) -> ForecastList:
    """Return `forecast_list` with a permanent copy of each covariate that was a DataFrame. Hold the list's lock."""
    paths = {
        "earnings": forecast_list.earnings and copy_frame_for_list(forecast_list.earnings, forecast_list.id),
        "inputs": [copy_frame_for_list(input_name, forecast_list.id) for input_name in forecast_list.inputs],
        "market": forecast_list.market and copy_frame_for_list(forecast_list.market, forecast_list.id),
    }
    return forecast_list.model_copy(update=paths)
