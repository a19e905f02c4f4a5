"""Synthetic bars on actual NYSE sessions, with volatility clustering."""

from functools import cache

import exchange_calendars
import numpy as np
import pandas as pd


@cache
def _get_nyse_sessions():
    return exchange_calendars.get_calendar("XNYS", "2000-01-01", "2025-12-31").sessions.as_unit("us").rename("date")


def generate_bars(bar_count=600, seed=0, end_date="2024-06-28", dates=None):
    """Return random bars from `seed` on `dates`, by default the last `bar_count` NYSE sessions up to `end_date`."""
    if dates is None:
        sessions = _get_nyse_sessions()
        dates = sessions[sessions <= end_date][-bar_count:]
    dates = pd.DatetimeIndex(pd.DatetimeIndex(dates).to_numpy(), name="date")
    rng, bar_count = np.random.default_rng(seed), len(dates)
    volatility_shocks = pd.Series(np.append(0, rng.normal(size=bar_count)))
    volatility = 0.012 * np.exp(3 * volatility_shocks.ewm(alpha=0.02, adjust=False).mean()[1:])
    overnight_return, intraday_return, upper_wick, lower_wick = (
        rng.normal(size=(4, bar_count)) * volatility.to_numpy() * [[0.4], [1], [0.5], [0.5]]
    )
    close = 100 * np.exp(np.cumsum(overnight_return + intraday_return))
    open_ = close / np.exp(intraday_return)
    columns = {
        "open": open_,
        "high": np.maximum(open_, close) * np.exp(abs(upper_wick)),
        "low": np.minimum(open_, close) / np.exp(abs(lower_wick)),
        "close": close,
        "volume": np.round(1e6 * np.exp(rng.normal(0, 0.25, bar_count) + 20 * abs(intraday_return))),
    }
    return pd.DataFrame(columns, dates).round(4)


def keep_only_closes(bars):
    return bars.assign(open=bars["close"], high=bars["close"], low=bars["close"], volume=np.nan)


def remove_overnight_gaps(bars):
    """Return `bars` as a currency's, whose open is the last close and which has no volume."""
    open_ = bars["close"].shift().fillna(bars["open"])
    return bars.assign(
        open=open_, high=np.maximum(bars["high"], open_), low=np.minimum(bars["low"], open_), volume=np.nan
    )


def load_sample_bars(bar_count, end_date="2024-06-28"):
    """Return the sample's last `bar_count` bars, reindexed to the sessions up to `end_date`.

    On these market prices, the LSTM can pass the holdout evaluation.
    """
    from tests.sources import load_market_data

    bars = load_market_data(None, "sample").bars_by_ticker["^IXIC"][-bar_count:]
    return bars.set_axis(generate_bars(bar_count, end_date=end_date).index)


def write_csv(frame, path):
    frame.rename(columns=str.title).rename_axis("Date").to_csv(path)
    return str(path)
