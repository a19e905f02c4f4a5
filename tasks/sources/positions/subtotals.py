"""Finds the rows that give an account's name and the sum of its holdings, above or below them."""

import math
import re
from collections import deque
from collections.abc import Sequence

from ...records.holdings import Holding, HoldingKind, mask_account_numbers
from .rows import HoldingRow

TOTAL_TOLERANCE = 1e-3
MAX_SECTION_COUNT = 20  # in one subtotal; more would make a match by chance likely
_ACCOUNT_PATTERN = re.compile(r"(?i)\b(account|brokerage|individual|joint|ira|roth|hsa|isa|sipp|tfsa|rrsp|depot)\b")


def _can_be_subtotal(row: HoldingRow, lot: Holding) -> bool:
    if "quantity" in row.cells or not lot.value:
        return False
    text = f"{row.get_text('symbol')} {row.get_text('name')}"
    has_account_word = bool(_ACCOUNT_PATTERN.search(text))
    if lot.kind is HoldingKind.SECURITY:  # IRA has the form of a ticker
        return has_account_word and row.lacks_quantity and not row.table.header.is_plain
    if lot.kind is HoldingKind.UNIDENTIFIED and row.lacks_quantity:
        return True
    return has_account_word or (row.lacks_quantity and mask_account_numbers(text) != text)


def _match_preceding_sums(
    rows: Sequence[HoldingRow], lots: Sequence[Holding], indices: Sequence[int], candidate_indices: set[int]
) -> set[int]:
    """Return the `candidate_indices` whose value is the sum of whole sections before them, in the order `indices`.

    A section ends at a candidate, and at a gap in the line numbers, as a title, header or total leaves.
    """
    matched_indices, total, previous_index = set(), 0.0, None
    section_offsets: deque[float] = deque(maxlen=MAX_SECTION_COUNT)  # `total` at the start of each section
    for index in indices:
        value = lots[index].value or 0.0
        if index not in candidate_indices:
            if (
                previous_index is None
                or previous_index in candidate_indices
                or abs(rows[index].line_number - rows[previous_index].line_number) != 1
            ):
                section_offsets.append(total)
        elif any(math.isclose(value, total - offset, rel_tol=TOTAL_TOLERANCE) for offset in section_offsets):
            matched_indices.add(index)
            value = 0.0
        total, previous_index = total + value, index
    return matched_indices


def find_subtotal_indices(rows: Sequence[HoldingRow], lots: Sequence[Holding]) -> set[int]:
    """Return the indices of the `rows` without a quantity whose value is the sum of the adjacent `lots`."""
    indices = range(len(rows))
    candidate_indices = {index for index in indices if _can_be_subtotal(rows[index], lots[index])}
    return _match_preceding_sums(rows, lots, indices, candidate_indices) | _match_preceding_sums(
        rows, lots, indices[::-1], candidate_indices
    )
