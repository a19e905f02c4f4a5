"""The report of a sweep: one self-contained HTML page with its heat map and tables."""

import base64
from collections.abc import Sequence

from ..records.failures import Failure
from .document import Document, Section
from .failures import format_failures
from .formatting import format_count
from .messages import PAPER_DISCREPANCY_NOTE
from .notices import format_incomplete_market_inputs
from .pages import render_page
from .results import SweepResult
from .tables import build_table

_CELL_NOTE = (
    "Pinball and RMSE measure the forecasts' errors, so smaller is better. The gain is how far the error on the test "
    "period lies below the best baseline's, and p is how often chance alone would give so large a difference."
)


def render_sweep_page(sweep: SweepResult, failures: Sequence[Failure], heat_map_png: bytes) -> str:
    headline = (
        f"Best on the validation period: {sweep.best_on_validation}."
        if sweep.best_on_validation
        else "No cell is named best, because the test period must not choose it. To choose one, use --validate."
    )
    warnings = [f"{name} failed. {message}" for name, message in format_failures(failures).items()]
    if sweep.market_notice:
        warnings.append(format_incomplete_market_inputs(sweep.market_notice))
    paper_notes = [PAPER_DISCREPANCY_NOTE] if any(cell.get("paper_rmse") for cell in sweep.cells) else []
    sections = [
        Section(f"{sweep.measure_name} by size, on the {sweep.period} period", image_name="heat_map"),
        Section("Cells", build_table(sweep.cells, sweep.columns), [_CELL_NOTE, *paper_notes]),
        Section(sweep.baselines_title.removesuffix(":"), build_table(sweep.baselines)),
    ]
    document = Document(f"Sweep of {format_count(len(sweep.cells), 'cell')}", headline, warnings, sections)
    encoded_images = {"heat_map": base64.b64encode(heat_map_png).decode()}
    return render_page("document_page.html", document=document, encoded_images=encoded_images)
