"""The command line, paused at a known epoch so that tests can signal it: EPOCH_COUNT MARKER_DIRECTORY COMMAND..."""

import sys
import time
from pathlib import Path

import flows.cli
from tasks.experiments.cancellation import raise_if_cancelled
from tasks.storage.environment import configure_process_environment
from tasks.storage.settings import get_settings
lazy from tasks import training  # Prefect reads the environment when it is imported


def pause_trainings(epoch_count, marker_directory):
    """Make each training write a checkpoint at every epoch, and pause after `epoch_count` epochs.

    A paused training writes a marker file in `marker_directory`, and waits for a file named "resume" there.
    """
    original_format_status, training.CHECKPOINT_INTERVAL_SECONDS = training._format_status, -1

    def format_status_after_pause(trainer, window_length):
        while len(trainer.history) == epoch_count and not (marker_directory / "resume").exists():
            (marker_directory / f"paused-{id(trainer)}").touch()
            raise_if_cancelled()
            time.sleep(0.02)
        return original_format_status(trainer, window_length)

    training._format_status = format_status_after_pause


def main():
    configure_process_environment(get_settings().home, verbose=False)
    pause_trainings(int(sys.argv.pop(1)), Path(sys.argv.pop(1)))
    flows.cli.main()
