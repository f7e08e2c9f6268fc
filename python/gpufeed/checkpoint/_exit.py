"""Waits for the drain when the process ends, and fails the process if a save failed."""

from __future__ import annotations

import atexit
import ctypes
import multiprocessing.util
import os
import sys
import threading
from typing import TYPE_CHECKING

from gpufeed.checkpoint._go import CheckpointTimeout, log

if TYPE_CHECKING:
    from gpufeed.checkpoint._session import Session

_QUIET_SECONDS = 5.0
_ended: set[int] = set()  # by process ID, since a fork copies it


def under_way() -> bool:
    """Whether it is too late to start a thread or to leave a wait for later."""
    return os.getpid() in _ended or not threading.main_thread().is_alive()


def register(session: Session) -> None:
    pid = os.getpid()
    atexit.register(_at_exit, session, pid, at_once=False)
    if multiprocessing.parent_process() is not None:
        # multiprocessing ends its children with os._exit, which skips atexit.
        multiprocessing.util.Finalize(None, _at_exit, (session, pid, True), exitpriority=100)


def _at_exit(session: Session, pid: int, at_once: bool) -> None:
    if pid != os.getpid() or pid in _ended:
        return
    _ended.add(pid)
    try:
        succeeded = _drain(session)
    except (CheckpointTimeout, KeyboardInterrupt) as error:
        log.error("gpufeed: %s; the drain goes on in the background", str(error) or "interrupted")
        succeeded = False
    session.detach()
    if succeeded:
        return
    session.unsettled = []  # later clean-up is no longer ours to hold back
    if at_once:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)
    # An atexit function cannot change the exit code, and os._exit here would skip the other
    # atexit functions. So _exit(1) is left for the C library to call, after Python is done.
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)


def _drain(session: Session) -> bool:
    saves = session.unsettled
    # After a crash the other ranks' parts may never come, and the job should end promptly.
    crashed = getattr(sys, "last_value", None) is not None and not hasattr(sys, "ps1")
    until = "waiting" if crashed else "committed"
    try:
        failed = session.settle(
            saves, min(_QUIET_SECONDS, session.settings["timeout_seconds"]), until
        )
    except CheckpointTimeout:
        log.warning("gpufeed: waiting for the last checkpoint to be committed")
        failed = session.settle(saves, None, until)
    session.do_chores()
    for save in failed:
        log.error("gpufeed: %s", save._failure())
    return not failed
