"""The daily report in the terminal, in Prefect and on the HTML page, and `nextbar odds`."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest
from prefect.client.schemas.filters import ArtifactFilter

from flows.forecast import forecast
from model.evaluation.live_record import TickerCoverage
from model.recipe import Recipe
from tasks.reporting import messages
from tasks.storage import ledger
from tests import synthetic_data
from tests.flows.conftest import isolate_module_fixture, open_browser, run_nextbar

MARKUP_TICKER = "<B>&"


def forecast_two_sessions(directory, monkeypatch):
    """Forecast three short histories in `directory` on two consecutive days. Return the source and the second result.

    On the second day, DOWN has fallen by a third, and MARKUP_TICKER has earnings before the next open.
    """
    tickers = ["CALM", "DOWN", MARKUP_TICKER]
    bars_by_ticker = {ticker: synthetic_data.generate_bars(200, seed) for seed, ticker in enumerate(tickers)}
    previous_close = bars_by_ticker["DOWN"]["close"].iloc[-2]
    bars_by_ticker["DOWN"].iloc[-1] = previous_close * pd.Series([0.9, 0.9, 0.6, 0.67, 1e5]).to_numpy()
    source, earnings_path = directory / "bars.csv", directory / "earnings.csv"
    earnings_path.write_text(f"ticker,date,time\n{MARKUP_TICKER},2024-07-01,BMO")
    for day, earnings in [("2024-06-27", earnings_path), ("2024-06-28", None)]:
        monkeypatch.setenv("NEXTBAR_NOW", pd.Timestamp(f"{day} 17:00", tz="America/New_York").isoformat())
        available_bars_by_ticker = {ticker: bars.loc[:day] for ticker, bars in bars_by_ticker.items()}
        pd.concat(available_bars_by_ticker, names=["ticker"]).to_csv(source)
        result = forecast(source=source, earnings=earnings)
    return source, result


@pytest.fixture(scope="module")
def daily_run(tmp_path_factory):
    """Return the second day's flow result, and the output of repeating that forecast through the CLI."""
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        source, result = forecast_two_sessions(directory, monkeypatch)
        ledger_rows, page_path = ledger.read_ledger(result.record.list_id), directory / "copy.html"
        stdout = run_nextbar("forecast", "--source", source, "--report", page_path).stdout
    return SimpleNamespace(
        report=result.record, rows=result.rows, ledger_rows=ledger_rows, stdout=stdout, page_path=page_path
    )


@pytest.fixture(scope="module")
def outlier_warning(daily_run):
    return messages.format_warnings(daily_run.report)[0]


@pytest.fixture(scope="class")
def loaded_page(daily_run):
    """Yield the daily page in a browser, and the URLs that it has requested."""
    requested_urls = []
    with open_browser() as page:
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(daily_run.page_path.as_uri())
        yield SimpleNamespace(page=page, requested_urls=requested_urls)


@pytest.fixture
def page(loaded_page):
    return loaded_page.page


@pytest.fixture
def artifacts(daily_run, prefect_client):
    artifact_filter = ArtifactFilter(key={"any_": [f"forecast-{daily_run.report.list_id}"]})
    return prefect_client.read_artifacts(artifact_filter=artifact_filter)


@pytest.fixture(scope="module")
def odds_run(tmp_path_factory):
    """Run `odds` for the low's 10% quantile, a price far below every quantile, and the close's 75% quantile."""
    with isolate_module_fixture(tmp_path_factory) as (directory, monkeypatch):
        source, _ = forecast_two_sessions(directory, monkeypatch)
        rows = forecast(["CALM"], source, horizon=[3, 5]).rows.query("horizon == 3").set_index("field")
        price_options = "--below", rows.at["low", "q10"], "--below", 1, "--above", rows.at["close", "q75"]
        output_path = directory / "odds.csv"
        odds_process = run_nextbar(
            "odds", "calm", "--source", source, "--until", "2024-07-04", *price_options, "--out", output_path
        )
    return SimpleNamespace(source=source, rows=pd.read_csv(output_path), stdout=odds_process.stdout)


@pytest.mark.xdist_group("daily_report")
class TestDailyReport:
    def test_warnings_are_outlier_and_earnings(self, daily_run):
        outlier_warning, earnings_warning = messages.format_warnings(daily_run.report)
        assert outlier_warning.startswith("DOWN fell 33.0%, far outside its forecast range of -")
        assert earnings_warning == f"{MARKUP_TICKER} reports earnings on Mon 1 Jul."

    def test_past_outcome_matches_ticker_coverage(self, daily_run):
        summary = daily_run.report.ticker_summaries[0]
        (outcome,) = summary.past_outcomes
        assert outcome.close == pytest.approx(summary.last_close)
        assert summary.coverage == TickerCoverage(outcome.forecast.session_date, covered_count=0, close_count=1)

    def test_outlier_is_sorted_first(self, daily_run):
        assert daily_run.report.ticker_summaries[0].ticker == "DOWN"

    def test_earnings_date_widens_range(self, daily_run):
        width_ratios = {summary.ticker: summary.width_ratio for summary in daily_run.report.ticker_summaries}
        assert width_ratios[MARKUP_TICKER] > 1.5 * width_ratios["CALM"]

    def test_close_point_forecast_equals_last_close(self, daily_run):
        assert daily_run.rows.query("field == 'close'").eval("forecast == last_close").all()

    def test_ledger_contains_default_horizons(self, daily_run):
        assert set(daily_run.ledger_rows["horizon"]) == {1, 5, 20}

    def test_rows_contain_only_requested_horizon(self, daily_run):
        assert set(daily_run.rows["horizon"]) == {1}


