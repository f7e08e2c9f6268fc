"""Follows a loader that a background thread iterates.

That thread's waits are harmless. The training thread waits on the queue that it fills.
"""

from __future__ import annotations

import functools
import queue
import threading
import weakref
from typing import Any

from .ring import FETCH
from .timer import Timer


class Watcher:
    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self._local = threading.local()
        self._fed: weakref.WeakKeyDictionary[Any, int] | None = None

    def fetching(self, loader: int) -> None:
        """Note that this thread is fetching, so that its next put is taken to carry the batch."""
        self._local.loader = loader
        if self._fed is None:
            self._fed = weakref.WeakKeyDictionary()
            self._patch(self._fed)

    def _patch(self, fed: weakref.WeakKeyDictionary[Any, int]) -> None:
        put, get = queue.Queue.put, queue.Queue.get

        @functools.wraps(put)
        def watched_put(q: Any, *args: Any, **kwargs: Any) -> None:
            loader = vars(self._local).pop("loader", 0)
            if loader and q.__hash__:
                fed[q] = loader
            put(q, *args, **kwargs)

        @functools.wraps(get)
        def timed_get(q: Any, *args: Any, **kwargs: Any) -> Any:
            loader = q.__hash__ and fed.get(q)
            if not loader:
                return get(q, *args, **kwargs)
            return self._timer.time(FETCH, loader, lambda: get(q, *args, **kwargs))

        queue.Queue.put = watched_put  # type: ignore[method-assign, assignment]
        queue.Queue.get = timed_get  # type: ignore[method-assign, assignment]
