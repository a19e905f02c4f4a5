"""Files of forecasts that were made elsewhere, and the nextbar training that may have produced one."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from model.data.bars import BarsByTicker
from model.data.earnings import SESSIONS_TO_EARNINGS
from model.data.exogenous import list_exogenous_names
from model.evaluation.external_forecasts import ExternalForecasts, list_quantile_columns, split_by_model
from model.evaluation.periods import Period, Split
from model.features.market import get_market_mask
from model.recipe import Recipe, parse_period
from model.scoring import SourceTraining

from ..sources.files.dated_table import prefix_errors_with_path
from ..sources.files.forecast_file import read_forecasts
from ..sources.market_data import MarketData
from ..sources.names import normalize_source_name
from ..storage.digest import compute_rows_digest
from ..storage.frames import is_saved_frame
from ..tracking.client import search_all_runs
from .run_logging import ROWS_DIGEST_TAG


@dataclass(frozen=True)
class ForecastFile:
    path: Path
    rows: pd.DataFrame
    default_name: str  # of a model that the rows do not name

    @classmethod
    def from_path(cls, raw_path: str, date_format: str | None, frame_name: str) -> ForecastFile:
        """Return the file at `raw_path`, named by its stem, or by `frame_name` if it is the copy of a DataFrame."""
        path = Path(normalize_source_name(raw_path))
        return cls(path, read_forecasts(path, date_format), frame_name if is_saved_frame(path) else path.stem)

    @property
    def tickers(self) -> list[str]:
        return list(self.rows["ticker"].dropna().unique()) if "ticker" in self.rows else []

    @property
    def has_quantiles(self) -> bool:
        return bool(list_quantile_columns(self.rows))

    def split_by_model(self, market: MarketData) -> list[ExternalForecasts]:
        with prefix_errors_with_path(self.path):
            return split_by_model(self.rows, market.tickers, self.default_name)


def _has_same_inputs(parameters: dict[str, str], bars_by_ticker: BarsByTicker) -> bool:
    """Return whether `bars_by_ticker` have the kinds of input that a training's MLflow `parameters` name."""
    all_bars = list(bars_by_ticker.values())
    inputs = {
        "inputs": ",".join(list_exogenous_names(all_bars[0])) or None,
        "earnings_dates": any(SESSIONS_TO_EARNINGS in bars for bars in all_bars),
        "market_inputs": any(get_market_mask(bars).any() for bars in all_bars),
    }
    return all(parameters.get(name, str(value)) == str(value) for name, value in inputs.items())


def find_source_training(rows: pd.DataFrame, bars_by_ticker: BarsByTicker) -> SourceTraining | None:
    """Return the run of `train` that produced the forecast `rows`, or None if MLflow has none."""
    matching_runs = search_all_runs(f"tags.`{ROWS_DIGEST_TAG}` = '{compute_rows_digest(rows)}'", max_results=1)
    if not matching_runs:
        return None
    parameters = {name: value for name, value in matching_runs[0].data.params.items() if value != "None"}
    validation = Period(*parse_period(parameters["validation"])) if "validation" in parameters else None
    options = {name: parameters[name] for name in parameters.keys() & Recipe.model_fields.keys() - {"train", "test"}}
    # No baseline of a point forecast uses those inputs.
    has_same_inputs = not list_quantile_columns(rows) or _has_same_inputs(matching_runs[0].data.params, bars_by_ticker)
    split = Split(Period(*parse_period(parameters["train"])), validation)
    return SourceTraining(split, Recipe(**options), has_same_inputs)
