import numpy as np
import pytest

from model.evaluation.losses import compute_losses


def test_compute_losses_matches_closed_form_values():
    log_returns = np.array([-9, -3, -2, -1, 0, 1, 2, 3, 9]) / 100
    losses = compute_losses(
        point=np.full((1, 4), 101.0),
        quantiles=100 * np.exp(np.tile(log_returns, (1, 4, 1))),
        last_prices=np.full((1, 4), 100.0),
        actual=np.full((1, 4), 100 * np.exp(-0.025)),
        horizon=1,
    )
    pinball = (0.05 * 0.005 + 0.9 * 0.005 + 0.75 * 0.015 + 0.5 * 0.025 + 0.25 * 0.035 + 0.1 * 0.045 + 0.05 * 0.055) / 7
    expected = {
        "squared": (1.01 - np.exp(-0.025)) ** 2,
        "hit": 0,
        "pinball": pinball,
        "coverage_90": 1,
        "coverage_50": 0,
        "width_90": 0.06,
        "tail": 0,
    }
    assert {loss_name: float(losses[loss_name][0]) for loss_name in expected} == pytest.approx(expected)
