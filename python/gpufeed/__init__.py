"""Keep GPUs fed. Importing this package imports neither torch nor anything else heavy."""

from __future__ import annotations

import importlib
from typing import Any

_HOMES = {
    "loader": "gpufeed._loader",
    "PackedFolder": "gpufeed.packed",
    "latest": "gpufeed.checkpoint",
    "load": "gpufeed.checkpoint",
    "prepare": "gpufeed.checkpoint",
    "read_into": "gpufeed.checkpoint",
    "save": "gpufeed.checkpoint",
    "wait": "gpufeed.checkpoint",
}

__all__ = ["PackedFolder", "latest", "load", "loader", "prepare", "read_into", "save", "wait"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gpufeed' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
