"""Times the training thread's waits, on the host's clock and on the GPU's."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable
from time import monotonic_ns
from typing import Any, TypeVar

from .copies import Copies
from .gpu import GpuClock
from .guard import harmless
from .ring import COPY, FETCH, LAST, PAGEABLE_COPY, Ring

T = TypeVar("T")

_TRAINER_RING = 512 << 10  # about 6,000 spans
_WORKER_RING = 32 << 10
_MOST_LOADERS = 16
_RANK_VARIABLES = (
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
    "JOB_COMPLETION_INDEX",
)


class Timer:
    """A process's probe. Spans do not nest: the outermost is the wait, so a save counts once."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        # A forked child keeps its parent's ring and CUDA events, which it must not free.
        self._kept: list[object] = []
        self._auditing = False
        self.copies = Copies(self)
        # Replaced by torch's own test, which torch.compile evaluates as true while it traces.
        self.tracing: Callable[[], bool] = bool
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self._finish)

    def _reset(self) -> None:
        self.copies.unwrap()
        self.ring: Ring | None = None
        self.gpu = GpuClock()
        self._kept.append(self.gpu)
        self.is_worker = False
        # What the innermost hook knows of the open span: the worker that owed the batch and
        # which of its batches that was, the bytes moved, and where and how a save goes.
        self.source = (0, 0)
        self.bytes = 0
        self.save_path = self.save_method = ""
        self._trainer = threading.main_thread().ident
        self._stopped = self._introduced = False
        self._since = self._batches = self._updates = 0
        self._loaders: dict[object, int] = {}

    def connect(self) -> Ring:
        if self.ring is None:
            self.ring = Ring(self._folder, _WORKER_RING if self.is_worker else _TRAINER_RING)
            self._kept.append(self.ring)
            self.ring.tell(pid=os.getpid(), worker=self.is_worker)
        return self.ring

    def note(self, message: str) -> None:
        with contextlib.suppress(OSError):
            self.connect().tell(note=message[:300])

    def stop(self, why: str) -> None:
        if not self._stopped:
            self._stopped = True
            self.note(why)
            self.copies.unwrap()
        if self.ring is not None:
            self.ring.leave()

    @property
    def running(self) -> bool:
        return not self._stopped

    def on_training_thread(self) -> bool:
        return threading.get_ident() == self._trainer and not (self._stopped or self.is_worker)

    def free(self) -> bool:
        """Whether a span could begin here."""
        return not self._since and self.on_training_thread()

    def time(self, kind: int, loader: int, call: Callable[[], T]) -> T:
        """Call, and time the call if the training thread is not already waiting."""
        if not self.free():
            return call()
        outcome = LAST if kind == FETCH else kind
        try:
            self._begin(kind, loader)
            result = call()
            outcome = kind
            return result
        finally:
            self._end(outcome, loader)

    @harmless
    def _begin(self, kind: int, loader: int) -> None:
        ring = self.connect()
        if not self._introduced:
            self._introduce(ring)
        if kind not in (COPY, PAGEABLE_COPY):
            self.copies.unwrap()
        self.source, self.bytes = (0, 0), 0
        self.gpu.begin(ring)
        self._since = monotonic_ns()
        ring.enter(self._since, kind, thread_number(), loader, self._step)

    @harmless
    def _end(self, kind: int, loader: int) -> None:
        now, since, self._since = monotonic_ns(), self._since, 0
        if self.ring is None or not since:
            return
        self.ring.leave()
        on_gpu = self.gpu.end(since)
        fields = (kind, since, now, self._step, loader, *self.source, self.bytes, on_gpu)
        self._batches += kind == FETCH
        self.ring.write(b"s %d %d %d %d %d %d %d %d %d\n" % fields)
        if kind == FETCH and on_gpu:
            self.copies.arrived(loader)

    @property
    def _step(self) -> int:
        """Ranks are matched by optimizer step, or by batch in a job that shows none."""
        return self._updates or -self._batches

    def _introduce(self, ring: Ring) -> None:
        self._introduced = True
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            ring.tell(rank=distributed.get_rank())
            return
        ranks = (os.environ.get(name, "") for name in _RANK_VARIABLES)
        ring.tell(rank=next((int(r) for r in ranks if r.isdecimal()), 0))

    @harmless
    def stepped(self, optimizer: Any) -> None:
        """Count an optimizer step. The thread that takes the first is the training thread."""
        if not self._updates and not self._batches:
            self._trainer = threading.get_ident()
        if self.on_training_thread():
            self.copies.unwrap()
            self.gpu.stepped(optimizer, self._updates, self.connect())
            self._updates += 1

    @harmless
    def loader(self, identity: object, settings: dict[str, object]) -> int:
        """Number a loader and describe it to gpufeed."""
        key = (identity, *settings.items())
        if key not in self._loaders and len(self._loaders) >= _MOST_LOADERS // 2:
            key = (settings["name"],)  # a job that builds a new dataset every epoch
        if key not in self._loaders and len(self._loaders) >= _MOST_LOADERS:
            return _MOST_LOADERS
        number = self._loaders.setdefault(key, len(self._loaders) + 1)
        self.connect().tell(loader={"number": number, **settings})
        if not settings.get("workers"):
            self.count_opens()
        return number

    def count_opens(self) -> None:
        if not self._auditing:
            self._auditing = True
            sys.addaudithook(self._audit)

    def _audit(self, event: str, _: tuple[Any, ...]) -> None:
        if event == "open" and self.ring is not None:
            self.ring.count_open()

    @harmless
    def _finish(self) -> None:
        self._stopped = True  # what happens while Python shuts down is not training
        if self.ring is not None:
            self.gpu.finish(self.ring)


def thread_number() -> int:
    """Return the kernel's ID for this thread, or 0 for the main one."""
    thread = threading.current_thread()
    return 0 if thread is threading.main_thread() else thread.native_id or 0
