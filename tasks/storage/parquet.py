"""Parquet files with a format version and application metadata."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from model.errors import check_format_version

from .atomic_write import replace_file_atomically

RowFilter = dict[str, list[str]]  # the accepted values, by column name
READ_ERRORS = (OSError, ValueError, KeyError, TypeError, pa.ArrowException)


def write_table(path: Path, frame: pd.DataFrame, format_version: int, metadata: dict[str, Any]) -> None:
    table = pa.Table.from_pandas(frame)
    schema_metadata = {**table.schema.metadata, b"nextbar": json.dumps({"format": format_version, **metadata})}
    # Prices seldom repeat, so a dictionary would only enlarge the file.
    dictionary_columns = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    with replace_file_atomically(path) as temporary_path:
        pq.write_table(
            table.replace_schema_metadata(schema_metadata),
            temporary_path,
            use_dictionary=dictionary_columns,
            write_page_checksum=True,
        )


def _parse_metadata(path: Path, file_metadata: pq.FileMetaData, format_version: int) -> dict[str, Any]:
    metadata = json.loads(file_metadata.metadata[b"nextbar"])
    check_format_version(path, metadata["format"], format_version)
    return metadata


def read_metadata(path: Path, format_version: int) -> dict[str, Any]:
    """Return the metadata of `path` without reading its rows, in a time that is independent of the row count."""
    return _parse_metadata(path, pq.read_metadata(path), format_version)


def read_table(
    path: Path, format_version: int, row_filter: RowFilter | None = None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the rows of `path` that match `row_filter`, and its metadata.

    Raise one of READ_ERRORS if the file is unreadable, and NewerFormatError if its format exceeds `format_version`.
    """
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        metadata = _parse_metadata(path, file.metadata, format_version)
        table = _read_matching_rows(file, row_filter) if row_filter else file.read(use_threads=False)
        return table.to_pandas(use_threads=False), metadata


def _read_matching_rows(file: pq.ParquetFile, row_filter: RowFilter) -> pa.Table:
    """Return the rows that match `row_filter`, reading in batches so that the other rows are never all in memory."""
    batches = []
    for batch in file.iter_batches(use_threads=False):
        for column_name, values in row_filter.items():
            batch = batch.filter(pc.is_in(batch[column_name], pa.array(values)))
        batches.append(batch)
    return pa.Table.from_batches(batches, file.schema_arrow)
