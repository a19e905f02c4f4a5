import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model.data.bars import FIELDS, UNKNOWN_GAP_COLUMN
from model.evaluation.outcomes import fill_outcomes, freeze_forecasts
from model.evaluation.reference_closes import verify_continuity
from tests import synthetic_data
from tests.ledgers import build_ledger, record_forecast

BARS = synthetic_data.generate_bars(60)[FIELDS]
SHORT_BARS = BARS[-6:]


def scale_bars(bars, selection, factor, fields=FIELDS):
    bars = bars.copy()
    bars.loc[bars.index[selection], fields] *= factor
    return bars


def replay_downloads(*downloads):
    """Return the ledger after scoring with each of `downloads`, and forecasting from each but the last."""
    ledger = None
    for bars in downloads[:-1]:
        ledger = None if ledger is None else fill_outcomes(ledger, {"A": bars})
        ledger = record_forecast(ledger, bars, BARS.index[len(bars)])
    return fill_outcomes(ledger, {"A": downloads[-1]})


def get_actual_prices(ledger):
    return ledger["actual"].to_numpy().reshape(-1, len(FIELDS))


def list_void_reasons(ledger):
    return ledger["void_reason"].fillna("")[:: len(FIELDS)].tolist()


def test_fill_outcomes_keeps_forecast_scale_after_split():
    ledger = replay_downloads(BARS[:-2], BARS[:-1], BARS / 4)
    np.testing.assert_allclose(get_actual_prices(ledger), BARS[-2:])
    assert list_void_reasons(ledger) == ["", ""]


@pytest.mark.parametrize("fields", [["close"], FIELDS])
@pytest.mark.parametrize("error_factor", [1.03, 0.97])
@pytest.mark.parametrize("adjustment_factor", [1, 0.5, 0.99])
def test_fill_outcomes_gives_traded_price_after_correction_of_input_bar(fields, error_factor, adjustment_factor):
    ledger = replay_downloads(scale_bars(BARS[:-1], [-1], error_factor, fields), BARS * adjustment_factor)
    np.testing.assert_allclose(get_actual_prices(ledger), BARS[-1:])
    assert list_void_reasons(ledger) == ["corrected_bar"]


def test_fill_outcomes_updates_corrected_outcome():
    ledger = replay_downloads(BARS[:-2], scale_bars(BARS[:-1], [-1], 1.03), BARS)
    np.testing.assert_allclose(get_actual_prices(ledger), BARS[-2:])
    assert list_void_reasons(ledger) == ["", "corrected_bar"]


def test_fill_outcomes_voids_consecutive_corrected_bars():
    ledger = replay_downloads(scale_bars(BARS[:-2], [-1], 1.03), scale_bars(BARS[:-1], [-2, -1], 1.03), BARS)
    np.testing.assert_allclose(get_actual_prices(ledger), BARS[-2:])
    assert list_void_reasons(ledger) == ["corrected_bar"] * 2


def test_fill_outcomes_voids_correction_of_false_dividend():
    """A close that is too low beside a correct adjusted close rescales all earlier bars for one day."""
    ledger = replay_downloads(BARS[:-2], BARS[:-1] * 0.97, BARS)
    np.testing.assert_allclose(get_actual_prices(ledger), BARS[-2:])
    assert list_void_reasons(ledger) == ["", "corrected_bar"]


def test_fill_outcomes_voids_corrected_high():
    ledger = replay_downloads(scale_bars(BARS[:-1], [-1], 1.05, ["high"]), BARS)
    assert list_void_reasons(ledger) == ["corrected_bar"]


def test_fill_outcomes_accepts_dividend_that_source_adds_late():
    ledger = replay_downloads(BARS[:-1], scale_bars(BARS, slice(-2), 0.98))
    np.testing.assert_allclose(get_actual_prices(ledger), BARS[-1:])
    assert list_void_reasons(ledger) == [""]


def test_fill_outcomes_restores_forecast_when_correction_is_withdrawn():
    voided_ledger = replay_downloads(BARS[:-1], scale_bars(BARS, [-2], 1.03))
    assert list_void_reasons(voided_ledger) == ["corrected_bar"]
    assert list_void_reasons(fill_outcomes(voided_ledger, {"A": BARS})) == [""]


def test_fill_outcomes_removes_outcome_of_dropped_bar():
    cleaned_bars = BARS.assign(**{UNKNOWN_GAP_COLUMN: BARS.index == BARS.index[-1]}).drop(BARS.index[-2])
    ledger = replay_downloads(BARS[:-2], scale_bars(BARS[:-1], [-1], 1.5), cleaned_bars)
    assert ledger["actual"].isna().all()
    assert list_void_reasons(ledger) == ["unusable_bar"] * 2


def test_fill_outcomes_voids_forecast_that_skipped_session():
    ledger = fill_outcomes(record_forecast(None, BARS[:-2], BARS.index[-1]), {"A": BARS})
    assert list_void_reasons(ledger) == ["missing_bar"]


def test_fill_outcomes_skips_missing_session():
    expected = SHORT_BARS.to_numpy()[1:].copy()
    expected[2:4] = np.nan  # the forecast of the missing session, and the forecast from it
    ledger = fill_outcomes(build_ledger(SHORT_BARS), {"A": SHORT_BARS.drop(SHORT_BARS.index[3])})
    np.testing.assert_allclose(get_actual_prices(ledger), expected)


