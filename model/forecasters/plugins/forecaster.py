"""A plug-in's quantiles as forecasts, with the online calibration, the drift and the order of the horizons."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from ...data.bars import CLOSE, OPEN, Array
from ...data.earnings import EARNINGS_AFTER_CLOSE, SESSIONS_TO_EARNINGS
from ...limits import MAX_HORIZON
from ..architecture import read_architecture
from ..forecast import Forecast, Parameters
from ..forecaster import MIN_FIT_BAR_COUNT, FittedForecaster, TrainableForecaster
from ..range_baselines import replace_failed_days
from ..term_structure import add_earnings_factor, build_forecasts, compute_interpolation_weights
from .calls import call_predict, prepare_bars
from .checks import check_finite
from .discovery import InstalledPlugin, PluginError, find_entry_points, load_plugin
from .storage import read_manifest

PLUGIN_PREFIX = "plugin:"  # of a stored name, so that a later built-in forecaster cannot take its place


def compute_close_widths(quantiles: Array) -> Array:
    """Return the width of the close's 90% interval for each day of `quantiles`, whose last field is the close."""
    return quantiles[:, -1, -2] - quantiles[:, -1, 1]


@dataclass(frozen=True, kw_only=True)
class PluginForecaster(TrainableForecaster):
    """A forecaster in another package, which is imported only to fit or predict."""

    @classmethod
    def from_name(cls, plugin_name: str) -> "PluginForecaster":
        return cls(
            name=PLUGIN_PREFIX + plugin_name,
            title=plugin_name,
            description=f"the plug-in {plugin_name}",
            loss="pinball",
            max_horizon=MAX_HORIZON,
            min_forecast_bar_count=60,
            is_pooled=True,
            min_training_bar_count=MIN_FIT_BAR_COUNT,
            fallback_name="har_online",
            uses_covariates=True,
        )

    @property
    def label(self) -> str:
        return self.name.removeprefix(PLUGIN_PREFIX)

    def _load_matching_plugin(self, parameters: Parameters) -> InstalledPlugin:
        """Return the plug-in, if it is the one that fitted `parameters`. Other code could misread their state."""
        manifest = read_manifest(parameters)
        try:
            plugin = load_plugin(self.label)
        except PluginError:
            if find_entry_points(self.label):
                raise
            raise PluginError(
                f"This model needs the plug-in {self.label!r}, which is not installed. "
                f"Install {manifest.requirements[0]}."
            ) from None
        if plugin.digest != manifest.digest:
            is_same_version = plugin.requirements[0] == manifest.requirements[0]
            change = "its code has changed since" if is_same_version else f"{plugin.requirements[0]} is installed"
            raise PluginError(
                f"This model was fitted by the plug-in {self.label!r} of {manifest.requirements[0]}, and {change}. "
                "Restore that version, or train again. `nextbar forecast` retrains a list."
            )
        return plugin

    def predict_horizons(
        self, parameters: Parameters, bars: pd.DataFrame, start_index: int, horizons: Sequence[int]
    ) -> list[Forecast]:
        plugin, architecture = self._load_matching_plugin(parameters), read_architecture(parameters)
        inputs = prepare_bars(bars, architecture.feature_names)
        earnings_columns = inputs.columns.intersection([SESSIONS_TO_EARNINGS, EARNINGS_AFTER_CLOSE])

        @cache
        def predict_knot(knot: int, masks_earnings: bool) -> Array:
            """Return the centred quantiles (day, field, level) of a horizon at which the plug-in was fitted."""
            knot_inputs = inputs.assign(**dict.fromkeys(earnings_columns, np.nan)) if masks_earnings else inputs
            quantiles = call_predict(plugin, parameters[f"state@{knot}"], knot_inputs, knot)
            if not masks_earnings:
                check_finite(plugin.name, quantiles, bars.index, start_index)
            with np.errstate(invalid="ignore"):
                if quantiles.shape[1] == 1:
                    other_fields = compute_close_widths(quantiles)[:, None, None] * parameters[f"field_shape@{knot}"]
                    quantiles = np.concatenate([other_fields, quantiles], axis=1)
                quantiles[:, [OPEN, CLOSE]] -= quantiles[:, [OPEN, CLOSE], quantiles.shape[-1] // 2, None]
            return replace_failed_days(quantiles, bars, knot)

        def predict_raw(horizons: np.ndarray, start_index: int, includes_earnings: bool) -> Array:
            masks_earnings = not includes_earnings and not earnings_columns.empty
            knot_weights = compute_interpolation_weights(horizons, plugin.horizons)
            knot_weights *= np.sqrt(horizons[:, None] / np.array(plugin.horizons))  # as a random walk's range grows
            is_used = knot_weights.any(axis=0)
            knots = np.array(plugin.horizons)[is_used].tolist()
            knot_quantiles = np.array([predict_knot(knot, masks_earnings)[start_index:] for knot in knots])
            return np.tensordot(knot_weights[:, is_used], knot_quantiles, 1)

        forecasts = build_forecasts(predict_raw, architecture, bars, start_index, horizons)
        return add_earnings_factor(forecasts, predict_raw, len(bars) - 1)


def _select_plugin_models(forecasters: Iterable[FittedForecaster]) -> list[FittedForecaster]:
    return [fitted for fitted in forecasters if isinstance(fitted.forecaster, PluginForecaster)]


def list_plugin_requirements(forecasters: Iterable[FittedForecaster]) -> list[str]:
    """Return the pip requirements of the plug-ins among `forecasters`, such as `artifact.serving.values()`."""
    manifests = (read_manifest(fitted.parameters) for fitted in _select_plugin_models(forecasters))
    return list(dict.fromkeys(requirement for manifest in manifests for requirement in manifest.requirements))


def has_plugin_changed(forecasters: Iterable[FittedForecaster]) -> bool:
    """Return whether one of `forecasters` was fitted by another version or other code of an installed plug-in."""
    return any(
        load_plugin(fitted.label).digest != read_manifest(fitted.parameters).digest
        for fitted in _select_plugin_models(forecasters)
    )
