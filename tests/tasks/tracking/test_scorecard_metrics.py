from dataclasses import replace

import pytest

from model.evaluation.scorecard import Scorecard
from tasks.tracking.headline_metrics import build_scorecard_headlines
from tasks.tracking.scorecard_metrics import build_scorecard_metrics, build_scorecard_tags

METRICS = {"pinball": 0.002, "rmse": 0.01, "coverage_90": 0.9, "close_coverage_90": 0.9}
SCORECARD = Scorecard(
    models={"lstm": METRICS, "har": METRICS},
    loss="pinball",
    best_baseline="har",
    gain=0.0,
    p_value=None,
    day_count=10,
    ticker_count=1,
    candidate="lstm",
    baseline_names=["har"],
    horizon=1,
    fields=["open", "high", "low", "close"],
    levels=[0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95],
    row_count=40,
)
WEEKLY_SCORECARD = replace(SCORECARD, horizon=5, fields=["high", "low", "close"])
CLOSE_SCORECARD = replace(SCORECARD, fields=["close"], levels=[0.025, 0.975])


def test_standard_scorecard_has_documented_names():
    assert build_scorecard_metrics(SCORECARD, True).keys() >= {*METRICS, "baseline.har.pinball", "gain"}


def test_missing_p_value_is_omitted():
    assert "p_value" not in build_scorecard_metrics(SCORECARD, True)


@pytest.mark.parametrize(
    ("is_shortest_horizon", "expected"), [(True, {"pinball", "horizon_5.pinball"}), (False, {"horizon_5.pinball"})]
)
def test_only_shortest_horizon_has_plain_names(is_shortest_horizon, expected):
    names = build_scorecard_metrics(WEEKLY_SCORECARD, is_shortest_horizon)
    assert names.keys() & {"pinball", "horizon_5.pinball"} == expected


def test_other_fields_and_levels_qualify_names():
    names = build_scorecard_metrics(CLOSE_SCORECARD, True).keys()
    assert names >= {"pinball.close.q025_q975", "rmse.close", "coverage_90.close", "close_coverage_90"}
    assert names.isdisjoint({"pinball", "rmse", "coverage_90", "baseline.har.pinball"})


def test_name_of_many_levels_fits_mlflow_limit():
    scorecard = replace(SCORECARD, levels=[percent / 100 for percent in range(1, 100)])
    assert max(map(len, build_scorecard_metrics(scorecard, True))) <= 250


def test_headlines_omit_losses_over_other_fields():
    assert list(build_scorecard_headlines(CLOSE_SCORECARD)) == ["1_gain_pct", "4_close_coverage_90_pct"]


def test_tags_state_horizon_fields_and_levels():
    tags = build_scorecard_tags(replace(WEEKLY_SCORECARD, levels=[0.025, 0.975]), True)
    assert (tags["scored_horizon"], tags["scored_fields"], tags["scored_levels"]) == (
        5,
        "high,low,close",
        "0.025,0.975",
    )
