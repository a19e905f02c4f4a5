"""Print how often the shipped weights' 90% interval held the close on the report days of 2016 to 2019.

python -m benchmarks.report_days PANEL EARNINGS_TIMED.csv
"""

import os
import sys
import tempfile
from dataclasses import replace

import pandas as pd

from tasks.sources.covariates import Covariates, join_covariates
from tasks.sources.factory import create_source
from tests.earnings import score_report_days, serve_as_yahoo_hours
from tests.fake_yahoo import FakeYahooServer

if __name__ == "__main__":
    panel_path, earnings_path = sys.argv[1:]
    timed_dates = pd.read_csv(earnings_path, parse_dates=["date"])
    with tempfile.TemporaryDirectory() as home_directory, FakeYahooServer() as yahoo:
        os.environ.update(NEXTBAR_HOME=home_directory, NEXTBAR_YAHOO_URL=yahoo.url)
        market = create_source(panel_path).load(list(timed_dates["ticker"].unique()))
        serve_as_yahoo_hours(yahoo, timed_dates, "3 PM")
        markets_by_label = {
            "The file": join_covariates(market, Covariates.from_arguments(earnings_path, None)),
            "Yahoo, with 3 PM for after the close": join_covariates(replace(market, source_name="yahoo"), Covariates()),
        }
    for label, joined_market in markets_by_label.items():
        scores = score_report_days(joined_market.histories, timed_dates)
        print(f"{label}: {scores['is_covered'].sum()} of {len(scores)} ({scores['is_covered'].mean():.1%})")
        print(
            scores.groupby("is_volatile").agg(
                count=("width", "size"), held=("is_covered", "mean"), width=("width", "mean")
            )
        )
