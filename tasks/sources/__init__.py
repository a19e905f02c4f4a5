"""Loading, checking and caching of bars from Yahoo, files, the sample or a DataFrame."""
