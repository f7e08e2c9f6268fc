"""Measures how long the GPU really sat idle, with CUDA events that are read later."""

from __future__ import annotations

import sys
import time
from collections import deque
from typing import Any

from .ring import Ring

_MOST_PENDING = 1024
_HALF_SECOND = 500_000_000
_WARM_UP_STEPS = 16


class GpuClock:
    """Puts an event on the compute stream at each end of a wait.

    If the GPU still has work queued, the two complete together and nothing was lost. The clock
    never starts CUDA, never synchronises, and stays away from graph capture.
    """

    def __init__(self) -> None:
        self.cuda: Any = None  # torch.cuda, once the job computes on a GPU
        self._stream: Any = None
        self._before: Any = None
        self._pending: deque[tuple[int, Any, Any]] = deque()
        self._spare: list[Any] = []
        self._next_search = 0

    def begin(self, ring: Ring) -> None:
        self._before = None
        if self._stream is None and not self._find(ring):
            return
        if self.cuda.is_current_stream_capturing():
            return
        # The GPU may be idle now, so gaps are read here only if no optimizer step has read them.
        pending = self._pending
        if pending and (len(pending) > 64 or time.monotonic_ns() - pending[0][0] > _HALF_SECOND):
            self._collect(ring)
        if len(pending) < _MOST_PENDING:
            self._before = self._record()

    def end(self, span: int) -> bool:
        """Return whether the span's idle time will follow."""
        if self._before is None:
            return False
        self._pending.append((span, self._before, self._record()))
        return True

    def stepped(self, optimizer: Any, count: int, ring: Ring) -> None:
        """Read gaps while the GPU is busy, and learn from the optimizer where the job computes.

        The stream that is current during a fetch will not do: prefetchers fetch under a copy
        stream, whose gaps are not idle time. Nor will that of the first steps, which warm up on
        a side stream before a graph is captured.
        """
        if self.cuda is not None:
            if self.cuda.is_current_stream_capturing():
                return
            self._collect(ring)
        if count == 0 or count % 128 == _WARM_UP_STEPS:
            weight = next((p for group in optimizer.param_groups for p in group["params"]), None)
            if weight is not None and weight.is_cuda:
                cuda = sys.modules["torch"].cuda
                stream = cuda.current_stream if count else cuda.default_stream
                self._use(cuda, stream(weight.device), ring)

    def finish(self, ring: Ring) -> None:
        deadline = time.monotonic() + 0.25  # a dead peer can leave the stream stuck for good
        while self._pending and time.monotonic() < deadline:
            self._collect(ring)
            time.sleep(0.001)

    def _find(self, ring: Ring) -> bool:
        cuda: Any = getattr(sys.modules.get("torch"), "cuda", None)
        if cuda is None or not cuda.is_initialized() or time.monotonic_ns() < self._next_search:
            return False
        self._next_search = time.monotonic_ns() + _HALF_SECOND
        # Recording on a GPU that the job does not use would create a context there.
        for device in (cuda.current_device(), *range(cuda.device_count())):
            if cuda.memory_reserved(device):
                self._use(cuda, cuda.default_stream(device), ring)
                return True
        return False

    def _use(self, cuda: Any, stream: Any, ring: Ring) -> None:
        if self._stream is None or stream.device != self._stream.device:
            self._before = None  # events belong to the device that they were first recorded on
            self._spare.clear()
            self._pending.clear()
            properties = cuda.get_device_properties(stream.device)
            ring.tell(gpu={"name": properties.name, "uuid": str(getattr(properties, "uuid", ""))})
        self.cuda, self._stream = cuda, stream

    def _record(self) -> Any:
        event = self._spare.pop() if self._spare else self.cuda.Event(enable_timing=True)
        event.record(self._stream)
        return event

    def _collect(self, ring: Ring) -> None:
        while self._pending and self._pending[0][2].query():
            span, before, after = self._pending.popleft()
            if before.query():  # not so if the compute stream changed in between
                ring.write(b"g %d %d\n" % (span, before.elapsed_time(after) * 1e6))
                self._spare += (before, after)
