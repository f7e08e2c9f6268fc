"""The bounded, reused shared memory that snapshots are copied into."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import mmap
import os
import resource
import time
from typing import Any, Callable

from gpufeed.checkpoint import _cuda
from gpufeed.checkpoint._spool import Spool

_MIB = 1 << 20
_SMALL_SAVES = 256 * _MIB  # room beside the two copies of the largest save
_MAX_SLOTS = 64  # each holds a file descriptor
_ROOM_SECONDS = 10.0


class NoRoom(Exception):
    """The arena can never hold this save. The message says why."""


class Slot:
    """One file in shared memory, mapped here and read by the drainer."""

    def __init__(self, path: str, size: int) -> None:
        self.path, self.size = path, size
        self.name = os.path.basename(path)
        self.busy = False
        self.gpu: int | None = None  # through which it was pinned
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # Reserving every page now turns a SIGBUS later into an error here.
            os.posix_fallocate(fd, 0, size)
            populate = getattr(mmap, "MAP_POPULATE", 0)
            self.memory = mmap.mmap(fd, size, flags=mmap.MAP_SHARED | populate)
        except BaseException:
            os.remove(path)
            raise
        finally:
            os.close(fd)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))

    def pin(self, gpu: int | None) -> None:
        if gpu is None or self.gpu is not None or _cuda.driver() is None:
            return
        try:
            _cuda.pin(self.address, self.size, gpu)
        except _cuda.DriverError as error:
            limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
            hint = (
                "the arena must be on a tmpfs"
                if limit == resource.RLIM_INFINITY
                else f"the memlock limit is {describe(limit)}, so raise it with `ulimit -l "
                "unlimited` or `docker run --ulimit memlock=-1`"
            )
            raise NoRoom(f"{describe(self.size)} could not be pinned ({error}); {hint}") from None
        self.gpu = gpu

    def destroy(self) -> None:
        if self.gpu is not None:
            _cuda.unpin(self.address, self.gpu)
        with contextlib.suppress(FileNotFoundError):
            os.truncate(self.path, 0)  # forked loader workers may keep it mapped
            os.remove(self.path)


class Arena:
    """This process's slots. The session's lock guards it."""

    def __init__(self, spool: Spool, settings: dict[str, Any], ask: Callable[[], Any]) -> None:
        self._spool = spool
        self._chosen_size: int = settings["arena_bytes"]
        self._ask = ask
        self._room, self._asked = settings["room"], time.monotonic()
        self._numbers = itertools.count()
        self._unpinnable: tuple[int, str] | None = None
        self.slots: list[Slot] = []

    def take(self, need: int, gpu: int | None) -> Slot | None:
        """Return a slot marked busy, or None if one must drain first."""
        if gpu is not None and self._unpinnable and need >= self._unpinnable[0]:
            raise NoRoom(self._unpinnable[1])
        slot = self._find(need)
        if slot is None:
            return None
        slot.busy = True
        try:
            slot.pin(gpu)
        except NoRoom as error:
            self._drop(slot)
            if any(other.busy and other.gpu is not None for other in self.slots):
                self._chosen_size = sum(other.size for other in self.slots)
                return None  # what is pinned already will do, once it has drained
            self._unpinnable = need, str(error)
            raise
        return slot

    def _find(self, need: int) -> Slot | None:
        size = -(-(need + need // 100) // _MIB) * _MIB  # a little over, as pickles grow
        free = sorted((slot for slot in self.slots if not slot.busy), key=lambda slot: slot.size)
        fit = next((slot for slot in free if slot.size >= need), None)
        if fit is not None and fit.size <= 2 * size:
            return fit
        if time.monotonic() - self._asked > _ROOM_SECONDS:
            self._room, self._asked = self._ask()["room"], time.monotonic()
        largest = max([size] + [slot.size for slot in self.slots])
        bound = min(self._room["bytes"], max(size, self._chosen_size or 2 * largest + _SMALL_SAVES))

        def room_beside(slots: list[Slot]) -> bool:
            return len(slots) < _MAX_SLOTS and sum(slot.size for slot in slots) + size <= bound

        if not room_beside(self.slots):
            if fit is not None:
                return fit
            if size > bound:
                raise NoRoom(f"it needs {describe(size)}, but {self._room['limit']}")
            if not room_beside([slot for slot in self.slots if slot.busy]):
                return None
            while not room_beside(self.slots):
                self._drop(free.pop())
        return self._grow(size, fit)

    def _grow(self, size: int, otherwise: Slot | None) -> Slot | None:
        try:
            slot = Slot(self._spool.path(f"{self._spool.writer}-slot-{next(self._numbers)}"), size)
        except OSError as error:
            if otherwise is not None:
                return otherwise
            where = os.path.dirname(os.path.dirname(self._spool.directory))
            raise NoRoom(f"{describe(size)} could not be reserved in {where}: {error}") from None
        self.slots.append(slot)
        return slot

    def _drop(self, slot: Slot) -> None:
        self.slots.remove(slot)
        slot.destroy()

    def shrink(self) -> None:
        """Give back every slot that is not draining."""
        for slot in [slot for slot in self.slots if not slot.busy]:
            self._drop(slot)


def describe(size: int) -> str:
    return f"{size / 2**30:.3g} GiB" if size >= 1000 * _MIB else f"{size / _MIB:.3g} MiB"
