"""Time complete trainings through `model.fit`, and score them on the paper's test year.

python -m benchmarks.whole_training GOOG.csv --device cuda --threads 4
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

import model
from model.lstm import network
from model.recipe import Grid, list_varying_options


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prices", help="a CSV file of daily bars that covers 2005 to 2015")
    parser.add_argument("--threads", type=int, default=1, help="the number of concurrent trainings, as in a sweep")
    parser.add_argument("--emulate", action="store_true", help="train in bf16 also without its instructions")
    for name in Grid.model_fields:
        parser.add_argument(f"--{name.replace('_', '-')}", default=[], help="comma-separated, as for `nextbar sweep`")
    options = vars(parser.parse_args())
    bars = pd.read_csv(options.pop("prices"), index_col=0, parse_dates=True).loc[:"2015"]
    if options.pop("emulate"):
        network.select_precision = lambda requested_precision: requested_precision
    thread_count = options.pop("threads")
    recipes = Grid(**options | {"train": "2005:2014"}).build_recipes()

    def time_training(recipe):
        start_time = time.perf_counter()
        return model.fit(bars, recipe, progress=False), time.perf_counter() - start_time

    start_time = time.perf_counter()
    with ThreadPoolExecutor(thread_count) as executor:
        results = list(executor.map(time_training, recipes))
    print(f"All trainings: {time.perf_counter() - start_time:.1f} s")
    for recipe, (trained_model, seconds) in zip(recipes, results, strict=True):
        scores = model.score(trained_model.predict(bars).dropna(subset="actual"), bars).iloc[0]
        metrics = scores.filter(["rmse", "pinball", "close_coverage_90"]).dropna().to_dict()
        print(
            f"{recipe.recipe}{recipe.format_options(list_varying_options(recipes))}: {seconds:.1f} s",
            *(f"{name} {value:.6f}" for name, value in metrics.items()),
        )


if __name__ == "__main__":
    main()
