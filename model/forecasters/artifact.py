"""The storage format of a trained model: weights in safetensors and metadata in JSON, with no pickle."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from ..data.bars import BarsByTicker
from ..data.earnings import EarningsCalendar
from ..data.stored_history import StoredHistory, encode_history
from ..errors import UserError, check_format_version
from ..symbols import format_ticker_list
from .forecast import Parameters
from .forecaster import Baseline, FittedForecaster
from .migration import migrate_forecaster
from .plugins.forecaster import PluginForecaster
from .registry import get_forecaster

FORMAT_VERSION = 3  # formats 1 and 2 store no Architecture, and format 1 no checksum
ANY_TICKER = ""  # the key of a forecaster that serves all tickers
EARNINGS_TICKERS_KEY = "tickers_with_earnings"  # in the metadata
CONFIG_FILE_NAME, WEIGHTS_FILE_NAME = "config.json", "weights.safetensors"

ForecastersByTicker = dict[str, FittedForecaster]


class CorruptModelError(UserError):
    pass


@dataclass(frozen=True)
class ModelArtifact:
    serving: ForecastersByTicker
    baseline: ForecastersByTicker  # the reference for the live record
    metadata: dict[str, Any]  # the recipe, tickers and periods
    history: StoredHistory = field(default_factory=dict, repr=False)

    @property
    def exogenous_names(self) -> list[str]:
        """The exogenous series that the forecasters need. All forecasters of a role need the same ones."""
        forecasters = (next(iter(by_ticker.values())) for by_ticker in (self.serving, self.baseline) if by_ticker)
        return list(dict.fromkeys(name for forecaster in forecasters for name in forecaster.exogenous_names))

    @property
    def has_plugin(self) -> bool:
        """Whether it serves a plug-in, whose code may hold state that another process lacks."""
        return any(isinstance(fitted.forecaster, PluginForecaster) for fitted in self.serving.values())

    def get_forecaster(self, ticker: str | None, bars: pd.DataFrame) -> FittedForecaster:
        return _resolve_forecaster(self.serving, ticker, bars)

    def get_baseline(self, ticker: str | None, bars: pd.DataFrame) -> FittedForecaster:
        return _resolve_forecaster(self.baseline, ticker, bars)

    def select_ticker(self, ticker: str) -> "ModelArtifact":
        """Return a model with the same forecasters for `ticker`, which is quick to send to another process."""
        serving, baseline = (
            {ticker: forecasters[ticker]} if ticker in forecasters else forecasters
            for forecasters in (self.serving, self.baseline)
        )
        return ModelArtifact(serving, baseline, {})

    def save(self, directory: Path) -> None:
        forecasters_by_role = {"serving": self.serving, "baseline": self.baseline}
        weights = {
            f"{role}/{ticker}/{name}": np.ascontiguousarray(array)
            for role, forecasters in forecasters_by_role.items()
            for ticker, fitted_forecaster in forecasters.items()
            for name, array in fitted_forecaster.parameters.items()
        }
        weights |= {f"history/{ticker}/bars": np.frombuffer(bars, np.uint8) for ticker, bars in self.history.items()}
        names_by_role = {
            role: {ticker: fitted_forecaster.forecaster.name for ticker, fitted_forecaster in forecasters.items()}
            for role, forecasters in forecasters_by_role.items()
        }
        weight_bytes = safetensors.numpy.save(weights)
        checksum = hashlib.sha256(weight_bytes).hexdigest()
        config = {"format": FORMAT_VERSION, "sha256": checksum, **names_by_role, "facts": self.metadata}
        directory.mkdir(parents=True, exist_ok=True)
        (directory / WEIGHTS_FILE_NAME).write_bytes(weight_bytes)
        (directory / CONFIG_FILE_NAME).write_text(json.dumps(config, indent=1))

    @classmethod
    def load(cls, directory: Path) -> "ModelArtifact":
        config = json.loads((directory / CONFIG_FILE_NAME).read_text())
        check_format_version("This model", config["format"], FORMAT_VERSION)
        weight_bytes = (directory / WEIGHTS_FILE_NAME).read_bytes()
        if config["format"] > 1 and hashlib.sha256(weight_bytes).hexdigest() != config["sha256"]:
            raise CorruptModelError("weights.safetensors does not match the checksum in config.json")
        parameters_by_role: dict[str, dict[str, Parameters]] = {
            role: {ticker: {} for ticker in config[role]} for role in ("serving", "baseline")
        }
        history = {}
        for key, array in safetensors.numpy.load(weight_bytes).items():
            role, *ticker_parts, name = key.split("/")
            if role == "history":
                history["/".join(ticker_parts)] = array.tobytes()
            elif np.isfinite(array).all():
                parameters_by_role[role]["/".join(ticker_parts)][name] = array.copy()
            else:
                raise CorruptModelError(f"the array {key!r} in weights.safetensors has non-finite values")

        def create_forecaster(name: str, parameters: Parameters) -> FittedForecaster:
            if config["format"] < FORMAT_VERSION:
                name, parameters = migrate_forecaster(name, parameters)
            return FittedForecaster(get_forecaster(name), parameters)

        serving, baseline = (
            {ticker: create_forecaster(name, parameters_by_ticker[ticker]) for ticker, name in config[role].items()}
            for role, parameters_by_ticker in parameters_by_role.items()
        )
        return cls(serving, baseline, config["facts"], history)


def _resolve_forecaster(forecasters: ForecastersByTicker, ticker: str | None, bars: pd.DataFrame) -> FittedForecaster:
    """Return the forecaster of `ticker`. If `forecasters` lacks it, fit the baseline on `bars` or use the only one."""
    if ticker in forecasters:
        return forecasters[ticker]
    default_forecaster = next(iter(forecasters.values()))
    if ticker is None and len(forecasters) > 1:
        raise UserError("This model was fitted ticker by ticker, so its input needs a `ticker` column.")
    if ticker is not None and isinstance(default_forecaster.forecaster, Baseline):
        default_forecaster.forecaster.check_bar_count(len(bars))
        return default_forecaster.forecaster.fit_horizons(bars)
    if len(forecasters) > 1:
        raise UserError(
            f"This model has a network for each of {format_ticker_list(list(forecasters))}, and none for this ticker. "
            "Check its spelling, or train a model that includes it."
        )
    return default_forecaster


def build_artifact(
    serving: ForecastersByTicker,
    baseline: ForecastersByTicker,
    metadata: dict[str, Any],
    bars_by_ticker: BarsByTicker,
    market_bars: BarsByTicker,
) -> ModelArtifact:
    """Return a model that stores `bars_by_ticker` and `market_bars` if it forecasts ranges, which depend on them."""
    has_ranges = any(fitted.forecaster.loss == "pinball" for fitted in serving.values())
    earnings_tickers = [
        ticker for ticker, bars in bars_by_ticker.items() if not EarningsCalendar.from_bars(bars).is_undated.all()
    ]
    history = encode_history({**market_bars, **bars_by_ticker}) if has_ranges else {}
    return ModelArtifact(serving, baseline, metadata | {EARNINGS_TICKERS_KEY: earnings_tickers}, history)
