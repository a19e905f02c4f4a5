import json
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from prefect.runtime import task_run

from flows.data import data
from model.data.bars import CLOSE, FIELDS, LOW
from model.data.returns import compute_log_returns
from model.reporting import format_finding
from tasks.reporting.failures import format_cause
from tasks.sources import cache, yahoo_client
from tasks.storage import parquet
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response, build_recorded_response
from tests.sources import get_failure_messages, get_finding_dates, load_market_data

BARS = synthetic_data.generate_bars(60)
JSON_ERROR_RESPONSE = {"chart": {"result": None, "error": {"code": "Oops", "description": "Try later"}}}
TIMEZONE_AND_CURRENCY_BY_SUFFIX = {
    "HK": ("Asia/Hong_Kong", "HKD"), "T": ("Asia/Tokyo", "JPY"), "DE": ("Europe/Berlin", "EUR"),
    "L": ("Europe/London", "GBp"), "AX": ("Australia/Sydney", "AUD"), "IL": ("Europe/London", "USD"),
    "TA": ("Asia/Jerusalem", "ILA"), "V": ("America/Toronto", "CAD"), "TO": ("America/Toronto", "CAD"),
    "ST": ("Europe/Stockholm", "SEK"), "": ("America/New_York", "USD"),
}  # fmt: skip


@pytest.fixture(autouse=True)
def empty_cache():
    shutil.rmtree(cache.get_cache_path("yahoo", "A").parent, ignore_errors=True)


def load_history(symbol="GOOG", **options):
    market = load_market_data([symbol], "yahoo", **options)
    assert not market.failures
    return market.histories[symbol.upper()]


def get_chart_metadata(response):
    return response["chart"]["result"][0]["meta"]


def read_cached_bars():
    return cache.read_history("yahoo", "GOOG").bars


@pytest.fixture
def stale_cache(yahoo, set_clock):
    """A cache of GOOG that ends two sessions before the current time."""
    set_clock("2024-06-26 17:00")
    yahoo.charts["GOOG"] = build_chart_response(BARS[:-2])
    load_history()
    set_clock("2024-06-28 17:00")
    yahoo.chart_requests.clear()


def test_load_with_sufficient_cache_sends_no_request(yahoo, stale_cache):
    assert load_history(is_cache_sufficient=lambda bars: True).staleness is None
    assert not yahoo.chart_requests


def test_load_with_current_cache_sends_no_request(yahoo, stale_cache, set_clock):
    set_clock("2024-06-27 15:00")
    assert load_history().bars.equals(BARS[:-2])
    assert not yahoo.chart_requests


@pytest.mark.parametrize("include_adjusted_close", [True, False])
def test_load_readjusts_cache_after_corporate_actions(yahoo, stale_cache, include_adjusted_close):
    unadjusted_bars = BARS.copy()
    unadjusted_bars.iloc[-2:] *= [0.25] * 4 + [4]
    yahoo.charts["GOOG"] = yahoo.charts["NEW"] = build_chart_response(
        unadjusted_bars,
        splits={BARS.index[-2]: 4},
        dividends={BARS.index[-1]: 0.01 * unadjusted_bars["close"].iloc[-2]},
        include_adjusted_close=include_adjusted_close,
    )
    updated_bars, expected_bars = load_history().bars, load_history("NEW").bars
    assert updated_bars.equals(expected_bars)
    assert read_cached_bars().equals(expected_bars)
    np.testing.assert_allclose(updated_bars["close"], BARS["close"] / 4 * ([0.99] * 59 + [1]))


def build_bars_with_missing_split_adjustment():
    bars = BARS.copy()
    bars.iloc[:30, :4] *= 2
    bars.iloc[30, 4] *= 30  # the volume of a genuine crash, so that only the comparison with the cache detects it
    return bars


INVALID_RESPONSE_CASES = {  # the bars of the response, and a fragment of the expected message
    "null_bars": (BARS * np.nan, "no usable bar"),
    "empty": (BARS[:0], "Yahoo"),
    "truncated": (BARS[20:], "lacks 20 bars"),
    "missing_split_adjustment": (build_bars_with_missing_split_adjustment(), "split adjustment"),
}


