"""The closes as a source quotes them, before the adjustment for splits and dividends."""

import pandas as pd


def select_quoted_closes(raw_rows: pd.DataFrame, days: pd.Index) -> pd.Series:
    """Return the close in the unchecked `raw_rows` on each of `days`."""
    closes = raw_rows["close"].dropna()
    return closes[~closes.index.duplicated()].reindex(days)
