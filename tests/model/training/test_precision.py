import numpy as np
import pytest

import model
from model.lstm import network
from model.lstm.cpu import simd, threads
from model.recipe import Recipe
from tests import synthetic_data
from tests.training import TrainingHarness

BARS = synthetic_data.generate_bars(700)
RECIPE = Recipe(hidden=21, epochs=2, precision="bf16")


def create_training(precision="bf16"):
    return TrainingHarness(RECIPE.model_copy(update={"precision": precision}), {"A": BARS})


class TestWithoutInstructions:
    @pytest.fixture(autouse=True)
    def remove_instructions(self, monkeypatch):
        monkeypatch.setattr(simd, "HAS_BFLOAT16_INSTRUCTIONS", False)

    def test_bf16_equals_fp32(self):
        np.testing.assert_equal(create_training().fit().parameters, create_training("fp32").fit().parameters)

    def test_fit_warns(self):
        with pytest.warns(UserWarning, match="lacks AVX-512 BF16.*uses fp32"):
            model.fit(BARS, RECIPE, epochs=1, progress=False)


class TestWithNativeOrEmulatedInstructions:
    @pytest.fixture(autouse=True)
    def keep_precision(self, monkeypatch):
        monkeypatch.setattr(network, "select_precision", lambda requested_precision: requested_precision)

    def test_bf16_is_close_to_fp32(self):
        actual, expected = (create_training(precision).fit().parameters["lstm.W_y0"] for precision in ("bf16", "fp32"))
        assert actual.dtype == np.float32
        assert 0 < np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)

    def test_resumption_with_other_thread_count_is_bit_exact(self, monkeypatch):
        expected_weights = create_training().fit().parameters
        interrupted, resumed = create_training(), create_training()
        for windows in interrupted.stages[:5]:
            list(interrupted.trainer.run_stage(windows))
        resumed.trainer.restore_state(interrupted.trainer.get_state(), interrupted.trainer.history)
        monkeypatch.setattr(threads, "MIN_FLOPS_PER_THREAD", 1)
        monkeypatch.setattr(threads, "max_thread_count", 3)
        np.testing.assert_equal(resumed.fit().parameters, expected_weights)
