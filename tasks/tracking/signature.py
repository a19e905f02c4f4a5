"""The input example and the signature of a registered model."""

import numpy as np
import pandas as pd
lazy from mlflow.models import ModelSignature
lazy from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from model.data.frames import NEXT_EARNINGS_COLUMN
from model.forecasters.artifact import ModelArtifact
from model.forecasters.forecast import QUANTILE_COLUMNS
lazy from model.serving import PyfuncModel

EXAMPLE_TICKER, EXAMPLE_END_DATE, EXAMPLE_BAR_COUNT = "EXAMPLE", "2024-10-31", 250
EARNINGS_INTERVAL = 63  # sessions
# `infer_signature` would warn about the integer column `horizon`.
_COLUMN_TYPES_BY_KIND = {"b": "boolean", "i": "long", "f": "double", "M": "datetime"}


def build_input_example(artifact: ModelArtifact) -> pd.DataFrame:
    """Return a request that `artifact` can answer. Its bars are a random walk, because prices may be licensed."""
    ticker, fitted_forecaster = next(iter(artifact.serving.items()))
    bar_count = max(EXAMPLE_BAR_COUNT, fitted_forecaster.forecaster.min_forecast_bar_count)
    dates = pd.bdate_range(end=EXAMPLE_END_DATE, periods=bar_count)
    generator = np.random.default_rng(0)
    returns, gaps, upper_wicks, lower_wicks = generator.normal(0, [[0.01], [0.003], [0.005], [0.005]], (4, bar_count))
    close = 100 * np.exp(returns.cumsum())
    open_ = close * np.exp(gaps - returns)
    sessions_to_earnings = EARNINGS_INTERVAL - (np.arange(bar_count) + 30) % EARNINGS_INTERVAL
    columns = {
        "ticker": ticker or EXAMPLE_TICKER,
        "date": dates.strftime("%Y-%m-%d"),
        "open": open_,
        "high": np.maximum(open_, close) * np.exp(abs(upper_wicks)),
        "low": np.minimum(open_, close) / np.exp(abs(lower_wicks)),
        "close": close,
        "volume": generator.integers(800_000, 1_200_000, bar_count),
        NEXT_EARNINGS_COLUMN: np.busday_offset(dates.to_numpy("M8[D]"), sessions_to_earnings).astype(str),
    }
    exogenous_columns = {name: generator.lognormal(0, 0.1, bar_count) for name in artifact.exogenous_names}
    example = pd.DataFrame(columns | exogenous_columns).round(2)
    # MLflow compares the labels with a range, which pandas deprecates for the dtype str.
    return example.set_axis(example.columns.astype(object), axis=1)


def build_signature(artifact: ModelArtifact, input_example: pd.DataFrame) -> ModelSignature:
    """Return the parameters of `artifact`, and the schema of its reply to `input_example`.

    There is no input schema, because MLflow would discard the index and every column that the schema does not list.
    """
    optional_names = {"ticker", *QUANTILE_COLUMNS}  # a request may name no ticker, and other levels
    reply = PyfuncModel(artifact).predict(input_example)
    column_types = {str(name): _COLUMN_TYPES_BY_KIND.get(dtype.kind, "string") for name, dtype in reply.dtypes.items()}
    output_schema = Schema([ColSpec(column_types[name], name, name not in optional_names) for name in column_types])
    parameters = [
        ParamSpec("horizon", "long", 1),
        ParamSpec("horizons", "long", [], (-1,)),  # a parameter is either a scalar or a list
        ParamSpec("quantiles", "double", [], (-1,)),
    ]
    return ModelSignature(outputs=output_schema, params=ParamSchema(parameters))
