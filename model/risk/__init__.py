"""A portfolio's value at risk (VaR) and expected shortfall, from its positions' forecasts and their correlations."""
