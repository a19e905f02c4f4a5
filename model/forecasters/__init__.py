"""The forecasters, one module for each family, and the registry that lists them."""
