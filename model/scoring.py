"""Scorecards from external forecasts and bars, for both the `score` flow and `model.score`."""

__lazy_modules__ = [f"{__package__}.fitting"]  # point forecasts do not need torch, which is slow to import

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from .data.bars import FIELDS, BarsByTicker
from .errors import UserError
from .evaluation.external_evaluation import (
    compute_external_scorecard,
    compute_loss_table,
    flag_look_ahead,
    select_shared_rows,
)
from .evaluation.external_forecasts import ExternalForecasts, infer_split, list_quantile_columns
from .evaluation.external_matching import (
    MatchedForecasts,
    QuotedCloses,
    find_missing_rows,
    find_stride,
    match_rows_to_bars,
    select_scored_fields,
    subtract_rows,
)
from .evaluation.external_notes import ExcludedRows, ExclusionReason, Note, NoteKind
from .evaluation.holdout import Evaluation
from .evaluation.periods import Period, Split, select_trainable_bars
from .evaluation.scorecard import Scorecard
from .fitting import fit_network
from .forecasters.forecast import Forecast
from .forecasters.forecaster import FittedForecaster
from .forecasters.registry import get_min_training_bar_count, get_network
from .recipe import CALIBRATED, Recipe

DEFAULT_CANDIDATE_NAME, DEFAULT_REFERENCE_NAME = "yours", "other"  # of a DataFrame without a model column
Remark = ExcludedRows | Note


@dataclass(frozen=True)
class SourceTraining:
    """The nextbar training that produced forecasts. The baselines are fitted as they were in it."""

    split: Split
    recipe: Recipe
    has_same_inputs: bool = True  # whether the bars have the earnings dates and other inputs that it had


@dataclass(frozen=True)
class ScoredModel:
    """The results of one model at one horizon."""

    evaluation: Evaluation
    scorecard: Scorecard
    split: Split  # of the baselines
    reference_scorecard: Scorecard | None
    remarks: list[tuple[str, Remark]]  # each with the name of the model that it concerns

    def format_remarks(self, remark_type: type[Remark], always_name_model: bool = False) -> list[str]:
        """Return the remarks of `remark_type` as text. Those on the reference model start with its name."""
        return [
            f"{name}, {remark}" if always_name_model or name != self.scorecard.candidate else str(remark)
            for name, remark in self.remarks
            if isinstance(remark, remark_type)
        ]


def _choose_split_and_recipe(
    candidates: Sequence[ExternalForecasts], bars_by_ticker: BarsByTicker, training: SourceTraining | None
) -> tuple[Split, Recipe]:
    """Return the periods and recipe for the baselines. They are those of `training` if it precedes the forecasts."""
    split = infer_split(candidates, bars_by_ticker, training.split.fit_period if training else None)
    if training and training.split.fit_period == split.fit_period:
        return replace(training.split, test=split.test), training.recipe
    recipe = training.recipe if training else CALIBRATED
    return split, recipe.model_copy(update={"patience": None})  # there is no validation period


def _fit_ablations(recipe: Recipe, bars_by_ticker: BarsByTicker, split: Split) -> list[FittedForecaster]:
    """Return the fitted ablation of `recipe`'s network, or an empty list if there is none or too little history."""
    ablation = None if recipe.is_plugin else get_network(recipe).ablation
    if ablation and select_trainable_bars(bars_by_ticker, split.train, get_min_training_bar_count(recipe)):
        return [fit_network(recipe, bars_by_ticker, split, ablation)]
    return []


def _list_training_notes(candidate: ExternalForecasts, training: SourceTraining | None) -> list[Note]:
    """Return a note if `candidate` has the columns that `train` writes, and its baselines may differ from train's."""
    if training:
        return [] if training.has_same_inputs else [Note(NoteKind.OTHER_INPUTS)]
    is_from_nextbar = candidate.rows[["as_of", "last_close", "actual"]].notna().any().all()
    return [Note(NoteKind.UNKNOWN_TRAINING)] if is_from_nextbar else []


def _build_output_rows(rows: pd.DataFrame, model_name: str) -> pd.DataFrame:
    """Return the matched `rows` with the columns and the order of the rows of `train`."""
    rows = rows.assign(model=model_name, field_index=rows["field"].map(FIELDS.index))
    rows = rows.sort_values(["ticker", "date", "field_index"], ignore_index=True).infer_objects()
    return Forecast.order_columns(rows.drop(columns=["field_index", "as_of_index"]).dropna(axis=1, how="all"))


