"""Price, earnings and input files give the same result in any spelling, and an error when they are damaged."""

import itertools
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from model.errors import UserError
from tasks.sources.covariates import Covariates, join_covariates
from tests import synthetic_data
from tests.sources import load_market_data

BARS = synthetic_data.generate_bars(70)
TABLES = {
    "prices": BARS.reset_index(),
    "earnings": pd.DataFrame(
        {
            "ticker": ["ABC", "ABC", "XYZ", "ABC"],
            "name": ["Société A", "Société A", "Müller", "Société A"],
            "date": pd.to_datetime(["2024-01-23", "2024-04-23", "2024-05-02", "2024-07-23"]),
            "time": ["16:30", "1:30 PM PT", "BMO", "8:30 a.m."],
        }
    ),
    "inputs": pd.DataFrame({"date": BARS.index, "time": "18:00", "fear": BARS["high"].to_numpy()}),
}
SEPARATORS = [(",", "."), (";", ","), ("\t", "."), ("|", ".")]
ENCODINGS = ["utf-8-sig", "utf-16", "cp1252"]
DATE_FORMATS = ["%d.%m.%Y", "%m/%d/%Y", "%b %d, %Y", "%Y%m%d", "%d-%b-%y"]


def load_bars(directory, contents_by_kind, suffix=".csv"):
    """Return the bars of ABC, joined with its earnings and inputs. The kinds without contents are plain CSV files."""
    paths = {kind: directory / (kind + (suffix if kind in contents_by_kind else ".csv")) for kind in TABLES}
    for kind, path in paths.items():
        path.write_bytes(contents_by_kind.get(kind, TABLES[kind].to_csv(index=False).encode()))
    market = load_market_data(["ABC"], str(paths["prices"]))
    return join_covariates(market, Covariates(str(paths["earnings"]), (str(paths["inputs"]),))).bars_by_ticker.get(
        "ABC"
    )


def serialize_table(directory, kind, suffix):
    path = directory / f"original{suffix}"
    getattr(TABLES[kind], {".csv": "to_csv", ".xlsx": "to_excel", ".parquet": "to_parquet"}[suffix])(path, index=False)
    return path.read_bytes()


@pytest.mark.parametrize("kind", TABLES)
def test_resaved_text_file_gives_same_bars(tmp_path, kind):
    expected_bars = load_bars(tmp_path, {})
    spellings = zip(itertools.product(SEPARATORS, DATE_FORMATS), itertools.cycle(ENCODINGS))
    for ((separator, decimal), date_format), encoding in spellings:
        text = TABLES[kind].to_csv(
            index=False, sep=separator, decimal=decimal, date_format=date_format, lineterminator="\r\n"
        )
        pd.testing.assert_frame_equal(load_bars(tmp_path, {kind: text.encode(encoding)}), expected_bars)


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
@pytest.mark.parametrize("kind", TABLES)
def test_resaved_binary_file_gives_same_bars(tmp_path, kind, suffix):
    bars = load_bars(tmp_path, {kind: serialize_table(tmp_path, kind, suffix)}, suffix)
    pd.testing.assert_frame_equal(bars, load_bars(tmp_path, {}))


FRAGMENTS = [b"", b",", b"\n", b'"', b"\0", b"\xff", b"-", b":", b"9999", b"1e999", b" PM", b"date", b"+99:99", b"0"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
@pytest.mark.parametrize("kind", TABLES)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    edits=st.lists(
        st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 5, 40, 10**6]), st.sampled_from(FRAGMENTS)),
        min_size=1,
        max_size=3,
    )
)
def test_damaged_file_gives_valid_bars_or_user_error(tmp_path, kind, suffix, edits):
    content = serialize_table(tmp_path, kind, suffix)
    for relative_offset, deleted_byte_count, fragment in edits:
        offset = int(relative_offset**2 * len(content))  # the header is hit more often
        content = content[:offset] + fragment + content[offset + deleted_byte_count :]
    with suppress(UserError):
        bars = load_bars(tmp_path, {kind: content}, suffix)
        assert bars is None or (bars.index.is_monotonic_increasing and (bars["close"] > 0).all())
