"""Readers that load a CSV, TSV, Excel or Parquet file as a table of unparsed cells."""

import csv
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from xml.parsers.expat import ExpatError

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from python_calamine import CalamineError

from model.errors import UserError

from .workbook_size import count_workbook_cells

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
SUPPORTED_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *WORKBOOK_SUFFIXES)
# The encodings that spreadsheet programs write. A numeric file has too few letters for unrestricted detection.
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "cp1252", "cp1251", "cp932", "cp949", "gb18030", "cp1254"]
DELIMITERS = ",;\t| "
MAX_UNCOMPRESSED_BYTES = 2**30  # 1,000 tickers with 20 years of bars each need a third of this
MAX_CELL_COUNT = 10_000_000  # a workbook's empty cells take memory too
HEADER_SEARCH_LINE_COUNT = 50
MAX_LINE_LENGTH = 2**20

Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class HeaderDetector[Columns]:
    """The callbacks that detect the header of one kind of file in its leading rows."""

    find_header: Callable[[Rows], tuple[int, Columns] | None]  # returns the first data row's index and the columns
    create_error: Callable[[Rows], UserError]  # called if no header is found
    find_fallback_header: Callable[[Rows], tuple[int, Columns] | None] = lambda rows: None  # if `find_header` fails
    search_line_count: int = HEADER_SEARCH_LINE_COUNT  # of a text file


@dataclass(frozen=True)
class RawTable[Columns]:
    body: pd.DataFrame  # rows are labelled by line number, and columns by 0-based index
    columns: Columns
    header_row: Sequence[str]  # the last row of a multi-row header
    sheet_name: str | None = None
    uses_semicolons: bool = False


@dataclass(frozen=True)
class RawSheet:
    rows: list[tuple[int, list[str]]]  # each row's line number and cells
    delimiter: str | None = None  # None unless the file is text
    name: str = ""  # of a workbook's sheet


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _detect_text_header[Columns](
    path: Path, detector: HeaderDetector[Columns]
) -> tuple[io.StringIO, str, int, list[str], Columns]:
    """Return the decoded `path`, its delimiter, the first data row's index, the row above that, and the columns."""
    decodings = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=1)
    failed_parses = []
    # `decodings` is ordered by likelihood, but UTF-8 goes first, because bytes are rarely valid UTF-8 by chance.
    for decoding in sorted(decodings, key=lambda decoding: "utf_8" not in decoding.could_be_from_charset):
        file = io.StringIO(str(decoding), newline=None)
        lines = [file.readline(MAX_LINE_LENGTH).rstrip("\n") for _ in range(detector.search_line_count)]
        if not "".join(lines).strip():
            raise UserError("The file is empty.")
        for delimiter in DELIMITERS:
            rows = [_split_line(line, delimiter) for line in lines]
            if header_match := detector.find_header(rows):
                start_index, columns = header_match
                return file, delimiter, start_index, rows[max(start_index - 1, 0)], columns
            failed_parses.append((file, delimiter, rows))
    if not failed_parses:
        raise UserError("This is not a text file. Save it as CSV UTF-8.")
    for file, delimiter, rows in failed_parses:
        if header_match := detector.find_fallback_header(rows):
            start_index, columns = header_match
            return file, delimiter, start_index, rows[max(start_index - 1, 0)], columns
    # The correct delimiter splits the lines into the most cells. A space also splits dates and times.
    candidates = [(delimiter, rows) for _, delimiter, rows in failed_parses[: len(DELIMITERS)]]
    _, rows = max(
        candidates, key=lambda pair: sum(len(row) - 1 for row in pair[1] if row) / (4 if pair[0] == " " else 1)
    )
    raise detector.create_error(rows)


