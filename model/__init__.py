"""The numerical core, with arrays and DataFrames as inputs and outputs. `fit`, `load` and `score` are for notebooks.

Imports inside this package are relative, so that a registered model can include a copy of it under another name.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["fit", "load", "score"]

if TYPE_CHECKING:
    from .api import fit, load
    from .frame_scoring import score
else:

    def __getattr__(name: str) -> Any:
        """Import a function on first access: they need pandas, and the CLI imports this package at every start."""
        if name in __all__:
            return getattr(import_module(".frame_scoring" if name == "score" else ".api", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
