"""A DataFrame as a source, for the flows that are called from Python."""

from dataclasses import replace

import pandas as pd

from model.data.earnings import add_point_in_time_earnings
from model.data.frames import DEFAULT_TICKER, NEXT_EARNINGS_COLUMN, split_by_ticker
from model.errors import UserError

from .market_data import MarketData, PriceHistory
from .names import MARKET_INPUT_NAMES, normalize_ticker
from .source import CachePredicate, Source


class DataFrameArgument(str):
    """A source name that carries a DataFrame.

    Prefect sends a flow's arguments to its server, which accepts no DataFrame. The server receives only the name.
    """

    frame: pd.DataFrame

    def __new__(cls, frame: pd.DataFrame) -> DataFrameArgument:
        argument = super().__new__(cls, DataFrameSource.name)
        argument.frame = frame
        return argument


class DataFrameSource(Source):
    name = "dataframe"

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame

    def _read_market_data(self, tickers: list[str], refresh: bool, is_cache_sufficient: CachePredicate) -> MarketData:
        default_ticker = tickers[0] if len(tickers) == 1 else DEFAULT_TICKER
        rows_by_ticker = {
            normalize_ticker(ticker or default_ticker): rows for ticker, rows in split_by_ticker(self.frame).items()
        }

        def load_history(ticker: str) -> PriceHistory:
            if ticker not in rows_by_ticker:
                available_tickers = ", ".join(list(rows_by_ticker)[:10])
                raise UserError(f"The frame does not hold this ticker. It holds {available_tickers}.")
            rows = rows_by_ticker[ticker]
            history = self._build_and_cache_history(ticker, rows.drop(columns=NEXT_EARNINGS_COLUMN, errors="ignore"))
            if NEXT_EARNINGS_COLUMN in rows:
                sessions = history.calendar.schedule.index
                bars = add_point_in_time_earnings(history.bars, rows[NEXT_EARNINGS_COLUMN], sessions)
                return replace(history, bars=bars)
            return history

        market_rows = {
            name: [rows_by_ticker[name].drop(columns=NEXT_EARNINGS_COLUMN, errors="ignore")]
            for name in MARKET_INPUT_NAMES
            if name in rows_by_ticker
        }
        return replace(self._load_tickers(tickers or rows_by_ticker, load_history), market_rows=market_rows)

    def _read_available_histories(
        self, tickers: list[str], is_cache_sufficient: CachePredicate
    ) -> dict[str, PriceHistory]:
        return self.load().histories  # passing `tickers` could assign rows without a ticker to an unrelated one

    def _format_split_remedy(self, ticker: str, ratios_by_date: object) -> str:
        return "Give adjusted prices, or an Adj Close column."
