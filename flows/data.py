"""`nextbar data`"""

from datetime import date

from pydantic import PositiveFloat

from model.data.bars import BAR_COLUMNS
from model.data.close_only import clear_close_only_ranges
from tasks.download import download_bars
from tasks.records.failures import TickerFailure
from tasks.reporting.prefect_artifacts import format_markdown_table, post_markdown
from tasks.reporting.results import DataResult
from tasks.reporting.tables import build_data_check_table
from tasks.sources.corrections import discard_unmatched_corrections, save_corrections
from tasks.sources.factory import create_source
from tasks.sources.names import DEFAULT_SOURCE

from .arguments import SourceName
from .command import Result, build_result, command


@command
def data(
    tickers: list[str] | None = None,
    source: SourceName = DEFAULT_SOURCE,
    refresh: bool = False,
    accept: list[date] | None = None,
    split: dict[date, PositiveFloat] | None = None,
) -> Result:
    """Download or import daily bars, check them and cache them as Parquet.

    Args:
        tickers: Symbols such as GOOG. By default GOOG, the sample's ^IXIC, or all in a file.
        source: yahoo, sample, or the path of a file or directory.
        refresh: Download again, ignoring the cache.
        accept: Doubtful days on which the ticker's move was real.
        split: For each day with a split that the source lacks, the new shares for each old one.
    """
    bar_source, split_ratios = create_source(source), dict.fromkeys(accept or [], 1.0) | (split or {})
    save_corrections(bar_source, tickers, split_ratios)
    market = download_bars(bar_source, tickers, refresh=refresh or bool(split_ratios), log_staleness=False)
    record = DataResult(market.build_data_checks(), market.skipped)
    if market.histories:
        post_markdown("data checks", format_markdown_table(build_data_check_table(record.checks)))
    tables = [
        clear_close_only_ranges(bars).reset_index().assign(ticker=ticker)[["ticker", "date", *BAR_COLUMNS]]
        for ticker, bars in market.bars_by_ticker.items()
    ]
    failures = [
        *market.failures,
        *(TickerFailure(check.ticker, check.staleness) for check in record.checks if check.staleness),
        *discard_unmatched_corrections(bar_source, market, split_ratios),
    ]
    return build_result(record, tables, failures)
