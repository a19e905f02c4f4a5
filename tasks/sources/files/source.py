"""A file or a directory of files as one source: selects the files, and assigns their rows to tickers."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from model.data.checks import ConflictingRowsError
from model.errors import UserError
from model.findings import Finding, FindingKind

from ...records.failures import Cause, NotAPriceFile, TickerFailure, UnreadableFile
from ...records.notices import SkippedTicker
from ...servers.process_pool import count_workers, map_in_processes
from .. import cache
from ..market_data import MarketData, PriceHistory
from ..names import MARKET_INPUT_NAMES, normalize_ticker
from ..source import CachePredicate, Source
from ..source_config import ReadOptions
from . import price_file
from .formats import SUPPORTED_SUFFIXES
from .headers import UnknownColumnsError
from .price_file import NotDailyClosesError, TickerRows

MAX_TICKER_COUNT = 10_000
MAX_PRICE_COLUMNS_TO_SKIP = 2  # a file that is not a price file, such as a list of holdings, may have this many


def _select_rows(
    parts_by_ticker: dict[str, list[TickerRows]], tickers: Collection[str]
) -> dict[str, list[pd.DataFrame]]:
    return {
        ticker: frames
        for ticker in tickers
        if (frames := [part.rows for part in parts_by_ticker.get(ticker, []) if len(part.rows)])
    }


def _indicates_other_data(error: UserError) -> bool:
    """Return whether `error` suggests a file that is not meant to hold prices, such as a list of holdings."""
    return isinstance(error, NotDailyClosesError) or (
        isinstance(error, UnknownColumnsError) and error.price_column_count <= MAX_PRICE_COLUMNS_TO_SKIP
    )


class FileSource(Source):
    """A source whose files are reread on every run."""

    def __init__(
        self, root: Path, file_ticker: str | None = None, tracked_tickers: Collection[str] | None = None
    ) -> None:
        """`file_ticker` is the ticker of `root` if that is one file without a ticker column.

        With `tracked_tickers`, `load` also returns every ticker in the files that is not one of them.
        """
        self.root, self.file_ticker, self.tracked_tickers = root, file_ticker, tracked_tickers
        self.name = str(root)

    def _read_market_data(self, tickers: list[str], refresh: bool, is_cache_sufficient: CachePredicate) -> MarketData:
        parts_by_ticker, failure_causes, skipped_tickers = self._read_files(tickers, self._config.reading)
        market_rows = _select_rows(parts_by_ticker, MARKET_INPUT_NAMES)
        if self.tracked_tickers is not None:
            excluded_tickers = set(self.tracked_tickers) - set(tickers)
            tickers = [
                ticker for ticker in dict.fromkeys([*tickers, *parts_by_ticker]) if ticker not in excluded_tickers
            ]
            failure_causes = {
                ticker: cause for ticker, cause in failure_causes.items() if ticker not in excluded_tickers
            }
            skipped_tickers = [notice for notice in skipped_tickers if notice.ticker not in excluded_tickers]
        else:
            tickers = tickers or list(parts_by_ticker)
        absent_error = self._create_absent_ticker_error(list(parts_by_ticker))
        failure_causes = {ticker: absent_error for ticker in tickers if ticker not in parts_by_ticker} | failure_causes
        unnamed_tickers = [ticker for ticker, parts in parts_by_ticker.items() if not parts[0].ticker]
        valid_tickers = [ticker for ticker in tickers if ticker not in failure_causes]
        merge_arguments = ((ticker, parts_by_ticker.pop(ticker)) for ticker in valid_tickers)
        histories = map_in_processes(self._merge_parts, merge_arguments, count_workers(len(valid_tickers)))
        market = self._collect_histories(valid_tickers, histories)
        failures = [TickerFailure(ticker, cause) for ticker, cause in failure_causes.items()]
        file_ticker = unnamed_tickers[0] if unnamed_tickers and self.root.is_file() else None
        market = replace(market, failures=market.failures + failures, skipped=skipped_tickers, file_ticker=file_ticker)
        market = replace(market, market_rows=market_rows)
        # If the directory has nothing else, the skipped files are what the user requested.
        return market if market.tickers else market.fail_skipped_tickers()

    def _read_available_histories(
        self, tickers: list[str], is_cache_sufficient: CachePredicate
    ) -> dict[str, PriceHistory]:
        """Return the available histories, ignoring `tickers` if the source is a single file.

        A file that names no ticker would otherwise be assigned a ticker under which it was loaded earlier.
        """
        return self.load(tickers if self.root.is_dir() else None).histories

    def find_named_files(self, tickers: Collection[str]) -> dict[Path, str]:
        """Return the ticker of each file in the directory that is named after one of `tickers`."""
        paths = sorted(self.root.iterdir()) if self.root.is_dir() else []
        return {
            path: ticker
            for path in paths
            if path.suffix.lower() in SUPPORTED_SUFFIXES and (ticker := normalize_ticker(path.stem)) in tickers
        }

    def read_rows(
        self, tickers: Collection[str], read_options: ReadOptions, paths: list[Path] | None = None
    ) -> dict[str, list[pd.DataFrame]]:
        """Return the unchecked rows of those `tickers` that `paths`, by default all files, hold. Nothing is cached.

        Raise UserError if a file is unreadable, unless it is in the directory under another name than `tickers`.
        """
        parts_by_ticker: dict[str, list[TickerRows]] = {}
        for path in paths or self._list_paths(list(tickers), read_options):
            try:
                for part in self._read_file(path, read_options, is_strict=False):
                    parts_by_ticker.setdefault(normalize_ticker(part.ticker or path.stem), []).append(part)
            except UserError as error:
                if path == self.root or normalize_ticker(path.stem) in tickers:
                    raise UserError(f"{path.name}: {error}") from None
        return _select_rows(parts_by_ticker, tickers)

    def check_read_options(self, read_options: ReadOptions) -> None:
        """Raise UserError unless at least one file can be read with `read_options`."""
        error_messages = []
        for path in self._list_paths([], read_options):
            try:
                next(price_file.read_price_file(path, read_options))
                return
            except UserError as error:
                error_messages.append(f"{path.name}: {error}")
        raise UserError(error_messages[0])

    def _create_absent_ticker_error(self, available_tickers: list[str]) -> UserError:
        message = f"{self.root.name} does not hold this ticker."
        if available_tickers and self.root.is_file():  # of a directory, only the requested tickers were read
            message += f" It holds {', '.join(available_tickers[:10])}{' and more' * (len(available_tickers) > 10)}."
        return UserError(message)

    def _list_paths(self, requested_tickers: list[str], read_options: ReadOptions) -> list[Path]:
        """Return the files that may contain `requested_tickers`, or all files if `requested_tickers` is empty."""
        if not self.root.exists():
            raise UserError(f"There is no file or directory {self.root}. The source is yahoo, sample or a path.")
        if not self.root.is_dir():
            return [self.root]
        paths = [
            path
            for path in self.root.iterdir()
            if path.suffix.lower() in SUPPORTED_SUFFIXES and path.name[0] not in ".~"
        ]
        if not 0 < len(paths) <= MAX_TICKER_COUNT:
            raise UserError(
                f"{self.root} has {len(paths)} CSV, TSV, Excel or Parquet files. It needs 1 to {MAX_TICKER_COUNT:,}."
            )
        if requested_tickers and self.tracked_tickers is None:
            paths = [
                path
                for path in paths
                if normalize_ticker(path.stem) in requested_tickers or price_file.may_name_tickers(path, read_options)
            ]
        return sorted(paths)

    def _read_file(self, path: Path, read_options: ReadOptions, is_strict: bool) -> list[TickerRows]:
        try:
            return list(price_file.read_price_file(path, read_options, is_strict))
        except UnknownColumnsError:
            if path == self.root or not read_options.columns:
                raise
            # --columns may apply only to other files in the directory, so retry with the default options.
            return list(price_file.read_price_file(path, ReadOptions(), is_strict))

    def _read_files(
        self, requested_tickers: list[str], read_options: ReadOptions
    ) -> tuple[dict[str, list[TickerRows]], dict[str, Cause], list[SkippedTicker]]:
        """Return each ticker's rows from every file, the causes of failed files, and the skipped files.

        A failed or skipped file is reported under the ticker in its file name.
        """
        parts_by_ticker: dict[str, list[TickerRows]] = {}
        failure_causes: dict[str, Cause] = {}
        skipped_tickers = []
        root_ticker = self.file_ticker or (requested_tickers[0] if len(requested_tickers) == 1 else None)
        tickers_by_path = {
            path: (path == self.root and root_ticker) or normalize_ticker(path.stem)
            for path in self._list_paths(requested_tickers, read_options)
        }
        expected_paths = {
            path
            for path, ticker in tickers_by_path.items()
            if path == self.root or ticker in requested_tickers or cache.get_cache_path(self.key, ticker).exists()
        }
        read_arguments = [(path, read_options, path not in expected_paths) for path in tickers_by_path]
        results = map_in_processes(self._read_file, read_arguments, count_workers(len(read_arguments)))
        for (path, file_ticker), result in zip(tickers_by_path.items(), results, strict=True):
            if not isinstance(result, UserError):
                for part in result:
                    ticker = normalize_ticker(part.ticker or file_ticker) or file_ticker
                    parts_by_ticker.setdefault(ticker, []).append(part)
            elif path == self.root:
                raise UserError(f"{path.name}: {result}")
            elif _indicates_other_data(result) and path not in expected_paths:
                skipped_tickers.append(SkippedTicker(file_ticker, NotAPriceFile(path.name, result)))
            else:
                failure_causes[file_ticker] = UnreadableFile(path.name, result)
            if len(parts_by_ticker) > MAX_TICKER_COUNT:
                raise UserError(f"There are over {MAX_TICKER_COUNT:,} tickers. Split the source.")
        return parts_by_ticker, failure_causes, skipped_tickers

    def _merge_parts(self, ticker: str, parts: list[TickerRows]) -> PriceHistory:
        """Return the validated history of `ticker` from its concatenated `parts`, and cache it.

        Files of closes are ignored if another file has the ticker's bars, because they may be adjusted differently.
        """
        parts = [part for part in parts if not part.is_close_only and len(part.rows)] or parts
        file_names = sorted({part.file_name for part in parts})
        if not (frames := [part.rows for part in parts if len(part.rows)]):
            raise UserError(f"{file_names[0]}: {price_file.NO_ROWS_MESSAGE}")
        findings = [Finding(FindingKind.JOINED_FILES, detail=", ".join(file_names))] if len(file_names) > 1 else []
        try:
            return self._build_and_cache_history(ticker, pd.concat(frames), findings)
        except ConflictingRowsError as error:
            if column_name := next(filter(None, (part.distinguishing_column for part in parts)), None):
                raise UserError(f"{error} They differ in the column {column_name}.") from None
            raise
