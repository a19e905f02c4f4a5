"""The entry point of a registered model, which MLflow's `load_model` and `models serve` call."""

from collections.abc import Collection, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import BAD_REQUEST, MlflowException

from .errors import UserError
from .forecasters.artifact import ModelArtifact
from .trained_model import TrainedModel

# MLflow's CSV parser reads 0700 as 700 and NA as missing. An input schema would not prevent the latter, and would
# discard the index and every column that it does not list, such as those of yfinance.
TEXT_PREFIX = "'"
TICKER_REMEDY = f"In CSV, write a ticker such as 0700 or NA as {TEXT_PREFIX}0700 or {TEXT_PREFIX}NA. In JSON, quote it."
MIN_NUMERIC_TICKER = 1000  # a smaller number has lost leading zeros


class InvalidRequestError(MlflowException, UserError):
    """An error that MLflow's server returns with status 400. It withholds the message of any other type."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, BAD_REQUEST, reason=reason)  # the server prefixes the request to `message`


def _convert_to_frame(model_input: Any) -> pd.DataFrame:
    """Return `model_input` as a DataFrame. The JSON layouts `inputs` and `instances` may give cells as 0-d arrays."""
    if isinstance(model_input, pd.DataFrame):
        return model_input
    try:
        frame = pd.DataFrame(model_input)
    except (TypeError, ValueError) as error:
        raise UserError(f"The request is not a table with the same columns in every row: {error}.") from None
    return frame.map(lambda cell: cell[()] if isinstance(cell, np.ndarray) else cell)


def _find_label(frame: pd.DataFrame, *names: str) -> Any:
    """Return the label in `frame` that is one of `names` in any letter case, or None if there is none."""
    texts = ("".join(map(str, label)) if isinstance(label, tuple) else str(label) for label in frame.columns)
    labels = [label for label, text in zip(frame.columns, texts, strict=True) if text.strip().lower() in names]
    if len(labels) > 1:
        raise UserError(f"The columns {labels} are all read as {names[0]}. Keep one.")
    return labels[0] if labels else None


def _restore_ticker(value: Any, known_tickers: Collection[str]) -> str:
    """Return the ticker that a parser has read as `value`. A number selects one of `known_tickers`, if it can."""
    if isinstance(value, str | bool | np.bool_):
        return str(value).removeprefix(TEXT_PREFIX)
    if pd.isna(value) is True:
        raise UserError(f"A ticker is blank. {TICKER_REMEDY}")
    if isinstance(value, Real) and float(value).is_integer():
        number = int(float(value))
        matching_tickers = [ticker for ticker in known_tickers if ticker.isdecimal() and int(ticker) == number]
        if len(matching_tickers) == 1:
            return matching_tickers[0]
        if not matching_tickers and number >= MIN_NUMERIC_TICKER:
            return str(number)
    raise UserError(f"The ticker {value} was not read as text, and may have lost leading zeros. {TICKER_REMEDY}")


def _restore_tickers(frame: pd.DataFrame, known_tickers: Collection[str]) -> tuple[pd.DataFrame, set[str]]:
    """Return `frame` with its tickers as text, and those numeric tickers that `known_tickers` cannot confirm."""
    if (label := _find_label(frame, "ticker", "symbol")) is None:
        return frame, set()
    codes, values = frame[label].factorize(use_na_sentinel=False)
    tickers = [_restore_ticker(value, known_tickers) for value in values]
    numeric_tickers = {
        ticker for ticker, value in zip(tickers, values, strict=True) if ticker.isdecimal() and isinstance(value, Real)
    }
    frame = frame.copy(deep=False)
    frame[label] = np.array(tickers, object)[codes]
    return frame, numeric_tickers - set(known_tickers)


def _split_option_column(frame: pd.DataFrame, name: str) -> tuple[pd.DataFrame, list[Any]]:
    """Return `frame` without any column `name`, and that column's distinct numbers. CSV cannot carry `params`."""
    if (label := _find_label(frame, name)) is None:
        return frame, []
    try:
        return frame.drop(columns=[label]), pd.to_numeric(frame[label].dropna()).unique().tolist()
    except (TypeError, ValueError) as error:
        raise UserError(f"The column {name} must hold numbers: {error}.") from None


def _replace_missing_values(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with None for each missing value, because MLflow would write NaN, which is not valid JSON."""
    names = rows.columns[rows.isna().any()]
    return rows.assign(**{name: rows[name].astype(object).where(rows[name].notna(), None) for name in names})


class PyfuncModel:
    def __init__(self, artifact: ModelArtifact) -> None:
        self.model = TrainedModel(artifact)
        self.known_tickers = {*artifact.metadata.get("tickers", ()), *artifact.serving}

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Return the forecast from each ticker's last bar, with a row for each horizon and field.

        The horizons are the `horizon` column of `model_input`, else `params["horizons"]`, else `params["horizon"]`.
        The levels are the `quantiles` column, else `params["quantiles"]`, else the model's own.
        """
        try:
            return self._predict_frame(_convert_to_frame(model_input), params or {})
        except UserError as error:
            raise InvalidRequestError(str(error)) from None

    def _predict_frame(self, frame: pd.DataFrame, params: Mapping[str, Any]) -> pd.DataFrame:
        if not frame.select_dtypes(object, exclude="str").map(pd.api.types.is_scalar).all(axis=None):
            raise UserError(
                "A cell of the request is a list or an object. Give one value in each, and a row for each bar."
            )
        frame, column_horizons = _split_option_column(frame, "horizon")
        frame, column_levels = _split_option_column(frame, "quantiles")
        horizons = column_horizons or params.get("horizons") or params.get("horizon", 1)
        frame, unconfirmed_tickers = _restore_tickers(frame, self.known_tickers)
        rows = self.model.predict_next(frame, horizons, quantiles=column_levels or params.get("quantiles") or None)
        if unconfirmed_tickers:
            doubts = (rows["doubts"] + "; the ticker was read as a number, without any leading zeros").str.lstrip("; ")
            rows["doubts"] = rows["doubts"].mask(rows["ticker"].isin(unconfirmed_tickers), doubts)
        return _replace_missing_values(rows)


def _load_pyfunc(path: str) -> PyfuncModel:
    return PyfuncModel(ModelArtifact.load(Path(path)))
