"""The report of a test or backtest: one self-contained HTML page, with its plots also saved as PNG files."""

import base64
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from model.data.bars import BarsByTicker
from model.evaluation.holdout import Evaluation
from model.evaluation.scorecard import LOSS_NAMES, Scorecard
from model.forecasters.registry import FORECASTERS
from model.training.curriculum import Epoch

from ..records.data_quality import DataCheck
from ..records.failures import TickerFailure
from ..records.notices import IncompleteMarketInputs
from . import messages, plots, tables
from .failures import format_failures
from .formatting import add_horizon_suffix, format_tickers_label
from .notices import format_incomplete_market_inputs
from .pages import render_page
from .results import ScoredRun, format_scope

RANGE_GLOSSARY = {
    "pinball": "the error of a range. It grows both when a range is too wide and when the price falls outside it",
    "90% covers": "coverage: how often the close lay inside its 90% range. It should be near 90%",
    "90% width": "how wide that range was, as a share of the price",
    "5% tail": "how often the close fell below its 5% bound. A Kupiec p under 0.05 says that this was not 5%",
}
COMMON_GLOSSARY = {
    "RMSE": "the typical error of the forecast prices, as a share of the price, over all fields and for each",
    "direction": "how often the close moved the way that was forecast. It is blank for a model that makes no call",
    "gain": "how much smaller the error is than the best baseline's. Over few days it is mostly chance",
    "p": "how often chance alone would give so large a difference, by a Diebold-Mariano test of each day's error",
}


def _build_glossary(scorecard: Scorecard) -> dict[str, str]:
    """Return the definitions of the metrics and baselines in `scorecard`."""
    baseline_descriptions = {
        model: FORECASTERS[model].description
        for model in scorecard.models
        if model != scorecard.candidate and model in FORECASTERS
    }
    return (RANGE_GLOSSARY if scorecard.loss == "pinball" else {}) | COMMON_GLOSSARY | baseline_descriptions


def _create_figures(
    run: ScoredRun, evaluation: Evaluation, bars_by_ticker: BarsByTicker, epochs: Sequence[Epoch]
) -> dict[str, Figure]:
    """Return the figures of `run` by the stems of their file names."""
    scorecard, loss_table = run.scorecard, evaluation.loss_table
    ticker_scores = pd.DataFrame(run.scores_by_ticker).set_index("ticker")
    median_ticker = ticker_scores["gain"].sort_values().index[(len(ticker_scores) - 1) // 2]  # typical, not the best
    rows = evaluation.rows[evaluation.rows["ticker"] == median_ticker]
    rows = rows[rows["as_of"].isin(rows["as_of"].unique()[-plots.PLOTTED_BAR_COUNT :])]
    figures = {
        "candles": plots.plot_candles(median_ticker, rows),
        "running_loss": plots.plot_cumulative_gain(loss_table, scorecard),
    }
    if scorecard.loss == "pinball":
        figures["calibration"] = plots.plot_calibration(loss_table, [scorecard.candidate, scorecard.best_baseline])
    else:
        figures["returns"] = plots.plot_returns(median_ticker, rows, bars_by_ticker[median_ticker])
        figures["errors"] = plots.plot_rmse_by_field(scorecard)
    if len(ticker_scores) > 5:
        figures["tickers"] = plots.plot_gain_histogram(ticker_scores, scorecard)
    if epochs:
        figures["learning_curve"] = plots.plot_learning_curve(epochs)
    return figures


def write_training_page(
    path: Path,
    run: ScoredRun,
    evaluation: Evaluation,
    bars_by_ticker: BarsByTicker,
    epochs: Sequence[Epoch],
    checks: Sequence[DataCheck],
    failures: Sequence[TickerFailure],
    market_notice: IncompleteMarketInputs | None = None,
) -> None:
    """Write the HTML page of `run` to `path`, and its plots as PNG files to the same directory."""
    scorecard, encoded_images = run.scorecard, {}
    for name, figure in _create_figures(run, evaluation, bars_by_ticker, epochs).items():
        image_path = path.with_name(f"{add_horizon_suffix(name, scorecard.horizon)}.png")
        figure.savefig(image_path, pil_kwargs={"compress_level": 3})
        encoded_images[name] = base64.b64encode(image_path.read_bytes()).decode()
    html = render_page(
        "training_page.html",
        title=format_tickers_label(run.tickers),
        run=run,
        uses_pretrained_weights=run.uses_pretrained_weights,
        reference_scorecard=run.reference_scorecard,
        scope_message=None if run.recipe else format_scope(scorecard),
        remarks=[*run.exclusion_messages, *run.notes],
        market_message=market_notice and format_incomplete_market_inputs(market_notice),
        paper_comparison=messages.format_paper_comparison(run),
        loss_name=LOSS_NAMES[scorecard.loss],
        scorecard_tables=tables.build_scorecard_tables(scorecard),
        glossary=_build_glossary(scorecard),
        confidence_set_table=tables.build_confidence_set_table(run.confidence_set_rows),
        touch_rate_table=tables.build_table(run.touch_rates),
        year_table=tables.build_breakdown_table(run.scores_by_year),
        ticker_table=tables.build_breakdown_table(run.scores_by_ticker),
        data_check_table=tables.build_data_check_table(checks),
        failure_messages=format_failures(failures),
        encoded_images=encoded_images,
    )
    path.write_text(html, encoding="utf-8")
