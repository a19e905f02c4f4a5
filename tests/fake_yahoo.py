"""A fake Yahoo server on loopback, for the unmodified yfinance client."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pandas as pd

NOT_FOUND_RESPONSE = {
    "chart": {"result": None, "error": {"code": "Not Found", "description": "No data found, symbol may be delisted"}}
}


def _build_split_fields(ratio):
    return {"numerator": ratio, "denominator": 1, "splitRatio": f"{ratio}:1"}


def _build_amount_fields(amount):
    return {"amount": amount}


def _build_response(metadata, timestamps, indicators, events_by_type):
    events = {event_type: entries for event_type, entries in events_by_type.items() if entries}
    result = {"meta": metadata, "timestamp": timestamps, "indicators": indicators, "events": events}
    return {"chart": {"result": [result], "error": None}}


def build_chart_response(
    bars,
    timezone="America/New_York",
    instrument_type="EQUITY",
    open_time="09:30:00",
    splits=None,
    dividends=None,
    include_adjusted_close=True,
    currency="USD",
    quote_price=None,
):
    """Return Yahoo's chart response for the unadjusted `bars`.

    Its prices are adjusted for `splits`, and its `adjclose` is also adjusted for `dividends`. Each timestamp is
    `open_time` in `timezone`. `quote_price` is the last trade's, in `currency`.
    """
    bars, splits, dividends = bars.copy(), splits or {}, dividends or {}

    def get_open_timestamp(day):
        return int((pd.Timestamp(day) + pd.Timedelta(open_time)).tz_localize(timezone).timestamp())

    def build_events(values_by_date, build_fields):
        return {
            get_open_timestamp(day): {"date": get_open_timestamp(day), **build_fields(value)}
            for day, value in values_by_date.items()
        }

    dividend_factor = pd.Series(1.0, bars.index)
    for day, amount in dividends.items():
        dividend_factor[bars.index < day] *= 1 - amount / bars["close"][bars.index < day].iloc[-1]
    for day, ratio in splits.items():
        bars.loc[bars.index < day] *= [1 / ratio] * 4 + [ratio]
    events_by_type = {
        "splits": build_events(splits, _build_split_fields),
        "dividends": build_events(dividends, _build_amount_fields),
    }
    indicators = {"quote": [{column_name: column.tolist() for column_name, column in bars.items()}]}
    if include_adjusted_close:
        indicators["adjclose"] = [{"adjclose": (bars["close"] * dividend_factor).tolist()}]
    metadata = {
        "currency": currency,
        "instrumentType": instrument_type,
        "exchangeTimezoneName": timezone,
        "validRanges": ["1d", "5d", "max"],
    }
    if quote_price:
        metadata["regularMarketPrice"] = quote_price
    return _build_response(metadata, [get_open_timestamp(day) for day in bars.index], indicators, events_by_type)


def build_recorded_response(frame, timezone, instrument_type="EQUITY", currency="USD"):
    """Return the chart response that yfinance parses into `frame`, for an exchange in `timezone`."""
    frame = frame.sort_index()
    timestamps = (frame.index + pd.Timedelta(hours=10)).tz_localize(timezone).as_unit("s").astype("int64").tolist()

    def build_events(column, build_fields):
        return {
            timestamp: {"date": timestamp, **build_fields(value)}
            for timestamp, value in zip(timestamps, frame.get(column, []), strict=False)
            if value > 0
        }

    events_by_type = {
        "dividends": build_events("Dividends", _build_amount_fields),
        "capitalGains": build_events("Capital Gains", _build_amount_fields),
        "splits": build_events("Stock Splits", _build_split_fields),
    }
    quotes = {column.lower(): frame[column].tolist() for column in ("Open", "High", "Low", "Close", "Volume")}
    indicators = {"quote": [quotes], "adjclose": [{"adjclose": frame.get("Adj Close", frame["Close"]).tolist()}]}
    metadata = {
        "currency": currency,
        "instrumentType": instrument_type,
        "exchangeTimezoneName": timezone,
        "validRanges": ["max"],
    }
    return _build_response(metadata, timestamps, indicators, events_by_type)


def build_earnings_page(symbol, dates_or_body):
    """Return Yahoo's HTML earnings table of `symbol` for the dates in `dates_or_body`. Return a string unchanged."""
    if isinstance(dates_or_body, str):
        return dates_or_body
    table = pd.DataFrame({"Symbol": symbol, "Company": "A Inc.", "Earnings Date": dates_or_body, "EPS Estimate": 1})
    return table.to_html(index=False)


class FakeYahooServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), FakeYahooHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.charts = {}  # by symbol: the chart response
        self.earnings_pages = {}  # by symbol: a list of dates in Yahoo's format, the raw page body, or a status code
        self.next_earnings_dates = {}  # by symbol: the estimated date of the calendar endpoint
        self.confirmed_symbols = set()  # the symbols whose date in the calendar endpoint is no estimate
        self.intraday_requests = []  # the symbol of each chart request for hours or minutes
        self.earnings_requests = []  # the symbol of each earnings page request
        self.inject_fault = None  # a function from a symbol to a replacement (status code, body), or to None
        self.chart_requests = []  # the symbol of each daily chart request
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()


class FakeYahooHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, status_code, body = urlsplit(self.path), 200, "crumb"
        if "/chart/" in url.path:
            symbol = unquote(url.path.rpartition("/")[2])
            is_daily = parse_qs(url.query)["interval"] == ["1d"]  # yfinance's repair also requests intraday bars
            (self.server.chart_requests if is_daily else self.server.intraday_requests).append(symbol)
            has_chart = is_daily and symbol in self.server.charts
            default_response = (200, self.server.charts[symbol]) if has_chart else (404, NOT_FOUND_RESPONSE)
            status_code, body = (self.server.inject_fault and self.server.inject_fault(symbol)) or default_response
        elif url.path == "/calendar/earnings":
            self.server.earnings_requests.append(symbol := parse_qs(url.query)["symbol"][0])
            page = self.server.earnings_pages.get(symbol, "<html>")
            status_code, body = (page, "<html>") if isinstance(page, int) else (200, build_earnings_page(symbol, page))
        elif day := "/quoteSummary/" in url.path and self.server.next_earnings_dates.get(url.path.rpartition("/")[2]):
            earnings = {
                "earningsDate": [int(pd.Timestamp(f"{day} 20:00Z").timestamp())],
                "isEarningsDateEstimate": url.path.rpartition("/")[2] not in self.server.confirmed_symbols,
            }
            body = {"quoteSummary": {"result": [{"calendarEvents": {"earnings": earnings}}]}}
        elif "/finance/" in url.path:
            status_code, body = 200, {"quoteResponse": {"result": [], "error": None}}
        payload = (body if isinstance(body, str) else json.dumps(body).replace("NaN", "null")).encode()
        self.send_response(status_code)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        with suppress(ConnectionError):  # the client may have timed out
            self.wfile.write(payload)

    def log_message(self, *_):
        pass
