import numpy as np
import pytest

from model.data.bars import FIELDS, get_prices
from model.evaluation.holdout import evaluate_forecasters
from model.evaluation.live_record import AlertCause, LiveRecord, compute_daily_sums, compute_live_record
from model.evaluation.outcomes import add_scoring_columns, fill_outcomes
from model.evaluation.periods import choose_split
from model.evaluation.scorecard import compute_scorecard
from model.forecasters.forecaster import FittedForecaster
from model.forecasters.registry import get_forecaster
from model.recipe import Recipe
from tests import synthetic_data
from tests.ledgers import build_ledger


def build_scored_ledger(bar_count, **widths):
    bars = synthetic_data.generate_bars(bar_count)
    return fill_outcomes(build_ledger(bars, **widths), {"A": bars})


def compute_record(ledger, **options):
    return compute_live_record(compute_daily_sums(ledger), **options)


@pytest.mark.parametrize(
    ("interval_width", "baseline_interval_width", "bar_count", "expected"),
    [
        (0.03, 0.2, 61, None),
        (0.2, 0.03, 61, AlertCause.LOSS),
        (0.003, 0.2, 61, AlertCause.COVERAGE),
        (0.2, 0.03, 10, None),
    ],
)
def test_live_record_alert_cause(interval_width, baseline_interval_width, bar_count, expected):
    ledger = build_scored_ledger(
        bar_count, interval_width=interval_width, baseline_interval_width=baseline_interval_width
    )
    assert compute_record(ledger).alert_cause is expected


@pytest.mark.parametrize(
    ("coverage", "close_coverage", "expected"), [(0.9, 0.7, AlertCause.COVERAGE), (0.7, 0.9, None)]
)
def test_live_record_alerts_on_coverage_of_close(coverage, close_coverage, expected):
    record = LiveRecord(25, 1.0, 1.0, coverage_90=coverage, p_value=0.5, close_coverage_90=close_coverage)
    assert record.alert_cause is expected


def test_compute_live_record_counts_covered_closes():
    ledger = build_scored_ledger(61)
    is_covered = ledger["actual"].between(ledger["q05"], ledger["q95"])
    record, covered_close_count = compute_record(ledger), is_covered[ledger["field"] == "close"].sum()
    assert (record.covered_close_count, record.close_count) == (covered_close_count, 60)
    assert record.close_coverage_90 == pytest.approx(covered_close_count / 60)
    assert record.coverage_90 == pytest.approx(is_covered.mean())
    assert record.coverage_90 != pytest.approx(record.close_coverage_90)


def test_compute_live_record_counts_closes_without_baseline():
    record = compute_record(build_scored_ledger(11).filter(regex="^(?!baseline)"))
    assert (record.close_count, record.excess_loss) == (10, None)


def test_compute_live_record_excludes_void_forecasts():
    ledger = build_scored_ledger(11)
    ledger.loc[ledger["as_of"] == ledger["as_of"][0], "void_reason"] = "corrected_bar"
    expected = vars(compute_record(ledger[len(FIELDS) :])) | {"void_count": 1}
    assert vars(compute_record(ledger)) == pytest.approx(expected)


def test_compute_live_record_limits_sessions():
    ledger = build_scored_ledger(41)
    expected = vars(compute_record(ledger[-25 * len(FIELDS) :]))
    assert vars(compute_record(ledger, session_count=25)) == pytest.approx(expected)


@pytest.mark.parametrize(("loss", "expected"), [(1.008, None), (1.05, AlertCause.LOSS)])
def test_live_record_alerts_only_above_max_excess_loss(loss, expected):
    record = LiveRecord(sessions=25, loss=loss, baseline_loss=1.0, coverage_90=0.9, p_value=0.01)
    assert record.alert_cause is expected


@pytest.mark.parametrize("bar_count", [10, 61])
def test_compute_live_record_excludes_late_forecasts(bar_count):
    ledger = build_scored_ledger(bar_count)
    assert compute_record(ledger.assign(late=ledger["date"] > ledger["date"].unique()[4])).sessions == 5


def test_compute_live_record_matches_holdout_scorecard():
    """The tickers cover different days, and each field's error is relative to that field's last price."""
    bars_by_ticker = {
        "A": synthetic_data.generate_bars(700),
        "B": synthetic_data.generate_bars(600, seed=1, end_date="2024-03-28"),
    }
    candidate, recipe = FittedForecaster(get_forecaster("repeat"), {}), Recipe()
    evaluation = evaluate_forecasters([candidate], bars_by_ticker, choose_split(bars_by_ticker, recipe), recipe)[1]
    scorecard = compute_scorecard(evaluation.loss_table[["repeat", "zero"]])
    ledger = evaluation.rows.assign(actual=np.nan, last_price=np.nan, late=False)
    last_prices = [
        get_prices(bars_by_ticker[ticker].loc[ticker_rows["as_of"].unique()]).ravel()
        for ticker, ticker_rows in ledger.groupby("ticker")
    ]
    ledger["baseline_forecast"] = np.concatenate(last_prices)
    record = compute_record(fill_outcomes(add_scoring_columns(ledger, {}), bars_by_ticker))
    assert record.sessions == scorecard.day_count
    assert record.loss == pytest.approx(scorecard.get_loss("repeat"))
    assert record.baseline_loss == pytest.approx(scorecard.get_loss("zero"))
    assert record.p_value == pytest.approx(scorecard.p_value)
