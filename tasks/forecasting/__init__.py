"""The daily forecast's logic: lists, eligibility, champions, the retraining policy, alerts and status."""
