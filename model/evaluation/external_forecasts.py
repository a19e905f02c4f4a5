"""External forecasts by model: their columns, the checks that need no bars, and the split that they imply."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..data.bars import FIELDS, BarsByTicker
from ..errors import UserError
from ..forecasters.forecast import CENTRAL_LEVEL_SLICE, QUANTILE_COLUMNS
from ..forecasters.forecaster import NeuralForecaster
from ..forecasters.registry import FORECASTERS, get_baselines
from ..limits import MAX_HORIZON
from .external_notes import Note, NoteKind
from .periods import ONE_DAY, Period, Split

KEY_COLUMNS = ["ticker", "date", "horizon", "field"]
MAX_CROSSING_RATE = 0.5  # of two adjacent quantiles; a higher one implies that their headings are wrong


@dataclass(frozen=True)
class ExternalForecasts:
    """One model's forecasts."""

    name: str
    # KEY_COLUMNS, as_of, last_close, actual, forecast and the quantiles. The horizon is NaN where only as_of gives it.
    rows: pd.DataFrame
    notes: list[Note]


def format_row_location(rows: pd.DataFrame) -> str:
    """Return the line number and key of the first of `rows`, and the number of the others, for an error message."""
    first_row = rows.iloc[0]
    suffix = f", and {len(rows) - 1:,} more" if len(rows) > 1 else ""
    return f"line {rows.index[0]}: {first_row['ticker']} {first_row['date'].date()} {first_row['field']}{suffix}"


def parse_quantile_column(name: str) -> float:
    """Return the level of a `name` from `format_quantile_column`."""
    return float(f"0.{name[1:]}")


def list_quantile_columns(rows: pd.DataFrame) -> list[str]:
    """Return the quantile columns of `rows` that have a value, in ascending order of level."""
    return sorted(name for name in rows.columns if re.fullmatch(r"q\d+", name) and rows[name].notna().any())


def list_price_columns(rows: pd.DataFrame) -> list[str]:
    return ["forecast", *list_quantile_columns(rows)]


def select_loss_columns(quantile_columns: Sequence[str]) -> list[str]:
    """Return the `quantile_columns` in the pinball loss: all, or the central seven of nextbar's own nine."""
    central_columns = QUANTILE_COLUMNS[CENTRAL_LEVEL_SLICE]
    is_standard = set(central_columns) <= set(quantile_columns) <= set(QUANTILE_COLUMNS)
    return central_columns if is_standard else list(quantile_columns)


def drop_empty_rows(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows[list_price_columns(rows)].notna().any(axis=1)]


def _assign_tickers(rows: pd.DataFrame, tickers: Collection[str]) -> pd.DataFrame:
    """Return `rows` with upper-case tickers. Without that column, the headings or `tickers` have to supply them."""
    if "ticker" in rows:
        return rows.assign(ticker=rows["ticker"].str.upper())
    if "model" in rows and rows["model"].str.upper().isin(tickers).all():  # darts has a component for each ticker
        return rows.assign(ticker=rows["model"].str.upper(), model=None)
    if len(tickers) != 1:
        raise UserError(f"The bars have {len(tickers)} tickers, so the forecasts need a ticker column.")
    return rows.assign(ticker=next(iter(tickers)))


def _check_keys(rows: pd.DataFrame) -> None:
    is_conflicting = rows.duplicated([*KEY_COLUMNS, "as_of", "model"])
    has_horizon = rows["horizon"].notna()
    invalid_masks_by_message = {
        "The ticker is blank": rows["ticker"].isna(),
        f"The field has to be one of {', '.join(FIELDS)}": ~rows["field"].isin(FIELDS),
        f"The horizon has to be 1 to {MAX_HORIZON} sessions": (
            has_horizon & ~rows["horizon"].isin(range(1, MAX_HORIZON + 1))
        ),
        "as_of or cutoff is the last day that a forecast used, and has to precede its date, or it is a look-ahead": (
            rows["as_of"] >= rows["date"]
        ),
        "A model has two forecasts for the same ticker, date, horizon and field": is_conflicting,
    }
    for message, is_invalid in invalid_masks_by_message.items():
        if is_invalid.any():
            raise UserError(f"{message} ({format_row_location(rows[is_invalid])}).")


