"""Says how the last load moved its bytes."""

from __future__ import annotations

import threading
from dataclasses import dataclass


@dataclass(frozen=True)
class Transfer:
    """One `load` or `read_into`."""

    path: str
    method: str  # "pread", "pinned" (pread through pinned buffers), "cufile" or "torch.load"
    reason: str
    bytes: int
    seconds: float
    verified: bool = False

    def __str__(self) -> str:
        checked = ", checksums verified" if self.verified else ""
        return (
            f"read {self.path} by {self.method} ({self.reason}): "
            f"{self.bytes / 2**20:.1f} MiB in {self.seconds:.3f} s{checked}"
        )


_thread = threading.local()


def record(transfer: Transfer) -> None:
    _thread.last = transfer


def last_load() -> Transfer | None:
    """Describe this thread's most recent `load` or `read_into`."""
    return getattr(_thread, "last", None)
