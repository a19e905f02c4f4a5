"""Whole trainings on a GPU. They need only the `model` package, so they also run with `pytest --noconftest`."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

import model
from model.errors import UserError
from model.recipe import Recipe
from model.training.devices import use_device
from tests.training import TrainingHarness

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")

PAPER_OPTIONS = {"layers": 2, "window": 128, "epochs": 3, "device": "cuda"}
RECIPES = {
    "narrow": Recipe(hidden=20, **PAPER_OPTIONS),
    "wide": Recipe(hidden=200, **PAPER_OPTIONS),
    "widest": Recipe(hidden=500, **PAPER_OPTIONS),
    "bf16": Recipe(hidden=500, precision="bf16", **PAPER_OPTIONS),
    "stepwise": Recipe(hidden=520, **PAPER_OPTIONS),
    "calibrated": Recipe(recipe="calibrated", epochs=3, patience=3, device="cuda"),
}


def create_bars(row_count=700):
    rng = np.random.default_rng(0)
    close = 100 * np.exp(rng.normal(0, 0.01, row_count).cumsum())
    open_, spread = close * np.exp(rng.normal(0, 0.005, row_count)), 1 + rng.uniform(0.001, 0.01, row_count)
    columns = {"open": open_, "high": np.maximum(open_, close) * spread, "low": np.minimum(open_, close) / spread}
    dates = pd.bdate_range("2020-01-01", periods=row_count, name="date", unit="us")
    return pd.DataFrame(columns | {"close": close, "volume": rng.uniform(1e6, 2e6, row_count).round()}, dates)


def create_training(recipe):
    return TrainingHarness(recipe, {"A": create_bars()})


def run_training(recipe):
    """Return the weights and each epoch's loss."""
    with use_device(recipe.device):
        training = create_training(recipe)
        losses = [epoch.loss for epoch in training.run_epochs()]
        return training.trainer.get_weights(), losses


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_training_losses_match_cpu(recipe_name):
    _, expected_losses = run_training(RECIPES[recipe_name].model_copy(update={"device": "cpu", "precision": "fp32"}))
    assert run_training(RECIPES[recipe_name])[1] == pytest.approx(expected_losses, rel=0.05)


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_resumption_is_bit_exact(recipe_name):
    with use_device("cuda"):
        interrupted, resumed = create_training(RECIPES[recipe_name]), create_training(RECIPES[recipe_name])
        next(epoch for epoch in interrupted.run_epochs() if epoch.length == RECIPES[recipe_name].window)
        state = {key: tensor.cpu() for key, tensor in interrupted.trainer.get_state().items()}
        resumed.trainer.restore_state(state, interrupted.trainer.history)
        list(resumed.run_epochs())
        weights = resumed.trainer.get_weights()
    np.testing.assert_equal(weights, run_training(RECIPES[recipe_name])[0])


@pytest.mark.parametrize("patience", [None, 3])
@pytest.mark.parametrize("recipe_name", ["narrow", "wide", "calibrated"])
def test_deep_copy_between_stages_is_bit_exact(recipe_name, patience):
    recipe = RECIPES[recipe_name].model_copy(update={"patience": patience})
    with use_device(recipe.device):
        training = create_training(recipe)
        trainer = training.trainer
        for windows in training.stages:
            trainer = copy.deepcopy(trainer)
            list(trainer.run_stage(windows))
        weights = trainer.get_weights()
    np.testing.assert_equal(weights, run_training(recipe)[0])


def test_concurrent_trainings_equal_sequential_ones():
    recipes = 2 * list(RECIPES.values())
    with ThreadPoolExecutor(len(recipes)) as executor:
        results = list(executor.map(run_training, recipes))
    np.testing.assert_equal(results, 2 * list(map(run_training, RECIPES.values())))


def test_out_of_memory_error_is_recoverable():
    recipe = Recipe(layers=2, hidden=500, window=1024, batch=160, curriculum="none", device="cuda")
    torch.cuda.set_per_process_memory_fraction(2**32 / torch.cuda.get_device_properties().total_memory)
    try:
        with pytest.raises(UserError, match="memory is too small") as error_info:
            model.fit(create_bars(2200), recipe)
        assert error_info.value  # the memory must be free while the error is still referenced
        assert torch.cuda.memory_allocated() < 2**30
        run_training(RECIPES["narrow"])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_training_restores_matmul_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "ieee")
    run_training(RECIPES["narrow"])
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"
