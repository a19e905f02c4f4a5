"""Helpers for the tests of the `forecast` flow."""

import dataclasses

import pandas as pd

from flows import champion_training
from model.recipe import Recipe
from tasks.tracking.client import get_mlflow_client

ONE_EPOCH_RECIPE = Recipe(recipe="calibrated", epochs=1)


def get_model_summary(result):
    (model_summary,) = result.summary["models"]
    return model_summary


def get_list_id(result):
    return get_model_summary(result)["model"].split("/")[1]


def get_run_id(result):
    return result.record.run_url.split("/runs/")[1].partition("?")[0]


def get_serving_version(result):
    return get_model_summary(result)["version"]


def list_version_decisions(list_id):
    """Return the (model, decision) tags of each registered version of `list_id`, oldest first."""
    versions = get_mlflow_client().search_model_versions(f"name = '{list_id}'")
    versions.sort(key=lambda model_version: int(model_version.version))
    return [(model_version.tags["model"], model_version.tags["decision"]) for model_version in versions]


def set_clock_after_close(monkeypatch, date):
    """Set the clock to 17:00 in New York on `date`."""
    monkeypatch.setenv("NEXTBAR_NOW", pd.Timestamp(f"{date} 17:00", tz="America/New_York").isoformat())


def stub_holdout_gain(monkeypatch, gain):
    """Stub the network's holdout scorecard with a significant `gain`, and skip `log_artifacts`. Training still runs."""
    original_train_and_evaluate = champion_training.train_and_evaluate

    def train_with_stubbed_gain(*arguments):
        result = original_train_and_evaluate(*arguments)
        scorecard = dataclasses.replace(result.scorecard, gain=gain, p_value=0.001)
        return dataclasses.replace(result, scorecards={1: scorecard})

    monkeypatch.setattr(champion_training, "train_and_evaluate", train_with_stubbed_gain)
    monkeypatch.setattr("flows.train.log_artifacts", lambda *_: [])
