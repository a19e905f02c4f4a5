"""Markdown artifacts of a Prefect flow run."""

import re

from prefect.artifacts import create_markdown_artifact

from .document import Document
from .tables import Table


def escape_markdown(text: object) -> str:
    """Return `text` with Markdown's special characters replaced by numeric character references."""
    return re.sub(r"[\\`*_\[\]<>|&!#~$]", lambda match: f"&#{ord(match[0])};", str(text))


def format_markdown_table(table: Table) -> str:
    rows = (table.header, ["---"] * len(table.header), *table.rows)
    return "\n".join("| " + " | ".join(map(escape_markdown, row)) + " |" for row in rows)


def post_markdown(name: str, *paragraphs: str) -> None:
    """Create an artifact of the non-empty `paragraphs`, under a key that is derived from `name`.

    Prefect allows only lower-case letters, digits and dashes in a key.
    """
    key = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    create_markdown_artifact("\n\n".join(filter(None, paragraphs)), key=key, description=escape_markdown(name))


def post_document(document: Document, name: str, links: str = "") -> None:
    paragraphs = [f"**{escape_markdown(document.headline)}**", links]
    paragraphs.append("\n".join(f"- {escape_markdown(line)}" for line in document.warnings))
    for section in document.sections:
        paragraphs += [
            f"### {escape_markdown(section.title)}",
            format_markdown_table(section.table) if section.table else "",
        ]
        paragraphs += map(escape_markdown, section.notes)
    post_markdown(name, *paragraphs)
