import io
import os

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from tasks.sources.factory import create_source
from tasks.sources.files.formats import DELIMITERS, _split_cells
from tests import synthetic_data

CELLS = st.sampled_from(
    ["", "1.50", "007", "2024-01-31", "NA", "null", "é", "#N/A", "a\\", "'x", "1e5", "True", "x ", "\t"]
)


@settings(max_examples=300)
@given(
    rows=st.lists(st.lists(CELLS, min_size=3, max_size=3) | st.just([]), max_size=5),
    delimiter=st.sampled_from(DELIMITERS),
    ending=st.sampled_from(["", "\n", "\n\n", "\nnote"]),
)
def test_split_cells_matches_pandas(rows, delimiter, ending):
    text = (
        "\n".join(delimiter.join(cell.replace(delimiter, "") for cell in row) for row in [["1", "2", "3"], *rows])
        + ending
    )
    expected = pd.read_csv(
        io.StringIO(text), sep=delimiter, names=range(4), index_col=False, dtype=str, skipinitialspace=True,
        skip_blank_lines=False, keep_default_na=False, na_values=[""],
    )  # fmt: skip
    pd.testing.assert_frame_equal(_split_cells(text, delimiter, 3), expected)


def test_load_sees_changed_file_with_same_size_and_modification_time(tmp_path):
    path, bars = tmp_path / "AAA.csv", synthetic_data.generate_bars(100)
    bars["volume"] = 1_000_000
    synthetic_data.write_csv(bars, path)
    create_source(str(path)).load()
    original_status = path.stat()

    bars.loc[bars.index[50], "volume"] = 2_000_000
    synthetic_data.write_csv(bars, path)
    os.utime(path, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))

    assert (path.stat().st_size, path.stat().st_mtime_ns) == (original_status.st_size, original_status.st_mtime_ns)
    source = create_source(str(path))
    assert source.load().bars_by_ticker["AAA"]["volume"].iloc[50] == 2_000_000
    assert source.read_cached_history("AAA").bars["volume"].iloc[50] == 2_000_000