def _split_cells(text: str, delimiter: str, column_count: int) -> pd.DataFrame:
    """Return a row for each line of `text`, with `column_count` cells and a further column for the first excess one.

    Arrow is faster than pandas, but it neither pads short lines nor skips the spaces before a cell.
    """
    if text[:1].isalnum() and not any(token in text for token in ('"', "\0", "\n ", f"{delimiter} ")):
        names = list(map(str, range(column_count)))
        with suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text.encode()),
                pyarrow.csv.ReadOptions(use_threads=False, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.large_string()), null_values=[""], strings_can_be_null=True
                ),
            )
            columns = [*table.columns, pa.nulls(len(table), pa.large_string())]
            return pd.DataFrame({index: pd.array(cells, "str") for index, cells in enumerate(columns)}, copy=False)
    return pd.read_csv(
        io.StringIO(text), sep=delimiter, names=range(column_count + 1), index_col=False, dtype=str,
        skipinitialspace=True, skip_blank_lines=False, keep_default_na=False, na_values=[""],
    )  # fmt: skip


def _read_text_file[Columns](path: Path, detector: HeaderDetector[Columns]) -> Iterator[RawTable[Columns]]:
    file, delimiter, start_index, header_row, columns = _detect_text_header(path, detector)
    file.seek(0)
    for _ in range(start_index):  # pandas would count a quoted title of two lines as one
        file.readline(MAX_LINE_LENGTH)
    overflow_index = len(header_row)  # an extra column, which detects rows with more cells than the header
    body = _split_cells(file.read(), delimiter, overflow_index)
    body.index += start_index + 1
    excess_cells = body[overflow_index]
    if excess_cells.count() and len(overflowing_rows := body[excess_cells.str.strip().str.len() > 0]):
        is_data_row = overflowing_rows.apply(lambda column: column.str.match(r"\W*\d")).sum(axis=1) > 1
        # No number contains these delimiters, so a last cell in every row is a column without a heading.
        has_unnamed_column = (
            delimiter in ";\t|" and is_data_row.sum() >= (body.notna().sum(axis=1) >= overflow_index).sum()
        )
        if is_data_row.any() and not has_unnamed_column:
            raise UserError(
                f"Line {is_data_row.idxmax()} has more cells than the header. Quote numbers that contain {delimiter!r}."
            )
    yield RawTable(body, columns, header_row, uses_semicolons=delimiter == ";")


def _load_sheets(path: Path) -> dict[str, pd.DataFrame]:
    return pd.read_excel(
        path, sheet_name=None, header=None, dtype=str, engine="calamine", keep_default_na=False, na_values=[""]
    )


def _read_workbook[Columns](path: Path, detector: HeaderDetector[Columns]) -> Iterator[RawTable[Columns]]:
    sheets = _load_sheets(path)
    leading_rows = {
        name: sheet.head(HEADER_SEARCH_LINE_COUNT).fillna("").to_numpy().tolist() for name, sheet in sheets.items()
    }
    header_matches = {
        name: match
        for name, rows in leading_rows.items()
        if (match := detector.find_header(rows) or detector.find_fallback_header(rows))
    }
    if not header_matches:
        raise detector.create_error([row for rows in leading_rows.values() for row in rows])
    for name, (start_index, columns) in header_matches.items():
        body = sheets[name].set_axis(sheets[name].index + 1).iloc[start_index:]
        header_row = leading_rows[name][max(start_index - 1, 0)]
        yield RawTable(body, columns, header_row, sheet_name=name)


def _read_parquet_file[Columns](path: Path, detector: HeaderDetector[Columns]) -> Iterator[RawTable[Columns]]:
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=isinstance(frame.index, pd.RangeIndex), allow_duplicates=True)
    header_row = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in frame.columns]
    if not (header_match := detector.find_header([header_row])):
        leading_rows = [header_row, *frame.head(HEADER_SEARCH_LINE_COUNT).astype(str).fillna("").to_numpy().tolist()]
        if not (header_match := detector.find_fallback_header(leading_rows)):
            raise detector.create_error(leading_rows)
    body = frame.set_axis(range(len(header_row)), axis=1).set_axis(frame.index + 1)
    yield RawTable(body, header_match[1], header_row)


