"""The conversion of a source's rows to a forecaster's inputs: checks, adjustment, returns, windows and targets."""
