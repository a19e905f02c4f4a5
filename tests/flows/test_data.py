import pytest

from flows.data import data
from model.data.close_only import RANGE_FIELDS
from tests import synthetic_data

CLOSES = synthetic_data.generate_bars(80)[["close"]]


@pytest.mark.parametrize("source_kind", ["file", "dataframe"])
def test_data_shows_no_range_for_close_only_ticker(tmp_path, source_kind):
    source = synthetic_data.write_csv(CLOSES, tmp_path / "abc.csv") if source_kind == "file" else CLOSES
    result = data(["ABC"], source=source)
    assert result.rows[RANGE_FIELDS].isna().all(axis=None)
    assert result.rows["close"].tolist() == CLOSES["close"].tolist()
    assert result.record.as_dict()["data"][0]["findings"] == ["closes only"]
