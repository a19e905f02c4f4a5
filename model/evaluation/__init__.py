"""Forecast evaluation: data splits, losses on the held-out days, the scorecard and the live record."""