def _estimate_uncompressed_bytes(path: Path) -> int:
    if path.suffix.lower() == ".parquet":
        metadata = pq.read_metadata(path)
        return 8 * metadata.num_rows * metadata.num_columns
    if path.suffix.lower() in WORKBOOK_SUFFIXES and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    return path.stat().st_size


@contextmanager
def _guard_file_read(path: Path, max_cell_count: int | None = None) -> Iterator[None]:
    """Enforce the size limits on `path`, and convert I/O and parser errors to UserError."""
    max_cell_count = max_cell_count or MAX_CELL_COUNT
    try:
        if _estimate_uncompressed_bytes(path) > MAX_UNCOMPRESSED_BYTES:
            raise UserError(f"The file holds over {MAX_UNCOMPRESSED_BYTES / 2**30:g} GiB. Split it into smaller files.")
        if path.suffix.lower() in WORKBOOK_SUFFIXES and count_workbook_cells(path, max_cell_count) > max_cell_count:
            raise UserError(
                f"The workbook spans over {max_cell_count:,} cells, from A1 to each sheet's last row and column. "
                "Delete any stray cell far from the table, or save it as CSV."
            )
        yield
    except (
        OSError,
        ValueError,
        csv.Error,
        zipfile.BadZipFile,
        zlib.error,
        ExpatError,
        EOFError,
        NotImplementedError,
        RuntimeError,
        CalamineError,
        pa.ArrowException,
    ) as error:
        raise UserError(f"The file cannot be read: {str(error).strip()}") from None


def is_text_file(path: Path) -> bool:
    return path.suffix.lower() not in (".parquet", *WORKBOOK_SUFFIXES)


def read_text_columns[Columns](path: Path, detector: HeaderDetector[Columns]) -> Columns:
    """Return the columns that `detector` finds in the text file `path`, without parsing its data rows."""
    with _guard_file_read(path):
        return _detect_text_header(path, detector)[-1]


def read_raw_tables[Columns](path: Path, detector: HeaderDetector[Columns]) -> list[RawTable[Columns]]:
    """Return the table in `path`, or for a workbook one table per sheet in which `detector` finds a header."""
    with _guard_file_read(path):
        if is_text_file(path):
            return list(_read_text_file(path, detector))
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return list(_read_workbook(path, detector))
        return list(_read_parquet_file(path, detector))


def _split_text(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return [(reader.line_num, row) for row in reader]
    except csv.Error:  # an unbalanced quote must not absorb the lines that follow it
        return [(number, _split_line(line, delimiter)) for number, line in enumerate(text.split("\n"), 1)]


def _list_frame_rows(frame: pd.DataFrame) -> list[tuple[int, list[str]]]:
    return list(enumerate(frame.astype(str).fillna("").to_numpy().tolist(), 1))


def read_raw_sheets[Columns](
    path: Path, detector: HeaderDetector[Columns], max_byte_count: int, max_line_count: int
) -> list[RawSheet]:
    """Return every row of `path`, for files with several tables. `detector` selects a text file's delimiter."""
    size_error = UserError(f"The file exceeds {max_byte_count / 1e6:g} MB uncompressed or {max_line_count:,} lines.")
    with _guard_file_read(path, max_cell_count=max_byte_count // 10):
        if _estimate_uncompressed_bytes(path) > max_byte_count:
            raise size_error
        if is_text_file(path):
            file, delimiter, *_ = _detect_text_header(path, detector)
            if (text := file.getvalue()).count("\n") > max_line_count:
                raise size_error
            return [RawSheet(_split_text(text, delimiter), delimiter)]
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            sheets = [RawSheet(_list_frame_rows(sheet), name=str(name)) for name, sheet in _load_sheets(path).items()]
        else:
            table = next(_read_parquet_file(path, detector))
            sheets = [RawSheet([(0, list(table.header_row)), *_list_frame_rows(table.body)])]
        if sum(len(sheet.rows) for sheet in sheets) > max_line_count:
            raise size_error
        return sheets
