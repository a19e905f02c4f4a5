import math

import pytest
import torch

from model.lstm.cell import run_reference_lstm, sigma
from model.lstm.network import LSTM, DenseLSTM


@pytest.fixture(scope="module")
def initial_weights():
    return DenseLSTM(5, 100, 2, 4, torch.Generator().manual_seed(1)).state_dict()


@pytest.fixture
def recurrent_gate_weights(initial_weights):
    return [*initial_weights["lstm.W_y0"].chunk(4, 1), *initial_weights["lstm.W_y1"].chunk(4, 1)]


def test_sigma_matches_paper_hard_sigmoid():
    x = torch.tensor([-9, -2.5, -1, 0, 1, 2.5, 9])
    assert sigma(x).tolist() == pytest.approx([0, 0, 0.3, 0.5, 0.7, 1, 1])


@pytest.mark.parametrize("implementation", ["reference", "kernel"])
def test_lstm_with_single_unit_matches_scalar_equations(implementation):
    lstm = LSTM(1, 1, 1, torch.Generator())
    for weight, values in zip(lstm.weights, ([0.5, 1, -1, 3], [1, 0.5, 2, -1], [0.1, 0, 1, 0]), strict=True):
        weight.data.copy_(torch.tensor(values))
    # Step 1, x = 1: c = tanh(0.6), i = 0.7, and o = 1 because its pre-activation 3 exceeds 2.5.
    S1 = 0.7 * math.tanh(0.6)
    y1 = math.tanh(S1)
    # Step 2, x = -2: o = 0, so y2 = 0.
    c, i, f = math.tanh(-1 + y1 + 0.1), 0.2 * (-2 + 0.5 * y1) + 0.5, 1
    S2 = i * c + f * S1
    # Step 3, x = 0.5: no gate is saturated.
    S3 = 0.6 * math.tanh(0.35) + 0.6 * S2
    x = torch.tensor([[[1.0], [-2.0], [0.5]]])
    y = run_reference_lstm(x, lstm.weights, 3) if implementation == "reference" else lstm(x, 3)
    assert y.flatten().tolist() == pytest.approx([y1, 0, 0.8 * math.tanh(S3)], abs=1e-6)


@pytest.mark.parametrize(
    ("weight_name", "matrix_count", "fan_in", "fan_out"),
    [("lstm.W_x0", 4, 5, 100), ("lstm.W_x1", 4, 100, 100), ("W", 1, 100, 4)],
)
def test_initial_input_weights_are_glorot_uniform(initial_weights, weight_name, matrix_count, fan_in, fan_out):
    bound = math.sqrt(6 / (fan_in + fan_out))
    for matrix in initial_weights[weight_name].chunk(matrix_count, 1):
        assert 0.97 * bound < matrix.abs().max() <= bound
        assert matrix.std().item() == pytest.approx(bound / math.sqrt(3), rel=0.08)


def test_initial_recurrent_weights_are_orthonormal(recurrent_gate_weights):
    for matrix in recurrent_gate_weights:
        assert torch.allclose(matrix @ matrix.T, torch.eye(100), atol=1e-5)


def test_initial_recurrent_weights_differ_between_gates(recurrent_gate_weights):
    assert len({matrix[0, 0].item() for matrix in recurrent_gate_weights}) == 8


@pytest.mark.parametrize("weight_name", ["lstm.b0", "lstm.b1"])
def test_initial_bias_is_one_only_for_forget_gate(initial_weights, weight_name):
    assert initial_weights[weight_name].tolist() == [0] * 200 + [1] * 100 + [0] * 100


def test_initial_dense_bias_is_zero(initial_weights):
    assert not initial_weights["b"].any()
