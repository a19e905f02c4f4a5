"""The reports of several models or horizons as one HTML file, with a table of contents."""

import re
from collections.abc import Mapping, Sequence

from .formatting import format_count, format_tickers_label
from .pages import render_page
from .results import ScoredRun

_PAGE_PATTERN = re.compile(r"(?P<style><style>.*</style>).*?<body>(?P<body>.*)</body>", re.DOTALL)


def _format_title(run: ScoredRun) -> str:
    model_name = run.recipe.recipe if run.recipe else run.scorecard.candidate
    return f"{format_tickers_label(run.tickers)}, {model_name}, {format_count(run.scorecard.horizon, 'session')} ahead"


def combine_pages(runs: Sequence[ScoredRun], failures: Mapping[str, str]) -> str:
    """Return one page with the reports of all `runs`, and the messages of `failures`, which have no report."""
    if len(runs) == 1 and not failures:
        return runs[0].page_html
    sections = [
        {"title": _format_title(run), "verdict": run.scorecard.verdict, **match.groupdict()}
        for run in runs
        if (match := _PAGE_PATTERN.search(run.page_html))
    ]
    return render_page(
        "combined_page.html", title=format_count(len(runs), "report"), sections=sections, failures=failures
    )
