"""Forecasters from other packages, which implement `model.plugin.Plugin`."""