@pytest.mark.parametrize("price_level", [1, 0.03])
def test_fill_outcomes_ignores_rounding_of_new_adjustment(price_level):
    bars = (BARS * price_level).round(2)
    ledger = replay_downloads(*(bars[:stop] for stop in range(50, 61)))
    rescored_ledger = fill_outcomes(ledger, {"A": (bars * 0.97).round(2)})
    assert rescored_ledger[["actual", "void_reason"]].equals(ledger[["actual", "void_reason"]])


def test_fill_outcomes_detects_correction_without_reference_closes():
    ledger = fill_outcomes(build_ledger(scale_bars(BARS, [30], 1.03)), {"A": BARS / 2})
    np.testing.assert_allclose(get_actual_prices(ledger), BARS[1:])
    assert list_void_reasons(ledger) == [""] * 30 + ["corrected_bar"] + [""] * 28


def test_fill_outcomes_detects_consecutive_corrections_without_reference_closes():
    ledger = fill_outcomes(build_ledger(scale_bars(scale_bars(BARS, [30], 1.03), [31], 1.02)), {"A": BARS})
    np.testing.assert_allclose(get_actual_prices(ledger), BARS[1:])
    assert list_void_reasons(ledger).count("corrected_bar") == 2


def test_fill_outcomes_gives_no_outcome_if_scale_is_unknown():
    quoted_bars = scale_bars(scale_bars(BARS, slice(30), 1.01), [30], 1.03)  # a wrong close on an ex-dividend day
    ledger = fill_outcomes(build_ledger(quoted_bars), {"A": BARS})
    assert np.flatnonzero(np.isnan(get_actual_prices(ledger)[:, 0])).tolist() == [30]
    assert list_void_reasons(ledger)[30] == "corrected_bar"


def test_fill_outcomes_keeps_verdict_when_earlier_neighbours_are_not_read():
    ledger = fill_outcomes(build_ledger(scale_bars(BARS, [30], 1.03)), {"A": BARS})[30 * len(FIELDS) :]
    assert fill_outcomes(ledger, {"A": BARS}).equals(ledger)


def test_fill_outcomes_removes_outcome_of_withdrawn_bar():
    ledger = replay_downloads(BARS[:-2], scale_bars(BARS[:-1], [-1], 1.05), BARS.drop(BARS.index[-2]))
    assert ledger["actual"].isna().all()
    assert list_void_reasons(ledger) == ["unusable_bar"] * 2


def test_fill_outcomes_ignores_bars_of_other_company():
    ledger = replay_downloads(BARS[:-2], BARS[:-1], BARS)
    assert fill_outcomes(ledger, {"A": synthetic_data.generate_bars(60, seed=1)}).equals(ledger)


@given(
    adjustments=st.dictionaries(st.integers(46, 59), st.sampled_from([0.5, 10, 0.99, 0.9995]), max_size=4),
    errors=st.dictionaries(st.integers(45, 58), st.sampled_from([1.03, 0.96, 1.004]), max_size=3),
)
def test_fill_outcomes_equals_traded_prices_for_any_adjustments_and_corrections(adjustments, errors):
    factors = np.cumprod([adjustments.get(index, 1) for index in range(len(BARS))])
    downloads = [
        scale_bars(BARS[: index + 1] * factors[index], [-1], errors.get(index, 1), ["close"]) for index in range(45, 60)
    ]
    ledger = replay_downloads(*downloads)
    np.testing.assert_allclose(get_actual_prices(ledger), BARS[46:].to_numpy() * factors[45:-1, None], rtol=1e-3)
    assert list_void_reasons(ledger) == ["corrected_bar" * (index in errors) for index in range(45, 59)]


@pytest.mark.parametrize(
    ("bars", "expected"),
    [
        pytest.param(BARS / 7, True, id="split"),
        pytest.param(scale_bars(scale_bars(BARS, slice(-12), 0.98), [-2], 1.03), True, id="dividend_and_correction"),
        pytest.param(BARS.round(2)[:-8], True, id="older_export"),
        pytest.param(synthetic_data.generate_bars(60, seed=1), False, id="other_company"),
        pytest.param(BARS[:10], None, id="no_overlap"),
    ],
)
def test_verify_continuity_of_single_forecast(bars, expected):
    assert verify_continuity(record_forecast(None, BARS[:-1], BARS.index[-1]), {"A": bars}) == {"A": expected}


def test_verify_continuity_distinguishes_correlated_companies(test_data_directory):
    bars_by_ticker = {
        ticker: pd.read_csv(test_data_directory / f"panel/{ticker}.csv", index_col=0, parse_dates=True).rename(
            columns=str.lower
        )
        for ticker in ("KO", "PEP", "XOM", "CVX")
    }
    for (ticker, bars), stop_index in itertools.product(bars_by_ticker.items(), range(-500, -1, 25)):
        ledger = record_forecast(None, bars[:stop_index], bars.index[stop_index])
        matches = [name for name, other in bars_by_ticker.items() if verify_continuity(ledger, {"A": other})["A"]]
        assert matches == [ticker]


def test_freeze_forecasts_voids_only_pending_rows():
    ledger = freeze_forecasts(replay_downloads(BARS[:-2], BARS[:-1], BARS[:-1]), ["A"])
    assert list_void_reasons(ledger) == ["", "replaced_history"]


def test_fill_outcomes_skips_frozen_rows():
    ledger = freeze_forecasts(replay_downloads(BARS[:-1], BARS[:-1]), ["A"])
    assert fill_outcomes(ledger, {"A": BARS}).equals(ledger)
