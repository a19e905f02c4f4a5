"""Results as tables of strings, which the terminal, the Prefect artifacts and the HTML pages share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

lazy from model.evaluation.scorecard import Scorecard

from .prices import format_price, format_return
lazy from ..records.data_quality import DataCheck
lazy from .failures import serialize_data_check


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_column_indices: frozenset[int] = frozenset()  # these columns are aligned left
    highlighted_row_label: str | None = None  # the first cell of the row that the others are compared with


# The heading and the format specification of each key.
_COLUMN_FORMATS = {
    "pinball": ("pinball", ".6f"),
    "close_coverage_90": ("90% covers", ".1%"),
    "covered_closes": ("closes held", ""),
    "close_coverage_50": ("50% covers", ".1%"),
    "close_width_90": ("90% width", ".2%"),
    "coverage_90": ("90% covers, no close", ".1%"),
    "coverage_50": ("50% covers, no close", ".1%"),
    "width_90": ("90% width, no close", ".2%"),
    "tail_rate": ("5% tail", ".1%"),
    "kupiec_p": ("Kupiec p", ".2f"),
    "rmse": ("RMSE", ".5f"),
    **{f"rmse_{field}": (field, ".5f") for field in ("open", "high", "low", "close")},
    "hit_rate": ("direction", ".1%"),
    "gain": ("gain", "+z.2%"),
    "p_value": ("p", ".2g"),
    "stated_chance": ("stated chance", ".0%"),
    "touched_below": ("touched below", ".1%"),
    "touched_above": ("touched above", ".1%"),
    "learning_rate": ("learning rate", "g"),
    "seconds": ("seconds", ".1f"),
    "paper_rmse": ("paper's RMSE", ".4f"),
}
_TEXT_KEYS = {
    "model",
    "ticker",
    "findings",
    "run",
    "field",
    "calendar",
    "tickers",
    "best_baseline",
    "list",
    "status",
}
_COVERAGE_PREFIX = "close_coverage_"
_FIELD_MEAN_METRICS = ["coverage_90", "coverage_50", "width_90"]
_RANGE_METRICS = [
    "pinball",
    "close_coverage_90",
    "covered_closes",
    "close_coverage_50",
    "close_width_90",
    *_FIELD_MEAN_METRICS,
    "tail_rate",
    "kupiec_p",
]
_POINT_METRICS = ["rmse", "rmse_open", "rmse_high", "rmse_low", "rmse_close", "hit_rate"]


def _get_column_format(key: str) -> tuple[str, str]:
    if key in _COLUMN_FORMATS:
        return _COLUMN_FORMATS[key]
    if key.startswith(_COVERAGE_PREFIX):
        return f"{key.removeprefix(_COVERAGE_PREFIX)}% covers", ".1%"
    return key if key.startswith("har_") else key.replace("_", " "), ".6f"


def _format_cell(key: str, value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, list):
        return "; ".join(value) or "none"
    return format(value, _get_column_format(key)[1]) if isinstance(value, float) else str(value)


def build_table(records: Iterable[Mapping[str, Any]], keys: Iterable[str] | None = None) -> Table:
    """Return a table of `records` with a column for each of `keys`, by default all. Empty columns are omitted."""
    rows = list(records)
    requested_keys = keys or dict.fromkeys(key for row in rows for key in row)
    column_keys = [key for key in requested_keys if any(_format_cell(key, row.get(key)) for row in rows)]
    return Table(
        header=[_get_column_format(key)[0] for key in column_keys],
        rows=[[_format_cell(key, row.get(key)) for key in column_keys] for row in rows],
        text_column_indices=frozenset(index for index, key in enumerate(column_keys) if key in _TEXT_KEYS),
    )


def _select_displayed_scores(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return `scores` without the means over the fields, unless they are of external forecasts that lack the close."""
    displayed_scores = {
        key: value for key, value in scores.items() if not (key in _FIELD_MEAN_METRICS and f"close_{key}" in scores)
    }
    if "close_count" in scores:
        displayed_scores["covered_closes"] = f"{scores['covered_close_count']:,} of {scores['close_count']:,}"
    return displayed_scores


