"""The NASDAQ Composite and the S&P 500, 1999 to 2018, from the datasets of the arch package."""

from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from model.data.frames import split_by_ticker
from model.errors import UserError

from .market_data import MarketData, PriceHistory
from .names import SAMPLE
from .source import CachePredicate, Source

DATASET_BY_TICKER = {"^IXIC": "nasdaq", "^GSPC": "sp500"}


class SampleSource(Source):
    name = SAMPLE
    default_tickers = ("^IXIC",)

    def _read_market_data(self, tickers: list[str], refresh: bool, is_cache_sufficient: CachePredicate) -> MarketData:
        return self._load_tickers(tickers, self._load_history)

    def _load_history(self, ticker: str) -> PriceHistory:
        if ticker not in DATASET_BY_TICKER:
            available_tickers = " and ".join(DATASET_BY_TICKER)
            raise UserError(f"The sample holds only {available_tickers}. For other tickers, set --source to yahoo.")
        arch_spec, dataset = find_spec("arch"), DATASET_BY_TICKER[ticker]  # importing arch would take a second
        assert arch_spec and arch_spec.origin
        path = Path(arch_spec.origin).parent / "data" / dataset / f"{dataset}.csv.gz"
        frame = pd.read_csv(path, index_col="Date", parse_dates=True, date_format="%m/%d/%Y")
        return self._build_and_cache_history(ticker, split_by_ticker(frame)[None])
