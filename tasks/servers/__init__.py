"""Discovery, supervision and crash recovery for the Prefect and MLflow servers."""
