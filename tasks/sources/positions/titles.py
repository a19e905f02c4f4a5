"""Finds the rows that are below a title such as "Short Positions"."""

import re
from dataclasses import dataclass

from ..files.headers import Row
from .headers import is_number_like

_NOUNS = r"(?:open|common|stocks?|shares|equit(?:y|ies)|securities|etfs?|options?|positions?|holdings?|sales?|book)"
_SIDE_PATTERN = re.compile(
    rf"(?:{_NOUNS} )*(?:sold |held )?(long|short)s?(?:[ -]{_NOUNS})*(?: (?:as of|as at|at|for|in|on) .*| \d.*)?"
)
_EMPTY_SECTION_PATTERN = re.compile(r"none\.?|(?:there are |you have )?no .*")
_DATE_PATTERN = re.compile(r"\d{1,4}[/.-]\d\d?[/.-]\d{2,4}.*")


def parse_title_side(row: Row) -> str | None:
    """Return "long" or "short" if `row` is a title that names one side. "Short-term bonds" names none."""
    cells = [cell.lower() for cell in row if cell]
    if any(is_number_like(cell) and not _DATE_PATTERN.fullmatch(cell) for cell in cells):
        return None
    phrases = [phrase.strip(" *#=-.") for phrase in re.split(r"[:,|()\[\]\u2013\u2014]| - ", "".join(cells[:1]))]
    sides = {match[1] for phrase in phrases if (match := _SIDE_PATTERN.fullmatch(phrase))}
    if any(map(_EMPTY_SECTION_PATTERN.fullmatch, phrases + cells[1:])):
        return None
    return sides.pop() if len(sides) == 1 else None


@dataclass
class TitleTracker:
    """The side of the current row of a sheet.

    A title above a header covers its table. A title between rows covers them up to the next title.
    """

    table_side: str | None = None
    section_side: str | None = None
    pending_side: str | None = None  # named since the last data row
    has_pending_title: bool = False

    def add_title(self, row: Row) -> None:
        is_empty_section = _EMPTY_SECTION_PATTERN.fullmatch("".join(row).lower())
        self.pending_side = None if is_empty_section else parse_title_side(row) or self.pending_side
        self.has_pending_title = True

    def start_table(self, is_continuation: bool) -> None:
        """Apply the pending title. Without one, a table keeps the previous one's side if `is_continuation`."""
        if self.has_pending_title or not is_continuation:
            self.table_side, self.section_side = self.pending_side, None
        self.pending_side, self.has_pending_title = None, False

    def resolve_row_side(self) -> str | None:
        """Apply the pending title, and return the side of the data row that follows it."""
        if self.has_pending_title:
            self.section_side, self.pending_side, self.has_pending_title = self.pending_side, None, False
        return self.section_side or self.table_side
