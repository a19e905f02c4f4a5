"""Plug-ins for tests, installed as a module and a .dist-info directory on `sys.path`."""

import importlib
import sys
from contextlib import contextmanager

from model.forecasters.plugins.discovery import load_plugin

PLUGIN_SOURCE = """
import numpy as np
import pandas as pd

HORIZONS = {horizons}


def compute_scale(bars):
    day_range = np.log(bars["high"] / bars["low"]) + 1e-4
    return {scale}


def fit(training):
    ratios = pd.concat(training.targets[t].div(compute_scale(bars), axis=0) for t, bars in training.bars.items())
    return {state}


def predict(state, bars, horizon):
    quantiles = compute_scale(bars).to_numpy()[:, None, None] * state["shape"]
    return {result}
"""
DEFAULT_FRAGMENTS = {
    "horizons": "(1, 5)",
    "scale": "day_range.ewm(halflife=10).mean()",
    "state": '{"shape": ratios.quantile(training.levels).to_numpy().T}',
    "result": "quantiles",
}


def build_plugin_source(**fragments):
    """Return the source of a valid plug-in, in which `fragments` replace the expressions of DEFAULT_FRAGMENTS."""
    return PLUGIN_SOURCE.format(**DEFAULT_FRAGMENTS | fragments)


@contextmanager
def install_plugin(directory, source=None, name="ranges", package="nextbar_ranges", version="1.0"):
    """Install the module `package` under `directory` as the plug-in `name`, and uninstall it on exit."""
    site_directory = directory / f"{package}-{version}"
    metadata_directory = site_directory / f"{package}-{version}.dist-info"
    metadata_directory.mkdir(parents=True, exist_ok=True)
    (metadata_directory / "METADATA").write_text(f"Name: {package}\nVersion: {version}\nRequires-Dist: numpy>=2\n")
    (metadata_directory / "entry_points.txt").write_text(f"[nextbar.forecasters]\n{name} = {package}\n")
    (site_directory / f"{package}.py").write_text(source or build_plugin_source())
    sys.path.insert(0, str(site_directory))
    importlib.invalidate_caches()
    try:
        yield site_directory
    finally:
        sys.path.remove(str(site_directory))
        sys.modules.pop(package, None)
        load_plugin.cache_clear()
