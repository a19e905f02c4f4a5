"""Synthetic SPY and VIX bars, as files and on the fake Yahoo server."""

from tests import synthetic_data
from tests.fake_yahoo import build_chart_response


def generate_market_bars(bar_count=800, end_date="2024-06-28"):
    """Return the bars of SPY and ^VIX by ticker. Those of a date are the same for every `end_date`."""
    spy_bars, vix_bars = (synthetic_data.generate_bars(1200, seed, "2024-12-31") for seed in (101, 102))
    vix_bars = (vix_bars / 5).assign(volume=0.0)
    return {"SPY": spy_bars[:end_date][-bar_count:], "^VIX": vix_bars[:end_date][-bar_count:]}


def write_price_directory(directory, bars_by_ticker):
    directory.mkdir(exist_ok=True)
    for ticker, bars in bars_by_ticker.items():
        synthetic_data.write_csv(bars, directory / f"{ticker}.csv")
    return str(directory)


def publish_market_bars(yahoo, bars_by_ticker):
    yahoo.charts["SPY"] = build_chart_response(bars_by_ticker["SPY"], instrument_type="ETF")
    yahoo.charts["^VIX"] = build_chart_response(bars_by_ticker["^VIX"], "America/Chicago", "INDEX", "02:00:00")
