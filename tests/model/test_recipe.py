import itertools

from model.recipe import Grid, Recipe


def test_recipe_defaults_match_paper():
    recipe = Recipe()
    assert (recipe.layers, recipe.hidden, recipe.loss_on, recipe.device) == (1, 50, "last", "cpu")


def test_default_schedule_doubles_window_length():
    assert Recipe().schedule == [2, 4, 8, 16, 32, 64, 128] + [256] * 100


def test_schedule_without_curriculum_uses_full_window():
    assert Recipe(curriculum="none", epochs=2).schedule == [256, 256]


def test_grid_defaults_to_table_1():
    sizes = [(recipe.layers, recipe.hidden) for recipe in Grid(epochs="1").build_recipes()]
    assert sizes == list(itertools.product((1, 2, 3), (50, 100, 250, 500)))


def test_grid_applies_defaults_of_each_recipe():
    recipes = Grid(recipe="paper,calibrated").build_recipes()
    assert [(recipe.recipe, recipe.hidden) for recipe in recipes] == [("paper", 50), ("calibrated", 8)]


def test_grid_drops_duplicate_values():
    assert [recipe.seed for recipe in Grid(seed=["1,2", "2"]).build_recipes()] == [1, 2]
