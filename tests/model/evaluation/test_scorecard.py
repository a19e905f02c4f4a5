from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from model.data.bars import FIELDS
from model.evaluation.scorecard import compute_daily_losses, compute_scorecard
from model.evaluation.significance import compute_model_confidence_set


def generate_loss_table(candidate_loss, ticker_count=1):
    """Return 250 days of squared errors, identical for each ticker. The best baseline, `var`, has a mean loss of 1."""
    rng, tables = np.random.default_rng(0), {}
    for model_name, mean_loss in {"lstm": candidate_loss, "zero": 2, "repeat": 3, "constant": 1.5, "var": 1}.items():
        losses = mean_loss + rng.uniform(-0.4, 0.4, 250)
        tables[model_name] = pd.DataFrame(dict.fromkeys(["squared", *(f"squared_{field}" for field in FIELDS)], losses))
    return pd.concat(dict.fromkeys(range(ticker_count), pd.concat(tables, axis=1)), names=["ticker", "date"])


def compute_confidence_set(loss_table):
    return compute_model_confidence_set(compute_daily_losses(loss_table, "squared"))


@pytest.fixture
def short_loss_table():
    """One day fewer than a significance test needs."""
    return generate_loss_table(0.2)[:19]


@pytest.fixture
def unbalanced_loss_table():
    """The candidate is worse on ten tickers for 50 days, which outweighs being better on one ticker for 200 days."""
    early_losses = generate_loss_table(1.6, ticker_count=10).query("date < 50")
    return pd.concat([early_losses, generate_loss_table(0.5).query("date >= 50")])


@pytest.fixture
def flat_price_loss_table():
    loss_table = generate_loss_table(1)
    loss_table[["zero", "repeat"]] = 0.0
    return loss_table


@pytest.mark.parametrize(
    ("candidate_loss", "expected"), [(0.7, "is better than"), (0.98, "cannot be told from"), (1.3, "is worse than")]
)
def test_verdict_compares_with_best_baseline(candidate_loss, expected):
    scorecard = compute_scorecard(generate_loss_table(candidate_loss))
    assert f"{expected} the best baseline, a linear VAR(5)" in scorecard.verdict


@pytest.mark.parametrize(
    ("candidate_loss", "is_better", "is_worse"), [(0.7, True, False), (0.98, False, False), (1.3, False, True)]
)
def test_scorecard_significance_flags(candidate_loss, is_better, is_worse):
    scorecard = compute_scorecard(generate_loss_table(candidate_loss))
    assert scorecard.is_significantly_better == is_better
    assert scorecard.is_significantly_worse == is_worse


def test_scorecard_p_value_unchanged_by_perfectly_correlated_tickers():
    expected = compute_scorecard(generate_loss_table(0.98)).p_value
    assert compute_scorecard(generate_loss_table(0.98, ticker_count=30)).p_value == pytest.approx(expected)


def test_scorecard_large_gain_not_significant_on_too_few_days(short_loss_table):
    scorecard = compute_scorecard(short_loss_table)
    assert scorecard.gain > 0.4
    assert scorecard.p_value is None
    assert not scorecard.is_significantly_better


def test_verdict_with_missing_rows_is_not_significantly_better():
    scorecard = compute_scorecard(generate_loss_table(0.9))
    assert scorecard.is_significantly_better
    assert not replace(scorecard, missing_row_count=1).is_significantly_better


def test_verdict_states_min_day_count_on_too_few_days(short_loss_table):
    assert compute_scorecard(short_loss_table).verdict.startswith("It takes 20 test days")


def test_confidence_set_empty_on_too_few_days(short_loss_table):
    assert compute_confidence_set(short_loss_table) == {}


def test_scorecard_weights_days_by_ticker_count(unbalanced_loss_table):
    scorecard = compute_scorecard(unbalanced_loss_table)
    assert scorecard.best_baseline == "var"
    assert scorecard.gain < 0
    assert not scorecard.is_significantly_better


def test_confidence_set_weights_days_by_ticker_count(unbalanced_loss_table):
    p_values = compute_confidence_set(unbalanced_loss_table)
    assert max(p_values, key=p_values.get) == "var"


def test_verdict_omits_ratio_for_zero_baseline_loss(flat_price_loss_table):
    assert "where that makes no error" in compute_scorecard(flat_price_loss_table).verdict


def test_confidence_set_empty_on_flat_prices(flat_price_loss_table):
    assert compute_confidence_set(flat_price_loss_table) == {}
