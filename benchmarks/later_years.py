"""Print a model's directional accuracy in its first test year, and in all later years.

python benchmarks/later_years.py GOOG.csv runs:/ID/model
"""

import sys

import numpy as np

from model.trained_model import TrainedModel
from tasks.sources.factory import create_source
from tasks.tracking.loading import load_model

if __name__ == "__main__":
    (bars,) = create_source(sys.argv[1]).load().bars_by_ticker.values()
    rows = TrainedModel(load_model(sys.argv[2])).predict(bars)
    close_rows = rows[(rows["field"] == "close") & (rows["actual"] != rows["last_close"])].dropna(subset="actual")
    predicted_sign = np.sign(close_rows["forecast"] - close_rows["last_close"])
    actual_sign = np.sign(close_rows["actual"] - close_rows["last_close"])
    years = close_rows["date"].dt.year
    for label, mask in {f"In {years.min()}": years == years.min(), "Since": years > years.min()}.items():
        accuracy, rise_frequency = (predicted_sign == actual_sign)[mask].mean(), (actual_sign > 0)[mask].mean()
        print(f"{label}: right on {accuracy:.1%} of {mask.sum()} days; always calling a rise gets {rise_frequency:.1%}")
