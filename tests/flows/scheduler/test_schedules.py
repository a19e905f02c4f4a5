import pytest

from flows.scheduler.schedules import build_list_parameters, build_schedules, validate_cron
from model.errors import UserError
from tasks.forecasting.lists import ForecastList
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.sources import load_market_data


def create_list(list_id, members):
    return ForecastList(id=list_id, source="yahoo", options={"recipe": "calibrated"}, members=members)


def test_build_schedules_groups_members_by_exchange(home, yahoo):
    """The cached bars give the exchange of ^XYZ, and the symbols give those of the others."""
    yahoo.charts["^XYZ"] = build_chart_response(synthetic_data.generate_bars(30), "Asia/Tokyo", "INDEX")
    load_market_data(["^XYZ"], "yahoo")
    schedules = build_schedules([create_list("a", ["7203.T", "AAPL", "GOOG", "^XYZ"])], cron="")
    tickers_by_timezone = {schedule.timing.timezone: schedule.tickers for schedule in schedules.values()}
    assert tickers_by_timezone == {"America/New_York": ["AAPL", "GOOG"], "Asia/Tokyo": ["7203.T", "^XYZ"]}


def test_build_schedules_names_list_and_exchange():
    schedules = build_schedules([create_list("a", ["AAPL"]), create_list("b", ["KO"])], cron="")
    assert [schedule.parameters for schedule in schedules.values()] == [
        {"name": "a", "exchange": "XNYS"},
        {"name": "b", "exchange": "XNYS"},
    ]


def test_build_list_parameters_sets_no_source_or_recipe_for_several_lists():
    parameters = build_list_parameters([create_list("a", ["AAPL"]), create_list("b", ["KO"])])
    assert parameters == {"tickers": None, "name": "a", "source": None, "recipe": {}}


def test_validate_cron_rejects_invalid_expression():
    with pytest.raises(UserError, match="not a cron expression"):
        validate_cron("at six")
