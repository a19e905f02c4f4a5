"""Writing --out as CSV, Parquet or an Excel workbook. Strings from a user's file never become formulas."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path

lazy import pandas as pd

from model.errors import UserError
from tasks.records.holdings import mask_account_numbers
from tasks.storage.atomic_write import replace_file_atomically
from tasks.storage.settings import expand_user, get_settings

TABLE_SUFFIXES = (".csv", ".parquet", ".xlsx")
MAX_WORKSHEET_ROW_COUNT = 2**20 - 1  # excludes the header
HOME_SUBDIRECTORIES = ("ledger", "bars", "artifacts", "cache", "checkpoints", "lists", "sources", "pages", "prefect")


def _writes_to_input(output_path: Path, input_path: Path) -> bool:
    """Return whether `output_path` is `input_path` or a file in it, directly or through a symbolic or hard link."""
    if input_path in (output_path, output_path.parent):
        return True
    input_files = input_path.iterdir() if input_path.is_dir() else [input_path]
    return output_path.exists() and any(file.exists() and file.samefile(output_path) for file in input_files)


def validate_output_path(
    raw_path: Path, input_names: Sequence[str | None], option: str = "--out", suffixes: Sequence[str] = TABLE_SUFFIXES
) -> Path:
    """Return `raw_path` resolved, or raise a UserError that names `option`.

    The path must be writable, end in one of `suffixes`, and lie outside `input_names` and nextbar's stored data.
    """
    path = expand_user(raw_path).resolve()
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{option} takes a file that ends in {' or '.join(suffixes)}, not {path.name}.")
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UserError(f"{option} cannot write {path}. Name a file in a directory that exists and is writable.")
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & stat.S_IWUSR):
        raise UserError(f"{option} would replace {path}, which is read-only. Choose another path.")
    for input_name in filter(None, input_names):
        if Path(input_name).is_absolute() and _writes_to_input(path, Path(input_name)):
            raise UserError(
                f"{option} would write into the source, {mask_account_numbers(input_name)}. Choose another path."
            )
    if any(path.is_relative_to((get_settings().home / name).resolve()) for name in HOME_SUBDIRECTORIES):
        raise UserError(f"{option} would write into nextbar's internal directory {path.parent}. Choose another path.")
    return path


def validate_report_path(raw_path: Path, input_names: Sequence[str | None]) -> Path:
    """Return `raw_path` resolved, or raise a UserError. It may lie in an input directory, but not replace an input."""
    input_files = [name for name in input_names if name and not Path(name).is_dir()]
    return validate_output_path(raw_path, input_files, "--report", [".html"])


def _write_workbook(rows: pd.DataFrame, path: Path) -> None:
    if len(rows) > MAX_WORKSHEET_ROW_COUNT:
        raise UserError(
            f"--out has {len(rows):,} rows to write, and an .xlsx worksheet holds at most {MAX_WORKSHEET_ROW_COUNT:,}. "
            "Write a .csv or .parquet file."
        )
    naive_utc_columns = {name: column.dt.tz_localize(None) for name, column in rows.select_dtypes("datetimetz").items()}
    date_columns = {name: rows[name].dt.date for name in ("as_of", "date") if name in rows}
    engine_options = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
    with path.open("wb") as file:
        rows.assign(**naive_utc_columns, **date_columns).to_excel(
            file, index=False, engine="xlsxwriter", engine_kwargs=engine_options, freeze_panes=(1, 0)
        )


def _escape_formulas(column: pd.Series) -> pd.Series:
    """Return `column` as strings, with an apostrophe before each that a spreadsheet would evaluate as a formula."""
    return column.astype(str).str.replace(r"^([=+\-@])", r"'\1", regex=True)


def write_table_file(rows: pd.DataFrame, path: Path) -> None:
    """Write `rows` atomically, in the format that the suffix of `path` selects."""
    with replace_file_atomically(path) as temporary_path:
        if path.suffix.lower() == ".parquet":
            rows.to_parquet(temporary_path, index=False)
        elif path.suffix.lower() == ".xlsx":
            _write_workbook(rows, temporary_path)
        else:
            text_columns = {name: _escape_formulas(rows[name]) for name in ("ticker", "list", "model") if name in rows}
            rows.assign(**text_columns).to_csv(temporary_path, index=False)
