"""Limits that the CLI needs before it imports any third-party library."""

MAX_HORIZON = 63  # sessions
MIN_DAY_COUNT = 20  # on fewer days, no test has its nominal false-positive rate
MIN_DISJOINT_OUTCOME_COUNT = 9  # non-overlapping bars of `horizon` sessions
MIN_SETTLED_BAR_COUNT = 1000  # with as many, 9 in 10 next-session ranges are within 2% of the whole history's


def get_min_day_count(horizon: int) -> int:
    """Return the number of days that it takes to judge forecasts of `horizon` sessions."""
    return max(MIN_DAY_COUNT, MIN_DISJOINT_OUTCOME_COUNT * horizon)
