"""One process's line to gpufeed: a ring of text in a mapped file.

Writing makes no system call and keeps the GIL, and nothing that happens to gpufeed can block it:
a reader that falls behind is overwritten. internal/profile/probe is the other end.
"""

from __future__ import annotations

import fcntl
import json
import mmap
import os
import threading
import time

# The kinds of span. LAST is a fetch that gave no batch; STOP is workers being shut down.
FETCH, START, LAST, STOP, COPY, PAGEABLE_COPY, SAVE = range(1, 8)

_HEADER = 64
# The header's 64-bit words. A store to one is a single instruction, so it is never seen in part.
_WRITTEN, _SINCE, _KIND, _THREAD, _LOADER, _STEP, _OPENS = range(7)


class Ring:
    def __init__(self, folder: str, size: int) -> None:
        _check_reader(folder)
        path = os.path.join(folder, f"{os.getpid()}-{time.monotonic_ns()}")
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            os.posix_fallocate(fd, 0, size)  # or a full disk would mean SIGBUS later
            self._map = mmap.mmap(fd, size)
            # The lock tells gpufeed that we live, and our PID in its own namespace.
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.rename(path, path + ".ring")
        except OSError:
            os.close(fd)
            os.unlink(path)
            raise
        self._words = memoryview(self._map)[:_HEADER].cast("q")
        self._size = size - _HEADER
        self._written = 0
        self._lock = threading.RLock()  # a signal handler may save while we write

    def write(self, line: bytes) -> None:
        with self._lock:
            at = self._written % self._size
            self._written += len(line)
            fits = min(len(line), self._size - at)
            self._map[_HEADER + at : _HEADER + at + fits] = line[:fits]
            if fits < len(line):
                self._map[_HEADER : _HEADER + len(line) - fits] = line[fits:]
            self._words[_WRITTEN] = self._written

    def tell(self, **facts: object) -> None:
        self.write(json.dumps(facts).encode() + b"\n")

    def enter(self, since: int, kind: int, thread: int, loader: int = 0, step: int = 0) -> None:
        """Show what the process is in the middle of, for gpufeed to sample."""
        words = self._words
        words[_KIND], words[_THREAD], words[_LOADER], words[_STEP] = kind, thread, loader, step
        words[_SINCE] = since

    def leave(self) -> None:
        self._words[_SINCE] = 0

    def count_open(self) -> None:
        if self._words[_SINCE] and self._words[_KIND] == FETCH:
            self._words[_OPENS] += 1


def _check_reader(folder: str) -> None:
    """Raise if gpufeed has died, so that workers do not pile up rings that nobody removes."""
    with open(os.path.join(folder, "reader"), "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return
    raise BrokenPipeError("gpufeed has ended")
