"""Every training option, declared once: the flows' parameter, the command line's options and what MLflow logs."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model, field_validator, model_validator


@dataclass(frozen=True)
class RecipeDefaults:
    """The defaults of the training options that differ between recipes."""

    hidden: int
    epochs: int
    loss_on: str
    window: int
    batch: int
    learning_rate: float


RECIPE_DEFAULTS = {
    "paper": RecipeDefaults(hidden=50, epochs=100, loss_on="last", window=256, batch=20, learning_rate=0.001),
    "calibrated": RecipeDefaults(hidden=8, epochs=16, loss_on="all", window=64, batch=60, learning_rate=0.02),
}
PLUGIN_OPTIONS = ("recipe", "seed", "train", "test")  # the others configure the LSTM
DEFAULT_RETRAIN_INTERVAL_DAYS = 7


def get_recipe_defaults(name: str) -> RecipeDefaults:
    """Return the defaults of the recipe `name`. A plug-in has the calibrated recipe's, and uses none of them."""
    return RECIPE_DEFAULTS.get(name, RECIPE_DEFAULTS["calibrated"])


def _validate_recipe_name(name: str) -> str:
    """Return `name`, which becomes part of file names. It need not be installed, so that a stored list still opens."""
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise ValueError(
            f"{name!r} is not {', '.join(RECIPE_DEFAULTS)} or a plug-in's name, "
            "which has up to 40 lower-case letters, digits, - and _"
        )
    return name


RecipeName = Annotated[str, AfterValidator(_validate_recipe_name)]


def parse_period(text: str) -> tuple[date, date]:
    """Return the inclusive bounds of `text`, which is START:END. Each is a date, a year, or empty for no limit."""
    try:
        start, end = (part.strip() for part in text.split(":"))
        start_date = date.fromisoformat(f"{start}-01-01" if len(start) == 4 else start) if start else date.min
        end_date = date.fromisoformat(f"{end}-12-31" if len(end) == 4 else end) if end else date.max
    except ValueError:
        raise ValueError(f"{text!r} is not START:END, as in 2005-01-01:2014-12-31 or 2005:2014") from None
    if start_date > end_date:
        raise ValueError(f"the period {text} ends before it starts")
    return start_date, end_date


def _validate_period_text(text: str) -> str:
    parse_period(text)
    return text


def _create_default_factory(option: str) -> Callable[[dict[str, Any]], Any]:
    """Return a pydantic default factory that looks up `option` in the defaults of the selected recipe."""
    return lambda validated_fields: getattr(get_recipe_defaults(validated_fields.get("recipe", "paper")), option)


PeriodText = Annotated[str, AfterValidator(_validate_period_text)]


class Recipe(BaseModel):
    """The forecaster, training options and periods of one training."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    recipe: RecipeName = "paper"
    """paper (its network to the letter), calibrated (ranges pooled over the tickers), or a plug-in's name."""
    layers: int = Field(default=1, ge=1, le=8)
    """LSTM layers."""
    hidden: int = Field(default_factory=_create_default_factory("hidden"), ge=1, le=2048)
    """Units in each layer (paper: 50, calibrated: 8)."""
    epochs: int = Field(default_factory=_create_default_factory("epochs"), ge=1, le=100_000)
    """Epochs at the longest window (paper: 100, calibrated: 16)."""
    patience: int | None = Field(default=None, ge=1)
    """Stop after this many epochs without a gain on the end of the training period, which is then held out."""
    loss_on: Literal["last", "all"] = Field(default_factory=_create_default_factory("loss_on"))
    """The steps of a window that count in the loss (paper: last, calibrated: all)."""
    curriculum: Literal["doubling", "none"] = "doubling"
    """Whether to start with one epoch at each of the window lengths 2, 4, 8 and so on."""
    window: int = Field(default_factory=_create_default_factory("window"), ge=2, le=1024)
    """The longest window, in sessions (paper: 256, calibrated: 64)."""
    batch: int = Field(default_factory=_create_default_factory("batch"), ge=1, le=1024)
    """Windows in a batch (paper: 20, calibrated: 60)."""
    learning_rate: float = Field(default_factory=_create_default_factory("learning_rate"), gt=0, le=1)
    """Adam's learning rate (paper: 0.001), or the peak of its cycle (calibrated: 0.02)."""
    head_start: bool = True
    """Start the calibrated recipe from the shipped weights, unless it is judged on days before 2015."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Decides the initial weights and the order of the windows."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where to train. Forecasts are always made on the CPU."""
    precision: Literal["fp32", "bf16"] = "fp32"
    """bf16 rounds the LSTM products' operands in training. It needs AVX-512 BF16, or a GPU and 101 to 512 units."""
    train: PeriodText | None = None
    """Training period as START:END, dates or years, both included."""
    test: PeriodText | None = None
    """Test period as START:END. It has to follow the training period."""

    @model_validator(mode="after")
    def _check_period_order(self) -> Self:
        if self.train and self.test and parse_period(self.train)[1] >= parse_period(self.test)[0]:
            raise ValueError(
                f"the training period {self.train} overlaps or follows the test period {self.test}; "
                "end it before the test period starts"
            )
        return self

    @model_validator(mode="after")
    def _check_plugin_options(self) -> Self:
        if self.is_plugin:
            defaults = Recipe.model_construct(recipe=self.recipe)
            if options := [
                name for name, value in self if name not in PLUGIN_OPTIONS and value != getattr(defaults, name)
            ]:
                raise ValueError(
                    f"the recipe {self.recipe!r} is not {' or '.join(RECIPE_DEFAULTS)}, and a plug-in takes no option "
                    f"of the LSTM; omit {', '.join('--' + name.replace('_', '-') for name in options)}"
                )
        return self

    @property
    def is_plugin(self) -> bool:
        return self.recipe not in RECIPE_DEFAULTS

    @property
    def size_label(self) -> str:
        return f"{self.layers}x{self.hidden}"

    @property
    def label(self) -> str:
        """The name, and a network's size, as in "calibrated 1x8"."""
        return self.recipe if self.is_plugin else f"{self.recipe} {self.size_label}"

    def dump_used_options(self) -> dict[str, Any]:
        """Return all options by name, for display. Those that a plug-in does not take are None."""
        return {name: None if self.is_plugin and name not in PLUGIN_OPTIONS else value for name, value in self}

    @property
    def state_count(self) -> int:
        """The number of states that one LSTM stores in a training step, to which its memory is proportional."""
        return self.layers * self.hidden * self.batch * self.window

    @property
    def window_lengths(self) -> list[int]:
        """The window length of each curriculum stage."""
        exponents = range(1, (self.window - 1).bit_length()) if self.curriculum == "doubling" else []
        return [*(2**exponent for exponent in exponents), self.window]

    @property
    def schedule(self) -> list[int]:
        """The window length of each epoch."""
        return self.window_lengths[:-1] + [self.window] * self.epochs

    def format_options(self, options: Iterable[str]) -> str:
        """Return the values of `options` as a name suffix, such as " seed=1 epochs=5"."""
        return "".join(f" {name}={getattr(self, name)}" for name in options)


