"""Whether a run's bars continue those that the list's earlier forecasts were made from."""

from dataclasses import replace

from model.data.frames import DEFAULT_TICKER
from model.errors import UserError
from model.evaluation.outcomes import freeze_forecasts
from model.evaluation.reference_closes import verify_continuity

from ..records.failures import DiscontinuousBars, RefusedSource, TickerFailure
from ..reporting.failures import format_source_refusal
from ..sources.dataframe import DataFrameSource
from ..sources.market_data import MarketData
from ..sources.source import Source
from ..storage import ledger
from ..storage.ledger import OpenLedger
from .lists import ForecastList


def _check_file_ticker(forecast_list: ForecastList, market: MarketData, open_ledger: OpenLedger) -> None:
    """Raise UserError if a file without a ticker column was loaded as one ticker, and still holds another member."""
    previous_ticker, history = forecast_list.file_ticker, market.histories.get(market.file_ticker or "")
    if not history or previous_ticker is None or previous_ticker == history.ticker:
        return
    is_continuous = verify_continuity(open_ledger.rows, {previous_ticker: history.bars}).get(previous_ticker)
    if is_continuous and previous_ticker in forecast_list.members:
        raise UserError(
            f"{market.source_name} holds the prices of {previous_ticker}, not of {history.ticker}. "
            f"If {history.ticker} is right, first remove {previous_ticker} with `nextbar list remove`."
        )


def open_verified_ledger(
    forecast_list: ForecastList, market: MarketData, source: Source, should_replace_history: bool
) -> tuple[MarketData, OpenLedger]:
    """Return `market`, in which a ticker with discontinuous bars has failed, and the open ledger of `forecast_list`.

    If `source` is not the list's, raise UserError unless it has every member, continues some and contradicts none.
    With `should_replace_history`, all bars are accepted, and the earlier forecasts of discontinuous tickers are frozen.
    """
    histories, has_source_changed = dict(market.histories), source.name != forecast_list.source
    if has_source_changed:
        other_members = sorted(set(forecast_list.members) - set(market.tickers))
        histories |= source.load_available_histories(other_members, require_current=False)
    last_bar_dates = {ticker: history.bars.index[-1] for ticker, history in histories.items()}
    open_ledger = ledger.open_ledger(forecast_list.id, last_bar_dates)
    _check_file_ticker(forecast_list, market, open_ledger)
    verdicts = verify_continuity(open_ledger.rows, {ticker: history.bars for ticker, history in histories.items()})
    discontinuous_tickers = [ticker for ticker, is_continuous in verdicts.items() if is_continuous is False]
    # An unnamed list takes every DataFrame, and one without a ticker column does not claim to be the previous one.
    is_anonymous = isinstance(source, DataFrameSource) and not forecast_list.name and market.tickers == [DEFAULT_TICKER]
    if should_replace_history or is_anonymous:
        if discontinuous_tickers:
            open_ledger = ledger.open_ledger(forecast_list.id, last_bar_dates, discontinuous_tickers)
            open_ledger = replace(open_ledger, rows=freeze_forecasts(open_ledger.rows, discontinuous_tickers))
        return market, open_ledger
    if has_source_changed and len(open_ledger.rows):
        missing_members = sorted((set(forecast_list.members) - histories.keys()) & set(open_ledger.rows["ticker"]))
        if discontinuous_tickers or missing_members or not any(verdicts.values()):
            refusal = RefusedSource(source.name, forecast_list.label, discontinuous_tickers, missing_members)
            raise UserError(format_source_refusal(refusal, market.failures))
    failures = [TickerFailure(ticker, DiscontinuousBars()) for ticker in discontinuous_tickers]
    continuous_histories = {
        ticker: history for ticker, history in market.histories.items() if verdicts.get(ticker) is not False
    }
    return replace(market, histories=continuous_histories, failures=market.failures + failures), open_ledger
