import numpy as np
import pandas as pd
import pytest

from model.data.bars import CLOSE, FIELDS
from model.evaluation.losses import build_loss_table, compute_losses
from model.evaluation.scorecard import compute_breakdown, compute_scorecard, get_years
from model.forecasters.forecast import LEVELS
from tasks.reporting.tables import build_breakdown_table, build_confidence_set_table, build_scorecard_tables

DAY_COUNT = 4


def build_losses(has_close=True):
    """Return losses in which only one close lies outside its interval, which is twice as wide as the other fields'."""
    actual = np.ones((DAY_COUNT, len(FIELDS)))
    quantiles = np.exp(np.outer([0.01, 0.01, 0.01, 0.02], LEVELS - 0.5) / 0.9) * actual[..., None]
    actual[0, CLOSE] = 1.1
    if not has_close:
        quantiles[:, CLOSE] = np.nan
    losses = compute_losses(quantiles[..., 4], quantiles, np.ones_like(actual), actual, horizon=1)
    return build_loss_table({"a": losses, "b": losses}, "ABC", pd.bdate_range("2024-01-02", periods=DAY_COUNT))


def get_first_row(table):
    return dict(zip(table.header, table.rows[0], strict=True))


@pytest.mark.parametrize(
    ("heading", "expected"), [("90% covers", "75.0%"), ("closes held", "3 of 4"), ("90% width", "2.00%")]
)
def test_scorecard_table_shows_scores_of_close(heading, expected):
    assert get_first_row(build_scorecard_tables(compute_scorecard(build_losses()))[0])[heading] == expected


def test_scorecard_table_labels_coverage_without_close():
    row = get_first_row(build_scorecard_tables(compute_scorecard(build_losses(has_close=False)))[0])
    assert (row["90% covers, no close"], row.get("90% covers")) == ("100.0%", None)


def test_year_table_shows_only_coverage_of_close():
    losses = build_losses()
    scores_by_year = compute_breakdown(losses, compute_scorecard(losses), get_years(losses)).to_dict("records")
    row = get_first_row(build_breakdown_table(scores_by_year))
    assert {heading: cell for heading, cell in row.items() if "covers" in heading} == {"90% covers": "75.0%"}


def test_confidence_set_table_names_its_own_p_value():
    table = build_confidence_set_table([{"model": "lstm", "p_value": 0.456, "in_90%_set": True}])
    assert get_first_row(table) == {"model": "lstm", "set p": "0.46", "in 90% set": "yes"}
