"""Atomic file replacement, and versioned JSON records that are written with it."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from model.errors import UserError, check_format_version


@contextmanager
def replace_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path. If the block succeeds, flush that file to disk and rename it to `path`."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary_path
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_record[Record: BaseModel](path: Path, record_type: type[Record], remedy: str) -> Record | None:
    """Return the record in `path`, or None if the file does not exist.

    The default of the `format` field of `record_type` is the latest supported version. If the file is corrupt, raise a
    UserError that ends with `remedy`.
    """
    try:
        raw_record = json.loads(path.read_bytes())
        check_format_version(path, raw_record.get("format", 1), record_type.model_fields["format"].default)
        return record_type.model_validate(raw_record)
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError, AttributeError, TypeError:
        raise UserError(f"{path} is corrupt. {remedy}") from None


def write_record(path: Path, record: BaseModel) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replace_file_atomically(path) as temporary_path:
        temporary_path.write_text(record.model_dump_json(indent=1), encoding="utf-8")