def list_varying_options(recipes: Sequence[Recipe]) -> list[str]:
    """Return the names of the options whose values differ among `recipes`."""
    return [name for name in Recipe.model_fields if len({getattr(recipe, name) for recipe in recipes}) > 1]


CALIBRATED = Recipe(recipe="calibrated")


class _RecipeChangesBase(BaseModel):
    """Options to change. An option that is omitted or null keeps its value."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _normalize_input(cls, raw_input: Any) -> Any:
        """Return the options of `raw_input`, which may be a Recipe, without `train` and `test`, which must be unset."""
        if isinstance(raw_input, Recipe):
            raw_input = raw_input.model_dump(include={"recipe", *raw_input.model_fields_set})
        if isinstance(raw_input, dict):
            if raw_input.get("train") or raw_input.get("test"):
                raise ValueError("a forecast's model is trained on all available bars, so omit train and test")
            return {name: value for name, value in raw_input.items() if name not in ("train", "test")}
        return raw_input

    def get_changed_options(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


def _create_optional_field(name: str) -> tuple[Any, Any]:
    """Return the annotation and Field of the Recipe option `name`, made nullable and with the default None."""
    field: Any = Recipe.model_fields[name]
    if name == "patience":
        return int | None, Field(None, ge=0, description=f"{field.description} 0 turns it off.")
    annotation = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    return annotation | None, Field(None, description=field.description)


if TYPE_CHECKING:

    class RecipeChanges(_RecipeChangesBase):
        def __init__(self, **options: Any) -> None: ...

else:
    RecipeChanges = create_model(
        "RecipeChanges",
        __base__=_RecipeChangesBase,
        __doc__=_RecipeChangesBase.__doc__,
        **{name: _create_optional_field(name) for name in Recipe.model_fields if name not in ("train", "test")},
    )

# The sizes in Table 1 of the paper.
PAPER_GRID = {"layers": [1, 2, 3], "hidden": [50, 100, 250, 500]}
MAX_GRID_SIZE = 1000


class _GridBase(BaseModel):
    """A list of values for each of a recipe's options. An empty list leaves the option at its default."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def _split_values(cls, raw_value: Any) -> list[Any]:
        """Return `raw_value` as a list, with each string split at commas."""
        values = raw_value if isinstance(raw_value, list | tuple) else [raw_value]
        return [part for value in values for part in (value.split(",") if isinstance(value, str) else [value])]

    @model_validator(mode="after")
    def _validate_recipes(self) -> Self:
        self.build_recipes()
        return self

    def build_recipes(self) -> list[Recipe]:
        """Return a recipe for each distinct combination of values.

        The paper recipe, with no `layers` or `hidden` and no varying option, expands to PAPER_GRID. In a grid that has
        a network, the LSTM's options do not apply to the plug-ins.
        """
        axes = {option: values for option, values in self if values}
        is_single_recipe = all(len(values) == 1 for values in axes.values())
        is_paper_recipe = axes.get("recipe", ["paper"]) == ["paper"]
        if is_single_recipe and is_paper_recipe and not axes.keys() & PAPER_GRID.keys():
            axes |= PAPER_GRID
        if (cell_count := math.prod(map(len, axes.values()))) > MAX_GRID_SIZE:
            raise ValueError(f"a sweep has at most {MAX_GRID_SIZE:,} cells, and this grid has {cell_count:,}")
        has_network, recipes = not RECIPE_DEFAULTS.keys().isdisjoint(axes.get("recipe", ["paper"])), []
        for values in itertools.product(*axes.values()):
            options = dict(zip(axes, values, strict=True))
            if has_network and options.get("recipe", "paper") not in RECIPE_DEFAULTS:
                options = {name: value for name, value in options.items() if name in PLUGIN_OPTIONS}
            recipes.append(Recipe(**options))
        return list(dict.fromkeys(recipes))


if TYPE_CHECKING:

    class Grid(_GridBase):
        def __init__(self, **options: Any) -> None: ...

else:
    Grid = create_model(
        "Grid",
        __base__=_GridBase,
        __doc__=_GridBase.__doc__,
        **{
            name: (list[field.annotation], Field([], description=field.description))
            for name, field in Recipe.model_fields.items()
        },
    )
