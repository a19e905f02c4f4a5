"""A nextbar plug-in: LightGBM's quantiles of the close, in units of the recent true range."""

import lightgbm
import numpy as np
import pandas as pd

lazy from model.plugin import State, TrainingSet  # only for annotations, so a served model needs no nextbar

HORIZONS = (1, 5, 20)  # nextbar derives the others, and the open, high and low
TREE_COUNT = 100
PARAMETERS = {
    "objective": "quantile",
    "num_leaves": 4,
    "learning_rate": 0.03,
    "min_data_in_leaf": 100,
    "num_threads": 1,  # a backtest fits its folds in parallel
    "verbose": -1,
}


def compute_features(bars: pd.DataFrame, horizon: int) -> tuple[pd.DataFrame, pd.Series]:
    """Return the features and the scale of the target. Each row uses only the bars up to its day."""
    previous_close = bars["close"].shift()
    true_range = np.log(np.fmax(bars["high"], previous_close) / np.fmin(bars["low"], previous_close))
    scale = true_range.ewm(halflife=10).mean().clip(lower=0.001)
    features = pd.DataFrame({f"range_{days}": true_range.rolling(days).mean() / scale for days in (1, 5, 22, 66)})
    features["move"] = np.log(bars["close"] / previous_close) / scale
    sessions_to_earnings = pd.Series(bars.get("next_report_in", np.nan), bars.index)
    features["has_earnings"] = sessions_to_earnings <= horizon
    features["is_earnings_day"] = sessions_to_earnings.shift() == 1  # a report after the close moves the next session
    return features, scale


def fit(training: TrainingSet) -> State:
    """Return a booster for each quantile level, as text."""
    tables = []
    for ticker, bars in training.bars.items():
        features, scale = compute_features(bars, training.horizon)
        tables.append(features.assign(target=training.targets[ticker]["close"] / scale))
    table = pd.concat(tables).dropna(subset="target")
    dataset = lightgbm.Dataset(table.drop(columns="target"), table["target"])
    parameters = PARAMETERS | {"seed": training.seed}
    return {
        str(level): lightgbm.train(parameters | {"alpha": level}, dataset, TREE_COUNT).model_to_string()
        for level in training.levels
    }


def predict(state: State, bars: pd.DataFrame, horizon: int) -> np.ndarray:
    """Return the quantiles of the close's log return, as (day, level)."""
    features, scale = compute_features(bars, horizon)
    boosters = (lightgbm.Booster(model_str=text) for text in state.values())
    return np.column_stack([booster.predict(features, num_threads=1) * scale for booster in boosters])