@pytest.mark.parametrize("case_name", INVALID_RESPONSE_CASES)
def test_load_reports_staleness_on_invalid_response(yahoo, stale_cache, case_name):
    response_bars, expected_message = INVALID_RESPONSE_CASES[case_name]
    yahoo.charts["GOOG"] = build_chart_response(response_bars)
    history = load_history()
    assert expected_message in format_cause(history.staleness)
    assert "2024-06-26" in format_cause(history.staleness)


@pytest.mark.parametrize("case_name", INVALID_RESPONSE_CASES)
def test_load_keeps_cached_bars_on_invalid_response(yahoo, stale_cache, case_name):
    response_bars, _ = INVALID_RESPONSE_CASES[case_name]
    yahoo.charts["GOOG"] = build_chart_response(response_bars)
    history = load_history()
    assert history.bars.equals(BARS[:-2])
    assert read_cached_bars().equals(BARS[:-2])


def test_load_accepts_corrected_bar(yahoo):
    incorrect_bars = BARS[:-2].copy()
    incorrect_bars.iloc[-1, 1:4:2] *= 1.25
    yahoo.charts["GOOG"] = build_chart_response(incorrect_bars)
    load_history()
    yahoo.charts["GOOG"] = build_chart_response(BARS)
    assert load_history().bars.equals(BARS)


def test_load_reports_two_withdrawn_bars(yahoo, stale_cache):
    yahoo.charts["GOOG"] = build_chart_response(BARS.drop(BARS.index[[10, 11]]))
    assert "no longer sends: 2" in " ".join(map(format_finding, load_history().findings))


def test_load_removes_two_withdrawn_bars_from_cache(yahoo, stale_cache):
    yahoo.charts["GOOG"] = build_chart_response(BARS.drop(BARS.index[[10, 11]]))
    load_history()
    assert len(read_cached_bars()) == 58


def test_load_with_refresh_skips_cache_comparison(yahoo):
    yahoo.charts["GOOG"] = build_chart_response(BARS)
    load_history()
    yahoo.charts["GOOG"] = build_chart_response(BARS[40:])
    assert load_history(refresh=True).bars.equals(BARS[40:])


