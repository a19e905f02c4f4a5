"""The curriculum loop and its optimiser. They are independent of the recipe, which supplies an `Objective`."""
