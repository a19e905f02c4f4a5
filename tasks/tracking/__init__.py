"""The MLflow client, runs, registered models and checkpoints."""
