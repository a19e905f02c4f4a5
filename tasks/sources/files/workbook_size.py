"""The area of a workbook's sheets, measured without loading them. The reader allocates every cell within that area."""

import re
import zipfile
from functools import reduce
from pathlib import Path
from typing import IO
from xml.parsers import expat

CHUNK_BYTE_COUNT = 2**22
# A cell with content. A formatted cell without content is an empty element, and is not allocated.
_XLSX_CELL_PATTERN = re.compile(rb"""<(?:\w+:)?c\s(?:[^>]*?\s)?r=["']([A-Z]{1,3})(\d+)["'][^>]*(?<!/)>""")


def _count_xlsx_sheet_cells(sheet: IO[bytes], max_cell_count: int) -> int:
    row_count, column_count, remainder = 0, 0, b""
    while row_count * column_count <= max_cell_count and (chunk := sheet.read(CHUNK_BYTE_COUNT)):
        if references := _XLSX_CELL_PATTERN.findall(remainder + chunk):
            column_names, row_numbers = map(set, zip(*references, strict=True))
            last_column = max(column_names, key=lambda name: (len(name), name))
            column_count = max(column_count, reduce(lambda number, letter: 26 * number + letter - 64, last_column, 0))
            row_count = max(row_count, *map(int, row_numbers))
        remainder = chunk[-200:]  # a tag may span two chunks
    return row_count * column_count


def _count_ods_cells(content: IO[bytes]) -> int:
    """Return the area of the sheets in `content`, whose elements give a repeat count in place of a position."""
    extents: list[tuple[int, int]] = []  # of each sheet: its last row and column with a value
    row_number = column_number = 0

    def start_element(name: str, attributes: dict[str, str]) -> None:
        nonlocal row_number, column_number
        if name == "table:table":
            row_number = 0
            extents.append((0, 0))
        elif name == "table:table-row":
            row_number, column_number = row_number + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif name in ("table:table-cell", "table:covered-table-cell"):
            column_number += int(attributes.get("table:number-columns-repeated", 1))
            if "office:value-type" in attributes and extents:
                extents[-1] = row_number, max(extents[-1][1], column_number)

    xml_parser = expat.ParserCreate()
    xml_parser.StartElementHandler = start_element
    xml_parser.ParseFile(content)
    return sum(row_count * column_count for row_count, column_count in extents)


def count_workbook_cells(path: Path, max_cell_count: int) -> int:
    """Return the cells from A1 to the last row and column of each sheet, or any larger number above `max_cell_count`.

    The old .xls format has at most 256 columns and 65,536 rows, and counts as 0.
    """
    if not zipfile.is_zipfile(path):
        return 0
    cell_count = 0
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name == "content.xml" or (name.lower().startswith("xl/worksheets/") and name.lower().endswith(".xml")):
                with archive.open(name) as member:
                    is_ods = name == "content.xml"
                    cell_count += (
                        _count_ods_cells(member)
                        if is_ods
                        else _count_xlsx_sheet_cells(member, max_cell_count - cell_count)
                    )
    return cell_count
