import pytest

from model.errors import UserError
from model.evaluation.external_headings import parse_layout
from model.forecasters.forecast import format_quantile_column


def parse_levels(*headings):
    return [price.level for price in parse_layout(["date", *headings]).prices]


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        *((heading, 0.05) for heading in ["q05", "Q5", "q0.05", "q_0.05", "q0_05", "q0,05", "p05", "0.05", "5%"]),
        *((heading, 0.025) for heading in ["q025", "q2.5", "P2.5", "2.5%", "quantile_0.025", "lower_95"]),
        *((heading, 0.5) for heading in ["q50", "q0.5", "median"]),
        ("q975", 0.975),
    ],
)
def test_parse_layout_reads_level(heading, expected):
    assert parse_levels(heading) == [expected]


@pytest.mark.parametrize("level", [0.001, 0.005, 0.01, 0.025, 0.1, 0.125, 0.333, 0.9, 0.9999])
def test_parse_layout_reads_canonical_name(level):
    assert parse_levels(format_quantile_column(level)) == [level]


def test_parse_layout_reads_percent_below_one_beside_its_mirror():
    assert parse_levels("q0.5", "q99.5") == [0.005, 0.995]


@pytest.mark.parametrize(
    ("heading", "expected_model", "expected_field", "expected_level"),
    [
        ("AutoARIMA-lo-90", "AutoARIMA", None, 0.05),
        ("AutoARIMA-hi-99.5", "AutoARIMA", None, 0.9975),
        ("NHITS-lo-80.0", "NHITS", None, 0.1),
        ("NHITS1-median", "NHITS1", None, 0.5),
        ("NHITS-ql0.05", "NHITS", None, 0.05),
        ("NHITS_ql0.05", "NHITS", None, 0.05),
        ("TimeGPT-q-5", "TimeGPT", None, 0.05),
        ("Close_q0.050", None, "close", 0.05),
        ("Adj Close_q0.950", None, "close", 0.95),
        ("low_q0.05", None, "low", 0.05),
        ("0_q0.050", None, None, 0.05),
    ],
)
def test_parse_layout_reads_library_heading(heading, expected_model, expected_field, expected_level):
    (price,) = parse_layout(["date", heading]).prices
    assert (price.model, price.field, price.level) == (expected_model, expected_field, expected_level)


def test_parse_layout_ignores_distribution_parameters_beside_quantiles():
    layout = parse_layout(["unique_id", "ds", "cutoff", "DeepAR", "DeepAR-median", "DeepAR-loc", "DeepAR-scale", "y"])
    assert {price.text for price in layout.prices} == {"DeepAR", "DeepAR-median"}


def test_parse_layout_ignores_unrelated_columns():
    layout = parse_layout(["date", "field", "forecast", "close", "p_value", "pct_change", "late", "doubts"])
    assert [price.text for price in layout.prices] == ["forecast"]


@pytest.mark.parametrize(
    ("headings", "expected_message"),
    [
        (["q1", "q5", "q9"], "percentiles, deciles or quartiles"),
        (["q005", "q050", "q095"], "percents or thousandths"),
        (["q100"], "percents or thousandths"),
        (["q0.05", "q5"], "both the quantile q05"),
        (["q05", "q05"], "both the quantile q05"),
        (["q00"], "no level between 0 and 1"),
        (["lower_0.05"], "a level or a coverage"),
        (["close_mu", "close_sigma"], "parameter of a distribution"),
        *(
            (["forecast", heading], "looks like a quantile")
            for heading in ["yhat_lower", "upper", "quantile", "q05_close", "VaR95", "95", "ci_90"]
        ),
    ],
)
def test_parse_layout_rejects_uncertain_level(headings, expected_message):
    with pytest.raises(UserError, match=expected_message):
        parse_levels(*headings)
