"""A list's members: what `forecast` selects, and the commands of `nextbar list`."""

import json
import uuid
from pathlib import Path

import pandas as pd
import pytest

from flows.command import Incomplete
from flows.forecast import forecast
from model.errors import UserError
from tasks.forecasting import list_editing, lists
from tasks.forecasting.members import select_tickers
from tasks.storage import ledger
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.flows.conftest import run_nextbar
from tests.flows.forecast_helpers import get_list_id, get_model_summary

BARS_BY_TICKER = {ticker: synthetic_data.generate_bars(130, seed) for seed, ticker in enumerate(["AA", "BB", "CC"])}


@pytest.fixture
def name():
    """Return a list name that no other test in the shared home uses."""
    return uuid.uuid4().hex


@pytest.fixture
def directory(tmp_path, set_clock):
    set_clock("2024-06-28 17:00")
    for ticker in ("AA", "BB"):
        synthetic_data.write_csv(BARS_BY_TICKER[ticker], tmp_path / f"{ticker}.csv")
    return tmp_path


@pytest.fixture
def export_csv(tmp_path, set_clock):
    """Return a file without a ticker column that was forecast as AA on the day before its last bar."""
    set_clock("2024-06-27 17:00")
    forecast("AA", synthetic_data.write_csv(BARS_BY_TICKER["AA"][:-1], tmp_path / "export.csv"))
    set_clock("2024-06-28 17:00")
    return synthetic_data.write_csv(BARS_BY_TICKER["AA"], tmp_path / "export.csv")


def forecast_tickers(*arguments, **options):
    return sorted(set(forecast(*arguments, **options).rows["ticker"]))


def find_list(name):
    return list_editing.find_existing_list(name, None, None)


def add_tickers(name, tickers, source=None):
    return list_editing.add_tickers(name, source and str(source), None, tickers, follow_source=False)[0]


def test_forecast_without_tickers_takes_members_of_default_list(home, yahoo):
    yahoo.charts |= {ticker: build_chart_response(bars) for ticker, bars in BARS_BY_TICKER.items()}
    forecast(["AA", "BB"])
    assert forecast_tickers() == ["AA", "BB"]


def test_new_yahoo_list_selects_goog():
    assert select_tickers(lists.create_list(None, "yahoo", None), "yahoo", None).tickers == ["GOOG"]


def test_default_list_is_not_created_beside_named_list(home):
    add_tickers("mine", ["AA"])
    with pytest.raises(UserError, match="The lists are: mine"):
        list_editing.find_or_create_list(None, None, None, has_tickers=False)


def test_list_remove_does_not_recreate_deleted_list(home):
    list_editing.delete_list(deleted_list := add_tickers("mine", ["AA"]))
    with pytest.raises(UserError, match="deleted the list mine"):
        list_editing.remove_tickers(deleted_list, ["AA"])


def test_failed_ticker_does_not_join(directory, name):
    with pytest.raises(Incomplete):
        forecast(["AA", "TYPO"], directory, name=name)
    assert find_list(name).members == ["AA"]


def test_list_started_with_tickers_ignores_other_files(directory, name):
    forecast("AA", directory, name=name)
    assert forecast_tickers(source=directory, name=name) == ["AA"]


def test_list_started_from_directory_gains_new_files(directory):
    forecast(source=directory)
    synthetic_data.write_csv(BARS_BY_TICKER["CC"], directory / "CC.csv")
    assert forecast_tickers(source=directory) == ["AA", "BB", "CC"]


def test_removed_ticker_does_not_rejoin_from_directory(directory, name):
    forecast(source=directory, name=name)
    list_editing.remove_tickers(find_list(name), ["bb"])
    assert forecast_tickers(name=name) == ["AA"]


def test_list_add_all_takes_every_file(directory, name):
    add_tickers(name, ["AA"], directory)
    run_nextbar("list", "add", "--all", "--name", name, check=True)
    assert forecast_tickers(name=name) == ["AA", "BB"]


def test_forecast_of_exchange_takes_only_its_members(directory, name):
    add_tickers(name, ["AA", "SAP.DE"], directory)
    assert forecast_tickers(name=name, exchange="XNYS") == ["AA"]


def test_forecast_rejects_list_without_members(directory, name):
    list_editing.remove_tickers(add_tickers(name, ["AA"], directory), ["AA"])
    with pytest.raises(UserError, match="has no members"):
        forecast(name=name)


def test_one_ticker_forecast_after_pause_keeps_other_members(directory, name, set_clock):
    set_clock("2024-05-01 17:00")
    forecast(["AA", "BB"], directory, name=name)
    set_clock("2024-06-28 17:00")
    page = forecast("AA", name=name).record.page_path.read_text()
    assert find_list(name).members == ["AA", "BB"]
    assert "BB: Stale: not part of this run, and last forecast from the close of 2024-05-01." in page
    assert "BB (old)" in page