def build_breakdown_table(scores_by_group: Iterable[Mapping[str, Any]]) -> Table:
    return build_table(map(_select_displayed_scores, scores_by_group))


def build_scorecard_tables(scorecard: Scorecard) -> list[Table]:
    """Return the table of the range metrics in `scorecard`, if it has any, and then that of its point metrics."""
    tables, coverage_keys = (
        [],
        [key for key in scorecard.models[scorecard.candidate] if key.startswith(_COVERAGE_PREFIX)],
    )
    for keys in (list(dict.fromkeys([*_RANGE_METRICS, *coverage_keys])), _POINT_METRICS):
        if rows := [
            {"model": model, **_select_displayed_scores(metrics)}
            for model, metrics in scorecard.models.items()
            if keys[0] in metrics
        ]:
            tables.append(build_table(rows, ["model", *keys])._replace(highlighted_row_label=scorecard.candidate))
    return tables


def build_data_check_table(checks: Iterable[DataCheck]) -> Table:
    return build_table(map(serialize_data_check, checks))


def build_confidence_set_table(rows: Iterable[Mapping[str, Any]]) -> Table:
    return build_table(
        {"model": row["model"], "set_p": f"{row['p_value']:.2g}", "in_90%_set": "yes" if row["in_90%_set"] else "no"}
        for row in rows
    )


def _format_row_price(row: Mapping[str, Any], key: str) -> str:
    return format_price(row[key], row["last_close"], row["ticker"])


def _format_interval(row: Mapping[str, Any], lower_key: str, upper_key: str) -> str:
    if not math.isfinite(row.get(lower_key, math.nan)):
        return ""
    return f"{_format_row_price(row, lower_key)} to {_format_row_price(row, upper_key)}"


def _format_history_row(row: Mapping[str, Any], has_list_column: bool) -> dict[str, str]:
    actual, last_close = row["actual"], row["last_close"]
    miss_side = "above" if actual > row.get("q95", math.inf) else "below" if actual < row.get("q05", 0) else ""
    void_reason = row["void_reason"] if isinstance(row["void_reason"], str) else ""
    return {
        "list": row["list"] if has_list_column else "",
        "ticker": row["ticker"],
        "made_on": f"{row['as_of']:%Y-%m-%d}" + " (late)" * row["late"],
        "for": f"{row['date']:%a %Y-%m-%d}",
        "sessions": str(row["horizon"]),
        "field": row["field"],
        "last_close": _format_row_price(row, "last_close"),
        "forecast": _format_row_price(row, "forecast"),
        "90%_range": _format_interval(row, "q05", "q95"),
        "actual": _format_row_price(row, "actual"),
        "move": format_return(actual / last_close - 1) if math.isfinite(actual) else "",
        "missed": miss_side,
        "void": void_reason.replace("_", " "),
    }


def build_history_table(rows: Iterable[Mapping[str, Any]], has_list_column: bool) -> Table:
    return build_table(_format_history_row(row, has_list_column) for row in rows)


def _format_forecast_row(row: Mapping[str, Any], previous_row: Mapping[str, Any] | None) -> dict[str, str]:
    session = f"{row['date']:%a %Y-%m-%d}" + " (late)" * row["late"]
    ticker_cells = {"ticker": row["ticker"], "session": session, "last_close": _format_row_price(row, "last_close")}
    field_cells = {
        "field": row["field"],
        "forecast": _format_row_price(row, "forecast"),
        "50%_interval": _format_interval(row, "q25", "q75"),
        "90%_interval": _format_interval(row, "q05", "q95"),
    }
    return field_cells if previous_row and previous_row["field"] != "close" else ticker_cells | field_cells


def build_forecast_table(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Return the table of `rows`. The ticker, session and last close appear only in a forecast's first row."""
    return build_table(map(_format_forecast_row, rows, [None, *rows], strict=False))
