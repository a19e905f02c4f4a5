"""The bars that a model stores, from which a short request recovers the forecast of the whole history.

The online calibration depends on every earlier hit and miss, and the features on up to three years of bars. A summary
of the history cannot reproduce them, so the bars are stored, and placed before those of the request.
"""

import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from .bars import (
    BAR_COLUMNS,
    FIELDS,
    NO_DRIFT_COLUMN,
    UNKNOWN_GAP_COLUMN,
    BarsByTicker,
    detect_close_only_days,
    get_unknown_gap_mask,
)
from .earnings import EARNINGS_AFTER_CLOSE, SESSIONS_TO_EARNINGS
from .frames import DEFAULT_TICKER, CleanedBars

type StoredHistory = Mapping[str, bytes]  # by upper-case ticker: compressed float32 with shape (date and column, day)

# The order is stored. Exogenous series are omitted, because they may be confidential.
STORED_COLUMNS = [*BAR_COLUMNS, UNKNOWN_GAP_COLUMN, SESSIONS_TO_EARNINGS, EARNINGS_AFTER_CLOSE]
# The median difference between stored and requested returns, relative to the mean absolute return.
MAX_NAMED_MISMATCH = 0.25  # it allows for another vendor
MAX_UNNAMED_MISMATCH = 0.01  # it tells apart two funds on one index
MIN_IDENTIFYING_DAY_COUNT = 20  # shared days on which to compare returns


def encode_history(bars_by_ticker: BarsByTicker) -> StoredHistory:
    def encode_bars(bars: pd.DataFrame) -> bytes:
        epoch_days = bars.index.to_numpy("M8[D]").astype(np.float32)
        values = bars.reindex(columns=STORED_COLUMNS).to_numpy(np.float32).T
        return zlib.compress(np.vstack([epoch_days, values]).astype("<f4").tobytes(), 1)

    return {ticker: encode_bars(bars) for ticker, bars in bars_by_ticker.items()}


def _decode_bars(encoded_bars: bytes) -> pd.DataFrame:
    values = np.frombuffer(zlib.decompress(encoded_bars), "<f4").reshape(1 + len(STORED_COLUMNS), -1).astype(float)
    dates = pd.DatetimeIndex(values[0].astype(np.int64).astype("M8[D]").astype("M8[us]"), name="date")
    bars = pd.DataFrame(values[1:].T, dates, STORED_COLUMNS)
    return bars.assign(**{UNKNOWN_GAP_COLUMN: bars[UNKNOWN_GAP_COLUMN] == 1})


def _have_same_returns(stored_closes: pd.Series, closes: pd.Series, is_named: bool) -> bool:
    shared_days = stored_closes.index.intersection(closes.index)
    if len(shared_days) < MIN_IDENTIFYING_DAY_COUNT:
        return is_named
    stored_returns, returns = (np.diff(np.log(prices[shared_days])) for prices in (stored_closes, closes))
    max_mismatch = MAX_NAMED_MISMATCH if is_named else MAX_UNNAMED_MISMATCH
    return bool(np.median(np.abs(stored_returns - returns)) <= max_mismatch * np.abs(returns).mean())


def _find_stored_bars(history: StoredHistory, ticker: str | None, bars: pd.DataFrame) -> pd.DataFrame | None:
    """Return the stored bars of `ticker` unless `bars` contradict them. Without a name, the returns must match."""
    name = (ticker or "").upper()
    is_named = name in history
    for candidate_name in [name] if is_named else [DEFAULT_TICKER] if name else history:
        if candidate_name in history:
            stored_bars = _decode_bars(history[candidate_name])
            if _have_same_returns(stored_bars["close"], bars["close"], is_named):
                return stored_bars
    return None


