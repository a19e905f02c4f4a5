"""`nextbar score`"""

from model.scoring import DEFAULT_CANDIDATE_NAME, DEFAULT_REFERENCE_NAME
from tasks.download import download_bars
from tasks.experiments.external_forecasts import ForecastFile
from tasks.experiments.run_names import format_covariate_labels
from tasks.reporting.results import ScoredRuns
from tasks.scoring import score_forecasts
from tasks.sources.covariates import Covariates
from tasks.sources.factory import create_source
from tasks.sources.market_coverage import build_data_result
from tasks.sources.names import DEFAULT_SOURCE
from tasks.sources.source_config import read_date_format
from tasks.tracking.client import DEFAULT_EXPERIMENT_NAME

from .arguments import EarningsArgument, InputsArgument, SourceName, TableArgument
from .command import Incomplete, Result, build_result, command


@command
def score(
    file: TableArgument,
    source: SourceName = DEFAULT_SOURCE,
    against: TableArgument | None = None,
    earnings: EarningsArgument = None,
    inputs: InputsArgument = None,
    experiment: str = DEFAULT_EXPERIMENT_NAME,
    market: TableArgument | None = None,
) -> Result:
    """Score forecasts that were made elsewhere, against the baselines on the same rows.

    Args:
        file: The path of a table with ticker, date, and forecast or quantiles such as q05, or from Nixtla or darts.
        source: Where the outcomes come from: yahoo, sample, or the path of a file or directory.
        against: A second such file, to compare with.
        earnings: The path of a file of earnings dates, for the baselines that use them.
        inputs: Exogenous series for the baseline that uses them: paths of files, or Yahoo symbols.
        experiment: The MLflow experiment.
        market: The path of a directory or file with SPY and ^VIX, or yahoo. By default the source's. Empty for none.
    """
    bar_source = create_source(source)
    date_format = read_date_format(bar_source.key)
    forecast_file = ForecastFile.from_path(file, date_format, DEFAULT_CANDIDATE_NAME)
    reference_file = ForecastFile.from_path(against, date_format, DEFAULT_REFERENCE_NAME) if against else None
    # Only a baseline for quantiles uses the market inputs.
    covariates = Covariates.from_arguments(earnings, inputs, market if market or forecast_file.has_quantiles else "")
    market_data = download_bars(bar_source, forecast_file.tickers, covariates)
    if not market_data.histories:
        raise Incomplete(market_data.failures)
    labels = format_covariate_labels(earnings, inputs, market)
    scored_runs, tables = score_forecasts(market_data, forecast_file, reference_file, experiment, labels)
    record = ScoredRuns(scored_runs, build_data_result(market_data, [run.split for run in scored_runs]))
    return build_result(record, tables, market_data.failures)
