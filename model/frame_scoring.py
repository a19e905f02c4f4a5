"""`model.score`, which takes DataFrames and needs no server, home directory or MLflow."""

import pandas as pd

from .data.frames import DEFAULT_TICKER, split_by_ticker
from .data.quoted_closes import select_quoted_closes
from .evaluation.external_forecasts import select_reference, split_by_model
from .evaluation.external_notes import ExcludedRows, Note
from .evaluation.external_tables import parse_forecast_frame
from .evaluation.periods import choose_split
from .evaluation.scorecard import Scorecard
from .market_frames import build_bars_by_ticker
from .recipe import Recipe
from .scoring import DEFAULT_CANDIDATE_NAME, DEFAULT_REFERENCE_NAME, SourceTraining, score_models


def _build_scorecard_records(scorecard: Scorecard) -> list[dict[str, object]]:
    """Return a record of each model's metrics. The candidate's adds its gain over the best baseline, and its rows."""
    comparison = {
        "against": scorecard.best_baseline,
        "gain": scorecard.gain,
        "p_value": scorecard.p_value,
        "verdict": scorecard.verdict,
        "rows": scorecard.row_count,
        "missing_rows": scorecard.missing_row_count,
        "fields": scorecard.fields,
        "levels": scorecard.levels,
    }
    return [
        {"model": name, "horizon": scorecard.horizon, **metrics, **(comparison if name == scorecard.candidate else {})}
        for name, metrics in scorecard.models.items()
    ]


def score(
    rows: pd.DataFrame,
    bars: pd.DataFrame,
    against: pd.DataFrame | None = None,
    market: pd.DataFrame | None = None,
    *,
    recipe: Recipe | None = None,
) -> pd.DataFrame:
    """Return the scorecard of the forecasts in `rows`: a row for each model, with its verdict, then for each baseline.

    `rows` has nextbar's columns, or those that Nixtla's libraries or darts write. `against` is another model's
    forecasts to compare with. `market` is as for `fit`. With the `recipe` of the `train` flow that produced `rows`, the
    baselines are fitted as they were there.

    The result's `attrs` has the first `verdict`, in `left_out` the rows that are blank, missing or cannot be scored,
    and in `notes` what was changed or assumed.
    """
    table = parse_forecast_frame(rows)
    row_tickers = table["ticker"].dropna().str.upper().unique() if "ticker" in table else []
    default_ticker = row_tickers[0] if len(row_tickers) == 1 else DEFAULT_TICKER
    bars_by_ticker = build_bars_by_ticker(bars, default_ticker=default_ticker, market=market)
    raw_rows = {
        (ticker or default_ticker).upper(): ticker_rows for ticker, ticker_rows in split_by_ticker(bars).items()
    }
    quoted_closes = {
        ticker: select_quoted_closes(raw_rows[ticker], ticker_bars.index)
        for ticker, ticker_bars in bars_by_ticker.items()
    }
    candidates, reference = split_by_model(table, bars_by_ticker, DEFAULT_CANDIDATE_NAME), None
    if against is not None:
        references = split_by_model(parse_forecast_frame(against), bars_by_ticker, DEFAULT_REFERENCE_NAME)
        reference = select_reference(references, candidates, DEFAULT_REFERENCE_NAME)
    training = None
    if recipe:  # a plug-in has the calibrated recipe's periods, and need not be installed
        split_recipe = recipe.model_copy(update={"recipe": "calibrated"}) if recipe.is_plugin else recipe
        training = SourceTraining(choose_split(bars_by_ticker, split_recipe), recipe)
    scored_models = score_models(candidates, reference, bars_by_ticker, quoted_closes, training)

    def list_remarks(remark_type: type[ExcludedRows | Note]) -> list[str]:
        texts = (text for scored in scored_models for text in scored.format_remarks(remark_type, len(candidates) > 1))
        return list(dict.fromkeys(texts))

    scorecards = (scorecard for scored in scored_models for scorecard in (scored.scorecard, scored.reference_scorecard))
    result = pd.DataFrame([row for scorecard in scorecards if scorecard for row in _build_scorecard_records(scorecard)])
    result.attrs = {
        "verdict": scored_models[0].scorecard.verdict,
        "left_out": list_remarks(ExcludedRows),
        "notes": list_remarks(Note),
    }
    return result
