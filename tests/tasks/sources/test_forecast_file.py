import pandas as pd
import pytest

from model.errors import UserError
from tasks.sources.files.forecast_file import read_forecasts


def read_text(tmp_path, text):
    (tmp_path / "forecasts.csv").write_text(text)
    return read_forecasts(tmp_path / "forecasts.csv")


@pytest.mark.parametrize(
    "text",
    [
        "ticker,date,field,q025\nAA,2024-01-31,close,9.5\n",
        "Title\n\nSymbol;Datum;Field;q0,025\naa;31.01.2024;Close;9,5\n",
        ",unique_id,ds,cutoff,y,Naive-lo-95\n0,AA,2024-01-31,2024-01-30,10,9.5\n",
        "unique_id,ds,cutoff,Naive-lo-95,Remarks\nAA,2024-01-31,2024-01-30,9.5,checked\n",
        "time,Close_q0.025\n2024-01-31,9.5\n",
        ",Close_q0.025\n2024-01-31,9.5\n",
    ],
)
def test_read_forecasts_reads_layout(tmp_path, text):
    assert read_text(tmp_path, text)[["date", "q025"]].to_numpy().tolist() == [[pd.Timestamp("2024-01-31"), 9.5]]


def test_read_forecasts_distinguishes_as_of_date_from_date(tmp_path):
    rows = read_text(tmp_path, "As of date,Date,forecast\n30.01.2024,31.01.2024,9.5\n")
    assert (rows["as_of"].item().day, rows["date"].item().day) == (30, 31)


def test_read_forecasts_keeps_blank_row(tmp_path):
    rows = read_text(tmp_path, "date,forecast\n2024-01-30,\n2024-01-31,9.5\n")
    assert rows["forecast"].isna().tolist() == [True, False]


def test_read_forecasts_rejects_repeated_quantile(tmp_path):
    with pytest.raises(UserError, match=r"forecasts\.csv: The columns q05 and q05 are both"):
        read_text(tmp_path, "date,q05,q05\n2024-01-31,9.5,9.6\n")
