"""Test helpers that load a source and inspect the result."""

from tasks.reporting.failures import format_failures
from tasks.sources.factory import create_source


def load_market_data(tickers, source, **options):
    return create_source(source).load(tickers, **options)


def get_finding_dates(history):
    """Return the ISO dates of each finding of `history`, keyed by the name of its kind."""
    return {finding.kind.name: [str(day) for day in finding.days] for finding in history.findings}


def get_failure_messages(market):
    return format_failures(market.failures)
