import copy

import numpy as np
import pytest

from model.errors import UserError
from model.evaluation.holdout import compute_mean_loss
from model.recipe import Recipe
from tests import synthetic_data
from tests.training import TrainingHarness

BARS = synthetic_data.generate_bars(700)
RECIPES = {
    "paper": Recipe(hidden=6, epochs=3),
    "paper_early_stopping": Recipe(hidden=6, epochs=3, patience=2),
    "calibrated": Recipe(recipe="calibrated", epochs=2),
    "calibrated_early_stopping": Recipe(recipe="calibrated", epochs=2, patience=2),
}


def train_weights(recipe, bars=BARS):
    """Return the weights after a complete training, as one vector."""
    weights = TrainingHarness(recipe, {"A": bars}).fit().parameters
    return np.concatenate([weight.ravel() for weight in weights.values()])


def copy_state(trainer):
    return {key: tensor.numpy().copy() for key, tensor in trainer.get_state().items()}


@pytest.mark.xdist_group("curriculum")
class TestCompletedTraining:
    @pytest.fixture(scope="class")
    @staticmethod
    def step_lengths():
        """The window length of each optimiser step, which the `trainer` fixture records."""
        return []

    @pytest.fixture(scope="class")
    @staticmethod
    def trainer(step_lengths):
        training = TrainingHarness(RECIPES["paper"], {"A": BARS})
        trainer = training.trainer
        list(training.run_epochs(lambda: step_lengths.append(trainer.schedule[len(trainer.history)])))
        return trainer

    def test_window_length_doubles_each_stage(self, trainer):
        assert [epoch.length for epoch in trainer.history] == [2, 4, 8, 16, 32, 64, 128, 256, 256, 256]

    def test_on_step_is_called_for_each_batch(self, trainer, step_lengths):
        assert len(step_lengths) == sum(-(-(447 - length) // 20) for length in trainer.schedule)

    def test_adam_state_persists_across_stages(self, trainer, step_lengths):
        assert trainer.adam.step_counts[0] == len(step_lengths)

    def test_count_time_steps_matches_executed_steps(self, trainer, step_lengths):
        assert trainer.count_time_steps() == sum(step_lengths)


@pytest.mark.xdist_group("early_stopping")
class TestEarlyStopping:
    @pytest.fixture(scope="class")
    @staticmethod
    def training():
        return TrainingHarness(Recipe(hidden=6, epochs=300, patience=2), {"A": BARS})

    @pytest.fixture(scope="class")
    @staticmethod
    def validation_losses(training):
        return [epoch.validation for epoch in training.run_epochs() if epoch.length == 256]

    def test_training_stops_two_epochs_after_best(self, validation_losses):
        assert len(validation_losses) == np.argmin(validation_losses) + 3
        assert len(validation_losses) < 300

    def test_weights_are_from_best_epoch(self, training, validation_losses):
        assert compute_mean_loss(training.fit(), {"A": BARS}, training.split.validation) == min(validation_losses)


@pytest.mark.parametrize("recipe_name", ["paper", "calibrated"])
def test_weights_ignore_size_of_unknown_overnight_gap(recipe_name):
    recipe = Recipe(recipe=recipe_name, hidden=4, epochs=1)
    bars = BARS.assign(unknown_night=np.arange(700) == 300)
    rescaled_bars = bars.copy()
    rescaled_bars.iloc[:300, :4] *= 64
    np.testing.assert_array_equal(train_weights(recipe, rescaled_bars), train_weights(recipe, bars))


@pytest.mark.parametrize("recipe_name", ["paper", "calibrated_early_stopping"])
def test_weights_ignore_test_period(recipe_name):
    modified_bars = BARS.copy()
    modified_bars.iloc[-252:] = synthetic_data.generate_bars(252, seed=9).to_numpy()
    assert np.array_equal(train_weights(RECIPES[recipe_name], modified_bars), train_weights(RECIPES[recipe_name]))


@pytest.mark.parametrize("recipe_name", ["paper", "calibrated_early_stopping"])
def test_weights_depend_on_seed(recipe_name):
    reseeded_recipe = RECIPES[recipe_name].model_copy(update={"seed": 1})
    assert not np.array_equal(train_weights(reseeded_recipe), train_weights(RECIPES[recipe_name]))


def test_training_rejects_non_finite_loss():
    bars = BARS.copy()
    bars.iloc[50, :4] = 1e30
    with pytest.raises(UserError, match=r"loss became .* in epoch 1"):
        train_weights(RECIPES["paper"], bars)


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_training_deep_copy_leaves_original_unchanged(recipe_name):
    training = TrainingHarness(RECIPES[recipe_name], {"A": BARS})
    original = training.trainer
    list(original.run_stage(training.stages[0]))
    expected_state, expected_history = copy_state(original), list(original.history)

    training.trainer = copy.deepcopy(original)
    trained_weights = training.fit().parameters

    assert not np.array_equal(trained_weights["W"], expected_state["weights/W"])
    np.testing.assert_equal(copy_state(original), expected_state)
    assert original.history == expected_history


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_deep_copy_between_stages_is_bit_exact(recipe_name):
    uninterrupted_training = TrainingHarness(RECIPES[recipe_name], {"A": BARS})
    expected_weights = uninterrupted_training.fit().parameters

    training = TrainingHarness(RECIPES[recipe_name], {"A": BARS})
    trainer = training.trainer
    for windows in training.stages:
        trainer = copy.deepcopy(trainer)
        list(trainer.run_stage(windows))

    np.testing.assert_equal(trainer.get_weights(), expected_weights)
    np.testing.assert_equal(copy_state(trainer), copy_state(uninterrupted_training.trainer))
