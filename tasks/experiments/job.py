"""A training job: checked bars, a recipe, and the training and test periods."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from model.data.bars import BarsByTicker, list_sessions
from model.data.earnings import SESSIONS_TO_EARNINGS
from model.data.exogenous import list_exogenous_names
from model.evaluation.periods import Period, Split
from model.features.market import get_market_mask
from model.forecasters.forecaster import NeuralForecaster, TrainableForecaster
from model.forecasters.plugins.discovery import InstalledPlugin, load_plugin
from model.forecasters.registry import get_network, get_recipe_forecaster
from model.recipe import Recipe

from ..reporting.formatting import format_tickers_label
from ..sources.market_data import MarketData
from ..storage.digest import compute_code_digest, compute_digest
from ..tracking.client import DEFAULT_EXPERIMENT_NAME
from ..tracking.runs import Run, open_run
from .run_names import format_horizon_labels, format_recipe_labels, join_labels


class DataProvenance:
    """The source of a job's bars, their checks, their market inputs, and the requested tickers that did not load.

    It is not a dataclass, because Prefect would traverse it for every task and link each to `download_bars`.
    """

    def __init__(self, market: MarketData) -> None:
        self.source_name = market.source_name
        self.source_key = market.source_key
        self.checks = market.build_data_checks()
        self.failures = market.failures
        self.market_inputs = market.market_inputs


@dataclass(frozen=True)
class TrainingJob:
    command: str
    bars_by_ticker: BarsByTicker
    recipe: Recipe
    split: Split
    provenance: DataProvenance
    horizons: tuple[int, ...] = (1,)  # of the evaluation

    @property
    def forecaster(self) -> TrainableForecaster:
        return get_recipe_forecaster(self.recipe)

    @property
    def network(self) -> NeuralForecaster:
        """The forecaster of a job whose recipe is not a plug-in."""
        return get_network(self.recipe)

    @property
    def plugin(self) -> InstalledPlugin | None:
        return load_plugin(self.recipe.recipe) if self.recipe.is_plugin else None

    @property
    def tickers(self) -> list[str]:
        """All requested tickers, including those that did not load."""
        return sorted({*self.bars_by_ticker, *(failure.ticker for failure in self.provenance.failures)})

    @property
    def label(self) -> str:
        return format_tickers_label(self.tickers)

    @property
    def network_label(self) -> str:
        """The tickers, and the network's size or the plug-in's name."""
        return f"{self.label} {self.recipe.recipe if self.recipe.is_plugin else self.recipe.size_label}"

    @property
    def model_name(self) -> str:
        """The registered model's name. Its digest makes it unique for the source, recipe and tickers."""
        description = f"{self.recipe.recipe} {self.provenance.source_key.split('-')[0]} {self.label}"
        slug = re.sub(r"[^A-Za-z0-9]+", "-", description).strip("-")
        return f"{slug}-{compute_digest(self.provenance.source_name, *self.tickers)[:8]}"

    @property
    def model_tags(self) -> dict[str, str]:
        return {
            "nextbar.source": self.provenance.source_name,
            "nextbar.tickers": ",".join(self.tickers),
            "nextbar.recipe": self.recipe.recipe,
        }

    @property
    def uses_pretrained_weights(self) -> bool:
        return self.forecaster.load_pretrained_weights(self.recipe, self.split.first_holdout_day) is not None

    @cached_property
    def data_digest(self) -> str:
        """The digest of the bars up to the last day used, so that later bars do not prevent resumption."""
        last_day = (self.split.test or self.split.fit_period).end
        if self.split.last_outcome_day and max(self.horizons) > 1:
            last_day = self.split.last_outcome_day
        used_period = Period(end=last_day)
        return compute_digest(
            *(part for ticker, bars in self.bars_by_ticker.items() for part in (ticker, used_period.select_bars(bars)))
        )

    @property
    def key(self) -> str:
        """A digest that two jobs share only if they give the same result."""
        inputs = self.provenance.source_name, self.recipe.model_dump_json(), self.split, self.horizons, self.data_digest
        return compute_digest(self.command, *inputs, compute_code_digest(), self.plugin and self.plugin.digest)

    def build_parameters(self) -> dict[str, object]:
        """Return the MLflow parameters. Every run has the same names, so that any two can be compared."""
        first_day, last_day = list_sessions(self.bars_by_ticker)[[0, -1]].date
        ticker_bars = list(self.bars_by_ticker.values())
        return {
            **self.recipe.dump_used_options(),
            "plugin": self.plugin and self.plugin.requirements[0],
            **self.split.format_periods(),
            "source": self.provenance.source_name,
            "tickers": ",".join(self.bars_by_ticker),
            "data_digest": self.data_digest,
            "horizons": ",".join(map(str, self.horizons)),
            "used_head_start": self.uses_pretrained_weights,
            "inputs": ",".join(list_exogenous_names(ticker_bars[0])) or "None",
            "earnings_dates": any(SESSIONS_TO_EARNINGS in bars for bars in ticker_bars),
            "market_inputs": self.forecaster.uses_covariates
            and any(get_market_mask(bars).any() for bars in ticker_bars),
            "data_range": f"{first_day}:{last_day}",
        }

    @contextmanager
    def open_run(
        self,
        name: str,
        parent_run: Run | None = None,
        experiment: str = DEFAULT_EXPERIMENT_NAME,
        labels: Sequence[str] = (),
    ) -> Iterator[Run]:
        """Yield the job's MLflow run, with its parameters and, unless it has a `parent_run`, its data checks.

        The run's name is `name`, the job's options, and `labels`.
        """
        run_name = join_labels(name, *format_recipe_labels(self.recipe), *format_horizon_labels(self.horizons), *labels)
        with open_run(run_name, self.key, self.build_parameters(), parent_run, experiment) as run:
            if not parent_run:
                run.log_data_checks(self.provenance.checks, self.provenance.failures)
            yield run
