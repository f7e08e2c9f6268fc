"""Times DataLoader: the training thread's waits, and each worker's fetches."""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from . import queues
from .guard import harmless
from .ring import FETCH, START, STOP
from .timer import Timer, thread_number


class _Epoch:
    """One pass over a loader, which follows whose turn it is to deliver a batch."""

    def __init__(self, loader: int, workers: list[int]) -> None:
        self.loader = loader
        self.workers = workers
        self._delivered: Counter[int] = Counter()

    def next(self, timer: Timer, iterator: Any, fetch: Callable[[Any], Any]) -> Any:
        owed = dict(getattr(iterator, "_task_info", ()))
        batch = fetch(iterator)
        if self.workers and timer.on_training_thread():
            _credit(timer, self, iterator, owed)
        return batch

    def deliver(self, worker: int) -> tuple[int, int]:
        self._delivered[worker] += 1
        return self.workers[worker], self._delivered[worker]


@harmless
def _credit(timer: Timer, epoch: _Epoch, iterator: Any, owed: dict[int, Any]) -> None:
    # These are private to torch. Without them, blame is shared among all the workers.
    task = owed.get(getattr(iterator, "_rcvd_idx", 0) - 1)
    if task and getattr(iterator, "_in_order", True):
        timer.source = epoch.deliver(task[0])


def patch_loader(module: Any, timer: Timer) -> None:
    start = module.DataLoader.__iter__
    fetch = module._BaseDataLoaderIter.__next__
    shut_down = module._MultiProcessingDataLoaderIter._shutdown_workers
    epochs: weakref.WeakKeyDictionary[Any, _Epoch] = weakref.WeakKeyDictionary()
    background = queues.Watcher(timer)

    @functools.wraps(start)
    def timed_start(loader: Any) -> Any:
        if timer.tracing() or timer.is_worker or not timer.running:
            return start(loader)
        number = describe(timer, loader) or 0
        iterator = timer.time(START, number, lambda: start(loader))
        epochs[iterator] = _Epoch(number, _list_workers(timer, iterator, number) or [])
        return iterator

    @functools.wraps(fetch)
    def timed_fetch(iterator: Any) -> Any:
        if timer.tracing() or timer.is_worker or not timer.running:
            return fetch(iterator)
        epoch = epochs.get(iterator)
        if epoch is None:  # a subclass with an __iter__ of its own, such as StatefulDataLoader
            number = timer.loader(None, {"name": type(iterator).__name__}) or 0
            epoch = epochs[iterator] = _Epoch(number, [])
        if not timer.on_training_thread():
            background.fetching(epoch.loader)
        return timer.time(FETCH, epoch.loader, lambda: epoch.next(timer, iterator, fetch))

    @functools.wraps(shut_down)
    def timed_shut_down(iterator: Any) -> None:
        if getattr(iterator, "_shutdown", True):
            shut_down(iterator)
        else:
            timer.time(STOP, 0, lambda: shut_down(iterator))

    module.DataLoader.__iter__ = timed_start
    module._BaseDataLoaderIter.__next__ = timed_fetch
    module._MultiProcessingDataLoaderIter._shutdown_workers = timed_shut_down


@harmless
def describe(timer: Timer, loader: Any) -> int | None:
    batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", 0)
    settings = {
        "name": type(loader.dataset).__name__[:100],
        "torch": True,
        "workers": int(loader.num_workers),
        "batch_size": batch_size if isinstance(batch_size, int) else 0,
        "pin_memory": bool(loader.pin_memory),
        "persistent_workers": bool(loader.persistent_workers),
    }
    return timer.loader(id(loader.dataset), settings)


@harmless
def _list_workers(timer: Timer, iterator: Any, loader: int) -> list[int]:
    pids = [worker.pid for worker in getattr(iterator, "_workers", ())]
    if pids:
        timer.connect().tell(workers={"loader": loader, "pids": pids})
    return pids


def patch_fetchers(module: Any, timer: Timer) -> None:
    for fetcher in (module._MapDatasetFetcher, module._IterableDatasetFetcher):
        fetcher.fetch = _marked(fetcher.fetch, timer)


def _marked(fetch: Callable[[Any, Any], Any], timer: Timer) -> Callable[[Any, Any], Any]:
    # A worker makes a new fetcher for each epoch.
    fetched: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
    inside = False  # a dataset may hold a loader of its own

    @functools.wraps(fetch)
    def marked(fetcher: Any, indices: Any) -> Any:
        nonlocal inside
        if timer.tracing() or inside or not timer.running or not _in_worker():
            return fetch(fetcher, indices)
        inside = True
        since = _enter(timer)
        try:
            return fetch(fetcher, indices)
        finally:
            inside = False
            fetched[fetcher] = fetched.get(fetcher, 0) + 1
            if since and timer.ring is not None:
                timer.ring.leave()
                timer.ring.write(b"w %d %d %d\n" % (fetched[fetcher], since, monotonic_ns()))

    return marked


def _in_worker() -> bool:
    from torch.utils.data import get_worker_info

    return get_worker_info() is not None


@harmless
def _enter(timer: Timer) -> int:
    if not timer.is_worker:
        timer.is_worker = True
        timer.connect().tell(worker=True)
        timer.count_opens()
    since = monotonic_ns()
    timer.connect().enter(since, FETCH, thread_number())
    return since
