"""Results on standard output. Rich's markup is disabled, so text from a user's file is printed literally."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from tasks.reporting import daily_table, messages, tables
from tasks.reporting.daily_report import DailyReport
from tasks.reporting.document import Document
from tasks.reporting.failures import format_failures, format_live_record_alert
from tasks.reporting.formatting import format_count, group_keys_by_value
from tasks.reporting.notices import format_incomplete_market_inputs
from tasks.reporting.results import DataResult, ScoredRun, ScoredRuns, SweepResult, format_scope
from tasks.reporting.status import HomeStatus, ListStatus, SchedulerStatus

MAX_DATA_CHECK_ROWS = 12  # with more tickers, a training's result omits the table of data checks
MAX_HISTORY_ROWS = 60
MAX_POSITION_ROWS = 25

_console = Console(markup=False, highlight=False, emoji=False)
if not _console.is_terminal:
    _console.width = 200


def print_line(text: str = "", style: str = "") -> None:
    _console.print(text, style=style, soft_wrap=True)


def print_table(table: tables.Table) -> None:
    if not table.rows:
        return
    rich_table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column_index, heading in enumerate(table.header):
        is_text = column_index in table.text_column_indices
        rich_table.add_column(heading, justify="left" if is_text else "right", overflow="fold")
    for row in table.rows:
        rich_table.add_row(*row, style="bold" if row[0] == table.highlighted_row_label else "")
    _console.print(rich_table, "")


def _print_split_table(table: tables.Table) -> None:
    """Print `table` in as many groups of columns as keep each row on one line. Each repeats the first column."""
    if not table.rows:
        return
    widths = [max(map(len, column)) + 2 for column in zip(table.header, *table.rows, strict=True)]
    column_groups: list[list[int]] = [[0]]
    for column_index in range(1, len(widths)):
        group_width = sum(widths[index] for index in (*column_groups[-1], column_index)) - 2
        if len(column_groups[-1]) > 1 and group_width > _console.width:
            column_groups.append([0])
        column_groups[-1].append(column_index)
    for column_indices in column_groups:
        header, *rows = ([row[index] for index in column_indices] for row in (table.header, *table.rows))
        text_column_indices = frozenset(
            new_index for new_index, index in enumerate(column_indices) if index in table.text_column_indices
        )
        print_table(tables.Table(header, rows, text_column_indices))


def show_data(result: DataResult) -> None:
    print_table(tables.build_data_check_table(result.checks))
    for message in result.notes.values():
        print_line(message)


def _format_run_title(run: ScoredRun) -> str:
    scorecard, recipe = run.scorecard, run.recipe
    tickers_label = ", ".join(run.tickers) if len(run.tickers) <= 5 else f"{len(run.tickers)} tickers"
    training_label = f"walked forward in {len(run.folds)} folds" if run.folds else f"trained on {run.split.train}"
    training_label += " from the shipped weights" * run.uses_pretrained_weights
    horizon_label = f", {scorecard.horizon} sessions ahead" if scorecard.horizon > 1 else ""
    model_label = f"{recipe.label}, {training_label}" if recipe else scorecard.candidate
    return f"{tickers_label}: {model_label}, tested on {run.split.test}{horizon_label}"


def _show_run(run: ScoredRun) -> None:
    scorecard = run.scorecard
    print_line(f"{_format_run_title(run)}\n", "bold")
    for table in tables.build_scorecard_tables(scorecard):
        print_table(table)
    if len(run.scores_by_year) > 2 or run.folds:
        print_table(tables.build_breakdown_table(run.scores_by_year))
    if run.confidence_set:
        included_models = [row["model"] for row in run.confidence_set_rows if row["in_90%_set"]]
        print_line(f"90% model confidence set: {', '.join(included_models)}")
    if len(run.tickers) > 1:
        print_line(f"Ahead of {scorecard.best_baseline} on {run.improved_ticker_count} of {len(run.tickers)} tickers.")
    if run.unscored_tickers:
        print_line(f"Not scored, for want of bars in one of the periods: {', '.join(run.unscored_tickers)}")
    if not run.recipe:
        print_line(format_scope(scorecard))
    for message in (*run.exclusion_messages, *run.notes):
        print_line(message, "yellow")
    print_line(scorecard.verdict, "bold")
    if run.reference_scorecard:
        print_line(run.reference_scorecard.verdict, "bold")
    if paper_comparison := messages.format_paper_comparison(run):
        print_line(paper_comparison)
    print_line(
        "Pinball and RMSE measure the forecasts' errors, so smaller is better. The report explains each column.\n"
    )
    if run.model:
        print_line(f"Model:  {run.model}")
    print_line(f"Report: {run.report_url}")


def show_runs(result: ScoredRuns) -> None:
    show_data(result.data if len(result.data.checks) <= MAX_DATA_CHECK_ROWS else replace(result.data, checks=[]))
    for run in result.runs:
        _show_run(run)


def show_sweep(result: SweepResult) -> None:
    print_table(tables.build_table(result.cells, result.columns))
    print_line(
        f"The gain is how far the error on the test period lies below the best baseline's. {result.baselines_title}"
    )
    print_table(tables.build_table(result.baselines))
    if any(cell.get("paper_rmse") for cell in result.cells):
        print_line(messages.PAPER_DISCREPANCY_NOTE)
    if result.market_notice:
        print_line(format_incomplete_market_inputs(result.market_notice))
    if result.best_on_validation:
        print_line(f"Best on the validation period: {result.best_on_validation}")
    print_line(f"Compare them in MLflow, for instance through `nextbar up`: {result.url}")


def show_daily_report(report: DailyReport, is_detailed: bool = False) -> None:
    """Print `report` for the tickers of this run, with a row for each field if `is_detailed`."""
    report = report.select_run_tickers()
    print_line(f"{daily_table.format_title(report.ticker_summaries)}\n", "bold")
    if portfolio := report.portfolio:
        print_line(portfolio.format_headline(), "bold")
        for outcome in portfolio.format_outcome_lines():
            print_line(outcome.text, "bold red" * outcome.is_alert)
        print_line("".join(f"{warning}\n" for warning in portfolio.format_warnings()), "yellow")
    if warnings := messages.format_failed_tickers(report) + messages.format_warnings(report):
        print_line("\n".join(warnings) + "\n", "yellow")
    if trust_sentence := messages.format_report_trust_sentence(report):
        print_line(f"{trust_sentence}\n")
    if is_detailed:
        print_table(tables.build_forecast_table(report.requested_rows.to_dict("records")))
    else:
        _print_split_table(daily_table.build_daily_table(report.ticker_summaries, report.horizons))
    model_summary = messages.format_model_summary(report.serving_model) if report.serving_model else []
    for line in messages.format_footnotes(report) + model_summary:
        print_line(line)
    print_line(f"Page: {report.page_path}")


def show_document(document: Document, page_path: Path | None) -> None:
    print_line(f"{document.headline}\n", "bold")
    if document.warnings:
        print_line("\n".join(document.warnings) + "\n", "yellow")
    for section in document.sections:
        print_line(section.title, "bold")
        if section.table:
            _print_split_table(section.table)
        if section.notes:
            print_line("\n".join(section.notes) + "\n")
    print_line(f"Page: {page_path}")


def _explain_empty_history(all_rows: pd.DataFrame) -> str:
    if all_rows.empty:
        return "No such forecast has been made yet. The ledger has the horizons 1, 5 and 20 of each list's members."
    if not (scored_count := all_rows["missed"].count()):
        return "No such forecast has an outcome and a range yet."
    return f"No forecast lay outside its 90% range, among {format_count(scored_count, 'scored price')}."


def show_history(rows: pd.DataFrame, all_rows: pd.DataFrame, requested_tickers: list[str]) -> None:
    """Print the latest `rows`, which are `all_rows` or the misses among them."""
    if len(all_rows) and (absent_tickers := sorted(set(requested_tickers) - set(all_rows["ticker"].unique()))):
        print_line(f"No such forecast has been made of {', '.join(absent_tickers)}.", "yellow")
    if rows.empty:
        print_line(_explain_empty_history(all_rows))
        return
    latest_rows = rows.sort_values(["as_of", "date"], kind="stable").tail(MAX_HISTORY_ROWS).sort_index()
    print_table(tables.build_history_table(latest_rows.to_dict("records"), has_list_column=rows["list"].nunique() > 1))
    if len(latest_rows) < len(rows):
        print_line(f"These are the latest {len(latest_rows)} of {len(rows):,}. Ask for fewer, or write all with --out.")


def _show_list_status(status: ListStatus) -> None:
    tickers_label = " ".join(status.tickers) or "no members"
    print_line(f"List {status.name or status.id}, from {status.source}: {tickers_label}", "bold")
    if status.positions_label:
        print_line(f"Positions: {status.positions_label}")
    if status.serving_model:
        print_line("\n".join(messages.format_model_summary(status.serving_model)))
        if (recent_record := status.serving_model.recent) and recent_record.alert_cause:
            print_line(format_live_record_alert(recent_record), "bold red")
        version_labels = [f"{version} ({decision})" for version, decision in status.decisions_by_version.items()]
        print_line(f"Latest versions: {', '.join(version_labels)}")
    if options := [f"--{name.replace('_', '-')} {value}" for name, value in status.options.items()]:
        print_line(f"Trained with {' '.join(options)}")
    print_line(
        f"Last retrain attempt: {status.last_attempt_date or 'none'}. Last forecast: {status.last_forecast or 'none'}."
    )
    print_line()


def _show_problems(status: HomeStatus) -> None:
    """Print the stored failures of each list, and then the stale tickers."""
    for list_status in status.lists:
        for (day, reason), keys in group_keys_by_value(list_status.failures).items():
            label = list_status.name or list_status.id
            print_line(f"Failed on {day} in the list {label}: {', '.join(keys)}. {reason}", "bold")
    for message in status.undelivered_messages:
        print_line(f"The notification of {message.created} was not delivered. {message.error}", "bold")
    print_line("Stale tickers:" if status.stale_tickers else "No stale tickers.")
    tickers_by_state: dict[tuple[tuple[str, Any], ...], list[str]] = {}
    for stale_ticker in status.stale_tickers:
        state = stale_ticker.as_dict()
        ticker = state.pop("ticker")
        tickers_by_state.setdefault(tuple(state.items()), []).append(ticker)
    rows = ({"tickers": " ".join(tickers), **dict(state)} for state, tickers in tickers_by_state.items())
    print_table(tables.build_table(rows))


def show_status(status: HomeStatus) -> None:
    _show_problems(status)
    servers = ", ".join(f"{name} at {address}" for name, address in status.server_addresses.items())
    print_line(f"Servers of `nextbar up`: {servers or 'none running'}\n")
    for list_status in status.lists:
        _show_list_status(list_status)
    if not any(list_status.serving_model for list_status in status.lists):
        print_line("No champion yet: `nextbar forecast` trains one.\n")
    if status.runs:
        print_table(tables.build_table(vars(run) | {"failed": " ".join(run.failed)} for run in status.runs))


def show_scheduler_status(status: SchedulerStatus) -> None:
    print_line(f"Prefect: {status.prefect}\nMLflow:  {status.mlflow_runs}")
    if status.password:
        user, _, password = status.password.partition(":")
        print_line(f"Prefect asks for {status.password}, and MLflow for the user {user} with the password {password}")
    print_line()
    schedule_rows = [vars(schedule) | {"active": "yes" if schedule.active else "no"} for schedule in status.schedules]
    print_table(tables.build_table(schedule_rows))
    if status.paused:
        print_line(
            "The forecast deployment is paused in Prefect, so nothing runs until you switch it on there.", "bold"
        )
    for ticker, reason in format_failures(status.failures).items():
        print_line(f"{ticker} is scheduled, but cannot be loaded now. {reason}")
    print_line("Press Ctrl-C to stop.")


def _convert_to_json_value(value: Any) -> Any:
    """Return `value` with timestamps as ISO strings, and missing or non-finite values as None, since JSON has none."""
    if isinstance(value, dict):
        return {key: _convert_to_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_convert_to_json_value(item) for item in value]
    if isinstance(value, pd.Timestamp):
        return value.isoformat() if value.tz else str(value.date())
    is_null = value is pd.NA or value is pd.NaT or (isinstance(value, float) and not math.isfinite(value))
    return None if is_null else value


def show_json(summary: dict[str, Any]) -> None:
    print(json.dumps(_convert_to_json_value(summary), indent=1), flush=True)
