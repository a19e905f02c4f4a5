import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from model.lstm.cell import run_reference_lstm
from model.lstm.network import LSTM
from model.recipe import Recipe
from tests import synthetic_data
from tests.training import TrainingHarness

# These operations read a value to the host, produce a data-dependent shape, or create a tensor from Python numbers.
UNCAPTURABLE_OPERATIONS = {
    "_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "index", "lift_fresh",
}  # fmt: skip


class OperationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operation_names = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.operation_names.add(operation.overloadpacket.__name__)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("loss_on", ["last", "all"])
@pytest.mark.parametrize("recipe_name", ["paper", "calibrated"])
def test_step_is_capturable_as_cuda_graph(recipe_name, loss_on, monkeypatch):
    monkeypatch.setattr(LSTM, "forward", lambda self, x, step_count: run_reference_lstm(x, self.weights, step_count))
    recipe = Recipe(recipe=recipe_name, hidden=6, loss_on=loss_on)
    training = TrainingHarness(recipe, {"A": synthetic_data.generate_bars(700)})
    objective, windows = training.trainer.objective, training.stages[2]
    batch = list(map(torch.from_numpy, next(objective.sample_batches(windows.length, np.random.default_rng(0)))))
    with OperationRecorder() as recorder:
        training.trainer.adam.apply_gradients(objective.compute_loss(windows, *batch), 1e-3)
    assert "_fused_adamw_" in recorder.operation_names
    assert not recorder.operation_names & UNCAPTURABLE_OPERATIONS
