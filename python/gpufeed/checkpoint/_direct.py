"""Reads a file through the page cache, or past it with O_DIRECT."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator

import torch

_BLOCK = 4096
#: What a buffer needs beyond the bytes wanted: to start on a block, and for a block at each end.
SLACK = 3 * _BLOCK


def buffer(size: int, pinned: bool = False) -> torch.Tensor:
    """Memory in which `Source.read_around` can put any `size` bytes."""
    data = torch.empty(size + SLACK, dtype=torch.uint8, device="cpu", pin_memory=pinned)
    return data[-data.data_ptr() % _BLOCK :]


class Source:
    """An open file. Several threads may read it at once."""

    def __init__(self, fd: int, direct_fd: int | None) -> None:
        self.fd, self._direct_fd = fd, direct_fd

    @property
    def direct(self) -> bool:
        return self._direct_fd is not None

    def read(self, into: memoryview, offset: int) -> None:
        while into:
            count = os.preadv(self.fd, [into], offset)
            if not count:
                raise EOFError(f"the file ends at byte {offset}: it was cut short while being read")
            into, offset = into[count:], offset + count

    def read_around(self, into: memoryview, start: int, end: int) -> int:
        """Read at least this range into a `buffer`, and return the offset at which that begins."""
        done = 0
        if (direct_fd := self._direct_fd) is not None:
            start -= start % _BLOCK
            try:
                done = os.preadv(direct_fd, [into[: end - start + -end % _BLOCK]], start)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EFAULT):
                    raise
                self._direct_fd = None  # the file system or this memory does not allow it
        self.read(into[done : end - start], start + done)
        return start


@contextlib.contextmanager
def source(fd: int, direct: bool) -> Iterator[Source]:
    """Read what `fd` has open, with O_DIRECT if that is asked for and the file system allows."""
    direct_fd = None
    if direct:
        with contextlib.suppress(OSError):
            direct_fd = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY | os.O_DIRECT)
    try:
        yield Source(fd, direct_fd)
    finally:
        if direct_fd is not None:
            os.close(direct_fd)
