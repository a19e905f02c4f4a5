"""Recording a portfolio's risk, and scoring it."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from model.data.bars import UNKNOWN_GAP_COLUMN
from model.errors import UserError
from model.risk.estimation import RiskEstimate
from model.risk.portfolio import Portfolio, Position
from model.risk.rows import build_risk_rows
from tasks.portfolio import ledger
from tasks.portfolio.outcome_prices import load_outcome_bars
from tasks.portfolio.outcomes import fill_outcomes, open_pending_records, select_due_positions, summarize_history
from tasks.portfolio.recording import add_records, build_ledger_rows
from tasks.portfolio.valuation import Valuation
from tasks.records.holdings import HoldingKind
from tasks.records.portfolio import StalePosition, UncoveredHolding
from tasks.reporting.daily_portfolio import DailyPortfolio
from tasks.sources.calendar import NYSE_CALENDAR
from tasks.sources.factory import create_source
from tasks.sources.market_data import MarketData, PriceHistory
from tests import synthetic_data

pytestmark = pytest.mark.usefixtures("home")

LIST_ID = "list-a"
MONDAY, TUESDAY, WEDNESDAY, THURSDAY = DATES = pd.date_range("2024-06-24", periods=4, unit="us")


def build_bars(*closes):
    return pd.DataFrame({"close": np.array(closes, float)}, DATES[: len(closes)])


def build_position(ticker, value, foreign_currency=None, bar_count=2):
    return Position(ticker, build_bars(*[100] * bar_count), value, value / 100, foreign_currency, 2 - bar_count)


def record(*positions, time="2024-06-25 17:00", uncovered=(), notices=(), end_date=WEDNESDAY):
    """Record VaRs of 30, 40 and 50 for the session after Tuesday, and return the stored rows."""
    positions = [replace(position, pending_sessions=pd.DatetimeIndex([end_date])) for position in positions]
    portfolio = Portfolio(positions, {"EUR": pd.Series([1.0, 1.1], DATES[:2])})
    histories = {p.ticker: PriceHistory(p.ticker, p.bars, NYSE_CALENDAR) for p in positions}
    var = np.array([[30.0, 40.0, 50.0]])
    estimate = RiskEstimate(1, var, 1.2 * var, np.full((1, len(positions)), 1 / len(positions)))
    rows = build_ledger_rows(
        build_risk_rows(portfolio, [estimate]),
        Valuation("USD", portfolio, histories, list(uncovered), list(notices)),
        pd.Timestamp(time, tz="America/New_York"),
    )
    ledger.write_changed_partitions(add_records(open_pending_records(LIST_ID), rows))
    return pd.read_parquet(ledger.get_portfolio_directory(LIST_ID))


def score(rates_by_pair=None, **bars_by_ticker):
    scored_ledger = fill_outcomes(open_pending_records(LIST_ID), bars_by_ticker, rates_by_pair or {})
    ledger.write_changed_partitions(scored_ledger)
    return summarize_history(scored_ledger, WEDNESDAY)


def test_outcome_sums_long_and_short_positions():
    record(build_position("AA", 1000), build_position("BB", -500))
    (outcome,) = score(AA=build_bars(100, 100, 95), BB=build_bars(100, 100, 99)).newly_scored
    assert (outcome.pnl, outcome.exceeded_level) == (pytest.approx(-45), 0.975)
    assert ledger.read_records(LIST_ID) == [outcome]


def test_split_is_no_loss():
    record(build_position("AA", 1000))
    assert score(AA=build_bars(25, 25, 25.25)).records[0].pnl == pytest.approx(10)


def test_sold_holding_is_loaded_from_source(tmp_path, set_clock):
    set_clock("2024-06-26 17:00")
    bars = synthetic_data.generate_bars(100, end_date="2024-06-26")
    synthetic_data.write_csv(bars, tmp_path / "AA.csv")
    record(build_position("AA", 1000))
    source, due_rows = create_source(tmp_path), select_due_positions(open_pending_records(LIST_ID), WEDNESDAY)
    history = score(**load_outcome_bars(due_rows, MarketData(source.name, source.key), {}, source))
    assert history.records[0].pnl == pytest.approx(1000 * bars["close"].pct_change().iloc[-1])


def test_foreign_outcome_includes_exchange_rate():
    rows = record(build_position("AA.DE", 1000, "EUR"))
    assert set(rows["exchange_rate"].dropna()) == {1.1}
    history = score({("EUR", "USD"): pd.Series([1.0, 1.1, 1.21], DATES[:3])}, **{"AA.DE": build_bars(100, 100, 102)})
    assert history.records[0].pnl == pytest.approx(1000 * (1.02 * 1.1 - 1))


@pytest.mark.parametrize("rates_by_pair", [{}, {("EUR", "USD"): pd.Series([1.0], DATES[:1])}])
def test_foreign_outcome_waits_for_exchange_rate(rates_by_pair):
    record(build_position("AA.DE", 1000, "EUR"))
    assert score(rates_by_pair, **{"AA.DE": build_bars(100, 100, 102)}).missing_outcomes.tickers == ["AA.DE"]


def test_foreign_outcome_does_not_wait_for_rate_of_its_own_day():
    record(build_position("AA.DE", 1000, "EUR"))
    history = score({("EUR", "USD"): pd.Series([1.0, 1.1], DATES[:2])}, **{"AA.DE": build_bars(100, 100, 102)})
    assert history.records[0].pnl == pytest.approx(20)


def test_stale_holding_is_scored_from_its_own_price_date():
    notices = [("BB", StalePosition(MONDAY.date(), 1, None))]
    rows = record(build_position("AA", 1000), build_position("BB", 1000, bar_count=1), notices=notices)
    assert set(rows["ticker"][rows["note"].notna()]) == {"BB"}
    assert score(AA=build_bars(50, 100, 100), BB=build_bars(100, 90, 90)).records[0].pnl == pytest.approx(-100)


def test_missing_outcome_is_named_until_it_arrives():
    record(build_position("AA", 1000), build_position("BB", 1000))
    history = score(AA=build_bars(100, 100, 90), BB=build_bars(100, 100))
    assert (history.records[0].pnl, history.count_exceedances()) == (None, [])
    assert "BB" in DailyPortfolio(None, history).format_warnings()[0]
    history = score(BB=build_bars(100, 100, 101, 50))
    assert (history.records[0].pnl, history.missing_outcomes) == (pytest.approx(-90), None)


def test_period_with_unknown_gap_has_no_outcome():
    record(build_position("AA", 1000))
    assert score(AA=build_bars(100, 100, 50).assign(**{UNKNOWN_GAP_COLUMN: [False, False, True]})).newly_scored == []


def test_unforeseen_holiday_ends_at_next_session():
    record(build_position("AA", 1000))
    assert score(AA=build_bars(100, 100, 1, 103).drop(WEDNESDAY)).records[0].pnl == pytest.approx(30)


def test_first_record_wins():
    first_rows = record(build_position("AA", 1000))
    assert record(build_position("BB", 5), time="2024-06-25 18:00").equals(first_rows)


def test_record_in_scored_partition_keeps_its_rows():
    record(build_position("AA", 1000))
    score(AA=build_bars(100, 100, 101))
    record(build_position("AA", 1000), end_date=THURSDAY)
    assert [r.end_date for r in ledger.read_records(LIST_ID)] == [date(2024, 6, 26), date(2024, 6, 27)]


def test_scored_partition_is_not_opened():
    record(build_position("AA", 1000))
    score(AA=build_bars(100, 100, 101))
    assert open_pending_records(LIST_ID).partitions == {}


@pytest.mark.parametrize(("time", "expected_count"), [("2024-06-26 09:29", 3), ("2024-06-26 09:30", 0)])
def test_late_record_is_not_counted(time, expected_count):
    record(build_position("AA", 1000), time=time)
    assert (
        sum(count.exceeded_count for count in score(AA=build_bars(100, 100, 90)).count_exceedances()) == expected_count
    )


def test_uncovered_holding_is_recorded_without_outcome():
    rows = record(build_position("AA", 1000), uncovered=[UncoveredHolding("T 2030", HoldingKind.BOND, None, None)])
    assert rows["ticker"][rows["scope"] == "uncovered"].tolist() == ["T 2030"]
    assert score(AA=build_bars(100, 100, 101)).records[0].pnl == pytest.approx(10)


def test_corrupt_partition_is_named():
    record(build_position("AA", 1000))
    (ledger.get_portfolio_directory(LIST_ID) / "2024-06.parquet").write_bytes(b"corrupt")
    with pytest.raises(UserError, match=r"2024-06\.parquet is corrupt"):
        open_pending_records(LIST_ID)
