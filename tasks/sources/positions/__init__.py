"""The reader of positions files: a broker's export, or the columns `ticker` and `quantity` or `value`."""