@pytest.mark.parametrize(
    "fault",
    [
        (429, "Too Many Requests"),
        (500, "<html>"),
        (500, JSON_ERROR_RESPONSE),
        (401, JSON_ERROR_RESPONSE),
        (200, "Will be right back"),
        "timeout",
    ],
)
def test_data_flow_retries_transient_fault(yahoo, monkeypatch, fault):
    run_counts, download_history = [], yahoo_client.download_history

    def record_download(symbol):
        run_counts.append(task_run.run_count)
        return download_history(symbol)

    def fail_first_two_attempts(symbol):
        if len(run_counts) > 2:
            return None
        return time.sleep(0.7) if fault == "timeout" else fault

    monkeypatch.setattr(yahoo_client, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(yahoo_client, "download_history", record_download)
    yahoo.charts["GOOG"] = build_chart_response(BARS)
    yahoo.inject_fault = fail_first_two_attempts
    assert data(["GOOG"]).rows["close"].tolist() == BARS["close"].tolist()
    assert run_counts == [1, 2, 3]


def test_load_recovers_from_corrupt_yfinance_cache(yahoo, home):
    yahoo.charts["GOOG"] = build_chart_response(BARS)
    (cache_directory := home / "cache" / "yfinance").mkdir(parents=True)
    for file_name in ("tkr-tz.db", "cookies.db"):
        (cache_directory / file_name).write_bytes(b"junk" * 2000)
    script = (
        "from tasks.sources.yahoo import YahooSource; YahooSource().load(); assert YahooSource().load().bars_by_ticker"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_load_refetches_only_provisional_bar(yahoo, set_clock):
    for local_time, response_factor, expected_factor in [("16:25", 1.001, 1.001), ("17:05", 1, 1), ("19:00", 1.002, 1)]:
        set_clock(f"2024-06-28 {local_time}")
        yahoo.charts["GOOG"] = build_chart_response(pd.concat([BARS[:-1], BARS[-1:] * response_factor]))
        assert load_history().bars["close"].iloc[-1] == BARS["close"].iloc[-1] * expected_factor


@pytest.mark.parametrize(("last_trade_time", "is_closure"), [("2024-06-27 16:00", True), ("2024-06-28 16:00", False)])
def test_load_detects_unscheduled_closure_from_last_trade(yahoo, last_trade_time, is_closure):
    yahoo.charts["GOOG"] = response = build_chart_response(BARS[:-1])
    epoch_seconds = int(pd.Timestamp(last_trade_time, tz="America/New_York").timestamp())
    get_chart_metadata(response)["regularMarketTime"] = epoch_seconds
    history = load_history()
    assert (history.closed_until == BARS.index[-1]) is is_closure
    assert (history.staleness is None) is is_closure


def load_24_hour_market_history(yahoo, instrument_type, frequency, end_date):
    bars = synthetic_data.generate_bars(dates=pd.date_range(end=end_date, periods=60, freq=frequency))
    yahoo.charts["ANY"] = build_chart_response(bars, "UTC", instrument_type, "00:00:00")
    return load_history("ANY")


@pytest.mark.parametrize(
    ("instrument_type", "frequency", "end_date"),
    [("CRYPTOCURRENCY", "D", "2024-06-26"), ("CURRENCY", "B", "2024-06-20")],
)
def test_load_reports_stale_market_without_exchange(yahoo, instrument_type, frequency, end_date):
    history = load_24_hour_market_history(yahoo, instrument_type, frequency, end_date)
    assert end_date in format_cause(history.staleness)


def test_load_treats_short_currency_gap_as_holiday(yahoo):
    history = load_24_hour_market_history(yahoo, "CURRENCY", "B", "2024-06-25")
    assert get_finding_dates(history)["TAKEN_FOR_HOLIDAY"] == ["2024-06-26", "2024-06-27"]


def test_load_skips_remaining_tickers_on_rate_limit(yahoo):
    yahoo.inject_fault = lambda symbol: (429, "Too Many Requests")
    market = load_market_data(["AAA", "BBB"], "yahoo")
    assert set(yahoo.chart_requests) == {"AAA"}
    assert "limiting" in get_failure_messages(market)["BBB"]


def test_load_falls_back_to_cache_on_rate_limit(yahoo, stale_cache):
    yahoo.inject_fault = lambda symbol: (429, "Too Many Requests")
    market = load_market_data(["AAA", "GOOG"], "yahoo")
    assert "GOOG" not in yahoo.chart_requests
    assert "2024-06-26" in format_cause(market.histories["GOOG"].staleness)


def test_load_skips_remaining_tickers_after_three_server_errors(yahoo):
    yahoo.inject_fault = lambda symbol: (503, "<html>")
    messages = get_failure_messages(load_market_data(list("ABCDEF"), "yahoo"))
    assert all("cannot be reached" in message for message in messages.values())
    assert set(yahoo.chart_requests) == set("ABC")


def test_load_fails_without_retry_on_unknown_symbol(yahoo):
    assert "no prices for NOPE" in get_failure_messages(load_market_data(["NOPE"], "yahoo"))["NOPE"]
    assert yahoo.chart_requests.count("NOPE") == 2  # one attempt, which yfinance repeats with its other cookie strategy


def test_load_rejects_malformed_symbol(yahoo):
    assert "not a Yahoo symbol" in get_failure_messages(load_market_data(["../etc"], "yahoo"))["../ETC"]


def test_load_isolates_failed_symbols(yahoo):
    yahoo.charts["GOOG"] = build_chart_response(BARS)
    assert list(load_market_data(["NOPE", "../etc", "GOOG"], "yahoo").histories) == ["GOOG"]


def test_load_does_not_cache_unfinished_session(yahoo, set_clock):
    yahoo.charts["GOOG"] = build_chart_response(BARS)
    set_clock("2024-06-28 15:00")
    load_history()
    assert read_cached_bars()[BARS.columns].equals(BARS[:-1])


def test_load_does_not_cache_row_without_prices(yahoo):
    response_bars = BARS.copy()
    response_bars.iloc[20, :4] = np.nan
    yahoo.charts["GOOG"] = build_chart_response(response_bars)
    load_history()
    assert read_cached_bars()[BARS.columns].equals(BARS.drop(BARS.index[20]))


@pytest.mark.parametrize(
    ("symbol", "timezone", "instrument_type", "expected_calendar_name"),
    [
        ("^GSPC", "America/New_York", "INDEX", "XNYS"),
        ("brk-b", "America/New_York", "EQUITY", "XNYS"),
        ("7203.T", "Asia/Tokyo", "EQUITY", "XTKS"),
        ("AIR.NZ", "Pacific/Auckland", "EQUITY", "XNZE"),
        ("EURUSD=X", "Europe/London", "CURRENCY", "Mon Tue Wed Thu Fri"),
        ("BTC-USD", "UTC", "CRYPTOCURRENCY", "Mon Tue Wed Thu Fri Sat Sun"),
    ],
)
def test_load_caches_bars_in_local_calendar(yahoo, symbol, timezone, instrument_type, expected_calendar_name):
    yahoo.charts[symbol.upper()] = build_chart_response(BARS[:-2], timezone, instrument_type)
    load_history(symbol)
    cached_history = cache.read_history("yahoo", symbol.upper())
    assert cached_history.bars.equals(BARS[:-2])
    assert cached_history.calendar.name == expected_calendar_name


@pytest.mark.parametrize(
    "apply_corruption",
    [
        pytest.param(lambda content: content[:500], id="truncated"),
        pytest.param(lambda content: content[:200] + b"\x55" * 8 + content[208:], id="overwritten"),
    ],
)
def test_load_refetches_corrupt_cache(yahoo, apply_corruption):
    yahoo.charts["GOOG"] = build_chart_response(BARS)
    load_history()
    cache_path = cache.get_cache_path("yahoo", "GOOG")
    cache_path.write_bytes(apply_corruption(cache_path.read_bytes()))
    assert load_history().bars.equals(BARS)
    assert cache.read_history("yahoo", "GOOG")


def test_load_rejects_newer_cache_format(yahoo, stale_cache):
    parquet.write_table(cache.get_cache_path("yahoo", "GOOG"), BARS, 99, {})
    assert "GOOG.parquet has format 99" in get_failure_messages(load_market_data(["GOOG"], "yahoo"))["GOOG"]
    assert not yahoo.chart_requests


def test_load_in_concurrent_processes_downloads_once(yahoo, stale_cache):
    yahoo.charts["GOOG"] = build_chart_response(BARS)
    script = "from tasks.sources.yahoo import YahooSource; "
    script += "assert len(YahooSource().load('GOOG').bars_by_ticker['GOOG']) == 60"
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert read_cached_bars().equals(BARS)
    assert len(yahoo.chart_requests) <= 2  # one request for the time zone, and one for the bars


def read_recording(test_data_directory, recording_name):
    return json.loads((test_data_directory / "yahoo_chart" / f"{recording_name}.json").read_text())


@pytest.fixture
def replay_recording(yahoo, test_data_directory, monkeypatch):
    """A function that loads a recorded response at the time `now`. It returns the bars, or the failure message."""

    def load_recording(recording_name, now="2026-12-01T00:00Z"):
        # yfinance caches time zones by symbol, so each recording has a distinct symbol, with its exchange suffix.
        symbol = recording_name.upper()
        yahoo.charts[symbol] = read_recording(test_data_directory, recording_name)
        monkeypatch.setenv("NEXTBAR_NOW", now)
        market = load_market_data([symbol], "yahoo")
        return market.bars_by_ticker.get(symbol, get_failure_messages(market).get(symbol))

    return load_recording


@pytest.mark.parametrize("recording_name", ["daily_split_NVDA", "daily_split_and_dividend_AAPL"])
def test_load_adjusts_recorded_split(replay_recording, recording_name):
    assert replay_recording(recording_name)["close"].pct_change().abs().max() < 0.15


def test_load_accepts_recorded_single_bar(replay_recording):
    assert len(replay_recording("daily_one_bar_GOOG")) == 1


def test_load_drops_recorded_null_bar(replay_recording):
    assert replay_recording("null_bar_WSU.DE")[FIELDS].notna().all(axis=None)


def test_load_maps_recorded_utc_timestamps_to_local_dates(replay_recording):
    assert replay_recording("utc_previous_day_ALL.AX").index.day_of_week.max() == 4


@pytest.mark.parametrize(
    ("recording_name", "minutes_after_last_trade", "is_last_bar_expected"),
    [
        ("live_partial_last_bar_AAPL", 0, False),
        ("null_bars_and_live_GS2C.DE", 0, False),
        ("after_close_last_bar_AAPL", 60, True),
    ],
)
def test_load_includes_recorded_last_bar_only_after_close(
    replay_recording, test_data_directory, recording_name, minutes_after_last_trade, is_last_bar_expected
):
    metadata = get_chart_metadata(read_recording(test_data_directory, recording_name))
    now = pd.Timestamp(metadata["regularMarketTime"] + 60 * minutes_after_last_trade, unit="s", tz="UTC")
    bars = replay_recording(recording_name, now.isoformat())
    assert (bars.index[-1].date() == now.date()) is is_last_bar_expected


@pytest.mark.parametrize(
    "recording_name", ["error_not_found_delisted", "error_no_data_in_range", "empty_no_timestamp_AAPL_1m"]
)
def test_load_fails_on_recorded_error_response(replay_recording, recording_name):
    message = replay_recording(recording_name)
    assert "Yahoo" in message
    assert "not a Yahoo symbol" not in message


def read_yfinance_csv(path):
    frame = pd.read_csv(path, index_col=0)
    return frame.set_axis(pd.to_datetime(frame.index.str[:10])).sort_index()


def test_load_reports_every_unrepaired_recorded_fault(yahoo, test_data_directory, set_clock):
    """Check that every incorrect return has a finding on its date. `pytest -s` prints the counts per file."""
    set_clock("2026-12-01")
    for path in sorted(path for path in (test_data_directory / "yahoo_faults").iterdir() if "fixed" not in path.name):
        symbol = path.name.partition("-1d")[0].replace("-", ".")
        timezone, currency = TIMEZONE_AND_CURRENCY_BY_SUFFIX[symbol.partition(".")[2]]
        instrument_type = "MUTUALFUND" if "-cg-" in path.name else "EQUITY"
        yahoo.charts[symbol] = build_recorded_response(read_yfinance_csv(path), timezone, instrument_type, currency)
        history = load_history(symbol, refresh=True)
        fixed_path = path.with_stem(f"{path.stem}-fixed")
        expected_close = read_yfinance_csv(fixed_path if fixed_path.exists() else path)["Adj Close"]
        expected_returns = np.log(expected_close).reindex(history.bars.index).diff()
        is_incorrect = np.abs(compute_log_returns(history.bars)[:, CLOSE] - expected_returns) > 0.03
        is_incorrect &= expected_returns.abs() < 4  # one reference file still contains 100-fold moves
        reported_dates = {
            day
            for finding_kind, dates in get_finding_dates(history).items()
            if finding_kind not in ("NO_VOLUME", "WIDENED", "MID_QUOTE")
            for day in dates
        }
        print(f"{path.name}: {len(is_incorrect)} bars, {is_incorrect.sum()} incorrect")
        assert {str(day.date()) for day in is_incorrect.index[is_incorrect]} <= reported_dates, path.name


@pytest.mark.parametrize(
    ("symbol", "crash_date", "field_index", "expected_ratio"),
    [("AIG", "2008-09-15", CLOSE, 0.39), ("UAL", "2008-09-08", LOW, 0.24)],
)
def test_load_keeps_genuine_crash(yahoo, test_data_directory, symbol, crash_date, field_index, expected_ratio):
    rows = pd.read_parquet(test_data_directory / "whole_histories.parquet").set_index("Date")
    yahoo.charts[symbol] = build_recorded_response(rows[rows["Ticker"] == symbol], "America/New_York")
    bars = load_history(symbol).bars
    assert np.exp(compute_log_returns(bars)[bars.index.get_loc(crash_date), field_index]).round(2) == expected_ratio
