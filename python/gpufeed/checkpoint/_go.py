"""Asks the gpufeed binary, which owns settings, commits, retention and `latest`."""

from __future__ import annotations

import json
import logging
import subprocess
from typing import Any

from gpufeed import _binary
from gpufeed.checkpoint import _guard

log = logging.getLogger("gpufeed")

_CHECK_FAILED = 3
_BACKSTOP_SECONDS = 3600.0  # the commands have shorter deadlines of their own


class CheckpointError(RuntimeError):
    """A checkpoint could not be saved, or is damaged."""


class CheckpointTimeout(CheckpointError):
    """A wait reached its deadline. The drain goes on.

    It is no TimeoutError: that is an OSError, which os.path.exists and glob would swallow.
    """


def ask(*args: str, stdin: str = "", timeout: float = _BACKSTOP_SECONDS) -> Any:
    """Run `gpufeed checkpoint ARGS` and return its JSON."""
    try:
        with _guard.suspended():
            done = subprocess.run(
                [_binary.find(), "checkpoint", *args],
                input=stdin.encode(),
                capture_output=True,
                timeout=timeout,
                start_new_session=True,  # Ctrl-C and signals to the job's group are the trainer's
            )
    except subprocess.TimeoutExpired:
        raise CheckpointTimeout(f"`gpufeed checkpoint` hung for {timeout:.0f} s") from None
    if done.returncode not in (0, _CHECK_FAILED):
        complaint = done.stderr.decode(errors="replace").strip().removeprefix("gpufeed: ")
        raise CheckpointError(complaint or f"gpufeed ended with status {done.returncode}")
    return json.loads(done.stdout)
