"""Replay daily forecasts of two lists, and verify their ledgers and every displayed coverage.

One list downloads through the yfinance client and the fake Yahoo server, and the other reads a directory. The replay
injects splits, dividends, corrected bars, outages, a missing and a late file, killed processes, list edits, and a move
of the home.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from flows.cli.status import read_status
from flows.command import Incomplete
from flows.forecast import forecast
from model.data.bars import FIELDS
from model.data.targets import compute_target_bars
from tasks.forecasting import list_editing
from tasks.forecasting.history import read_past_forecasts
from tasks.sources.names import YAHOO
from tasks.storage import ledger
from tasks.storage.locks import is_lock_held
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.flows.conftest import get_shared_server_environment, run_process, wait_until
from tests.sources import load_market_data

YAHOO_LIST_ID, FILE_LIST_ID = "calibrated-yahoo", "list-files"
IMMUTABLE_COLUMNS = ["as_of", "date", "last_close", "forecast", "q05", "q95"]
ERROR_FACTOR = 1.03
DIVIDEND_FACTOR = 0.99


class Replay:
    """The prices and events of `session_count` sessions. Each event is at a fixed fraction of the replay."""

    def __init__(self, yahoo, session_count, epoch_count, release_directory):
        self.yahoo, self.epoch_count, self.release_directory = yahoo, epoch_count, release_directory
        self.price_directory = Path(os.environ["NEXTBAR_HOME"]).with_name("prices")
        self.price_directory.mkdir()
        bar_count = session_count + 1000
        sample_bars = load_market_data(["^IXIC", "^GSPC"], "sample").bars_by_ticker
        all_dates = synthetic_data.generate_bars(bar_count, end_date="2024-07-12").index
        self.adjusted_bars = {
            "RETAINED": sample_bars["^IXIC"][-bar_count:].set_axis(all_dates),
            "REMOVED": sample_bars["^GSPC"][-bar_count:].set_axis(all_dates),
            "ADDED": sample_bars["^GSPC"][:bar_count].set_axis(all_dates),
        }
        self.dates = all_dates[-session_count:]
        self.addition_date, self.removal_date, self.rename_date, self.move_date = self._select_dates(0.3, 0.5, 0.6, 0.7)
        (self.upgrade_date,) = self._select_dates(0.1 if release_directory else 0)
        self.outage_dates, self.kill_dates = self._select_dates(0.4, 0.8), self._select_dates(0.25, 0.9)
        self.missing_file_date, self.late_file_date = self._select_dates(0.35, 0.75)
        self.split_ratios = dict(zip(self._select_dates(0.2, 0.6), (4, 0.1), strict=True))
        self.dividend_dates = self._select_dates(0.1, 0.45, 0.7, 0.95)
        # The close of RETAINED is too high on these days. The first precedes a split, and the second has one.
        self.error_dates = [self.dates[int(0.2 * session_count) - 1], *self._select_dates(0.6, 0.85)]
        self.expected_keys = {YAHOO_LIST_ID: set(), FILE_LIST_ID: set()}
        self.ledgers = {YAHOO_LIST_ID: pd.DataFrame(), FILE_LIST_ID: pd.DataFrame()}

    def _select_dates(self, *fractions):
        return self.dates[[int(fraction * len(self.dates)) for fraction in fractions]]

    def get_traded_bars(self, list_id, ticker):
        """Return the unadjusted bars. RETAINED has the splits, and in the files also the dividends."""
        bars = self.adjusted_bars[ticker].copy()
        if ticker == "RETAINED":
            for split_date, ratio in self.split_ratios.items():
                bars.loc[split_date:] *= [1 / ratio] * len(FIELDS) + [ratio]
            for dividend_date in self.dividend_dates if list_id == FILE_LIST_ID else ():
                bars.loc[dividend_date:, FIELDS] *= DIVIDEND_FACTOR
        return bars

    def _get_published_bars(self, list_id, ticker, date):
        bars = self.get_traded_bars(list_id, ticker).loc[:date]
        adjusted_closes = self.adjusted_bars[ticker]["close"][:date]
        bars["adj close"] = adjusted_closes * bars["close"].iloc[-1] / adjusted_closes.iloc[-1]
        if ticker == "RETAINED" and date in self.error_dates:
            bars.loc[date, ["high", "close", "adj close"]] *= ERROR_FACTOR
        return bars

    def list_members(self, date):
        return ["RETAINED", *["REMOVED"] * (date < self.removal_date), *["ADDED"] * (date >= self.addition_date)]

    def get_file_list_name(self, date):
        return "files" if date < self.rename_date else "renamed"

    def _publish_prices(self, date):
        past_splits = {split_date: ratio for split_date, ratio in self.split_ratios.items() if split_date <= date}
        for ticker in self.adjusted_bars:
            bars = self._get_published_bars(YAHOO_LIST_ID, ticker, date).drop(columns="adj close")
            self.yahoo.charts[ticker] = build_chart_response(bars, splits=past_splits if ticker == "RETAINED" else {})
            path = self.price_directory / f"{ticker}.csv"
            if (ticker, date) == ("REMOVED", self.missing_file_date):
                path.unlink()
            elif ticker != "ADDED" or (date >= self.addition_date and date != self.late_file_date):
                synthetic_data.write_csv(self._get_published_bars(FILE_LIST_ID, ticker, date), path)
        self.yahoo.inject_fault = (lambda symbol: (503, "<html>")) if date in self.outage_dates else None

    def _edit_lists(self, date):
        if date == self.addition_date:  # the other list gains the new file
            list_editing.add_tickers(None, YAHOO, None, ["ADDED"], follow_source=False)
        if date == self.removal_date:
            for name in (None, "files"):
                list_editing.remove_tickers(list_editing.find_existing_list(name, None, None), ["REMOVED"])
        if date == self.rename_date:
            list_editing.rename_list(list_editing.find_existing_list("files", None, None), "renamed")

    def _build_command(self, *arguments):
        entry_point = "from flows.cli import main; main()"
        return [sys.executable, "-c", entry_point, "forecast", *arguments, "--epochs", str(self.epoch_count)]

    def _kill_forecast_holding_lock(self):
        environment = get_shared_server_environment()
        with run_process(self._build_command(), env=environment, stdout=subprocess.DEVNULL) as process:
            wait_until(lambda: is_lock_held(f"model-{YAHOO_LIST_ID}") or process.poll() is not None)
            process.kill()

    def _run_release_forecasts(self, date):
        environment = get_shared_server_environment() | {"PYTHONPATH": self.release_directory}
        for arguments in (self.list_members(date), ["--source", self.price_directory, "--name", "files"]):
            command = self._build_command(*arguments)
            subprocess.run(command, check=True, cwd=self.release_directory, env=environment, stdout=subprocess.DEVNULL)

    def _run_forecast(self, list_id, expected_failed_tickers, **arguments):
        try:
            report = forecast(recipe={"epochs": self.epoch_count}, **arguments).record
            failed_tickers = set()
        except Incomplete as error:
            report, failed_tickers = error.result and error.result.record, error.failures.keys() - {"live record"}
        assert failed_tickers == expected_failed_tickers
        previous_rows, rows = self.ledgers[list_id], ledger.read_ledger(list_id)
        if not previous_rows.empty:
            assert rows[: len(previous_rows)][IMMUTABLE_COLUMNS].equals(previous_rows[IMMUTABLE_COLUMNS])
        self.ledgers[list_id] = rows
        if report:
            _verify_displayed_coverage(report)

    def run_session(self, date):
        os.environ["NEXTBAR_NOW"] = (date + pd.Timedelta(hours=17)).tz_localize("America/New_York").isoformat()
        self._publish_prices(date)
        self._edit_lists(date)
        if date == self.move_date:
            home = Path(os.environ["NEXTBAR_HOME"])
            os.environ["NEXTBAR_HOME"] = str(shutil.move(home, home.with_name("moved")))
        if date in self.kill_dates:
            self._kill_forecast_holding_lock()
        members, is_first_session = set(self.list_members(date)), date == self.dates[0]
        unavailable_tickers = members if date in self.outage_dates else set()
        missing_tickers = {"REMOVED"} if date == self.missing_file_date else set()
        late_tickers = {"ADDED"} if date == self.late_file_date else set()
        if date < self.upgrade_date:
            self._run_release_forecasts(date)
        else:
            self._run_forecast(
                YAHOO_LIST_ID, unavailable_tickers, tickers=sorted(members) if is_first_session else None
            )
            source = self.price_directory if is_first_session else None
            self._run_forecast(FILE_LIST_ID, missing_tickers, source=source, name=self.get_file_list_name(date))
            stale_tickers = {stale_ticker["ticker"] for stale_ticker in read_status().as_dict()["stale"]}
            assert stale_tickers == unavailable_tickers | missing_tickers | late_tickers
        self.expected_keys[YAHOO_LIST_ID] |= {(ticker, date) for ticker in members - unavailable_tickers}
        self.expected_keys[FILE_LIST_ID] |= {(ticker, date) for ticker in members - missing_tickers - late_tickers}

    def verify_ledger(self, list_id):
        """Assert that each expected forecast is recorded once, and that each outcome is a traded price."""
        ledger_rows = self.ledgers[list_id]
        assert not ledger_rows.duplicated(ledger.KEY_COLUMNS).any()
        assert not ledger_rows["late"].any()
        assert _collect_keys(ledger_rows[ledger_rows["horizon"] == 1]) == self.expected_keys[list_id]
        expected_void_keys = {("RETAINED", date) for date in self.error_dates} & self.expected_keys[list_id]
        assert _collect_keys(ledger_rows.dropna(subset="void_reason")) == expected_void_keys
        for (ticker, horizon), rows in ledger_rows.groupby(["ticker", "horizon"]):
            bars, session_rows = self.adjusted_bars[ticker], rows[:: len(FIELDS)]
            as_of_indices = bars.index.get_indexer(session_rows["as_of"])
            has_outcome = as_of_indices + horizon < len(bars)
            assert session_rows["date"][has_outcome].tolist() == list(bars.index[as_of_indices[has_outcome] + horizon])
            traded_closes = self.get_traded_bars(list_id, ticker)["close"].to_numpy()[as_of_indices]
            error_factors = np.where(session_rows["void_reason"].isna(), 1, ERROR_FACTOR)
            np.testing.assert_allclose(session_rows["last_close"], traded_closes * error_factors)
            # The traded prices, rescaled only by the splits and dividends after the forecast.
            scales = traded_closes / bars["close"].to_numpy()[as_of_indices]
            expected_prices = compute_target_bars(bars, horizon)[as_of_indices] * scales[:, None]
            np.testing.assert_allclose(rows["actual"], expected_prices.ravel(), rtol=1e-9)
            assert (rows["forecast"] / rows["last_close"]).between(0.7, 1.3).all()


def _collect_keys(rows):
    return set(rows[["ticker", "as_of"]].itertuples(index=False, name=None))


def _verify_displayed_coverage(report):
    """Assert that the counts on the page of `report` and in the status equal those of the history, for each horizon."""
    rows = read_past_forecasts([], report.list_name or report.list_id, None, None, [], ["close"])
    rows = rows[rows["missed"].notna() & rows["void_reason"].isna() & ~rows["late"]]
    expected_counts = [(int((~group["missed"]).sum()), len(group)) for _, group in rows.groupby("horizon")]
    page_text = re.sub(r"\s*<[^>]*>\s*", " ", report.page_path.read_text())
    expected_cells = [(f"{covered / count:.0%}", f"{covered:,} of {count:,}") for covered, count in expected_counts]
    assert re.findall(r"(\d+%) +([\d,]+ of [\d,]+)", page_text) == expected_cells
    assert re.findall(r"held ([\d,]+ of [\d,]+) closes? \((\d+%)\)", page_text) == [
        cells[::-1] for cells in expected_cells[:1]
    ]
    (record,) = (
        status["record"] for status in read_status().as_dict()["champions"] if status["list"] == report.list_id
    )
    assert ([(record["covered_close_count"], record["close_count"])] if record else []) == expected_counts[:1]


def replay_sessions(yahoo, session_count, epoch_count=1, release_directory=None):
    """Forecast after each of `session_count` sessions, and return the verified rows of both ledgers.

    `yahoo` is the FakeYahooServer that serves the bars, and `epoch_count` is the recipe's `epochs`.
    `release_directory` is a checkout of an earlier release, which then runs the first tenth of the sessions.
    """
    replay = Replay(yahoo, session_count, epoch_count, release_directory)
    for date in replay.dates:
        replay.run_session(date)
    for list_id in replay.ledgers:
        replay.verify_ledger(list_id)
    return pd.concat(replay.ledgers)