def _compare_with_reference(
    name: str, rows: pd.DataFrame, reference: MatchedForecasts, bars_by_ticker: BarsByTicker
) -> Scorecard:
    shared_rows, reference_rows = select_shared_rows(rows, reference.rows)
    loss_table = compute_loss_table({name: shared_rows, reference.name: reference_rows}, bars_by_ticker)
    missing_rows = find_missing_rows(
        shared_rows, shared_rows["ticker"].unique(), bars_by_ticker, shared_rows["date"].max()
    )
    return compute_external_scorecard(loss_table, shared_rows, len(missing_rows))


def _score_model(
    candidate: MatchedForecasts,
    reference: MatchedForecasts | None,
    bars_by_ticker: BarsByTicker,
    split: Split,
    ablations: Sequence[FittedForecaster],
) -> list[ScoredModel]:
    """Return the results of each horizon of `candidate`."""
    horizons = sorted(select_scored_fields(candidate.rows)["horizon"].unique().tolist())
    if not horizons:
        raise UserError("No row can be scored: at a horizon above 1, only the fields high, low and close are scored.")
    shared_horizons = set(horizons) & set(reference.rows["horizon"]) if reference else set()
    scored_models = []
    for horizon in horizons:
        rows = candidate.rows[candidate.rows["horizon"] == horizon]
        loss_table = compute_loss_table({candidate.name: rows}, bars_by_ticker, split.fit_period, ablations)
        blank_rows = candidate.blank_rows[candidate.blank_rows["horizon"] == horizon]
        end_date = pd.concat([rows["date"], blank_rows["date"]]).max()
        missing_rows = find_missing_rows(rows, candidate.list_tickers(), bars_by_ticker, end_date)
        scorecard = compute_external_scorecard(loss_table, rows, len(missing_rows))
        scorecard = flag_look_ahead(scorecard, rows, bars_by_ticker)
        absent_rows = subtract_rows(missing_rows, blank_rows)
        absences = ExcludedRows.from_rows(absent_rows, ExclusionReason.MISSING_FORECAST, horizon)
        own_remarks: list[Remark] = [*candidate.exclusions, *absences, *candidate.notes]
        if (stride := find_stride(rows)) > 1:
            own_remarks.append(Note(NoteKind.STRIDE, session_count=stride))
        remarks, reference_scorecard = [(candidate.name, remark) for remark in own_remarks], None
        # With no shared horizon at all, the comparison raises UserError.
        if reference and (horizon in shared_horizons or not shared_horizons):
            reference_scorecard = _compare_with_reference(candidate.name, rows, reference, bars_by_ticker)
            reference_scorecard = replace(reference_scorecard, is_implausible=scorecard.is_implausible)
            reference_remarks: list[Remark] = [*reference.exclusions, *reference.notes]
            remarks += [(reference.name, remark) for remark in reference_remarks]
        evaluation = Evaluation(_build_output_rows(rows, candidate.name), loss_table)
        scored_models.append(ScoredModel(evaluation, scorecard, split, reference_scorecard, remarks))
    return scored_models


def score_models(
    candidates: Sequence[ExternalForecasts],
    reference: ExternalForecasts | None,
    bars_by_ticker: BarsByTicker,
    quoted_closes: QuotedCloses,
    training: SourceTraining | None = None,
) -> list[ScoredModel]:
    """Return the results of each of `candidates` at each of its horizons.

    A candidate is compared with the baselines on all its rows and levels, and with `reference` on those that both have.
    """
    split, recipe = _choose_split_and_recipe(candidates, bars_by_ticker, training)
    matched_candidates = [
        match_rows_to_bars(
            replace(candidate, notes=candidate.notes + _list_training_notes(candidate, training)),
            bars_by_ticker,
            split.fit_period,
            quoted_closes,
        )
        for candidate in candidates
    ]
    matched_reference = match_rows_to_bars(reference, bars_by_ticker, Period(), quoted_closes) if reference else None
    has_quantiles = any(list_quantile_columns(candidate.rows) for candidate in matched_candidates)
    ablations = _fit_ablations(recipe, bars_by_ticker, split) if has_quantiles else []
    return [
        scored_model
        for candidate in matched_candidates
        for scored_model in _score_model(candidate, matched_reference, bars_by_ticker, split, ablations)
    ]
