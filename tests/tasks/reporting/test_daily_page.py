"""The daily page of a crash day with 85 tickers and a portfolio, in a browser."""

from dataclasses import replace
from datetime import UTC, date, datetime
from types import SimpleNamespace

import pytest

from tasks.records.notices import ChampionReplaced
from tasks.reporting.daily_page import render_daily_page
from tasks.reporting.daily_portfolio import PortfolioLine
from tasks.reporting.document import Section, build_text_table
from tests.daily_reports import MODEL_URI, build_report, build_summary
from tests.flows.conftest import open_browser

pytestmark = pytest.mark.xdist_group("daily_page")

MARKUP_TICKER = '"><I>&'
EXCEEDANCE_ROW = {"period": "month, 97.5%", "scored": "1,250", "exceeded": "31", "expected": "31.25"}
PORTFOLIO = SimpleNamespace(
    format_headline=lambda: "There is a 1 in 20 chance of losing more than 5,044 USD (5.0%) by the close. " * 3,
    format_outcome_lines=lambda: [PortfolioLine("VaR exceeded. The portfolio lost 13,256 USD (13.3%). " * 2, True)] * 4,
    format_warnings=list,
    build_sections=lambda: [Section("Exceedances", build_text_table([EXCEEDANCE_ROW]), [])],
)
CRASH_REPORT = build_report(
    [
        *(build_summary(f"S{index}", last_close=88.0) for index in range(80)),
        build_summary("LOW", earnings_date=date(2024, 6, 28)),
        build_summary("F", 7.21, last_return=-0.0001),
        build_summary("KO", 50.0, dividend_fraction=0.01),
        build_summary("BRK-A", 612_345.0),
        build_summary(MARKUP_TICKER),
    ],
    notices=[ChampionReplaced(MODEL_URI, "Verdict.")],
    portfolio=PORTFOLIO,
)


def render_report(report):
    return render_daily_page(report, datetime(2024, 6, 27, 21, tzinfo=UTC))


def locate_cell(page, ticker, heading):
    return page.locator(f'tr[data-ticker="{ticker}"] td[data-name="{heading}"]')


@pytest.fixture(scope="module")
def browser_page():
    with open_browser() as page:
        yield page


@pytest.fixture(scope="module", params=[390, 1024, 1280])
def page(browser_page, request):
    page = browser_page.context.browser.new_page(viewport={"width": request.param, "height": 844})
    page.set_content(render_report(CRASH_REPORT))
    yield page
    page.close()


@pytest.fixture
def search_field(page):
    yield page.get_by_role("searchbox")
    page.get_by_role("searchbox").fill("")


def test_table_starts_on_first_screen(page):
    assert page.locator(".outlooks").bounding_box()["y"] < 750


def test_outlook_table_fills_page_width(page):
    assert page.locator(".outlooks").bounding_box()["width"] == page.locator(".trust").bounding_box()["width"]


def test_attention_box_has_outliers_and_due_earnings(page):
    outliers, earnings = page.locator(".attention li").all_inner_texts()
    assert outliers.startswith("80 of 85 tickers fell far outside")
    assert earnings == "LOW reports earnings tomorrow, Fri 28 Jun."


def test_trust_sentence_is_displayed(page):
    assert page.locator(".trust").inner_text().startswith("The ranges have held about as promised")


@pytest.mark.parametrize("term", ["pinball", "p = ", "models:/", "Retrained"])
def test_technical_term_is_only_in_last_section(page, term):
    assert page.inner_text("body").count(term) == page.inner_text("#details").count(term) > 0


def test_miss_differs_from_inside(page):
    miss, inside = locate_cell(page, "S0", "vs forecast").locator("span"), locate_cell(page, "F", "vs forecast")
    for style_name in ("color", "fontWeight"):
        expression = f"element => getComputedStyle(element).{style_name}"
        assert miss.evaluate(expression) != inside.evaluate(expression)


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        ("close", "7.21"),
        ("today", "0.0%"),
        ("week to 4 Jul", "6.89 to 7.53 -4.5% to +4.5%"),
        ("month to 25 Jul", "6.57 to 7.85 -8.9% to +8.9%"),
    ],
)
def test_cell_text(page, heading, expected):
    assert locate_cell(page, "F", heading).inner_text().split() == expected.split()


def test_empty_cell_has_no_label(page):
    assert locate_cell(page, "F", "earnings").is_visible() == page.is_visible(".outlooks thead")


def test_dividend_is_explained(page):
    assert "so your broker may show -1.0%" in page.inner_text('figure[data-ticker="KO"]')


def test_ticker_links_to_its_figure(page):
    assert page.locator(page.get_by_role("link", name="KO").get_attribute("href")).get_attribute("data-ticker") == "KO"


def test_search_shows_outcomes_of_ticker(page, search_field):
    search_field.fill("s79")
    figure = page.locator("figure:visible")
    assert "111 of 122 closes since 2 Jan 2024" in figure.inner_text()
    cells = figure.locator("tbody tr:visible").first.locator("td").all_inner_texts()
    assert cells == ["27 Jun", "98.00 to 102.00", "88.00", "-12.0%", "below"]


@pytest.mark.parametrize(("text", "expected"), [("lo", ["LOW"]), ('"', [MARKUP_TICKER]), ("none", [])])
def test_search_filters_rows(page, search_field, text, expected):
    search_field.fill(text)
    assert page.locator(".outlooks a:visible").all_inner_texts() == expected
    assert page.locator("#no-match").is_visible() == (not expected)


def test_index_replaces_search_without_script(browser_page):
    page = browser_page.context.browser.new_page(java_script_enabled=False)
    page.set_content(render_report(CRASH_REPORT))
    assert (page.is_visible("#index"), page.is_visible("#search")) == (True, False)
    page.close()


@pytest.mark.parametrize("horizons", [(1, 5, 20), (1, 2, 3, 5, 10, 20, 63)])
def test_no_horizontal_overflow(browser_page, horizons):
    summaries = [
        build_summary("BRK-A", 612_345.0, 500_000.0, horizons, earnings_date=date(2024, 7, 10)),
        build_summary("SHIB-USD", 1.2e-5, None, horizons, has_latest_bar=False, has_session_closed=True),
        build_summary("A" * 60, dividend_fraction=0.01),
    ]
    browser_page.set_content(render_report(replace(CRASH_REPORT, ticker_summaries=summaries, horizons=list(horizons))))
    browser_page.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
    overflowing_widths = []
    for width in [*range(320, 1401, 20), 481, 961, 1057, 1153, 1249]:  # those just above each breakpoint too
        browser_page.set_viewport_size({"width": width, "height": 800})
        if browser_page.evaluate("document.documentElement.scrollWidth") > width:
            overflowing_widths.append(width)
    assert not overflowing_widths
