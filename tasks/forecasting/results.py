"""The values that the daily forecast's tasks pass to each other."""

from dataclasses import dataclass, field

import pandas as pd

from model.forecasters.artifact import ModelArtifact

from ..records.failures import TickerFailure
from ..records.notices import Notice
from ..sources.market_data import MarketData
from ..storage.ledger import LedgerSummary
from .champion import Champion
from .ledger_rows import merge_ledger_rows


@dataclass(frozen=True)
class RecordedLedger:
    rows: pd.DataFrame  # of the open partitions
    summary: LedgerSummary


@dataclass(frozen=True)
class ChampionForecasts:
    champion: Champion
    artifact: ModelArtifact | None = None  # the champion's, or None if it is unusable
    model_name: str | None = None  # the champion's URI or the fallback baseline's name; None if no ticker is eligible
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    ledger_horizons: list[int] = field(default_factory=list)
    failures: list[TickerFailure] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    @property
    def tickers(self) -> list[str]:
        """The tickers that have a forecast."""
        return list(self.rows["ticker"].unique()) if len(self.rows) else []

    def merge_into(self, ledger_rows: pd.DataFrame, market: MarketData) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return `ledger_rows` with the forecasts of `market`, and the rows to display, of all horizons."""
        if self.rows.empty:
            return ledger_rows, pd.DataFrame()
        is_ledger_horizon = self.rows["horizon"].isin(self.ledger_horizons)
        ledger_rows, displayed_rows = merge_ledger_rows(
            ledger_rows, self.rows[is_ledger_horizon], market.bars_by_ticker
        )
        other_rows = self.rows[~is_ledger_horizon].assign(entered=False)
        return ledger_rows, pd.concat([displayed_rows, other_rows]).sort_index()