def _sort_quantiles(rows: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Return `rows` with ascending quantiles, and the number of rows that changed. Raise UserError if most cross."""
    columns = list_quantile_columns(rows)
    quantiles = rows[columns].to_numpy(float)
    has_value = ~np.isnan(quantiles)
    for index, name in enumerate(columns[1:], start=1):
        is_crossed = quantiles[:, index] < quantiles[:, index - 1]
        if is_crossed.sum() > MAX_CROSSING_RATE * (has_value[:, index] & has_value[:, index - 1]).sum():
            raise UserError(
                f"The quantile {name} is below {columns[index - 1]} in most rows "
                f"({format_row_location(rows[is_crossed])}). Check whether columns are swapped: "
                "q05 is the price that the outcome falls below 5% of the time."
            )
    sorted_quantiles, ascending_values = quantiles.copy(), np.sort(quantiles, axis=1)
    sorted_quantiles[has_value] = ascending_values[~np.isnan(ascending_values)]
    changed_count = int((has_value & (sorted_quantiles != quantiles)).any(axis=1).sum())
    return rows.assign(**dict(zip(columns, sorted_quantiles.T, strict=True))), changed_count


def _list_baseline_labels() -> list[str]:
    networks = [forecaster for forecaster in FORECASTERS.values() if isinstance(forecaster, NeuralForecaster)]
    baselines = [baseline.label for baseline in get_baselines().values() if baseline.is_scored]
    return baselines + [network.label for network in networks if network.is_ablation]


def split_by_model(table: pd.DataFrame, tickers: Collection[str], default_name: str) -> list[ExternalForecasts]:
    """Return the checked forecasts of each model in `table`, which is from `convert_table`.

    `tickers` are those of the bars. The field defaults to the close, and without `as_of` the horizon to 1.
    """
    rows = table.reindex(columns=table.columns.union(["forecast"]))
    if drop_empty_rows(rows).empty:
        raise UserError("The forecast and quantile columns are empty in every row. Fill in at least one of them.")
    table_notes = [] if {"horizon", "as_of"} & set(rows) else [Note(NoteKind.ASSUMED_HORIZON)]
    rows = _assign_tickers(rows, tickers).assign(field=rows["field"].str.lower() if "field" in rows else "close")
    rows = rows.reindex(columns=[*KEY_COLUMNS, "as_of", "model", "last_close", "actual", *list_price_columns(rows)])
    rows = rows.assign(
        as_of=rows["as_of"].astype("M8[us]"),
        horizon=rows["horizon"].mask(rows["horizon"].isna() & rows["as_of"].isna(), 1),
        model=rows["model"].astype(object).fillna(default_name),
    ).drop_duplicates()
    _check_keys(rows)
    models = []
    for name, model_rows in rows.groupby("model", sort=False):
        model_rows, sorted_count = _sort_quantiles(model_rows.drop(columns="model"))
        if "q50" in model_rows:
            model_rows["forecast"] = np.where(model_rows["forecast"].isna(), model_rows["q50"], model_rows["forecast"])
        if drop_empty_rows(model_rows).empty:
            raise UserError(f"Every forecast of the model {name} is blank. Fill them in, or remove the model.")
        notes = table_notes + [Note(NoteKind.SORTED_QUANTILES, row_count=sorted_count)] * bool(sorted_count)
        label = f"{name} (yours)" if name in _list_baseline_labels() else str(name)
        models.append(ExternalForecasts(label, model_rows, notes))
    return models


def select_reference(
    references: Sequence[ExternalForecasts], candidates: Sequence[ExternalForecasts], suffix: str
) -> ExternalForecasts:
    """Return the only one of `references`, with `suffix` added to its name if one of `candidates` has that name."""
    if len(references) > 1:
        raise UserError(
            f"The forecasts to compare against have {len(references)} models: "
            f"{', '.join(reference.name for reference in references[:5])}. Supply the rows of one model."
        )
    (reference,) = references
    is_name_taken = any(candidate.name == reference.name for candidate in candidates)
    return replace(reference, name=f"{reference.name} ({suffix})") if is_name_taken else reference


def find_as_of_indices(rows: pd.DataFrame, sessions: pd.Index) -> np.ndarray:
    """Return the index in `sessions` of the last bar that each of `rows` may use, from its as_of or its horizon."""
    stated_indices = sessions.searchsorted(rows["as_of"].fillna(rows["date"]), "right") - 1
    implied_indices = sessions.searchsorted(rows["date"]) - rows["horizon"].fillna(1).to_numpy(int)
    return np.where(rows["as_of"].notna(), stated_indices, implied_indices)


def infer_split(
    models: Sequence[ExternalForecasts], bars_by_ticker: BarsByTicker, fit_period: Period | None = None
) -> Split:
    """Return a split that tests on the days of `models`, and trains on all earlier days or those in `fit_period`."""
    rows, start_dates = pd.concat([drop_empty_rows(model.rows) for model in models]), []
    for ticker, ticker_rows in rows.groupby("ticker"):
        if (bars := bars_by_ticker.get(str(ticker))) is not None:
            start_index = max(find_as_of_indices(ticker_rows, bars.index).min() + 1, 0)
            start_dates += list(bars.index[start_index : start_index + 1].date)
    if not start_dates:
        raise UserError(f"The source has no bars on the forecast dates for {', '.join(rows['ticker'].unique()[:5])}.")
    first_bar_date = min(bars.index[0] for bars in bars_by_ticker.values()).date()
    fit_period = fit_period or Period()
    test_period = Period(min(start_dates), rows["date"].max().date())
    train_period = Period(max(fit_period.start, first_bar_date), min(fit_period.end, test_period.start - ONE_DAY))
    return Split(train_period, test=test_period)
