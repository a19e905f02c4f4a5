"""Print the speed targets, each as a ratio of two cases that take turns in one run.

    python benchmarks/targets.py DATA

DATA holds a directory `panel` of Yahoo CSV files. Release 0.2.0 comes from this repository's history, and runs on the
same libraries. An evening is `nextbar forecast` after each file has gained one bar.
"""

import argparse
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import commands
import step

RELEASE_COMMIT = "4bc0b67"  # 0.2.0
FIRST_FORECAST_ROUND_COUNT = 2  # each leaves a home, for the evenings with an empty and with a five-year ledger


class GrowingSource:
    """A directory with copies of the price files `paths`, which lack their last bars."""

    def __init__(self, temporary_directory, paths, omitted_bar_count):
        self.paths, self.omitted_bar_count = paths, omitted_bar_count + 1
        self.directory = Path(tempfile.mkdtemp(dir=temporary_directory))
        self.append_bar()

    def append_bar(self):
        self.omitted_bar_count -= 1
        for path in self.paths:
            lines = path.read_text().splitlines(keepends=True)
            (self.directory / path.name).write_text("".join(lines[: len(lines) - self.omitted_bar_count]))


def extract_release(temporary_directory):
    directory = tempfile.mkdtemp(dir=temporary_directory)
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=Path(__file__).resolve().parents[1])
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    return directory


def create_warm_timer(temporary_directory, code_directory=None):
    """Return a timer whose home has been used, and whose kernels are compiled."""
    timer = commands.CommandTimer(temporary_directory)
    timer.environment |= {"PYTHONPATH": code_directory} if code_directory else {}
    commands.measure_command(commands.WARM_UP_COMMAND, timer.home_directory, timer.environment)
    return timer


def measure_forecasts(temporary_directory, data_directory, round_count):
    """Return the median seconds and the median peak megabytes, each by the name of the case."""
    panel_paths = sorted((data_directory / "panel").glob("*.csv"))
    large_paths = sorted(commands.create_large_panel(temporary_directory, data_directory).iterdir())
    one, panel, large = (
        GrowingSource(temporary_directory, paths, round_count) for paths in (panel_paths[:1], panel_paths, large_paths)
    )
    release_directory, samples = extract_release(temporary_directory), defaultdict(list)

    def time_forecast(name, timer, source):
        command = [commands.NEXTBAR, "forecast", "--source", source.directory]
        samples[name].append(commands.measure_command(command, timer.home_directory, timer.environment))
        print("{:32} {:7.1f} s {:6.0f} MB".format(name, *samples[name][-1]), flush=True)

    def create_list(name, source, code_directory=None):
        timer = create_warm_timer(temporary_directory, code_directory)
        time_forecast(f"first forecast, {name}", timer, source)
        return timer, source

    pairs = [
        (create_list("85", panel), create_list("85, 0.2.0", panel, release_directory))
        for _ in range(FIRST_FORECAST_ROUND_COUNT)
    ]
    cases = {"85": pairs[0][0], "85, 0.2.0": pairs[0][1], "85, five-year ledger": pairs[1][0]}
    cases |= {"1": create_list("1", one), "850": create_list("850", large)}
    commands.backfill_ledger(cases["85, five-year ledger"][0].home_directory)
    for _ in range(round_count):
        for source in (one, panel, large):
            source.append_bar()
        for name, (timer, source) in cases.items():
            time_forecast(f"evening, {name}", timer, source)
    return [{name: statistics.median(row[index] for row in rows) for name, rows in samples.items()} for index in (0, 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    step_options = argparse.Namespace(window=256, rounds=options.rounds, inference=False, busy=False)
    step_rows = [
        step.time_cpu_step(layers, hidden, step_options) for hidden in step.HIDDEN_SIZES for layers in (1, 2, 3)
    ]
    step.print_cpu_table(step_rows)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        seconds, megabytes = measure_forecasts(temporary_directory, options.data, options.rounds)

    def format_ratio(name, reference_name, values=seconds, unit="s"):
        value, reference = values[name], values[reference_name]
        return f"{value / reference:.2f}x ({value:.1f} {unit} against {reference:.1f})"

    ledger_names = "evening, 85, five-year ledger", "evening, 85"
    rows = [
        ("Side by side", "Measured", "Required"),
        ("---", "---", "---"),
        ("Speed-up of a step in bf16 over autocast", step.format_speedup(step_rows, "_bf16"), "1.8x, at least 1.2x"),
        ("Speed-up of a step in fp32", step.format_speedup(step_rows, ""), "about 2x"),
        ("An evening for 85 tickers against one", format_ratio("evening, 85", "evening, 1"), "1.6x"),
        ("An evening for 85 against 0.2.0's", format_ratio("evening, 85", "evening, 85, 0.2.0"), "0.6x"),
        ("An evening for 850 against one", format_ratio("evening, 850", "evening, 1"), "5x"),
        (
            "A first forecast for 85 against 0.2.0's",
            format_ratio("first forecast, 85", "first forecast, 85, 0.2.0"),
            "0.5x",
        ),
        ("A five-year ledger against an empty one", format_ratio(*ledger_names), "1.1x"),
        ("The same, peak memory", format_ratio(*ledger_names, megabytes, "MB"), "1.2x"),
    ]
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


if __name__ == "__main__":
    main()
