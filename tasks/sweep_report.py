"""Pipeline step of sweeps: log the result table, its heat map and its page."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from .experiments.sweep_summary import (
    JobsByName,
    ResultsByName,
    TestedCells,
    aggregate_over_seeds,
    list_distinguishing_options,
    summarize_sweep,
)
from .records.failures import Failure
from .records.notices import IncompleteMarketInputs
from .reporting.heat_map import plot_heat_map
from .reporting.prefect_artifacts import format_markdown_table, post_markdown
from .reporting.results import SweepResult
from .reporting.sweep_page import render_sweep_page
from .reporting.tables import build_table
from .servers.task_options import task
from .tracking.runs import Run


@task
def log_sweep_report(
    results: ResultsByName,
    jobs: JobsByName,
    tested_cells: TestedCells | None,
    market_notice: IncompleteMarketInputs | None,
    failures: Sequence[Failure],
    run: Run,
) -> SweepResult:
    """Log the sweep's tables, heat map and page to `run` and to Prefect, and return its record."""
    sweep = replace(summarize_sweep(jobs, results, tested_cells, run), market_notice=market_notice)
    options = list_distinguishing_options(jobs.values())
    seed_statistics = aggregate_over_seeds(sweep, options)
    paragraphs = [
        format_markdown_table(build_table(sweep.cells, sweep.columns)),
        sweep.baselines_title,
        format_markdown_table(build_table(sweep.baselines)),
    ]
    with run.upload_artifacts() as directory:
        pd.DataFrame(sweep.cells).to_parquet(directory / "table.parquet")
        seed_statistics.to_json(directory / "spread_over_seeds.json", orient="split", index=False)
        plot_heat_map(seed_statistics, ["ticker", *options], sweep).savefig(directory / "heat_map.png")
        (directory / "table.md").write_text("\n\n".join(paragraphs), encoding="utf-8")
        html = render_sweep_page(sweep, failures, (directory / "heat_map.png").read_bytes())
        (directory / "report.html").write_text(html, encoding="utf-8")
    links = f"[Open the report]({run.get_artifact_page_url('report.html')}) | [Open the MLflow run]({run.url})"
    post_markdown("all cells", links, *paragraphs)
    if sweep.best_on_validation:
        run.log_metrics_and_tags(tags={"best_on_validation": sweep.best_on_validation})
    return replace(sweep, page_html=html)
