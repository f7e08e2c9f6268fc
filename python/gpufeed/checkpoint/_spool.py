"""A trainer's side of the directory that it shares with the drainer."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import secrets
from typing import Any

from gpufeed.checkpoint import _go

LOOK, RETRY, NOTHING = b"l", b"r", b""


class Spool:
    """Attaches this process to a job's spool as a writer of its own.

    A restarted trainer is a new writer, so it can never touch memory that is still draining.
    """

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.writer = secrets.token_hex(6)
        self._lock = self._attach()

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name)

    def _attach(self) -> int:
        mark = self.path(self.writer + ".writer")
        for attempts_left in reversed(range(5)):
            with contextlib.suppress(FileExistsError):
                os.mkdir(self.directory, 0o700)
            try:
                fd = os.open(mark + ".new", os.O_RDWR | os.O_CREAT, 0o600)
                break
            except FileNotFoundError:  # a departing drainer removed the empty directory
                if not attempts_left:
                    raise
        fcntl.flock(fd, fcntl.LOCK_EX)  # before it has its name, or it would look dead
        os.rename(mark + ".new", mark)
        return fd

    def attached(self) -> bool:
        """False once something, such as systemd's RemoveIPC, has wiped the arena."""
        return os.access(self.path(self.writer + ".writer"), os.F_OK)

    def detach(self) -> None:
        """Stop counting as alive. In a forked child this leaves the parent's lock in place."""
        if self._lock >= 0:
            os.close(self._lock)
            self._lock = -1

    def ring(self, signal: bytes = LOOK) -> bool:
        """Signal the drainer, and say whether one is listening."""
        try:
            fd = os.open(self.path("bell"), os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        try:
            os.write(fd, signal)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        finally:
            os.close(fd)
        return True

    def summon(self, signal: bytes = LOOK) -> None:
        """Signal the drainer, starting one if there is none."""
        if not self.ring(signal):
            _go.ask("internal", "start", self.directory)
            self.ring(signal)

    def submit(self, record: dict[str, Any]) -> None:
        name = self.path(record["id"] + ".save")
        with open(os.open(name + ".new", os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
            file.write(json.dumps(record))
        os.rename(name + ".new", name)

    def status(self, save: str) -> dict[str, Any] | None:
        """The drainer's latest word on a save, or None if the save has vanished."""
        try:
            with open(self.path(save + ".status"), "rb") as file:
                status: dict[str, Any] = json.load(file)
                return status
        except FileNotFoundError:
            return {"state": "staged"} if os.access(self.path(save + ".save"), os.F_OK) else None

    def forget(self, save: str) -> None:
        for suffix in (".save", ".status"):  # in this order, or the save would look new
            with contextlib.suppress(FileNotFoundError):
                os.remove(self.path(save + suffix))


def mentions(path: str) -> bool:
    """Whether any of this user's jobs on this node may have a save to `path` pending."""
    root = os.path.join(
        os.environ.get("GPUFEED_ARENA_DIR") or "/dev/shm", f"gpufeed-{os.geteuid()}"
    )
    wanted = json.dumps(path).encode()
    for directory, _, names in os.walk(root):
        for name in names:
            if name.endswith(".save"):
                stem = os.path.join(directory, name[: -len(".save")])
                if wanted in _head(stem + ".save") and b'"committed"' not in _head(
                    stem + ".status"
                ):
                    return True
    return False


def _head(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(1 << 15)
    except OSError:
        return b""