def _rescale_bars(earlier_bars: pd.DataFrame, stored_bars: pd.DataFrame, bars: pd.DataFrame) -> pd.DataFrame:
    """Return `earlier_bars`, the start of `stored_bars`, on the scale of `bars`, which later splits have changed."""
    if len(shared_days := stored_bars.index.intersection(bars.index)[:MIN_IDENTIFYING_DAY_COUNT]):
        price_factor = bars["close"][shared_days[0]] / stored_bars["close"][shared_days[0]]
        volume_ratios = bars["volume"][shared_days] / stored_bars["volume"][shared_days]
    else:
        price_factor = bars["open"].iloc[0] / earlier_bars["close"].iloc[-1]
        volume_ratios = bars["volume"][:1] / earlier_bars["volume"][-MIN_IDENTIFYING_DAY_COUNT:].mean()
    volume_ratios = volume_ratios[(volume_ratios > 0) & np.isfinite(volume_ratios)]
    absent_volume = np.nan if bars["volume"].isna().all() else 0
    volume_factor = volume_ratios.median() if len(volume_ratios) else absent_volume
    factors = dict.fromkeys(FIELDS, price_factor) | {"volume": volume_factor}
    return earlier_bars.assign(**{name: earlier_bars[name] * factor for name, factor in factors.items()})


def _fill_earnings(bars: pd.DataFrame, stored_bars: pd.DataFrame) -> pd.DataFrame:
    """Return `bars` with the stored earnings dates in the blanks before its last, as when it has only that one."""
    if SESSIONS_TO_EARNINGS not in bars:
        return bars
    values = bars[SESSIONS_TO_EARNINGS]
    stored_values = stored_bars[SESSIONS_TO_EARNINGS].reindex(values.index).where(values.bfill().notna())
    return bars.assign(**{SESSIONS_TO_EARNINGS: values.fillna(stored_values)})


def _prepend_bars(earlier_bars: pd.DataFrame, stored_bars: pd.DataFrame, cleaned_bars: CleanedBars) -> CleanedBars:
    """Return `cleaned_bars` after `earlier_bars`, the start of `stored_bars`, with only the former's columns."""
    bars = cleaned_bars.bars
    is_unknown_gap = np.append(get_unknown_gap_mask(earlier_bars), get_unknown_gap_mask(bars))
    is_unknown_gap[len(earlier_bars)] = stored_bars[UNKNOWN_GAP_COLUMN].get(bars.index[0], True)
    earlier_bars = _rescale_bars(earlier_bars, stored_bars, bars).reindex(columns=bars.columns)
    if (is_close_only := detect_close_only_days(bars)).all():
        earlier_bars = earlier_bars.assign(**dict.fromkeys(FIELDS, earlier_bars["close"]))
    is_unstored = earlier_bars.isna().all() & bars.notna().any()
    has_unstored_columns = not set(bars.columns[is_unstored]) <= {NO_DRIFT_COLUMN, EARNINGS_AFTER_CLOSE}
    has_unstored_ranges = not cleaned_bars.has_stored_ranges and not is_close_only[-1]
    return replace(
        cleaned_bars,
        bars=pd.concat([earlier_bars, bars]).assign(**{UNKNOWN_GAP_COLUMN: is_unknown_gap}),
        stored_bar_count=len(earlier_bars),
        is_complete=cleaned_bars.is_complete and not (has_unstored_columns or has_unstored_ranges),
    )


def extend_bars(history: StoredHistory, ticker: str | None, cleaned_bars: CleanedBars) -> CleanedBars:
    """Return `cleaned_bars` after any earlier bars of `ticker` in `history`."""
    bars = cleaned_bars.bars
    if (stored_bars := _find_stored_bars(history, ticker, bars)) is None:
        return cleaned_bars
    overlaps_history = bool(stored_bars.index.isin(bars.index).any())
    cleaned_bars = replace(
        cleaned_bars,
        bars=_fill_earnings(bars, stored_bars),
        overlaps_history=overlaps_history,
        is_complete=overlaps_history,
        has_stored_ranges=not detect_close_only_days(stored_bars)[-1],
    )
    earlier_bars = stored_bars[stored_bars.index < bars.index[0]]
    return _prepend_bars(earlier_bars, stored_bars, cleaned_bars) if len(earlier_bars) else cleaned_bars
