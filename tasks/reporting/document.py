"""A result as a headline, warnings and sections, which the terminal, a Prefect artifact and a page render alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .tables import Table


@dataclass(frozen=True)
class Section:
    title: str
    table: Table | None = None
    notes: list[str] = field(default_factory=list)
    image_name: str | None = None  # only a page shows it


@dataclass(frozen=True)
class Document:
    title: str
    headline: str
    warnings: list[str]
    sections: list[Section]


def build_text_table(rows: Sequence[Mapping[str, str]], text_columns: tuple[str, ...] = ()) -> Table:
    """Return a table of `rows`, without the columns that are empty. The first and `text_columns` are aligned left."""
    header = [
        column for column in dict.fromkeys(key for row in rows for key in row) if any(row.get(column) for row in rows)
    ]
    text_indices = frozenset(index for index, column in enumerate(header) if not index or column in text_columns)
    return Table(header, [[row.get(column, "") for column in header] for row in rows], text_indices)
