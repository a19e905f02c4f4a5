import time

import pytest

from tasks.experiments.cancellation import TrainingCancelled, raise_if_cancelled, train_in_background


def train_for_seconds(duration_seconds):
    deadline = time.monotonic() + duration_seconds
    while time.monotonic() < deadline:
        raise_if_cancelled()
        time.sleep(0.01)
    return "weights"


def test_background_training_outlasts_block():
    with train_in_background(lambda: train_for_seconds(0.1)) as future:
        pass
    assert future.result(timeout=0) == "weights"


def test_error_in_block_cancels_only_its_background_training():
    with train_in_background(lambda: train_for_seconds(0.3)) as other_future:
        with pytest.raises(KeyboardInterrupt), train_in_background(lambda: train_for_seconds(60)) as future:
            raise KeyboardInterrupt
        assert isinstance(future.exception(timeout=0), TrainingCancelled)
    assert other_future.result() == "weights"
