"""Running a flow from the command line. Its module is imported after validation, so help and errors are fast."""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

lazy import numpy as np
lazy import pandas as pd

from tasks.forecasting.lists import list_stored_input_names
from tasks.servers import addresses
from tasks.servers.compat import MLFLOW_DATABASE_MODULE
from tasks.servers.shutdown import exit_when_up_stops
from tasks.sources.names import normalize_source_name
from tasks.storage.atomic_write import replace_file_atomically
from tasks.storage.settings import ensure_directory
lazy from model.data.returns import compute_ewma
lazy from tasks.reporting.combined_page import combine_pages
lazy from tasks.reporting.formatting import format_count
lazy from tasks.reporting.results import ScoredRuns, SweepResult

from . import output_files
from .options import OutputOptions, SourceOptions
lazy from ..command import Incomplete, Result
lazy from . import terminal

GC_ALLOCATION_THRESHOLD = 50_000  # objects between collections


def change_working_directory() -> None:
    """Change to nextbar's home, so that Prefect does not import a user's model.py or tasks.py in place of a package."""
    os.environ["NEXTBAR_HOME"] = str(ensure_directory())
    os.chdir(ensure_directory())
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrix products are small, and idle threads busy-wait


def import_without_gc(module_name: str) -> Any:
    gc.disable()  # importing allocates millions of objects, none of which is garbage
    try:
        return import_module(module_name)
    finally:
        gc.freeze()
        gc.set_threshold(GC_ALLOCATION_THRESHOLD)  # for the imports that are deferred
        gc.enable()


def _preload_libraries() -> None:
    """Load MLflow's store and Numba's runtime, which take seconds, instead of waiting for the embedded server."""
    if not addresses.get_mlflow_uri().startswith("http"):
        import_without_gc(MLFLOW_DATABASE_MODULE)
    compute_ewma(np.zeros(1), half_life=1)


def prepare_source(options: SourceOptions) -> str | None:
    """Return the normalized source name of `options`, after storing its read options for this and all later flows."""
    source = options.source and normalize_source_name(options.source)
    if options.columns is not None or options.date_format is not None:
        import_without_gc("tasks.sources.factory").save_read_options(source, options.columns, options.date_format)
    return source


def resolve_output_path(raw_path: Path | None, *input_names: str | None) -> Path | None:
    """Return `raw_path` resolved, after validating it against `input_names` and the sources of all stored lists."""
    return raw_path and output_files.validate_output_path(raw_path, [*input_names, *list_stored_input_names()])


def write_rows(rows: pd.DataFrame, output_path: Path | None) -> None:
    if output_path:
        output_files.write_table_file(rows, output_path)
        print(f"Wrote {format_count(len(rows), 'row')} to {output_path}.", file=sys.stderr)


def write_report(result: Result, report_path: Path) -> None:
    """Write the page of `result` to `report_path`. The pages of several models or horizons are combined into one."""
    match result.record:
        case ScoredRuns(runs=runs):
            html = combine_pages(runs, result.failures)
        case SweepResult(page_html=page_html):
            html = page_html
        case record:
            html = record.page_path.read_text(encoding="utf-8")
    with replace_file_atomically(report_path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")
    print(f"Wrote the report to {report_path}.", file=sys.stderr)


def run_flow(
    flow_name: str,
    source_options: SourceOptions,
    output_options: OutputOptions,
    show_record: Callable[[Any], None],
    raw_report_path: Path | None = None,
    /,
    **arguments: Any,
) -> None:
    """Run the flow `flow_name` with `arguments`, pass its record to `show_record`, and write its report.

    `show_record` must not resolve the lazy import of `terminal` before it is called, because that import is slow.
    """
    source = prepare_source(source_options)
    input_files = [arguments.get(name) for name in ("file", "against", "earnings", "market", "positions")]
    input_names = [source, *input_files, *(arguments.get("inputs") or ())]
    output_path = resolve_output_path(output_options.out, *input_names)
    report_path = raw_report_path and output_files.validate_report_path(raw_report_path, input_names)
    change_working_directory()
    addresses.ensure_prefect_api()  # an embedded server starts in parallel with the import of the flow
    exit_when_up_stops()
    flow = getattr(import_without_gc(f"flows.{flow_name}"), flow_name)
    if flow_name != "data":
        _preload_libraries()
    flow_arguments = {name: value for name, value in (arguments | {"source": source}).items() if value is not None}
    try:
        with redirect_stdout(sys.stderr):  # a plug-in may print
            result, incomplete_error = flow(**flow_arguments), None
    except Incomplete as error:
        result, incomplete_error = error.result, error
    if result:
        write_rows(result.rows, output_path)
        if report_path:
            write_report(result, report_path)
        terminal.show_json(result.summary) if output_options.json else show_record(result.record)
    elif incomplete_error and output_options.json:
        terminal.show_json({"failures": incomplete_error.failures})
    if incomplete_error:
        raise incomplete_error
