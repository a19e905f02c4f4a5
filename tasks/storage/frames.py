"""Parquet copies of the DataFrames that a flow receives in place of a file. The flow then reads them as any file."""

import hashlib
import shutil
from pathlib import Path

lazy import pandas as pd
lazy import pyarrow.parquet as pq

from model.errors import UserError

from .atomic_write import replace_file_atomically
from .digest import compute_digest
from .settings import ensure_directory, get_settings

ARGUMENT_DIRECTORY = ("frames", "arguments")  # its copies expire
LIST_DIRECTORY = ("frames", "lists")


def _is_date_index(index: pd.Index) -> bool:
    return bool(index.astype(str).str.match(r"\d{4}-\d\d-\d\d").all())


def _convert_to_table(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with types that Parquet can store. An index without a name is `date` if it holds dates."""
    if frame.index.names == [None]:
        if pd.api.types.is_integer_dtype(frame.index):
            frame = frame.reset_index(drop=True)
        elif _is_date_index(frame.index) and "date" not in {str(label).lower() for label in frame.columns}:
            frame = frame.rename_axis("date")
    elif all(name in frame.columns for name in frame.index.names):
        frame = frame.reset_index(drop=True)
    frame = frame.infer_objects()
    return frame.astype({label: "str" for label, dtype in frame.dtypes.items() if dtype == "object"})


def save_frame(frame: pd.DataFrame | pd.Series, name: str) -> str:
    """Save `frame` as the file `name`.parquet, and return its path, which is the same for the same contents."""
    try:
        content = _convert_to_table(pd.DataFrame(frame)).to_parquet()
    except (ValueError, TypeError, NotImplementedError) as error:
        raise UserError(f"The DataFrame for {name} is not a table of dates, numbers and text: {error}") from None
    path = ensure_directory(*ARGUMENT_DIRECTORY, hashlib.sha256(content).hexdigest()[:16]) / f"{name}.parquet"
    with replace_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return str(path.resolve())


def is_saved_frame(path: Path) -> bool:
    """Return whether `path` is a result of `save_frame`."""
    return path.is_relative_to(get_settings().home.joinpath(*ARGUMENT_DIRECTORY).resolve())


def copy_frame_for_list(path: str, list_id: str) -> str:
    """Return the path of a permanent copy of `path` if that is a result of `save_frame`, and otherwise `path`.

    A later frame with the same columns replaces the copy, so the list sees an updated file, and not another input.
    """
    frame_path = Path(path)
    if not is_saved_frame(frame_path):
        return path
    columns_digest = compute_digest(*sorted(pq.read_schema(frame_path).names))
    copy_path = ensure_directory(*LIST_DIRECTORY, list_id, columns_digest) / frame_path.name
    with replace_file_atomically(copy_path) as temporary_path:
        shutil.copyfile(frame_path, temporary_path)
    return str(copy_path.resolve())


def relocate_list_frame(path: str) -> str:
    """Return the current home's copy of `path` if `copy_frame_for_list` made it in any home, and otherwise `path`."""
    parts = Path(path).parts[-len(LIST_DIRECTORY) - 3 :]  # then the list, the columns' digest and the file name
    if parts[: len(LIST_DIRECTORY)] == LIST_DIRECTORY and (copy_path := get_settings().home.joinpath(*parts)).exists():
        return str(copy_path.resolve())
    return path
