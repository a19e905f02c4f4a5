import pandas as pd
import pytest

from model.data.adjustment import adjust_prices
from model.data.bars import FIELDS
from model.data.dividends import find_last_bar_dividend


@pytest.mark.parametrize(
    ("last_close", "columns", "expected"),
    [
        (9.9, {"adj_close": [9.8, 9.8, 9.9]}, 0.02),
        (9.9, {"dividend": [0, 0, 0.2]}, 0.02),
        (9.9, {"dividend": [0, 0.2, 0]}, None),
        (9.9, {"adj_close": [4.99, 4.99, 4.945]}, None),  # rounding
        (5.0, {"adj_close": [5, 5, 5]}, None),
        (9.5, {"adj_close": [9.5, 9.5, 9.5], "split": [1, 1, 1.05]}, None),
        (9.9, {}, None),
    ],
)
def test_find_last_bar_dividend(last_close, columns, expected):
    prices = dict.fromkeys(FIELDS, (10.0, 10.0, last_close))
    raw_rows = pd.DataFrame(prices | columns, pd.bdate_range("2024-01-02", periods=3))
    dividend = find_last_bar_dividend(raw_rows, adjust_prices(raw_rows)[0])
    assert (dividend and dividend.fraction) == pytest.approx(expected)
