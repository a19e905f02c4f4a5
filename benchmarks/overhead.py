"""Print the fraction of a training's duration that is spent outside its steps: logging, checkpoints and progress.

python benchmarks/overhead.py GOOG.csv
"""

import os
import sys
import tempfile
import time
from collections import defaultdict

seconds_by_label = defaultdict(float)


def patch_with_timer(target, attribute_name, label):
    """Wrap the function `attribute_name` of `target`, so that each call's duration is added under `label`."""
    function = getattr(target, attribute_name)

    def call_with_timer(*args, **kwargs):
        start_time = time.perf_counter()
        result = function(*args, **kwargs)
        seconds_by_label[label] += time.perf_counter() - start_time
        return result

    setattr(target, attribute_name, call_with_timer)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home_directory:
        os.environ["NEXTBAR_HOME"] = home_directory

        from flows import train
        from model.training.steps import EagerStep

        patch_with_timer(EagerStep, "__call__", "steps")
        patch_with_timer(train, "train_network", "total")
        train.train(source=sys.argv[1])
    total_seconds, step_seconds = seconds_by_label["total"], seconds_by_label["steps"]
    print(f"{total_seconds:.1f} s in all, {1 - step_seconds / total_seconds:.1%} of it outside the steps")
