"""Finds the gpufeed binary that goes with this package."""

from __future__ import annotations

import os
import shutil
import sysconfig


def find() -> str:
    """Return $GPUFEED_BIN, else the binary installed beside this Python, else the one on PATH."""
    named = os.environ.get("GPUFEED_BIN")
    if named:
        if not os.access(named, os.X_OK):
            raise FileNotFoundError(f"GPUFEED_BIN names {named!r}, which is not a program")
        return named
    found = shutil.which("gpufeed", path=sysconfig.get_path("scripts")) or shutil.which("gpufeed")
    if found is None:
        raise FileNotFoundError("the gpufeed binary is not on PATH: install it, or set GPUFEED_BIN")
    return found
