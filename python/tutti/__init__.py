"""Trains PyTorch modules with tutti. docs/python.md is the manual."""

import importlib
from typing import TYPE_CHECKING

from tutti.errors import Error, ExportError
from tutti.runs import Run

__all__ = ["Error", "ExportError", "Run", "export", "fit", "load", "prepare", "trained_weights"]

# These need PyTorch, which takes seconds to import, so they are imported on first use.
if TYPE_CHECKING:
    from tutti.exporting import export
    from tutti.fitting import fit
    from tutti.loading import load, trained_weights
    from tutti.preparing import prepare
else:
    _HOMES = {
        "export": "exporting",
        "fit": "fitting",
        "load": "loading",
        "prepare": "preparing",
        "trained_weights": "loading",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tutti' has no attribute '{name}'")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return __all__
