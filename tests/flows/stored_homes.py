"""Helpers for the tests that continue from a home in `tests/stored/`."""

import json

import pandas as pd

from flows.cli.status import read_status
from tasks.storage.ledger import KEY_COLUMNS
from tasks.storage.settings import get_settings
from tests import synthetic_data
from tests.fake_yahoo import build_chart_response
from tests.flows.conftest import unpack_stored_home

ORIGINAL_DIRECTORY = "/tmp/nextbar-user"  # the parent of each home and its user's `files/` when they were stored
YAHOO_TICKERS = ("FALL", "SPLIT")


def read_relocated_text(path):
    """Return the text at `path`, with the user's `files/` beside the current home."""
    return path.read_text().replace(f"{ORIGINAL_DIRECTORY}/files", str(get_settings().home.parent / "files"))


def restore_home(format_version, home):
    """Unpack the home of `format_version` at `home`, and relocate the user's files in its lists."""
    unpack_stored_home(format_version, home.parent)
    for path in (home / "watchlist.json", *home.glob("lists/*.json")):
        path.write_text(read_relocated_text(path))


def publish_quotes(quotes, date, home, yahoo):
    """Publish `quotes` up to `date`: YAHOO_TICKERS on `yahoo`, and the others in the price directory beside `home`."""
    for ticker in quotes.index.unique("ticker"):
        bars = quotes.loc[ticker][:date]
        if ticker in YAHOO_TICKERS:
            yahoo.charts[ticker] = build_chart_response(bars)
        else:
            synthetic_data.write_csv(bars, home.parent / f"files/prices/{ticker}.csv")


def read_expected_rows(path):
    return pd.read_csv(path, parse_dates=["as_of", "date"])


def assert_rows_equal(actual, expected, rtol=1e-6, key_columns=KEY_COLUMNS):
    """Compare the columns that `expected` has, in the order of `key_columns`."""
    actual, expected = (rows[expected.columns].set_index(key_columns).sort_index() for rows in (actual, expected))
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_index_type=False, rtol=rtol)


def assert_champion_statuses_equal(expected_path):
    """Compare the champions of `nextbar status` with the keys that the JSON file at `expected_path` has."""
    expected = pd.json_normalize(json.loads(read_relocated_text(expected_path)))
    actual = pd.json_normalize(json.loads(json.dumps(read_status().as_dict()["champions"])))
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
