"""Synthetic ledger rows."""

import numpy as np
import pandas as pd

from model.data.bars import FIELDS
from model.evaluation.outcomes import add_scoring_columns
from model.forecasters.forecast import QUANTILE_COLUMNS, Forecast


def build_forecast_rows(bars, dates, start_index=0, interval_width=0.02, baseline_interval_width=0.02, ticker="A"):
    """Return a next-session forecast from each of `bars[start_index:]` for `dates`, with the columns of format 2."""
    rows = Forecast.from_points(bars, start_index, 1, bars[FIELDS].to_numpy()[start_index:]).to_rows()
    rows = rows.assign(ticker=ticker, date=dates.repeat(len(FIELDS)), actual=np.nan, last_price=np.nan, late=False)
    rows = rows.assign(baseline_forecast=rows["forecast"], made_at=rows["as_of"].dt.tz_localize("UTC"))
    for column, offset in zip(QUANTILE_COLUMNS, [-2, *np.linspace(-1, 1, 7), 2], strict=True):
        rows[column] = rows["last_close"] * (1 + offset * interval_width)
        rows[f"baseline_{column}"] = rows["last_close"] * (1 + offset * baseline_interval_width)
    return rows


def build_ledger(bars, **options):
    """Return a ledger without outcomes or reference closes, with a forecast from all but the last of `bars`."""
    return add_scoring_columns(build_forecast_rows(bars[:-1], bars.index[1:], **options), {})


def record_forecast(ledger, bars, date):
    """Return `ledger` with a forecast for `date` from the last of `bars`, which has reference closes."""
    rows = build_forecast_rows(bars, pd.DatetimeIndex([date]), start_index=-1)
    return pd.concat([ledger, add_scoring_columns(rows, {"A": bars})], ignore_index=True)
