"""Keeps the probe's own faults out of the job."""

from __future__ import annotations

import functools
import signal
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .timer import Timer

T = TypeVar("T")


def harmless(method: Callable[..., T]) -> Callable[..., T | None]:
    """Turn a fault into a note, and stop timing. The first argument is the timer."""

    @functools.wraps(method)
    def guarded(timer: Timer, *args: Any) -> T | None:
        try:
            return method(timer, *args)
        except Exception as error:
            if _from_signal_handler(error):  # the job's own, which happened to land here
                raise
            timer.stop(f"the probe stopped after an error in {method.__name__}: {error!r}")
            return None

    return guarded


def _from_signal_handler(error: Exception) -> bool:
    handlers = {getattr(signal.getsignal(s), "__code__", None) for s in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