def test_single_file_keeps_its_ticker(export_csv):
    assert forecast_tickers(source=export_csv) == ["AA"]


def test_odds_rejects_other_ticker_for_single_file(export_csv):
    process = run_nextbar("odds", "TSLA", "--source", export_csv, "--below", 50)
    assert "does not hold this ticker. It holds AA." in process.stderr


def test_forecast_rejects_other_ticker_for_same_prices(export_csv):
    with pytest.raises(UserError, match="holds the prices of AA, not of TSLA"):
        forecast("TSLA", export_csv)


def test_single_file_takes_new_ticker_with_other_prices(export_csv):
    synthetic_data.write_csv(BARS_BY_TICKER["BB"], export_csv)
    list_id = get_list_id(forecast("BB", export_csv))
    assert ledger.read_ledger(list_id)["actual"].isna().all()  # BB's prices are not outcomes of AA


@pytest.mark.parametrize(
    "command", ["forecast", "history", "odds AA --below 1", "list", "list remove AA", "list rename b", "list delete"]
)
def test_mistyped_name_lists_existing_names(name, command):
    add_tickers(name, ["AA"])
    process = run_nextbar(*command.split(), "--name", f"{name}x")
    assert process.returncode == 1
    assert f"No list has the name {name}x. The lists are: " in process.stderr
    assert name in process.stderr.partition("The lists are")[2]


def test_list_add_without_options_does_not_create_list_beside_named_one(home):
    add_tickers("mine", ["AA"])
    with pytest.raises(UserError, match="The lists are: mine"):
        add_tickers(None, ["BB"])


def test_list_add_rejects_invalid_yahoo_symbol(name):
    with pytest.raises(UserError, match="'AAPL MSFT' is not a Yahoo symbol"):
        add_tickers(name, ["AAPL MSFT"])


def test_list_add_creates_list(name):
    run_nextbar("list", "add", "ko", "aapl", "--name", name, check=True)
    (summary,) = json.loads(run_nextbar("list", "--name", name, "--json").stdout)["lists"]
    assert (summary["members"], summary["source"]) == (["AAPL", "KO"], "yahoo")


def test_list_add_does_not_wait_for_running_forecast(name):
    running_list = add_tickers(name, ["AA"])
    with lists.create_list_lock(running_list.id):
        run_nextbar("list", "add", "BB", "--name", name, check=True, timeout=60)
        lists.write_list(running_list)
    assert find_list(name).members == ["AA", "BB"]


def test_list_remove_with_unknown_ticker_removes_nothing(name):
    with pytest.raises(UserError, match="has no member CC"):
        list_editing.remove_tickers(add_tickers(name, ["AA", "BB"]), ["AA", "CC"])
    assert find_list(name).members == ["AA", "BB"]


def test_list_rename_keeps_champion_and_ledger(directory, name):
    original_result = forecast(source=directory, name=name)
    list_editing.rename_list(find_list(name), f"{name} new")
    result = forecast(name=f"{name} NEW")
    assert get_model_summary(result)["model"] == get_model_summary(original_result)["model"]
    assert result.record.rows["made_at"].equals(original_result.record.rows["made_at"])


def test_list_rename_frees_old_name(name):
    renamed_list = list_editing.rename_list(add_tickers(name, ["AA"]), f"{name} new")
    new_list = add_tickers(name, ["BB"])
    assert new_list.id != renamed_list.id
    assert (find_list(name).members, find_list(f"{name} new").members) == (["BB"], ["AA"])


def test_list_rename_rejects_name_of_other_list(name):
    add_tickers(name, ["AA"])
    with pytest.raises(UserError, match="Another list has the name"):
        list_editing.rename_list(add_tickers(f"{name}b", ["BB"]), name.upper())


def test_list_delete_prints_archive_with_all_rows(directory, name):
    expected_rows = ledger.read_ledger(get_list_id(forecast(source=directory, name=name)))
    archive_directory = Path(run_nextbar("list", "delete", "--name", name).stdout.split()[-1])
    pd.testing.assert_frame_equal(pd.read_parquet(archive_directory), expected_rows)


def test_list_created_after_delete_has_new_champion_and_ledger(directory, name):
    forecast(source=directory, name=name)
    list_editing.delete_list(find_list(name))
    result = forecast("AA", directory, name=name)
    assert get_model_summary(result)["version"] == 2
    assert set(ledger.read_ledger(get_list_id(result))["ticker"]) == {"AA"}
