import pandas as pd
import pytest

from model.evaluation.holdout import evaluate_forecasters
from model.evaluation.periods import choose_split
from model.forecasters.forecaster import FittedForecaster
from model.forecasters.registry import get_forecaster
from model.recipe import Recipe


def test_evaluate_forecasters_matches_reference_rmse_on_goog_2015(test_data_directory):
    bars = pd.read_csv(test_data_directory / "GOOG.csv", index_col=0, parse_dates=True).rename(columns=str.lower)
    bars_by_ticker, recipe = {"GOOG": bars}, Recipe()
    candidate = FittedForecaster(get_forecaster("zero"), {})
    evaluation = evaluate_forecasters([candidate], bars_by_ticker, choose_split(bars_by_ticker, recipe), recipe)[1]
    rmse = evaluation.loss_table.xs("squared", axis=1, level=1).mean() ** 0.5
    assert len(evaluation.rows) == 252 * 4
    assert rmse[["repeat", "zero"]].tolist() == pytest.approx([0.02509, 0.01839], abs=5e-6)
    assert rmse[["constant", "var"]].tolist() == pytest.approx([0.0161, 0.0160], abs=5e-5)
