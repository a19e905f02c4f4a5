"""The options of one forecast run that the list does not store."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ForecastRequest:
    horizons: list[int]
    is_scheduled: bool
    retrain_interval_days: int
    should_force_retrain: bool
    should_release_champion: bool
    should_replace_history: bool
