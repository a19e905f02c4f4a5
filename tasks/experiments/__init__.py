"""Training jobs: their planning, parallel execution, results and MLflow records."""