@pytest.mark.xdist_group("daily_report")
class TestTerminalOutput:
    def test_warning_precedes_table(self, daily_run, outlier_warning):
        assert daily_run.stdout.index(outlier_warning) < daily_run.stdout.index("DOWN  ")

    def test_table_lists_outlier_first(self, daily_run):
        assert daily_run.stdout.index("DOWN  ") < daily_run.stdout.index("CALM")

    def test_shows_trust_sentence(self, daily_run):
        assert "too early to say" in daily_run.stdout

    def test_shows_page_path(self, daily_run):
        assert f"Page: {daily_run.report.page_path}" in daily_run.stdout

    def test_shows_earnings_date(self, daily_run):
        assert "Mon 1 Jul" in daily_run.stdout

    def test_shows_direction_disclaimer(self, daily_run):
        assert "Direction is not forecast" in daily_run.stdout

    def test_lists_tickers_without_earnings_date(self, daily_run):
        assert "report of DOWN, CALM" in daily_run.stdout


@pytest.mark.xdist_group("daily_report")
class TestPrefectArtifacts:
    def test_each_run_posts_one_artifact(self, artifacts):
        assert len(artifacts) == 3

    def test_outlier_artifacts_link_to_page(self, artifacts, outlier_warning):
        assert sum(outlier_warning in artifact.data and "evening.html" in artifact.data for artifact in artifacts) == 2


@pytest.mark.xdist_group("daily_report")
class TestDailyPage:
    def test_shows_warning(self, page, outlier_warning):
        assert page.locator(".attention li").first.inner_text() == outlier_warning

    def test_captions_show_literal_tickers_in_anomaly_order(self, page):
        assert page.locator("figcaption b").all_inner_texts()[:2] == ["DOWN", MARKUP_TICKER]

    def test_draws_cone_for_each_ticker(self, page):
        assert page.locator("svg .cone").count() == 3

    def test_marks_earnings_date(self, page):
        assert page.locator("svg .report").count() == 1

    def test_marks_outlier_as_miss(self, page):
        assert page.locator("figure").first.locator(".miss").count() == 1

    @pytest.mark.parametrize("viewport_width", [390, 1024, 1280])
    def test_chart_labels_have_minimum_height(self, page, viewport_width):
        page.set_viewport_size({"width": viewport_width, "height": 800})
        assert page.locator("svg text").first.bounding_box()["height"] >= 11

    def test_background_follows_colour_scheme(self, page):
        background_colours = set()
        for colour_scheme in ("dark", "light"):
            page.emulate_media(color_scheme=colour_scheme)
            background_colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(background_colours) == 2

    def test_requests_only_local_files(self, loaded_page):
        assert {url.partition(":")[0] for url in loaded_page.requested_urls} == {"file"}


@pytest.mark.xdist_group("odds")
class TestOdds:
    def test_output_file_has_expected_columns(self, odds_run):
        assert ",".join(odds_run.rows) == "ticker,as_of,date,horizon,side,price,touches,closes,volatility"

    def test_touch_probability_equals_level_of_low_quantile(self, odds_run):
        assert odds_run.rows["touches"][0] == pytest.approx(0.1)

    def test_close_probability_equals_complement_of_quantile_level(self, odds_run):
        assert odds_run.rows["closes"][2] == pytest.approx(0.25)

    def test_price_beyond_checked_tail_gets_bound(self, odds_run):
        assert odds_run.rows["touches"][1] == pytest.approx(0.001)

    def test_price_beyond_checked_tail_is_printed_as_bound(self, odds_run):
        assert "under 0.1%" in odds_run.stdout

    def test_touch_probability_is_at_least_close_probability(self, odds_run):
        assert (odds_run.rows["touches"] >= odds_run.rows["closes"]).all()

    def test_until_option_on_holiday_selects_previous_session(self, odds_run):
        assert "Wed 2024-07-03" in odds_run.stdout

    def test_warns_of_unknown_earnings_date(self, odds_run):
        assert "No date is known for the next earnings report of CALM." in odds_run.stdout

    def test_rejects_list_without_model(self, odds_run):
        run_nextbar("list", "add", "A", "--name", "nobody's")
        assert "no model yet" in run_nextbar("odds", "A", "--name", "nobody's", "--below", 1).stderr


@pytest.mark.xdist_group("odds")
def test_history_includes_unrequested_ledger_horizon(odds_run):
    process = run_nextbar("history", "CALM", "--source", odds_run.source, "--horizon", 20, "--json")
    assert json.loads(process.stdout)["forecasts"]


def test_forecast_uses_pretrained_weights_for_60_bars(tmp_path):
    source = synthetic_data.write_csv(synthetic_data.generate_bars(60), tmp_path / "new.csv")
    result = forecast(source=source, horizon=25)
    assert set(result.rows["model"]) == {"lstm"}
    assert "ship with nextbar" in result.summary["models"][0]["reason"]


def test_forecast_rejects_multi_session_horizon_for_paper_recipe(tmp_path):
    source = synthetic_data.write_csv(synthetic_data.generate_bars(60), tmp_path / "new.csv")
    with pytest.raises(Exception, match="only the next session"):
        forecast(source=source, recipe=Recipe(), horizon=5)
